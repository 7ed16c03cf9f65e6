// Request and reply: retries that run nothing twice, waits for approvals, and cancels.

import {
  type Decision,
  INVALID,
  type Reference,
  readDecision,
  refusal,
  UNDECIDED,
} from "./decision.ts";
import { toJson } from "./json.ts";
import type { Scope } from "./scope.ts";
import { pause, pauseInBackground, within } from "./timers.ts";
import { Refusal, type Transport, Unreachable } from "./transport.ts";
import type { Event } from "./wire.ts";

export type NamedEvent = Event & { id: string };

const RESTART_MS = 5_000; // a service that replied this recently may only be restarting
const RETRY_MS = 100;
const POLL_MS = 25_000; // shorter than the timeouts of common proxies
const CANCEL_MS = 120_000; // how long a cancel is tried again
const CANCEL_TRY_MS = 3_000;
const MAX_BODY = 4_000_000; // the service may hang up on a longer one before it says why
// Asking again would change nothing.
const BLOCKING: Record<number, string> = { 400: INVALID, 413: INVALID, 403: "forbidden" };

function randomHex(bytes: number): string {
  const values = crypto.getRandomValues(new Uint8Array(bytes));
  return Array.from(values, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The engine keeps ids of this form only briefly, since no later process will repeat them. */
export const newEventId = () => `auto-${randomHex(8)}-0`;

export function referenceTo({ id, conversation, tenant }: NamedEvent): Reference {
  return { event: id, conversation, tenant };
}

/** One event on its way to a decision. */
interface Submission {
  event: NamedEvent;
  about: Reference;
  body: string;
  /** The requests that the service may have taken. A cancel must name the one that it undoes. */
  attempts: string[];
}

export class Requester {
  readonly #transport: Transport;
  readonly #timeoutMs: number;
  readonly #warn: (message: string) => void;
  #retryUntil = 0;

  constructor(transport: Transport, timeoutMs: number, warn: (message: string) => void) {
    this.#transport = transport;
    this.#timeoutMs = timeoutMs;
    this.#warn = warn;
  }

  /** The first decision, or the last one for `admit`. What can't be decided is blocked. */
  async decide(path: "check" | "admit", event: NamedEvent, scope: Scope): Promise<Decision> {
    const about = referenceTo(event);
    let body: string;
    try {
      const isResult = event.kind === "tool_result";
      body = JSON.stringify(toJson(event, isResult));
    } catch (error) {
      return refusal(about, INVALID, (error as Error).message);
    }
    if (body.length > MAX_BODY) {
      return refusal(
        about,
        INVALID,
        "the event is over the limit of 1 MB; send a reference to the data",
      );
    }
    const sent: Submission = { event, about, body, attempts: [] };
    try {
      const decision = await this.#ask(path, sent, scope.signal);
      return path === "admit" ? await this.#settle(decision, sent, scope) : decision;
    } catch (error) {
      await this.#giveUp(sent);
      scope.signal?.throwIfAborted();
      return blockFor(about, error);
    }
  }

  /** The final decision, or the pending one after `waitMs`. It outlasts a service that is down. */
  async wait(decision: Decision, scope: Scope, maskable: boolean): Promise<Decision> {
    const { event, conversation, tenant } = decision;
    const body = JSON.stringify({ event, conversation, tenant, maskable });
    const deadline = performance.now() + (scope.waitMs ?? Infinity);
    const left = () => Math.max(deadline - performance.now(), 0);
    while (decision.verdict === "pending") {
      const ms = Math.ceil(Math.min(left(), POLL_MS));
      try {
        const reply = await within(ms + this.#timeoutMs, scope.signal, (signal) =>
          this.#transport.post(`wait?wait=${ms / 1000}`, body, signal),
        );
        const latest = readDecision(reply, decision);
        if (latest.verdict !== "pending") return latest;
      } catch (error) {
        scope.signal?.throwIfAborted();
        if (isFinal(error)) return blockFor(decision, error);
      }
      if (left() === 0) break;
      await pause(Math.min(left(), 5 * RETRY_MS), scope.signal);
    }
    return decision;
  }

  async #settle(first: Decision, sent: Submission, scope: Scope): Promise<Decision> {
    const { event } = sent;
    const name = `${event.agent}'s ${event.kind} in ${event.conversation}`;
    const deadline = performance.now() + (scope.waitMs ?? Infinity);
    let decision = first;
    while (decision.verdict === "pending") {
      if (scope.onHeld) scope.onHeld(decision);
      const waitMs = deadline - performance.now();
      if (waitMs <= 0) return decision;
      // Without this line in the log, a long wait would look like a hang.
      if (!scope.onHeld) this.#warn(`${name} is waiting for approval ${decision.approval}`);
      decision = await this.wait(decision, { ...scope, waitMs }, event.maskable ?? false);
      if (!decision.allowed) return decision;
      // Many may wait for one call. Asking again releases it to just one of them.
      if (event.kind === "tool_call") decision = await this.#ask("admit", sent, scope.signal);
    }
    for (const { action, observed, reason } of decision.findings) {
      if (action === "warn" && !observed) this.#warn(`${name}: ${reason}`);
    }
    return decision;
  }

  #ask(path: string, sent: Submission, abort: AbortSignal | undefined): Promise<Decision> {
    // A result has already happened, so the log must hear of it even after an abort.
    const outer = sent.event.kind === "tool_result" ? undefined : abort;
    return within(this.#timeoutMs, outer, async (signal) => {
      const earlier = sent.attempts.length;
      const ask = () => this.#retrying(() => this.#try(path, sent, signal), signal);
      const decision = await ask();
      if (decision.outcome !== "unknown" || sent.attempts.length === earlier + 1) return decision;
      // A call that seems to be running may have been released to a try whose reply was lost.
      // A cancel undoes only that; if another process runs the call, the answer stays the same.
      await this.#retrying(() => this.#cancel(sent, signal), signal);
      return ask();
    });
  }

  async #try(path: string, sent: Submission, signal: AbortSignal): Promise<Decision> {
    const attempt = randomHex(16);
    sent.attempts.push(attempt);
    try {
      const reply = await this.#transport.post(`${path}?attempt=${attempt}`, sent.body, signal);
      return readDecision(reply, sent.about);
    } catch (error) {
      const wasNotTaken =
        (error instanceof Unreachable && !error.mayHaveArrived) ||
        (error instanceof Refusal && error.status < 500);
      if (wasNotTaken) sent.attempts = sent.attempts.filter((each) => each !== attempt);
      throw error;
    }
  }

  /** Tries again while the service is busy or may be restarting, and after a lost connection. */
  async #retrying<T>(attempt: () => Promise<T>, signal: AbortSignal): Promise<T> {
    let ownLimit = 0;
    for (let tries = 1; ; tries++) {
      try {
        const result = await attempt();
        this.#retryUntil = performance.now() + RESTART_MS;
        return result;
      } catch (error) {
        const now = performance.now();
        if (error instanceof Unreachable) {
          // The first try may have met a connection that the service had just closed.
          if (tries === 1 && error.mayHaveArrived) ownLimit = now + 10 * RETRY_MS;
          if (now > Math.max(ownLimit, this.#retryUntil)) throw error;
        } else if (!(error instanceof Refusal && error.status === 429)) {
          throw error;
        }
      }
      await pause(RETRY_MS * (0.5 + Math.random()), signal);
      signal.throwIfAborted();
    }
  }

  async #cancel(sent: Submission, signal: AbortSignal): Promise<void> {
    for (const attempt of [...sent.attempts]) {
      await this.#transport.post(`cancel?attempt=${attempt}`, JSON.stringify(sent.about), signal);
      sent.attempts = sent.attempts.filter((each) => each !== attempt);
    }
  }

  /** Refunds what did not run. It waits a moment for that, since a serverless host may freeze. */
  async #giveUp(sent: Submission): Promise<void> {
    if (sent.event.kind === "tool_result" || sent.attempts.length === 0) return;
    await within(10 * RETRY_MS, undefined, () => this.#keepCancelling(sent)).catch(() => {});
  }

  async #keepCancelling(sent: Submission): Promise<void> {
    const deadline = performance.now() + CANCEL_MS;
    while (performance.now() < deadline) {
      try {
        return await within(CANCEL_TRY_MS, undefined, (signal) => this.#cancel(sent, signal));
      } catch (error) {
        if (isFinal(error)) break;
      }
      await pauseInBackground(5 * RETRY_MS);
    }
    this.#warn(`${sent.event.id} in ${sent.event.conversation} did not run, but may stay charged`);
  }
}

function isFinal(error: unknown): boolean {
  return error instanceof Refusal && error.status < 500 && ![408, 429].includes(error.status);
}

function blockFor(about: Reference, error: unknown): Decision {
  const cause = error instanceof Error ? error.message : String(error);
  const rule = error instanceof Refusal ? BLOCKING[error.status] : undefined;
  return rule ? refusal(about, rule, cause) : refusal(about, UNDECIDED, `undecided: ${cause}`);
}
