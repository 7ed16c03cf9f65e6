"""Admission: takes an event in under its id, and has it evaluated unless it is a repeat."""

from normstream.engine import access, halts, idempotency
from normstream.engine.evaluation import Evaluation
from normstream.engine.idempotency import for_tenant
from normstream.engine.io import DecisionOutput, LogEntry
from normstream.engine.masking import published_unevaluated
from normstream.engine.pending.queue import PendingQueue
from normstream.engine.state import quotas, tenants
from normstream.engine.state.partition_state import NOBODY, SEP, State
from normstream.engine.state.structs import NEVER, IdempotencyRecord
from normstream.schemas.decision import Decision
from normstream.schemas.event import Event, call_digest, content_digest

_FULL = (
    "normstream's memory is full for this {}, and it won't forget to make room; raise "
    "retention.max_entries or shorten retention.horizon"
)


def submit(state: State, queue: PendingQueue, entry: LogEntry, event: Event) -> None:
    policy, is_verified = state.policy, event.identity is not None
    kind, tenant = event.kind, event.tenant  # read once, since a model's fields are slow to read
    call = event.reply_to if kind == "tool_result" else None
    conversation = tenants.conversation_key(
        state, entry.replay, event.conversation, tenant, None if is_verified else call
    )
    key = f"{conversation}{SEP}{event.id}"
    digest = content_digest(event, entry.data)

    # A known id gets its recorded decision, unless that is outdated or was cancelled.
    earlier, pending = state.ids.get(key), None
    if is_verified or state.executed.values:
        if refused := access.refusal_of_event(state, entry, event, conversation, earlier):
            return _refuse(state, entry, event, *refused)
        if call is not None:
            entry, event = access.result_for_caller(state, entry, event, conversation)
    if earlier is not None:
        if idempotency.is_outdated(state, entry, event, earlier, digest):
            entry, event = access.call_for_caller(entry, event, earlier)
            pending = idempotency.reopen(state, entry, event, key, earlier)
        elif not idempotency.is_void(entry, event, earlier, digest):
            decision = idempotency.repeat(state, entry, event, key, earlier, digest)
            return _emit(state, entry, event, decision, durable=earlier.tool is not None)
        else:
            pending = idempotency.with_unused_approval(state, entry, event, earlier)
    ends_call = call is not None and idempotency.note_outcome(state, event, conversation)
    if policy is None:
        reason = "no policy has been published to this log"
        return _refuse(state, entry, event, "no-policy", reason)

    if earlier is not None:
        id_record = earlier.blank(digest, NOBODY if pending else entry.caller)
    else:
        id_record = IdempotencyRecord(NEVER, digest, entry.caller)
        if state.count() >= state.quotas_from:
            id_record.holders = quotas.holders_of(conversation, tenant, event.agent)
            # The result of an allowed call is always admitted.
            if not ends_call and (full := quotas.state_full_for(state, id_record.holders)):
                return _refuse_as_full(state, entry, event, conversation, full)
            quotas.add_entries(state, id_record.holders, 1)
    if tenant is not None or state.tenancies.values or state.tenancies.spilled:
        tenants.note_use(state, entry.replay, event.conversation, tenant)
    if event.identity is not None or state.owners.values or state.owners.spilled:
        access.note_sender(state, entry, event, conversation, id_record)
    if kind == "tool_call":
        id_record.agent, id_record.tool = event.agent, event.tool
        if event.context and state.version > 1:
            id_record.call_digest = call_digest(event)
        if policy.keeps_args_of(id_record.tool):
            id_record.args = event.args or {}
    if pending is not None and earlier is not None and earlier.mask is not None:
        # An executor presents the masked form, and the id must still fit the original.
        id_record.digest, id_record.call_digest = earlier.digest, earlier.call_digest
        id_record.mask = earlier.mask

    evaluation = Evaluation(
        state, queue, policy, entry, event, conversation, key, id_record, pending
    )
    evaluation.decide()
    if kind == "tool_result" and policy.trusts_results_of(evaluation.step.tool or ""):
        access.note_reporter(state, conversation, evaluation.step.tool or "")
    if id_record.verdict == "asking":
        state.ids.put(key, id_record, state.now)
    return None


def _refuse_as_full(
    state: State, entry: LogEntry, event: Event, conversation: str, full: str
) -> None:
    names = event.conversation, event.agent, event.tenant
    if halt := halts.find_halt(state, conversation, *names):
        _refuse(state, entry, event, halt.rule, halt.reason)
    else:
        _refuse(state, entry, event, "state-full", _FULL.format(full))


def _refuse(state: State, entry: LogEntry, event: Event, rule: str, reason: str) -> None:
    _emit(state, entry, event, state.refusal(event.id, event.conversation, rule, reason))


def _emit(
    state: State, entry: LogEntry, event: Event, decision: Decision | None, *, durable: bool = False
) -> None:
    """Outputs a decision that needed no evaluation. Only an allow can be `durable`."""
    if decision is not None:
        place = state.partition, state.offset, state.now
        decision, durable = for_tenant(decision, event.tenant), durable and bool(decision)
        output = DecisionOutput(decision, entry, *place, entry.caller, durable)
        output.masked_input = published_unevaluated(state, entry, event, decision)
        state.outputs.append(output)
