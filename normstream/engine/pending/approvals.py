"""Approvals: who may answer a request, when enough have, and the cool-down after a denial."""

from collections.abc import Iterable
from typing import Any

from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import Denial
from normstream.evaluators.rules.clause import CompiledClause
from normstream.evaluators.rules.selector import glob_matcher
from normstream.schemas.decision import Finding, Signoff
from normstream.schemas.event import Event
from normstream.schemas.json_values import digest_of
from normstream.schemas.records import Approval, Requirement, Vote
from normstream.schemas.settings import show_duration

# Keys of an event's context that name the person on whose behalf it is made.
REQUESTER_KEYS = ("user", "subject", "requester", "requested_by")
_REQUESTER_CLAIMS = ("subject", "email", "preferred_username")  # the same, of its identity
COOL_DOWN = 3600.0  # seconds for which an agent can't ask again for what was denied


def requirement(clause: CompiledClause) -> Requirement:
    terms = clause.terms
    return Requirement(
        rule=clause.name,
        by=terms.by,
        quorum=terms.quorum,
        grant=terms.grant,
        grant_lasts=terms.grant_lasts if terms.grant else None,
    )


def is_met(needed: Requirement, votes: Iterable[dict[str, Any]]) -> bool:
    """A vote counts only towards the rules that its voter was shown."""
    voters = {
        _person(vote["by"])
        for vote in votes
        if vote["approve"] and needed.rule in vote["rules"] and may_answer(vote["by"], needed)
    }
    return len(voters) >= needed.quorum


def objection_to(vote: Vote, request: Approval, earlier: list[dict[str, Any]]) -> str | None:
    voter, needs = _person(vote.by), request.requirements
    if not any(may_answer(vote.by, needed) for needed in needs):
        names = ", ".join(dict.fromkeys(name for needed in needs for name in needed.by or ()))
        return f"{vote.by} may not answer this request; it needs one of: {names}"
    if vote.approve and is_requester(vote.by, request.event):
        return f"{vote.by} made this request, so someone else must approve it"
    for other in earlier:
        if vote.approve and other["approval"] == vote.approval and _person(other["by"]) == voter:
            return f"{vote.by} has already approved this request"
    return None


def record_of(vote: Vote, request: Approval) -> dict[str, Any]:
    kept = vote.model_dump(include={"approval", "by", "approve", "note"})
    return kept | {"rules": [needed.rule for needed in request.requirements]}


def signoffs(votes: Iterable[dict[str, Any]]) -> list[Signoff]:
    found: list[Signoff] = []
    for vote in votes:
        # A grant adds nothing to an answer that the same person has given.
        if "grant" not in vote or all(_person(each.by) != _person(vote["by"]) for each in found):
            found.append(Signoff.model_validate(vote))
    return found


def deny(state: State, conversation: str, request: Approval, vote: Vote) -> Finding:
    """Starts the cool-down, and returns the finding that blocks the event."""
    reason = ": ".join(filter(None, (f"denied by {vote.by}", vote.note)))
    if state.version > 1:
        lasts = min(round((request.expires - request.asked).total_seconds(), 3), COOL_DOWN)
        denial = Denial(0.0, lasts, request.event.id, reason)
        state.denials.put(_denial_key(conversation, request.event), denial, state.now)
    return Finding(rule="approval", action="block", reason=reason)


def recent_denial(state: State, conversation: str, event: Event) -> Finding | None:
    denial = state.denials.get(_denial_key(conversation, event)) if state.denials else None
    if denial is None or state.now >= denial.touched + denial.lasts:
        return None
    reason = (
        f"the same request was just {denial.reason}; nobody is asked again within "
        f"{show_duration(denial.lasts)} of that"
    )
    return Finding(rule="approval", action="block", reason=reason, evidence=[denial.event])


def _denial_key(conversation: str, event: Event) -> str:
    asked = digest_of([event.kind, event.tool, event.args, event.to, event.content])
    return f"{conversation}{SEP}{asked}"


def may_answer(name: str, needed: Requirement) -> bool:
    return needed.by is None or glob_matcher(map(_person, needed.by))(_person(name))


def is_requester(person: str, event: Event) -> bool:
    names: list[object] = [event.agent, *map((event.identity or {}).get, _REQUESTER_CLAIMS)]
    for key in REQUESTER_KEYS:
        value = (event.context or {}).get(key)
        names += map(value.get, ("id", "name", "email")) if isinstance(value, dict) else [value]
    return _person(person) in {_person(str(name)) for name in names if name is not None}


def _person(name: str) -> str:
    return name.strip().casefold()
