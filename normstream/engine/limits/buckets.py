"""Buckets: the keyed state of tallies. This is where a limit is tested, charged and refunded."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Self

from normstream.engine.compiled_policy import BoundTally
from normstream.engine.state import quotas
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import Bucket, Conversation
from normstream.engine.state.tenants import unqualified
from normstream.evaluators.norm import Violation
from normstream.evaluators.step import Unevaluable
from normstream.evaluators.tally import Demand
from normstream.schemas.records import ToLedger
from normstream.schemas.replies import Budget

MAX_BUCKETS_IN_CONVERSATION = 100_000
_BUDGETS_READ, _CONVERSATIONS_READ, _BUDGETS_SHOWN = 2000, 500, 50


class Buckets:
    """The buckets of one tenant's ledger, or of one conversation."""

    def __init__(
        self, state: State, prefix: str, conversation: str | None, holders: Sequence[str]
    ) -> None:
        self._state, self._prefix = state, prefix
        self._conversation, self._holders = conversation, holders

    @classmethod
    def of_conversation(cls, state: State, key: str, holders: Sequence[str] | None = None) -> Self:
        replay, _, name = key.partition(SEP)
        return cls(state, f"{replay}{SEP}c{name}{SEP}", key, holders or ())

    @classmethod
    def of_ledger(cls, state: State, request: ToLedger) -> Self:
        return cls.of_tenant(state, request.tenant, request.replay)

    @classmethod
    def of_tenant(cls, state: State, tenant: str | None, replay: str | None = None) -> Self:
        prefix = f"{replay or ''}{SEP}t{tenant or ''}{SEP}"
        return cls(state, prefix, None, [quotas.tenant_holder(tenant)])

    def test(self, bound: BoundTally, demand: Demand, now: float = 0.0) -> Violation | None:
        bucket = self._find(bound, demand)
        if bucket is None and self._is_full(bound):
            raise Unevaluable("there is no room to remember another key")
        return bound.norm.test(demand, now or self._state.now, bucket or {})

    def charge(self, bound: BoundTally, demand: Demand, event: str) -> None:
        found = self._find(bound, demand)
        bucket = {} if found is None else found
        if not bound.norm.may_be_lost(demand, bucket):
            self._state.last_charge = self._state.offset
        bound.norm.charge(demand, event, self._state.now, bucket)
        if bucket or found is not None:
            self._keep(bound, demand, bucket)

    def give_back(self, bound: BoundTally, demand: Demand, event: str, charged: float) -> None:
        bucket = self._find(bound, demand)
        if bucket:
            bound.norm.give_back(demand, event, charged, bucket)
            self._keep(bound, demand, bucket)

    def _lives_with_conversation(self, bound: BoundTally) -> bool:
        # A bucket with no window must last as long as its conversation, even if it is unused.
        return not bound.norm.memory and not bound.norm.shared

    def _own(self, bound: BoundTally) -> dict[str, Any]:
        conversation = self._state.conversations.get(self._conversation or "")
        return conversation.norms.get(bound.slot, {}) if conversation else {}

    def _is_full(self, bound: BoundTally) -> bool:
        if self._lives_with_conversation(bound):
            return len(self._own(bound)) >= MAX_BUCKETS_IN_CONVERSATION
        return bound.norm.shared and quotas.state_full_for(self._state, self._holders) is not None

    def _find(self, bound: BoundTally, demand: Demand) -> dict[str, Any] | None:
        if self._lives_with_conversation(bound):
            return self._own(bound).get(demand["key"])
        bucket = self._state.buckets.get(self._key(bound, demand))
        return None if bucket is None else bucket.state

    def _keep(self, bound: BoundTally, demand: Demand, bucket: dict[str, Any]) -> None:
        state = self._state
        if self._conversation and self._lives_with_conversation(bound):
            conversation = state.conversations.get(self._conversation) or Conversation(0.0, {})
            conversation.norms.setdefault(bound.slot, {})[demand["key"]] = bucket
            state.conversations.put(self._conversation, conversation, state.now)
            return
        kept = state.buckets.get(key := self._key(bound, demand))
        if kept is None:
            kept = Bucket(0.0, bucket)
            if self._holders and state.count() >= state.quotas_from:
                kept.holders = list(self._holders)
                quotas.add_entries(state, kept.holders, 1)
        kept.state = bucket
        state.buckets.put(key, kept, state.now)

    def _key(self, bound: BoundTally, demand: Demand) -> str:
        return f"{self._prefix}{bound.slot}{SEP}{demand['key']}"


def citation(conversation: str | None, event: str, team: str | None = None) -> str:
    """How a shared bucket names an event. An id alone may recur in other conversations."""
    name = f"{conversation}{SEP}{event}" if conversation else event
    return f"{team}{SEP}{name}" if team and conversation else name


def is_cited_for(team: str, name: str) -> bool:
    return name.split(SEP)[:-2] == [team]


def cited(name: str) -> tuple[str, str]:
    """The conversation and the event. The first is empty for what release 0.2.0 charged."""
    conversation, _, event = name.rpartition(SEP)
    return conversation.rpartition(SEP)[2], event


def fullest_budgets(state: State, *, details: bool = False) -> list[Budget]:
    """The fullest of the recently charged buckets, leaving out those of replays."""
    found = []
    shared = state.ledger.buckets.latest(_BUDGETS_READ) if state.ledger else ()
    for key, bucket in chain(state.buckets.latest(_BUDGETS_READ), shared):
        replay, holder, slot, _ = key.split(SEP, 3)
        found.append((replay, holder[1:], slot, bucket.state))
    for key, conversation in state.conversations.latest(
        _CONVERSATIONS_READ if state.tallies else 0
    ):
        replay, holder = key.split(SEP, 1)
        for slot in state.tallies:
            found += ((replay, holder, slot, b) for b in conversation.norms.get(slot, {}).values())
    budgets = []
    for replay, holder, slot, charges in found:
        bound = state.tallies.get(slot)
        if bound and not replay and (use := bound.norm.use(state.now, charges)):
            name, tenant = unqualified(holder)
            whose = " / ".join(part for part in (tenant, name, use[0]) if part)
            budget = Budget(norm=bound.name, key=whose, used=use[1], max=use[2])
            if details:
                places = [name]
                if bound.norm.shared:
                    events = bound.norm.charged_by(state.now, charges)
                    tenant, places = holder or None, [cited(event)[0] for event in events]
                named = list(dict.fromkeys(filter(None, places)))
                budget = budget.model_copy(update={"tenant": tenant, "conversations": named})
            budgets.append(budget)
    budgets.sort(key=lambda budget: -budget.used / (budget.max or 1))
    return budgets[:_BUDGETS_SHOWN]
