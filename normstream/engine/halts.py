"""Halts: what they cover, who ordered and lifted them, and how a status reports them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import HaltRecord
from normstream.engine.state.tenants import ANYONE, conversation_key, qualified, unqualified
from normstream.evaluators.reasons import stored_reason
from normstream.evaluators.rules.selector import glob_matcher
from normstream.schemas.decision import HALTED, Finding
from normstream.schemas.event import Event
from normstream.schemas.records import Halt, Resume
from normstream.schemas.replies import HaltHistory, Order

_HALTS_SHOWN, _RESUMES_KEPT = 200, 50
_MAX_ORDERS = 10  # of one halt: the first, and the latest


@lru_cache(maxsize=4096)
def names_agent(pattern: str, agent: str) -> bool:
    """A halt is typed in a hurry, so its agent is a glob and ignores case."""
    return pattern == agent or glob_matcher([pattern.casefold()])(agent.casefold())


def halt(state: State, change: Halt, by: str) -> None:
    key = _key(None, change.conversation, change.agent, change.tenant)
    earlier = state.halts.get(key) if state.version > 1 else None
    orders = [*(_orders(earlier) if earlier else ()), (state.now, by, change.note)]
    del orders[1 : 1 - _MAX_ORDERS]
    note = "; ".join(": ".join(filter(None, (who and f"by {who}", why))) for _, who, why in orders)
    halted = HaltRecord(0.0, change.conversation, change.agent, note, [], change.tenant)
    if state.version > 1:
        halted.orders = orders
    state.halts.put(key, halted, state.now)
    state.halted_agents = None


def halt_conversation(state: State, replay: str | None, event: Event, cause: Finding) -> None:
    tenant = event.tenant if state.version > 1 else None
    key = _key(replay, event.conversation, None, tenant)
    if key not in state.halts.values:
        note = f"by '{cause.rule}': {cause.reason}"
        halted = HaltRecord(0.0, event.conversation, None, note, [event.id], tenant)
        if state.version > 1:
            halted.orders = [(state.now, f"'{cause.rule}'", cause.reason)]
        state.halts.put(key, halted, state.now)


def resume(state: State, change: Resume, by: str) -> None:
    key = _key(None, change.conversation, change.agent, change.tenant)
    if key not in state.halts.values and change.conversation and not change.agent:
        # A rule's halt can be resumed without naming its tenant, unless several have one.
        bare = _key(None, change.conversation, None, None)
        its_own = conversation_key(state, None, change.conversation, change.tenant) + SEP
        by_rules = [
            other
            for other, halted in state.halts.items()
            if halted.evidence and halted.conversation == change.conversation
            if other.startswith(SEP) and (not change.tenant or other == bare == its_own)
        ]
        key = by_rules[0] if len(by_rules) == 1 else key
    lifted = state.halts.get(key)
    state.halts.remove(key)
    state.halted_agents = None
    if lifted is not None and state.version > 1:
        lifted.orders = [*_orders(lifted), (state.now, by, change.note)]
        state.resumed.put(f"{state.control:012}", lifted, state.now)
        if len(state.resumed) > _RESUMES_KEPT:
            state.resumed.remove(min(state.resumed.values))


def find_halt(
    state: State, key: str, conversation: str, agent: str, tenant: str | None
) -> Finding | None:
    """The halt that stops this agent, if any. `key` is the conversation's key."""
    replay, _, name = key.partition(SEP)
    scopes: list[tuple[str | None, str | None]] = [(None, None), (conversation, None)]
    if patterns := _patterns_for(state, agent):
        scopes += product((None, conversation), patterns)
    for owner in (None, tenant) if tenant else (None,):
        for within, pattern in scopes:
            halted = state.halts.get(_key(replay, within, pattern, owner))
            # A rule halts only the conversation that broke it, and not a tenant's of the same name.
            if halted and not (halted.evidence and owner != tenant and name != conversation):
                what = _in_words(within, pattern and agent, owner)
                reason = f"{what} is halted until an operator resumes it ({halted.note})"
                return Finding(rule=HALTED, action="block", reason=reason, evidence=halted.evidence)
    return None


def _in_words(conversation: str | None, agent: str | None, tenant: str | None) -> str:
    if agent is not None:
        return f"the agent {agent}, in this conversation," if conversation else f"the agent {agent}"
    return "this conversation" if conversation else "this tenant" if tenant else "everything"


def in_force(state: State, conversation: str | None) -> list[HaltRecord]:
    """The first halts, and those of this conversation. Replays are left out."""
    live = [key for key in state.halts.values if key.startswith(SEP)]
    # Wide halts have no conversation, so their keys sort first.
    keys = dict.fromkeys(sorted(live)[:_HALTS_SHOWN])
    if conversation is not None:
        probed = (key for key in live if unqualified(key.split(SEP)[1])[0] == conversation)
        keys |= dict.fromkeys(sorted(probed)[:_HALTS_SHOWN])
    return [halted for _, halted in state.halts.items(keys)]


def histories(state: State, current: list[HaltRecord]) -> Iterator[HaltHistory]:
    """Of these halts, and then of those that were resumed lately."""
    lifted = [halted for _, halted in state.resumed.items()]
    for place, halted in enumerate((*current, *lifted)):
        orders = [
            Order(time=time, by=by, note=stored_reason(note)) for time, by, note in _orders(halted)
        ]
        resumed = orders.pop() if place >= len(current) else None
        yield HaltHistory(
            conversation=halted.conversation,
            agent=halted.agent,
            tenant=halted.tenant,
            by_rule=bool(halted.evidence),
            orders=orders,
            resumed=resumed,
        )


def halted_tenants(state: State, conversation: str | None) -> list[str] | None:
    """For a rule's halt that names no tenant: the tenants whose state is under the bare id."""
    halted = state.halts.get(_key(None, conversation, None, None))
    if halted is None or not halted.evidence or state.version == 1:
        return None
    tenancy = state.tenancies.get(f"{SEP}{conversation}")
    legacy = (tenancy.legacy if tenancy else None) or []
    return None if ANYONE in legacy else list(filter(None, legacy))


def _orders(halted: HaltRecord) -> list[tuple[float, str, str]]:
    """Release 0.2.0 kept no orders. Its note says who gave the last one."""
    return halted.orders or [(halted.touched, "", halted.note)]


def _patterns_for(state: State, agent: str) -> list[str]:
    if state.version == 1:
        return [agent]
    if state.halted_agents is None:
        state.halted_agents = frozenset(key.rpartition(SEP)[2] for key in state.halts.values)
    return _naming(state.halted_agents, agent)


@lru_cache(maxsize=4096)
def _naming(patterns: frozenset[str], agent: str) -> list[str]:
    """A frozen set remembers its hash, so a lookup costs the same for any number of halts."""
    return sorted(pattern for pattern in patterns if pattern and names_agent(pattern, agent))


def _key(
    replay: str | None, conversation: str | None, agent: str | None, tenant: str | None
) -> str:
    return SEP.join((replay or "", qualified(conversation, tenant), agent or ""))
