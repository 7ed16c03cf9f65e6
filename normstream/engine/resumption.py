"""Resumption: a pending event is decided again after an answer, a vote, a timeout or a cancel."""

from normstream.engine import access, idempotency
from normstream.engine.evaluation import Evaluation
from normstream.engine.io import ApprovalClosed, LogEntry, covers
from normstream.engine.pending import approvals, grants
from normstream.engine.pending.queue import PendingQueue, approval_of, entry_of
from normstream.engine.state.partition_state import State, conversation_of
from normstream.engine.state.structs import PendingEvent
from normstream.schemas import records
from normstream.schemas.decision import Finding
from normstream.schemas.replies import Receipt

_LATE = "no answer came in time"
_NOT_OPEN = "this request is not open; it was answered or has expired"
_NO_GRANT = "no such grant is in force; it was revoked or has expired"
_EXPIRED = Finding(
    rule="approval",
    action="block",
    reason="nobody approved it in time; ask again with a new id if it is still needed",
)


def resume(
    state: State,
    queue: PendingQueue,
    key: str,
    pending: PendingEvent,
    refusal: Finding | None = None,
) -> None:
    id_record = state.ids.get(key)
    assert id_record is not None and state.policy is not None  # both outlast a pending event
    (entry, event), conversation = entry_of(pending), conversation_of(key)
    Evaluation(
        state, queue, state.policy, entry, event, conversation, key, id_record, pending
    ).decide(refusal)


def take_answer(state: State, queue: PendingQueue, entry: LogEntry, answer: records.Answer) -> None:
    if answer.question in state.notices.values:
        state.notices.remove(answer.question)
        if answer.error is not None:
            state.reject(entry, f"an announcement was not delivered: {answer.error}")
        return
    key, pending = queue.find(answer.question) or ("", None)
    if pending is None or pending.approval is not None:
        state.reject(entry, "this answer is to no open question; it is late or was re-sent")
        return
    if answer.question in pending.questions:
        answer_key, _ = pending.questions.pop(answer.question)
        pending.answers[answer_key] = (answer.value, answer.error)
    else:
        pending.reserve_answer = (answer.value, answer.error)
    _resume_if_answered(state, queue, key, pending)


def _resume_if_answered(state: State, queue: PendingQueue, key: str, pending: PendingEvent) -> None:
    if pending.questions:
        pending.deadline = min(asked["deadline"] for _, asked in pending.questions.values())
        queue.put(key, pending)
    else:
        resume(state, queue, key, pending)


def time_out(state: State, queue: PendingQueue, key: str, pending: PendingEvent) -> None:
    if pending.approval is not None:
        resume(state, queue, key, pending, _EXPIRED)
        return
    if not pending.questions:
        pending.reserve_answer = (None, _LATE)
    for question, (answer_key, asked) in list(pending.questions.items()):
        if asked["deadline"] <= state.now:
            pending.answers[answer_key] = (None, _LATE)
            del pending.questions[question]
    _resume_if_answered(state, queue, key, pending)


def take_vote(state: State, queue: PendingQueue, entry: LogEntry, vote: records.Vote) -> None:
    key, pending = queue.find(vote.approval) or ("", None)
    if pending is None or pending.approval is None:
        state.outputs.append(ApprovalClosed(vote.approval))  # it may still be listed as open
        return _refuse_vote(state, entry, _NOT_OPEN)
    request = approval_of(pending)
    objection = approvals.objection_to(vote, request, pending.votes)
    if objection := objection or grants.objection_to(vote, request):
        return _refuse_vote(state, entry, objection)
    pending.votes.append(approvals.record_of(vote, request))
    pending.voter = entry.caller
    conversation = conversation_of(key)
    if not vote.approve:
        grants.revoke_made_with(state, conversation, request.event, pending.votes)
        return resume(
            state, queue, key, pending, approvals.deny(state, conversation, request, vote)
        )
    if vote.grant is not None:
        grants.make(state, conversation, request, vote, len(pending.votes))
    resume(state, queue, key, pending)
    if vote.grant is not None:
        for other in grants.answer_open_requests(state, conversation):
            resume(state, queue, *other)
    return None


def revoke(state: State, entry: LogEntry, request: records.Revoke) -> None:
    if grants.revoke(state, [request.grant]):
        state.reply(entry.caller, Receipt())
    else:
        _refuse_vote(state, entry, _NO_GRANT)


def _refuse_vote(state: State, entry: LogEntry, reason: str) -> None:
    state.reject(entry, reason)
    state.reply(entry.caller, Receipt(refused=reason))


def cancel(state: State, queue: PendingQueue, entry: LogEntry, request: records.Cancel) -> None:
    key = idempotency.key_of(state, entry, request)
    if not access.may_follow_up(state, request.identity, key):
        return
    pending, id_record = state.pending.get(key), state.ids.get(key)
    if pending is None or id_record is None:
        idempotency.cancel(state, entry, request)
        return
    # A held call may also be cancelled by its latest watcher, who is waiting to run it.
    entitled = [id_record.owner, *(pending.watchers[-1:] if pending.purpose == "run" else ())]
    if pending.purpose != "observe" and any(covers(entry.caller, c) for c in entitled):
        resume(state, queue, key, pending, idempotency.CANCELLED)
        idempotency.void(state, key, id_record, entry.caller)
