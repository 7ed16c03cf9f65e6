"""Commit: what a decided event changes in the state, how later events read that, and refunds."""

from contextlib import suppress
from functools import partial
from typing import Any

from normstream.engine.compiled_policy import BoundNorm, CompiledPolicy
from normstream.engine.findings import Findings
from normstream.engine.limits.buckets import Buckets
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import IdempotencyRecord, StoredResult
from normstream.evaluators.norm import State as NormState
from normstream.evaluators.rules.fields import repeats_a_key
from normstream.evaluators.rules.matcher import LOOKED_UP
from normstream.evaluators.step import RECORDED_TIME, Call, Step, Unevaluable
from normstream.schemas.event import Event
from normstream.schemas.records import Release
from normstream.text.unknown import Unknown

_LATEST = 2.5e11  # seconds; later moments have no date in some zones


def step_of(state: State, policy: CompiledPolicy, event: Event, conversation: str) -> Step:
    call = None
    if event.reply_to is not None and event.kind == "tool_result":
        made = state.ids.get(f"{conversation}{SEP}{event.reply_to}")
        if made is not None and made.tool is not None:
            call = Call(event.reply_to, made.tool, made.args)
    step = Step(event, state.now, policy.roles.get(event.agent) if policy.roles else None, call)
    # A live event's own time is only its sender's word. Only a replay's key has a prefix.
    if conversation[0] != SEP and event.time is not None:
        step.memo[RECORDED_TIME] = min(max(event.time.timestamp(), 0.0), _LATEST)
    if policy.lists:
        step.lists = state.lists.loaded
    if state.executed.values:
        step.executed = state.executed.values
    if policy.lookups:
        step.lookup = partial(_look_up, state, policy, conversation)
    return step


def update_norms(
    norms: list[BoundNorm], step: Step, states: dict[str, NormState], found: Findings, allowed: bool
) -> None:
    for bound in norms:
        state = states.get(bound.slot)
        if state is None:
            state = states[bound.slot] = {}
        try:
            (bound.commit if allowed else bound.stopped)(step, state)
        except Exception as error:
            found.add_failure(bound, error)


def remember_result(
    state: State, policy: CompiledPolicy, conversation: str, step: Step, allowed: bool
) -> None:
    """Only the latest result counts, so a failed or blocked one removes the earlier one."""
    event = step.event
    for lookup in policy.lookups.values():
        if step.tool is not None and lookup.covers(step.tool):
            with suppress(Unevaluable):
                key = f"{conversation}{SEP}{lookup.key_of_result(step)}"
                is_whole = event.error is None and not event.truncated
                if allowed and is_whole and not repeats_a_key(step):
                    found = StoredResult(0.0, event.id, lookup.worth_keeping(step.data))
                    state.results.put(key, found, state.now)
                else:
                    state.results.remove(key)


def _look_up(state: State, policy: CompiledPolicy, conversation: str, name: str, step: Step) -> Any:
    try:
        found = state.results.get(f"{conversation}{SEP}{policy.lookups[name].key_sought_by(step)}")
    except Unevaluable as error:
        return Unknown(str(error))
    if found is None:
        kept = state.conversations.get(conversation)
        if kept is not None and kept.lost_results:
            return Unknown(f"any earlier '{name}' result for this has expired; look it up again")
        return Unknown(f"there is no earlier '{name}' result for this; look it up", absent=True)
    step.memo.setdefault(LOOKED_UP, {})[found.event] = None
    return found.data


def refund(
    state: State,
    id_record: IdempotencyRecord,
    conversation: str,
    event: str,
    *,
    failed: bool = False,
    spent_too: bool = False,
) -> None:
    """Gives back an event's charges. For a failed call, only where the norm refunds errors."""
    slots = [
        slot for slot, bound in state.tallies.items() if not failed or bound.norm.refunds_errors
    ]
    buckets = Buckets.of_conversation(state, conversation)
    for slot, demand in id_record.charges or ():
        if slot in slots and (spent_too or not demand.get("spent")):
            buckets.give_back(state.tallies[slot], demand, event, id_record.charged_at)
    shared = [slot for slot in slots if state.tallies[slot].norm.shared]
    if id_record.reservation and shared:
        question, tenant = id_record.reservation
        replay, norms = conversation.partition(SEP)[0] or None, None if spent_too else shared
        state.outputs.append(Release(tenant=tenant, replay=replay, question=question, norms=norms))
    id_record.charges = id_record.reservation = None
