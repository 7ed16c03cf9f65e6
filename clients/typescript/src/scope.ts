// Scope: the settings that a gate, a tool and a single call can each give.

import type { Decision } from "./decision.ts";

export interface Scope {
  /** Events with the same conversation share their history. */
  conversation?: string | undefined;
  /** Who acts. */
  agent?: string | undefined;
  tenant?: string | undefined;
  /** Anything that rules may read. It is merged with the context of outer scopes. */
  context?: Record<string, unknown> | undefined;
  /** How long to wait for an approval. By default, until it is answered or expires. */
  waitMs?: number | undefined;
  /** Ends a wait, and withdraws the event. */
  signal?: AbortSignal | undefined;
  /** Called when an event is held for approval. */
  onHeld?: ((decision: Decision) => void) | undefined;
}

export interface CallOptions extends Scope {
  /** A call with the same id in the same conversation runs only once, in any process. */
  id?: string | undefined;
}

/** The inner scope wins, but a setting that it leaves undefined erases nothing. */
export function merge<Inner extends Scope>(outer: Scope, inner?: Inner): Scope & Partial<Inner> {
  const given = Object.entries(inner ?? {}).filter(([, value]) => value != null);
  const scope = { ...outer, ...Object.fromEntries(given) };
  if (outer.context && inner?.context) scope.context = { ...outer.context, ...inner.context };
  if (scope.waitMs !== undefined && !(typeof scope.waitMs === "number" && scope.waitMs >= 0)) {
    throw new TypeError("waitMs is a number of milliseconds, zero or more");
  }
  return scope as Scope & Partial<Inner>;
}
