"""Grants: an approval that also stands for later calls in the same conversation.

A grant counts as its approver's vote on each call that it covers, and as nothing more. So quorums,
blocks, limits and halts work as they do without it.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from normstream.engine.pending import approvals
from normstream.engine.pending.queue import approval_of
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import GrantRecord, Grants, PendingEvent
from normstream.evaluators.reasons import quotable
from normstream.schemas.event import Event, as_text
from normstream.schemas.json_values import digest_of
from normstream.schemas.policy import GrantScope
from normstream.schemas.records import Approval, Grant, Requirement, Vote
from normstream.schemas.settings import show_duration

LISTED = 500  # of one partition, so that a status fits in a Kafka record
_SCOPES: tuple[GrantScope, ...] = ("call", "tool")
_ARGUMENTS_SHOWN = 200


def objection_to(vote: Vote, request: Approval) -> str | None:
    """Why the rules that hold this request don't permit the grant that comes with the vote."""
    if vote.grant is None:
        return None
    if not vote.approve:
        return "a denial can't come with a grant"
    if request.event.kind != "tool_call":
        return "only a tool call can be granted; approve this one by itself"
    for needed in _answered_by(vote, request):
        if not permits(needed, vote.grant):
            return (
                f"'{needed.rule}' permits no grant for the same {vote.grant}; approve this call by "
                f"itself, or give that rule 'approval: {{grant: {vote.grant}}}'"
            )
        if (vote.lasts or 0) > (longest := needed.grant_lasts or 0):
            return f"'{needed.rule}' permits a grant for at most {show_duration(longest)}"
    return None


def make(state: State, conversation: str, request: Approval, vote: Vote, number: int) -> None:
    """Stores the grant that came with a request's `number`th vote."""
    assert vote.grant is not None
    event, needs = request.event, _answered_by(vote, request)
    grant = GrantRecord(
        id=f"{request.id}-{number}",
        by=vote.by,
        note=vote.note,
        rules=[needed.rule for needed in needs],
        made=state.now,
        lasts=vote.lasts or min(needed.grant_lasts or 0 for needed in needs),
    )
    key = _key(conversation, event, vote.grant)
    shown = quotable(as_text(event.args or {}), _ARGUMENTS_SHOWN) if vote.grant == "call" else None
    row = state.grants.get(key) or Grants(
        0.0, event.conversation, event.tenant, event.agent, event.tool or "", shown, []
    )
    row.grants = [*(each for each in row.grants if each.is_live(state.now)), grant]
    state.grants.put(key, row, state.now)


def votes_for(
    state: State, conversation: str, event: Event, needs: Iterable[Requirement]
) -> list[dict[str, Any]]:
    """The votes that grants cast for this event, in the form in which it stores its own."""
    if not state.grants.values or event.kind != "tool_call":
        return []
    if approvals.recent_denial(state, conversation, event):
        return []
    votes, needs = [], list(needs)
    for scope in _SCOPES:
        row = state.grants.get(_key(conversation, event, scope))
        for grant in row.grants if row else ():
            # The policy may have been tightened since the grant was made.
            rules = [
                needed.rule
                for needed in needs
                if needed.rule in grant.rules
                and permits(needed, scope)
                and approvals.may_answer(grant.by, needed)
                and state.now < grant.made + min(grant.lasts, needed.grant_lasts or 0)
            ]
            if rules and not approvals.is_requester(grant.by, event):
                said = {"by": grant.by, "approve": True, "note": grant.note, "grant": grant.id}
                votes.append(said | {"rules": rules})
    return votes


def answer_open_requests(state: State, conversation: str) -> Iterator[tuple[str, PendingEvent]]:
    """Casts the grants' votes on the calls that were held already, and yields those calls."""
    keys = (key for key in state.pending.values if key.startswith(conversation + SEP))
    for key, pending in sorted(state.pending.items(keys), key=lambda item: item[1].offset):
        if pending.approval is not None:
            request = approval_of(pending)
            granted = votes_for(state, conversation, request.event, request.requirements)
            # Only a call that this releases keeps them. For the others, they stay revocable.
            if all(
                approvals.is_met(need, pending.votes + granted) for need in request.requirements
            ):
                pending.votes += (vote | {"approval": request.id} for vote in granted)
                yield key, pending


def revoke(state: State, ids: Iterable[str], keys: Iterable[str] | None = None) -> bool:
    """Returns whether any of these grants was in force. `keys` are their rows', if known."""
    ids, was_live = set(ids), False
    for key, row in state.grants.items(keys):
        if named := [grant for grant in row.grants if grant.id in ids]:
            was_live |= any(grant.is_live(state.now) for grant in named)
            row.grants = [grant for grant in row.grants if grant.id not in ids]
            if row.grants:
                state.grants.put(key, row, state.now)
            else:
                state.grants.remove(key)
    return was_live


def revoke_made_with(
    state: State, conversation: str, event: Event, votes: list[dict[str, Any]]
) -> None:
    """Ends the grants that came with these votes on this event."""
    if state.grants.values:
        ids = (f"{vote['approval']}-{number}" for number, vote in enumerate(votes, start=1))
        revoke(state, ids, (_key(conversation, event, scope) for scope in _SCOPES))


def listed(state: State, conversation: str | None) -> list[Grant]:
    """The grants in force, newest first."""
    found = (
        Grant(
            id=grant.id,
            scope="tool" if row.arguments is None else "call",
            conversation=row.conversation,
            tenant=row.tenant,
            agent=row.agent,
            tool=row.tool,
            arguments=row.arguments,
            rules=grant.rules,
            by=grant.by,
            note=quotable(grant.note, _ARGUMENTS_SHOWN),
            made=datetime.fromtimestamp(grant.made, UTC),
            expires=datetime.fromtimestamp(grant.made + grant.lasts, UTC),
        )
        for _, row in state.grants.items(reversed(state.grants.values))
        if conversation in (None, row.conversation)
        for grant in reversed(row.grants)
        if grant.is_live(state.now)
    )
    return list(islice(found, LISTED))


def _answered_by(vote: Vote, request: Approval) -> list[Requirement]:
    return [needed for needed in request.requirements if approvals.may_answer(vote.by, needed)]


def permits(needed: Requirement, scope: GrantScope) -> bool:
    return needed.grant in (scope, "tool")


def _key(conversation: str, event: Event, scope: GrantScope) -> str:
    covered: list[object] = [event.agent, event.tool]
    if scope == "call":
        # The same command in another folder does something else.
        covered += [event.args or {}, (event.context or {}).get("cwd")]
    return f"{conversation}{SEP}{digest_of(covered)}"
