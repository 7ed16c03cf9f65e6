// Generated from docs/schemas/openapi.json by `npm run generate`. Do not edit.

export type Wire = Event | Decision | Problem;

/**
 * One step of one agent in one conversation.
 */
export interface Event {
  /**
   * Unique in its conversation.
   */
  id?: string;
  conversation: string;
  kind: "message" | "tool_call" | "tool_result";
  /**
   * Who acts. A result carries the agent that made the call.
   */
  agent: string;
  /**
   * A message's recipient.
   */
  to?: string | null;
  content?: unknown;
  tool?: string | null;
  args?: {
    [k: string]: unknown;
  } | null;
  /**
   * A result names its call.
   */
  reply_to?: string | null;
  error?: string | null | (true | false | 0);
  /**
   * Events a message reports on.
   */
  cites?: string[] | null;
  /**
   * Anything rules may read.
   */
  context?: {
    [k: string]: unknown;
  } | null;
  usage?: Usage | null;
  tenant?: string | null;
  /**
   * The result was cut to fit.
   */
  truncated?: boolean | null;
  time?: string | null;
  /**
   * W3C trace context.
   */
  traceparent?: string | null;
  /**
   * The sender's verified claims. The service fills them in, and no caller may.
   */
  identity?: {
    [k: string]: unknown;
  } | null;
  /**
   * The caller will use the decision's `masked` in place of what it sent.
   */
  maskable?: boolean;
}
/**
 * What producing the event took. `duration` is in seconds.
 *
 * `estimated_cost` is the list price of `model`'s tokens in US dollars, which a gate fills in.
 * It counts where there is no `cost` and the policy has no price for the model.
 */
export interface Usage {
  tokens?: number;
  input_tokens?: number;
  output_tokens?: number;
  cost?: number;
  duration?: number;
  model?: string;
  estimated_cost?: number;
}
/**
 * The verdict on one event. It is true only when the caller may go ahead.
 */
export interface Decision {
  event: string;
  conversation: string;
  verdict: "allow" | "block" | "pending";
  /**
   * Hash of the policy that decided; empty if none did.
   */
  policy: string;
  findings: Finding[];
  /**
   * The rule that matched.
   */
  rule?: string | null;
  /**
   * The verdict without observe mode.
   */
  would_be?: ("allow" | "block" | "pending") | null;
  /**
   * Id of the request for approval.
   */
  approval?: string | null;
  signoffs?: Signoff[] | null;
  /**
   * This id had been presented before.
   */
  repeat?: boolean;
  /**
   * Set when the call was already released: how that attempt ended.
   */
  outcome?: ("ok" | "error" | "unknown") | null;
  /**
   * The event's.
   */
  tenant?: string | null;
  /**
   * Use these in place of the event's fields. Only in a reply.
   */
  masked?: Masked | null;
}
/**
 * One rule's or norm's objection.
 */
export interface Finding {
  rule: string;
  action: "allow" | "log" | "mask" | "warn" | "escalate" | "approve" | "block" | "halt";
  reason: string;
  /**
   * Ids of the events behind the finding.
   */
  evidence?: string[];
  /**
   * The conversation of each event in `evidence`, if the norm spans several.
   */
  conversations?: string[] | null;
  /**
   * Those involved, such as a coalition's members or the sides of a quarrel.
   */
  agents?: string[] | null;
  /**
   * Positions in `evidence` of other teams' events, which a token doesn't show.
   */
  foreign?: number[] | null;
  /**
   * The supervisor to tell.
   */
  to?: string | null;
  /**
   * Recorded in observe mode, without effect.
   */
  observed?: boolean;
}
/**
 * One person's answer to a request for approval.
 */
export interface Signoff {
  by: string;
  approve: boolean;
  note?: string;
  /**
   * Id of the grant, if this person answered an earlier request for this one too.
   */
  grant?: string | null;
}
/**
 * The fields of an event that a mask changed. Each replaces the event's own, whole.
 */
export interface Masked {
  args?: {
    [k: string]: unknown;
  };
  content?: unknown;
  error?: string;
}
/**
 * Why there is no decision (RFC 9457). Treat it as a block.
 */
export interface Problem {
  status: number;
  title: string;
  /**
   * The cause.
   */
  detail: string;
}
