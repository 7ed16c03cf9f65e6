// The gate: a client of the decision service.

import type { Decision } from "./decision.ts";
import { errorFor } from "./errors.ts";
import { GuardedCall } from "./guarded-call.ts";
import { type NamedEvent, newEventId, Requester } from "./requester.ts";
import { type CallOptions, merge, type Scope } from "./scope.ts";
import { type Connection, Transport } from "./transport.ts";
import type { Event } from "./wire.ts";

export interface GateOptions extends Connection, Scope {
  /** How long to wait for a reply, retries included. Approvals have `waitMs`. 30,000 by default. */
  timeoutMs?: number | undefined;
  /** Gets a rule's warnings, and notices of long waits. By default, `console.warn`. */
  warn?: ((message: string) => void) | undefined;
}

/** An event. Its scope may give the conversation and the agent. */
export type EventInput = Omit<Event, "conversation" | "agent" | "identity"> &
  Pick<Scope, "conversation" | "agent">;

/** What a guarded function is told about its call. */
export interface RunningCall {
  /** The event's id. With the conversation, it makes an idempotency key for a payment provider. */
  id: string;
  conversation: string;
  signal: AbortSignal | undefined;
}

export class Gate {
  readonly #requester: Requester;
  readonly #scope: Scope;

  /** It opens no connection, so it is safe to make one at the top of a serverless module. */
  constructor(options: GateOptions = {}) {
    const { url, token, fetch, timeoutMs = 30_000, warn = logWarning, ...scope } = options;
    if (!(timeoutMs > 0)) throw new TypeError("timeoutMs is a number of milliseconds, over zero");
    this.#requester = new Requester(new Transport({ url, token, fetch }), timeoutMs, warn);
    this.#scope = merge({}, scope);
  }

  /** The first decision on an event. If none can be had, that is a block. */
  async check(event: EventInput, options?: Scope): Promise<Decision> {
    const scope = merge(this.#scope, options);
    return this.#requester.decide("check", inScope(event, scope), scope);
  }

  /** Resolves if the event may go ahead, after any approval. Otherwise it throws `Blocked`. */
  async admit(event: EventInput, options?: Scope): Promise<Decision> {
    const scope = merge(this.#scope, options);
    const decision = await this.#requester.decide("admit", inScope(event, scope), scope);
    if (!decision.allowed) throw errorFor(decision, event.kind === "tool_result");
    return decision;
  }

  /** The final decision that follows a pending one, or the pending one again after `waitMs`. */
  async wait(decision: Decision, options?: Scope): Promise<Decision> {
    return this.#requester.wait(decision, merge(this.#scope, options), Boolean(decision.masked));
  }

  /** Guards a function, whose one argument is the object that rules read as `args`. */
  tool<Result, Args extends object = Record<string, unknown>>(
    name: string,
    body: (args: Args, call: RunningCall) => Result,
    defaults?: Scope,
  ): (args: Args, options?: CallOptions) => Promise<Awaited<Result>> {
    if (typeof body !== "function") throw new TypeError(`the tool ${name} needs a function`);
    const outer = merge(this.#scope, defaults);
    return async (given, options): Promise<Awaited<Result>> => {
      const scope = merge(outer, options);
      const args = (given ?? {}) as Event["args"];
      const event = inScope({ id: options?.id, kind: "tool_call", tool: name, args }, scope);
      const call = { id: event.id, conversation: event.conversation, signal: scope.signal };
      const guarded = new GuardedCall(this.#requester, event, scope);
      return (await guarded.run((allowed) => body(allowed as Args, call))) as Awaited<Result>;
    };
  }
}

function logWarning(message: string): void {
  console.warn(`normstream: ${message}`);
}

/** The service refuses an event that is left with no conversation or agent, and says which. */
function inScope(event: EventInput, scope: Scope): NamedEvent {
  const { conversation, agent, tenant, context } = scope;
  const fields = merge({ conversation, agent, tenant, context }, event as Scope);
  return { ...fields, id: event.id ?? newEventId() } as NamedEvent;
}
