// The life cycle of a guarded call: ask, confirm the arguments, run, report the result.

import { type Decision, INVALID, refusal } from "./decision.ts";
import { Blocked, errorFor, textOf, Undecided } from "./errors.ts";
import { isSame, toJson, withMask } from "./json.ts";
import { type NamedEvent, newEventId, type Requester, referenceTo } from "./requester.ts";
import type { Scope } from "./scope.ts";
import type { Event } from "./wire.ts";

// The service cuts a result to 1 MB itself, but refuses a request of over 4 MB.
const MAX_RESULT_BYTES = 3_500_000;
const CUT_TO_CHARACTERS = 500_000; // each takes at most 6 bytes in JSON
const MAX_ID_PREFIX = 490;
const CHANGED =
  "its arguments were changed while it waited, so this is not the call that was allowed";

type Ending = Pick<Event, "content" | "error" | "truncated">;

/** One attempt at one tool call. */
export class GuardedCall {
  readonly #requester: Requester;
  readonly #call: NamedEvent;
  readonly #scope: Scope;
  #started = 0;

  constructor(requester: Requester, call: NamedEvent, scope: Scope) {
    this.#requester = requester;
    this.#call = { ...call, maskable: true };
    this.#scope = scope;
  }

  /** Runs `body` if the call is allowed, and returns its output if that may reach the agent. */
  async run(body: (args: unknown) => unknown): Promise<unknown> {
    const { signal } = this.#scope;
    const asked = this.#snapshot();
    const decision = await this.#requester.decide("admit", this.#call, this.#scope);
    if (!decision.allowed) throw errorFor(decision);

    this.#started = performance.now();
    let args: unknown = this.#call.args;
    // Nothing is awaited between this comparison and the body, so nothing can change in between.
    try {
      signal?.throwIfAborted();
      if (!isSame(asked, this.#snapshot())) throw this.#refusal(CHANGED);
      if (decision.masked?.args) args = applyMask(args, decision.masked.args, decision, false);
    } catch (error) {
      await this.#report({ error: textOf(error) }, { waitMs: 0 });
      throw error;
    }

    let output: unknown;
    try {
      output = await body(args);
    } catch (error) {
      // An aborted call may have had its effect, so it stays charged, with an unknown outcome.
      signal?.throwIfAborted();
      throw await this.#checkedError(error);
    }
    return this.#checkedOutput(output);
  }

  #snapshot(): unknown {
    try {
      return toJson(this.#call.args);
    } catch (error) {
      return textOf(error); // the requester refuses such arguments
    }
  }

  #refusal(reason: string, ran = false): Blocked {
    return new Blocked(refusal(referenceTo(this.#call), INVALID, reason), ran);
  }

  async #checkedOutput(output: unknown): Promise<unknown> {
    let content: unknown;
    try {
      content = toJson(output, true);
    } catch (error) {
      await this.#report({ truncated: true }, { waitMs: 0 });
      throw this.#refusal(error instanceof TypeError ? error.message : "it can't be read", true);
    }
    const decision = await this.#report(fitted("content", content), this.#scope);
    if (!decision.allowed) {
      const error = errorFor(decision, true);
      if (error instanceof Undecided) Object.defineProperty(error, "result", { value: output });
      throw error;
    }
    const { masked } = decision;
    return masked && "content" in masked
      ? applyMask(output, masked.content, decision, true)
      : output;
  }

  /** The error to throw. One that stands in for the original has no `cause`, which would leak. */
  async #checkedError(error: unknown): Promise<unknown> {
    const decision = await this.#report(fitted("error", describe(error) || "failed"), this.#scope);
    if (!decision.allowed) return errorFor(decision, true);
    const text = decision.masked?.error;
    if (text === undefined) return error;
    if (!(error instanceof Error && text.startsWith(`${error.name}: `))) return new Error(text);
    return Object.assign(new Error(text.slice(error.name.length + 2)), { name: error.name });
  }

  #report(ending: Ending, scope: Scope): Promise<Decision> {
    const { id, args: _, ...call } = this.#call;
    const result: NamedEvent = {
      ...call,
      ...ending,
      id: id.length < MAX_ID_PREFIX ? `${id}:result` : newEventId(),
      kind: "tool_result",
      reply_to: id,
      usage: { duration: Math.round((performance.now() - this.#started) * 1e3) / 1e6 },
    };
    return this.#requester.decide("admit", result, scope);
  }
}

function describe(error: unknown): string {
  if (typeof error === "string" || error instanceof Error) return textOf(error);
  try {
    return JSON.stringify(toJson(error, true));
  } catch {
    return textOf(error);
  }
}

function fitted(field: "content" | "error", value: unknown): Ending {
  const json = JSON.stringify(value);
  if (json.length < CUT_TO_CHARACTERS || new Blob([json]).size < MAX_RESULT_BYTES) {
    return { [field]: value };
  }
  const text = typeof value === "string" ? value : json;
  return { [field]: text.slice(0, CUT_TO_CHARACTERS), truncated: true };
}

function applyMask(value: unknown, masked: unknown, decision: Decision, ran: boolean): unknown {
  try {
    return withMask(value, masked);
  } catch {
    const mask = decision.findings.find((finding) => finding.action === "mask");
    const reason = `${mask?.reason}; the mask can't be applied to a value of this form`;
    throw new Blocked(refusal(decision, mask?.rule ?? INVALID, reason), ran);
  }
}
