"""Idempotency: what happens to an event's id after it is submitted. Repeats, claims and cancels."""

from normstream.engine import access, commit
from normstream.engine.halts import find_halt
from normstream.engine.io import LogEntry, covers
from normstream.engine.masking import for_caller
from normstream.engine.pending.queue import new_pending_event
from normstream.engine.state import quotas, tenants
from normstream.engine.state.partition_state import NOBODY, SEP, State, conversation_of
from normstream.engine.state.structs import NEVER, IdempotencyRecord, PendingEvent
from normstream.evaluators.reasons import stored_findings
from normstream.schemas.decision import POLICY_CHANGED, Decision, Finding
from normstream.schemas.event import (
    Event,
    call_digest,
    content_digest,
    is_generated,
    replace_unchecked,
    serialize,
)
from normstream.schemas.records import AboutEvent, Cancel, Claim, Watch
from normstream.schemas.replies import Waiting

MAX_LISTENERS = 64
CANCELLED = Finding(
    rule="cancelled", action="block", reason="its caller gave up waiting, so it must not run"
)
_REUSED = "this id was used for a different event in this conversation; give each its own id"
_EXPIRED = "this call was allowed too long ago to run now; ask again with a new id"
_OUTDATED = "the policy or a list has changed since this call was allowed; present the call again"


def key_of(state: State, entry: LogEntry, about: AboutEvent) -> str:
    # A verified sender's tenant is exact, so its record never finds another tenant's event.
    event = about.event if about.identity is None else None
    named = entry.replay, about.conversation, about.tenant, event
    return f"{tenants.conversation_key(state, *named)}{SEP}{about.event}"


def for_tenant(decision: Decision, tenant: str | None) -> Decision:
    return decision.model_copy(update={"tenant": tenant}) if tenant else decision


def is_same(event: Event, id_record: IdempotencyRecord, digest: str) -> bool:
    """A call's context is ignored, since another request may be resuming the call."""
    if id_record.digest in (digest, "") or _is_masked_form(id_record, digest):
        return True
    if event.kind != "tool_call":
        return False
    if id_record.call_digest is not None:
        return id_record.call_digest == call_digest(event)
    # Without a `call_digest`, the first submission had no context.
    return id_record.digest == content_digest(*serialize(replace_unchecked(event, context=None)))


def is_void(entry: LogEntry, event: Event, id_record: IdempotencyRecord, digest: str) -> bool:
    """A cancelled event had no effect, so another caller may submit it as new."""
    return (
        id_record.verdict == "cancelled"
        and not covers(id_record.owner, entry.caller)
        and is_same(event, id_record, digest)
    )


def is_outdated(
    state: State, entry: LogEntry, event: Event, id_record: IdempotencyRecord, digest: str
) -> bool:
    """Whether this call was allowed under another policy or list, and must be decided again."""
    return (
        id_record.verdict == "allow"
        and id_record.outcome is None
        and _policy_changed(state, id_record)
        and state.now <= id_record.valid_until  # this is 0 for anything but a call
        and entry.replay is None
        and entry.purpose != "observe"
        and (event.maskable or id_record.mask is None)
        and is_same(event, id_record, digest)
    )


def reopen(
    state: State, entry: LogEntry, event: Event, key: str, id_record: IdempotencyRecord
) -> PendingEvent:
    """Refunds an outdated allow. Returns the call, with its approvals, to be decided again."""
    pending = new_pending_event(entry, event)
    pending.allowed_under, pending.votes = id_record.policy, id_record.votes or []
    is_unused = id_record.has_claimant or key in state.unclaimed.values
    pending.may_have_run = entry.purpose == "check" and not is_unused
    commit.refund(state, id_record, conversation_of(key), event.id, spent_too=True)
    state.unclaimed.remove(key)
    return pending


def repeat(
    state: State, entry: LogEntry, event: Event, key: str, id_record: IdempotencyRecord, digest: str
) -> Decision | None:
    """The decision for an id that is submitted again; None if it is still being decided."""
    if not is_same(event, id_record, digest):
        return state.refusal(event.id, event.conversation, "reused-id", _REUSED)
    maskable = event.maskable or entry.replay is not None
    if id_record.verdict != "asking":
        if (
            refused := _refusal_of_mask(id_record, event.id, event.conversation, maskable)
        ) is not None:
            return refused
        if entry.purpose != "run":
            state.unclaimed.remove(key)  # this caller may run it without a claim
        decision = _recorded(state, key, id_record, event.id, event.conversation, repeat=True)
        if not decision.findings:
            return decision
        decision = for_caller(decision, maskable)
        # Findings that release 0.2.0 stored may quote a secret.
        return decision.model_copy(update={"findings": stored_findings(decision.findings, event)})
    if (pending := state.pending.get(key)) is not None:
        _listen(state, key, pending, pending.callers, entry.caller, maskable)
    return None


def watch(state: State, entry: LogEntry, request: Watch) -> None:
    key = key_of(state, entry, request)
    id_record = state.ids.get(key) if access.may_follow_up(state, request.identity, key) else None
    if id_record is not None and (pending := state.pending.get(key)) is not None:
        return _listen(state, key, pending, pending.watchers, entry.caller, request.maskable)
    if id_record is None:
        return state.reply(entry.caller, for_tenant(_unknown(state, request), request.tenant))
    if (
        refused := _refusal_of_mask(
            id_record, request.event, request.conversation, request.maskable
        )
    ) is not None:
        return state.reply(entry.caller, for_tenant(refused, request.tenant))
    if (unclaimed := state.unclaimed.get(key)) is not None and unclaimed.purpose != "run":
        state.unclaimed.remove(key)  # this caller may run it without a claim
    final = _recorded(state, key, id_record, request.event, request.conversation, repeat=False)
    final = for_caller(final, request.maskable)
    durable = final.allowed and id_record.tool is not None
    return state.reply(entry.caller, for_tenant(final, request.tenant), durable=durable)


def claim(state: State, entry: LogEntry, request: Claim) -> Decision:
    """Releases an allowed call to one claimant. The others learn its outcome."""
    return for_caller(_claim(state, entry, request), request.maskable)


def _claim(state: State, entry: LogEntry, request: Claim) -> Decision:
    key = key_of(state, entry, request)
    event, conversation = request.event, request.conversation
    id_record = state.ids.get(key) if access.may_follow_up(state, request.identity, key) else None
    if id_record is None or id_record.verdict == "asking" or entry.replay is not None:
        return _unknown(state, request)
    is_other = id_record.digest and request.digest not in (None, id_record.digest)
    if is_other and not _is_masked_form(id_record, request.digest):
        return state.refusal(event, conversation, "reused-id", _REUSED)
    if (refused := _refusal_of_mask(id_record, event, conversation, request.maskable)) is not None:
        return refused
    if id_record.verdict != "allow" or id_record.outcome is not None:
        return _recorded(state, key, id_record, event, conversation, repeat=True)
    if id_record.tool is None:
        return state.refusal(event, conversation, "not-a-call", "only a tool call can be claimed")
    if denied := access.refusal_of_claim(state, request.identity, key, id_record):
        return state.refusal(event, conversation, *denied)
    owner = conversation_of(key)
    tenant = request.tenant or tenants.unqualified(owner)[1]
    if halt := find_halt(state, owner, conversation, id_record.agent or "", tenant):
        return state.refusal(event, conversation, halt.rule, halt.reason)
    if state.now > id_record.valid_until:
        return state.refusal(event, conversation, "expired", _EXPIRED)
    if _policy_changed(state, id_record):
        id_record.has_claimant = True
        state.ids.put(key, id_record, state.now)
        return state.refusal(event, conversation, POLICY_CHANGED, _OUTDATED)
    decision = id_record.decision(event, conversation, repeat=False)
    id_record.outcome, id_record.owner = "unknown", entry.caller or NOBODY
    state.ids.put(key, id_record, state.now)
    state.unclaimed.remove(key)
    return decision


def cancel(state: State, entry: LogEntry, request: Cancel) -> None:
    """Refunds an allowed event, if only the caller who gave up was told of the allow."""
    key = key_of(state, entry, request)
    conversation = conversation_of(key)
    id_record = state.ids.get(key)
    if id_record is None:  # the event may yet arrive
        id_record = IdempotencyRecord(
            NEVER, "", None, is_brief=is_generated(request.event) is not None
        )
        if state.count() >= state.quotas_from:
            id_record.holders = quotas.holders_of(conversation, request.tenant, "")
            if quotas.state_full_for(state, id_record.holders):
                return
            quotas.add_entries(state, id_record.holders, 1)
        void(state, key, id_record, entry.caller)
    elif covers(entry.caller, id_record.owner) and id_record.verdict == "allow":
        if id_record.outcome == "unknown" and access.executes(request.identity, id_record.tool):
            # The executor gave up only its claim. The agent still wants the call to run.
            id_record.outcome, id_record.owner = None, NOBODY
            state.ids.put(key, id_record, state.now)
            return
        commit.refund(state, id_record, conversation, request.event)
        void(state, key, id_record, entry.caller)


def void(state: State, key: str, id_record: IdempotencyRecord, caller: str | None) -> None:
    cancelled = id_record.blank(id_record.digest, caller)
    cancelled.verdict, cancelled.call_digest = "cancelled", id_record.call_digest
    if id_record.votes:
        cancelled.votes, cancelled.valid_until = id_record.votes, id_record.valid_until
    state.ids.put(key, cancelled, state.now)


def with_unused_approval(
    state: State, entry: LogEntry, event: Event, cancelled: IdempotencyRecord
) -> PendingEvent | None:
    """A call that was approved and then cancelled did not run, so nobody is asked again."""
    if not cancelled.votes or state.now >= cancelled.valid_until or entry.purpose == "observe":
        return None
    pending = new_pending_event(entry, event)
    pending.votes, pending.approved_until = cancelled.votes, cancelled.valid_until
    return pending


def note_outcome(state: State, result: Event, conversation: str) -> bool:
    """Records how an allowed call ended. Returns False unless this is its first result."""
    key = f"{conversation}{SEP}{result.reply_to}"
    call = state.ids.get(key)
    if call is None or call.tool is None or call.verdict != "allow":
        return False
    if call.outcome not in (None, "unknown"):
        return False
    if result.error is not None and (call.charges or call.reservation):
        commit.refund(state, call, conversation, result.reply_to or "", failed=True)
    call.outcome = "ok" if result.error is None else "error"
    call.owner, call.charges, call.reservation, call.votes = NOBODY, None, None, None
    state.ids.put(key, call, state.now)
    if state.unclaimed.values:
        state.unclaimed.remove(key)
    return True


def _is_masked_form(id_record: IdempotencyRecord, digest: str | None) -> bool:
    return id_record.mask is not None and id_record.mask.digest == digest


def _refusal_of_mask(
    id_record: IdempotencyRecord, event: str, conversation: str, maskable: bool
) -> Decision | None:
    """The block for a caller that can't apply this event's mask. The allow stays, for others."""
    if maskable or id_record.mask is None or id_record.verdict != "allow" or id_record.outcome:
        return None
    return for_caller(id_record.decision(event, conversation, repeat=False), False)


def _policy_changed(state: State, id_record: IdempotencyRecord) -> bool:
    if id_record.lists_at != state.changed_at:
        return True
    return state.policy is not None and id_record.policy != state.policy.hash and state.version > 1


def _listen(
    state: State,
    key: str,
    pending: PendingEvent,
    listeners: list[str],
    caller: str | None,
    maskable: bool,
) -> None:
    if caller is not None:
        listeners.append(caller)
        del listeners[1:-MAX_LISTENERS]
        if not maskable:
            unable = {caller, *(pending.cannot_mask or ())}
            pending.cannot_mask = sorted(unable & {*pending.callers, *pending.watchers})
    state.pending.put(key, pending, state.now)
    state.reply(caller, Waiting(seconds=pending.deadline - state.now))


def _recorded(
    state: State,
    key: str,
    id_record: IdempotencyRecord,
    event: str,
    conversation: str,
    *,
    repeat: bool,
) -> Decision:
    if id_record.verdict == "cancelled":
        return state.refusal(event, conversation, CANCELLED.rule, CANCELLED.reason)
    if id_record.verdict == "expired":
        return state.refusal(event, conversation, "expired", _EXPIRED)
    if id_record.verdict == "allow" and id_record.outcome is None and id_record.owner != NOBODY:
        id_record.owner = NOBODY  # this caller may act on it, so the first can't cancel it any more
        state.ids.put(key, id_record, state.now)
    return id_record.decision(event, conversation, repeat=repeat)


def _unknown(state: State, request: AboutEvent) -> Decision:
    reason = "no such event has been decided in this conversation; present it first"
    return state.refusal(request.event, request.conversation, "unknown-event", reason)
