export type { Decision } from "./decision.ts";
export { AlreadyReleased, Blocked, Held, Undecided } from "./errors.ts";
export { type EventInput, Gate, type GateOptions, type RunningCall } from "./gate.ts";
export type { CallOptions, Scope } from "./scope.ts";
export type { Event, Finding, Masked, Signoff, Usage } from "./wire.ts";
