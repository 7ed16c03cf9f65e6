"""Retention: what a partition forgets, and when. Forgetting never turns a block into an allow."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from normstream.engine.clock import Correction
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.state import quotas
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.store import Store, Stored
from normstream.engine.state.structs import Conversation
from normstream.evaluators.common.sliding_window import SlidingWindow

# Called for a key that is due to expire. True keeps it for another lifetime.
Keep = Callable[[State, CompiledPolicy, str], bool]


def sweep(state: State) -> None:
    policy = state.policy
    if policy is None:
        return
    confirmed, due = state.clock.confirmed, []
    list_parts = len(state.lists.parts)
    keep_tests: dict[Store[Any], Keep] = {
        state.ids.brief: _keep_brief_id,
        state.ids.lasting: _keep_id,
        state.results: _keep_result,
        state.conversations: _keep_conversation,
        state.buckets: _keep_bucket,
        state.halts: lambda state, policy, key: _is_live(key),
        state.tenancies: _keep_tenancy,
        state.owners: _keep_owner,
        state.executed: lambda *_: True,
        state.lists.current: lambda *_: True,
        state.lists.parts: lambda state, policy, key: state.lists.is_in_force(key),
        state.grants: _keep_grants,
        **dict.fromkeys(
            (state.pending, state.unclaimed, state.counts, state.spending), lambda *_: True
        ),
    }
    for store in dict.fromkeys((*keep_tests, *state.stores)):
        is_brief = store in (state.ids.brief, state.denials, state.grants)
        lifetime = policy.brief_lifetime if is_brief else policy.lifetime
        keep = partial(keep_tests[store], state, policy) if store in keep_tests else None
        oldest = store.expire(confirmed - lifetime, state.now, keep)
        due.append(min(oldest, confirmed) + lifetime)
    if len(state.lists.parts) != list_parts:  # those of a replacement that was never completed
        state.lists.refresh()
    # A little early, so that rounding can't make a restored engine expire differently.
    state.sweep_at = min(due) - 0.001


def correct_times(state: State, correction: Correction) -> None:
    """Corrects times stored under a wrong clock, which would expire early or never."""
    move, tallies = correction.move, state.tallies
    for store in state.stores:
        stamped = sorted(store.items(store.touched_since(correction.since)), key=_age)
        for key, value in stamped:
            if store is state.buckets and (bound := tallies.get(key.split(SEP, 3)[2])):
                bound.norm.correct_times(move, value.state)
            elif store is state.conversations:
                for slot, bound in tallies.items():
                    for bucket in value.norms.get(slot, {}).values():
                        bound.norm.correct_times(move, bucket)
            elif store is state.grants:
                for grant in value.grants:
                    grant.made = min(move(grant.made), grant.made)  # a grant is never extended
            elif store is state.spending:
                for bucket in value.buckets:
                    SlidingWindow(None).correct_times(move, bucket)
            elif store in (state.ids.brief, state.ids.lasting, state.reservations):
                value.charged_at = move(value.charged_at)
                if store is not state.reservations and value.valid_until > value.touched:
                    # An allow is never extended, since a forward correction may be an idle time.
                    value.valid_until += min(move(value.touched) - value.touched, 0)
            store.put(key, value, move(value.touched))
    state.sweep_at = -inf


def _age(item: tuple[str, Stored]) -> float:
    return item[1].touched


def _keep_id(state: State, policy: CompiledPolicy, key: str) -> bool:
    if key in state.pending.values:
        return True
    if state.counts and (id_record := state.ids.get(key)) is not None:
        quotas.add_entries(state, id_record.holders, -1)
    return False


def _keep_brief_id(state: State, policy: CompiledPolicy, key: str) -> bool:
    id_record = state.ids.brief.get(key)
    if id_record is not None and id_record.outcome == "unknown":  # its result may still come
        id_record.is_brief = False
        state.ids.put(key, id_record, state.now)
        return False
    return _keep_id(state, policy, key)


def _keep_result(state: State, policy: CompiledPolicy, key: str) -> bool:
    """Notes the loss, so that no rule mistakes an expired result for one that never came."""
    if _is_live(key) and policy.lookups:
        conversation = SEP.join(key.split(SEP, 2)[:2])
        kept = state.conversations.get(conversation) or Conversation(0.0, {})
        if not kept.lost_results:
            kept.lost_results = True
            state.conversations.put(conversation, kept, state.now)
    return False


def _keep_conversation(state: State, policy: CompiledPolicy, key: str) -> bool:
    """An idle conversation keeps the state of the norms that can stop it and have no window."""
    if not _is_live(key) or key + SEP in state.halts.values:
        return _is_live(key)
    kept = state.conversations.get(key) or Conversation(0.0, {})
    endless = {slot: s for slot, s in kept.norms.items() if s and slot in policy.endless}
    if endless or kept.lost_results:
        # The slots that belong to no norm say which values a reason must hide.
        kept.norms = endless | {slot: s for slot, s in kept.norms.items() if slot[0] == "#"}
        state.conversations.put(key, kept, state.now)
        return True
    return False


def _keep_bucket(state: State, policy: CompiledPolicy, key: str) -> bool:
    if _is_live(key) and key.split(SEP, 3)[2] in policy.endless:
        return True
    if state.counts and (bucket := state.buckets.get(key)) is not None:
        quotas.add_entries(state, bucket.holders, -1)
    return False


def _keep_tenancy(state: State, policy: CompiledPolicy, key: str) -> bool:
    has_state = key + SEP in state.halts.values or state.conversations.get(key) is not None
    return has_state and (tenancy := state.tenancies.get(key)) is not None and bool(tenancy.legacy)


def _keep_grants(state: State, policy: CompiledPolicy, key: str) -> bool:
    row = state.grants.get(key)
    return row is not None and any(grant.is_live(state.now) for grant in row.grants)


def _keep_owner(state: State, policy: CompiledPolicy, key: str) -> bool:
    """While a conversation has a halt or norms' state, no other team may take it over."""
    has_state = key + SEP in state.halts.values or state.conversations.get(key) is not None
    return has_state and _is_live(key)


def _is_live(key: str) -> bool:
    """Every key starts with the replay that it belongs to, if any."""
    return key.startswith(SEP)
