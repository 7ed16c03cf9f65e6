// Errors that say why a guarded function did not run, or why its result is withheld.

import { type Decision, UNDECIDED } from "./decision.ts";

/** The gate refused the event. If `ran` is true, the function ran and its result was stopped. */
export class Blocked extends Error {
  override name = "Blocked";
  readonly ran: boolean;
  readonly #decision: Decision;

  constructor(decision: Decision, ran = false) {
    const what = ran ? "normstream: it ran, but its result is withheld" : "normstream refused this";
    const held =
      decision.verdict === "pending" ? ` (waiting for approval ${decision.approval})` : "";
    super(`${what}: ${decision.reason}${held}`);
    this.#decision = decision;
    this.ran = ran;
  }

  /** A getter, so that a logged error does not hold the content of a held event. */
  get decision(): Decision {
    return this.#decision;
  }
}

/** A person must answer first. Call again with the same id, from any process, to go on. */
export class Held extends Blocked {
  override name = "Held";
}

/** No decision could be had. */
export class Undecided extends Blocked {
  override name = "Undecided";
  /** If the function ran, what it returned, unchecked. It is left out when the error is logged. */
  declare readonly result: unknown;
}

/** An earlier attempt with this id was let through, so this one was not. */
export class AlreadyReleased extends Blocked {
  override name = "AlreadyReleased";

  /** How that attempt ended. */
  get outcome(): "ok" | "error" | "unknown" {
    return this.decision.outcome ?? "unknown";
  }
}

export function errorFor(decision: Decision, ran = false): Blocked {
  if (decision.outcome) return new AlreadyReleased(decision, ran);
  if (decision.verdict === "pending") return new Held(decision, ran);
  const isUndecided = !decision.policy && decision.findings[0]?.rule === UNDECIDED;
  return new (isUndecided ? Undecided : Blocked)(decision, ran);
}

/** Any thrown value as text, with all that a model could be shown of it. */
export function textOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const text = String(error);
  return text.includes(error.message) ? text : `${text}: ${error.message}`;
}
