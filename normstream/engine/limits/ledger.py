"""Ledger: the limits that a tenant's conversations share. It reserves under all or none."""

from typing import Any

from normstream.engine.compiled_policy import BoundTally
from normstream.engine.io import LogEntry
from normstream.engine.limits.buckets import Buckets, citation, cited, is_cited_for
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import Reservation
from normstream.evaluators.reasons import quotable
from normstream.evaluators.rules.clause import MAX_EVIDENCE
from normstream.evaluators.step import Unevaluable
from normstream.schemas.decision import Finding
from normstream.schemas.definitions import PIN_SLOT
from normstream.schemas.records import Answer, Ask, Release, Reserve, ToLedger

_CHANGING = "the policy is being changed; try again"


def reserve(state: State, entry: LogEntry, request: Reserve) -> None:
    known = state.reservations.get(_key(request))
    if request.dry_run:
        known = Reservation(0.0, {"objections": _objections(state, request)})
    elif known is not None:
        state.reject(entry, "this reservation was made or released already")
    elif state.now - request.asked >= (state.policy.lifetime if state.policy else 0):
        state.reject(entry, "this reservation is too old to be told from one that was made")
    else:
        known = _decide(state, request)
        state.reservations.put(_key(request), known, state.now)
    # A repeat is answered too, because the first answer may have been lost with its worker.
    if request.answer and known is not None and known.answer is not None:
        state.outputs.append(Answer(question=request.question, value=known.answer))


def release(state: State, request: Release) -> None:
    known = state.reservations.get(_key(request)) or Reservation(0.0, None)
    buckets = Buckets.of_ledger(state, request)
    kept = []
    for slot, demand in known.charges:
        # A spent amount is refunded only by a full release, after which it is reported again.
        named = request.norms is None or (slot in request.norms and not demand.get("spent"))
        if named and slot in state.tallies:
            buckets.give_back(state.tallies[slot], demand, known.event, known.charged_at)
        else:
            kept.append((slot, demand))
    known.charges = kept
    if request.norms is None:
        known.answer = None
    state.reservations.put(_key(request), known, state.now)


def finding_of(
    bound: BoundTally, objection: dict[str, Any], *, placed: bool = True, team: str | None = None
) -> Finding:
    """The finding for a ledger's objection. If `placed`, it names its evidence's conversations.

    For a verified sender's `team`, it also says which of the evidence is not that team's.
    """
    names = objection["evidence"][-MAX_EVIDENCE:]
    places = list(map(cited, names))
    finding = bound.finding(objection["reason"], [event for _, event in places])
    if not (placed and places):
        return finding
    more: dict[str, Any] = {"conversations": [each for each, _ in places]}
    if team is not None:
        more["foreign"] = [at for at, name in enumerate(names) if not is_cited_for(team, name)]
    return finding.model_copy(update=more)


def _key(request: ToLedger) -> str:
    return f"{request.replay or ''}{SEP}{request.question}"


def tally_at(state: State, slot: str) -> BoundTally | None:
    """The norm in a slot. The pin's slot has one even if the policy names none."""
    if slot == PIN_SLOT and slot not in state.tallies and state.policy is not None:
        return state.policy.default_pin
    return state.tallies.get(slot)


def _objections(state: State, request: Reserve) -> dict[str, dict[str, Any]]:
    # A ledger that lacks the asker's policy might allow by a limit that has since been lowered.
    if request.answer and request.change > max(state.control, 1):
        return {ask.slot: {"error": _CHANGING} for ask in request.asks}
    buckets = Buckets.of_ledger(state, request)
    objections: dict[str, dict[str, Any]] = {}
    for ask in request.asks:
        if objection := objection_to(state, buckets, ask):
            objections.setdefault(ask.slot, objection)
    return objections


def _decide(state: State, request: Reserve) -> Reservation:
    buckets, objections = Buckets.of_ledger(state, request), _objections(state, request)
    refused = any(ask.binding and ask.slot in objections for ask in request.asks)
    event = citation(request.origin, request.event, request.team)
    made = Reservation(0.0, {"objections": objections}, event, state.now)
    for ask in () if refused else request.asks:
        if bound := tally_at(state, ask.slot):
            buckets.charge(bound, ask.demand, event)
            made.charges.append((ask.slot, ask.demand))
    return made


def objection_to(
    state: State, buckets: Buckets, ask: Ask, now: float = 0.0
) -> dict[str, Any] | None:
    bound = tally_at(state, ask.slot)
    if bound is None:
        return {"error": _CHANGING}
    try:
        violation = buckets.test(bound, ask.demand, now)
    except Unevaluable as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": f"it crashed with {quotable(repr(error), 200)}"}
    return violation and {"reason": violation.reason, "evidence": list(violation.evidence)}
