// Decisions: the service's own, and the blocks that stand in when it gives none.

import type * as wire from "./wire.ts";

export interface Decision extends wire.Decision {
  /** Whether to go ahead. The verdict alone is also `allow` for a call that has already run. */
  allowed: boolean;
  /** Why, in the words of the strongest finding that took effect. */
  reason: string;
}

/** Names an event. */
export type Reference = Pick<wire.Decision, "event" | "conversation" | "tenant">;

export const UNDECIDED = "undecided";
export const INVALID = "invalid-event";

const STRENGTH: Record<wire.Finding["action"], number> = {
  allow: 0,
  log: 1,
  mask: 2,
  warn: 3,
  escalate: 4,
  approve: 5,
  block: 6,
  halt: 7,
};

function reasonOf({ outcome, findings }: wire.Decision): string {
  if (outcome) return `this call was already released (outcome: ${outcome}) and won't run again`;
  const told = findings.filter((each) => !each.observed && each.action !== "log");
  return told.sort((a, b) => STRENGTH[b.action] - STRENGTH[a.action])[0]?.reason ?? "";
}

function complete(decision: wire.Decision): Decision {
  const allowed = decision.verdict === "allow" && !decision.outcome;
  return { ...decision, allowed, reason: reasonOf(decision) };
}

export function refusal(
  { event, conversation }: Reference,
  rule: string,
  reason: string,
): Decision {
  const findings = [{ rule, action: "block" as const, reason, evidence: [] }];
  return complete({ event, conversation, verdict: "block", policy: "", findings });
}

/** Whatever answers at the service's address, only a decision on this very event may allow it. */
export function readDecision(reply: object, about: Reference): Decision {
  const decision = reply as wire.Decision;
  const isOurs =
    decision.event === about.event &&
    decision.conversation === about.conversation &&
    ["allow", "block", "pending"].includes(decision.verdict) &&
    typeof decision.policy === "string" &&
    Array.isArray(decision.findings) &&
    decision.findings.every((finding) => typeof finding?.reason === "string");
  if (isOurs) return complete(decision);
  throw new Error("the service's reply is not one to this request");
}
