"""State machine for one partition: `Engine.apply` takes a log entry and returns outputs.

It does no I/O and reads no clock, so replaying the log repeats it exactly.
"""

from collections.abc import Iterable, Iterator, Mapping
from math import inf

from normstream.engine import access, aggregation, commit, control, halts, idempotency
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.evaluation import Evaluation
from normstream.engine.idempotency import for_tenant
from normstream.engine.io import ApprovalClosed, DecisionOutput, LogEntry, Output, covers
from normstream.engine.limits import ledger
from normstream.engine.limits.judge_budget import spend
from normstream.engine.masking import masked_step, published_unevaluated
from normstream.engine.pending import approvals, before_policy, grants
from normstream.engine.pending.queue import PendingQueue, approval_of, entry_of
from normstream.engine.state import migration, quotas, retention, tenants
from normstream.engine.state.eviction import EVICT_EVERY, RECORD_BYTES, Evictor, SpillBackend
from normstream.engine.state.partition_state import (
    NOBODY,
    SEP,
    VERSION,
    IdempotencyRecord,
    PendingEvent,
    State,
    conversation_of,
)
from normstream.engine.state.store import Row
from normstream.engine.workload import Workload, workload
from normstream.evaluators.named_list import NamedList
from normstream.evaluators.step import Step
from normstream.schemas import records
from normstream.schemas.decision import Decision, Finding
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import Event, call_digest, content_digest
from normstream.schemas.records import Approval, Question, Receipt, Reserve

__all__ = ["VERSION", "Engine"]

_MAY_REPAIR = (records.Control, records.ListPart)  # these bring a new policy, and its lists
_LATE = "no answer came in time"
_NOT_OPEN = "this request is not open; it was answered or has expired"
_NO_GRANT = "no such grant is in force; it was revoked or has expired"
_FULL = (
    "normstream's memory is full for this {}, and it won't forget to make room; raise "
    "retention.max_entries or shorten retention.horizon"
)
_EXPIRED = Finding(
    rule="approval",
    action="block",
    reason="nobody approved it in time; ask again with a new id if it is still needed",
)


class Engine:
    """Restores its state from `rows`, in which a later row replaces one with the same key.

    With `tracked`, it notes what changes, and the host must collect that with `rows`. With
    `spill`, idle state moves to disk; if that fails, this engine raises Unavailable from then on.
    Given rows of an earlier `version`, it decides as that version did, until `upgrade`.
    With a `policy` and `lists`, it starts as if the log had begun with those, to replay history.
    """

    def __init__(
        self,
        partition: int = 0,
        rows: Iterable[Row] = (),
        *,
        tracked: bool = False,
        spill: SpillBackend | None = None,
        version: int = VERSION,
        policy: CompiledPolicy | None = None,
        lists: Iterable[NamedList] = (),
    ) -> None:
        self._state = state = State(partition, tracked=tracked, version=version)
        self._spill = spill
        self._evictor = spill and Evictor(state.spillable, spill)
        self._applied_bytes = 0  # since the last eviction
        state.restore(self._evictor.spill_restored(rows) if self._evictor else rows)
        self._queue = PendingQueue(state)
        if policy is not None:
            state.set_policy(policy)
            state.control = 1
        for entries in lists:
            state.lists.start_with(entries)

    @property
    def version(self) -> int:
        return self._state.version

    def upgrade(self, records: Iterable[bytes]) -> None:
        """Moves to the current version. It needs the records that the log still holds."""
        if self.version < VERSION:
            migration.upgrade(self._state, records)

    def take_ledger_rows(self) -> Iterator[Row]:
        """Removes the ledger's state, as rows from which a separate engine can start."""
        return migration.take_ledger_rows(self._state)

    def report_budgets_of(self, ledger: "Engine") -> None:
        """Makes a status include the shared budgets that a separate engine keeps."""
        self._state.ledger = ledger._state

    @property
    def offset(self) -> int:
        """The offset of the last record applied; -1 before the first."""
        return self._state.offset

    @property
    def now(self) -> float:
        return self._state.now

    @property
    def control(self) -> int:
        """The number of the last control record taken."""
        return self._state.control

    @property
    def policy(self) -> CompiledPolicy | None:
        return self._state.policy

    @property
    def lists(self) -> Mapping[str, NamedList]:
        """The named lists that are in force and complete."""
        return self._state.lists.loaded

    @property
    def entries(self) -> int:
        """The number of entries that count against `retention.max_entries`."""
        return self._state.count()

    @property
    def fill(self) -> float:
        """The used part of `max_entries` or of `max_waiting`, whichever is larger."""
        state, most = self._state, self._state.retention
        return max(state.count() / most.max_entries, len(state.pending.values) / most.max_waiting)

    @property
    def is_waiting(self) -> bool:
        """Whether an event is pending or a webhook is undelivered."""
        return bool(self._state.pending.values or self._state.notices.values)

    def next_deadline(self) -> float | None:
        """The log time at which a Tick is due, unless another record comes."""
        deadline = min(self._queue.next_deadline(), self._queue.unclaimed.next_deadline())
        return None if deadline == inf else deadline

    def needs_tick(self, time: float) -> bool:
        """Whether a deadline has passed by the host's clock. If so, the host appends a Tick."""
        deadline = self.next_deadline()
        return deadline is not None and deadline <= time

    def seconds_until(self, deadline: float, time: float) -> float:
        """The time left by the host's clock, or by log time if that is further on."""
        return max(deadline - max(time, self._state.now), 0.0)

    def open_questions(self) -> list[Question | Reserve]:
        """The questions to ask again after a recovery."""
        return self._queue.open_questions()

    def open_approvals(self) -> list[Approval]:
        return self._queue.open_approvals()

    def status(self, probe: records.Probe) -> records.Status:
        return control.status(self._state, probe)

    def workload(self) -> Workload:
        return workload(self._state)

    def rows(self, *, whole: bool = False) -> list[Row]:
        """The state at `offset`: all of it, or what has changed since the last call."""
        if self._spill and self._spill.failure:
            raise Unavailable(self._spill.failure)
        return self._state.rows(whole=whole)

    def walk_rows(self) -> Iterator[Row]:
        """All rows, to read a few at a time between records. The next `rows` completes them."""
        return self._state.walk_rows()

    def conversation_key(self, replay: str | None, event: Event) -> str:
        """The key of the event's conversation. The event's own key adds SEP and its id."""
        # A verified sender's tenant is exact, so its result never finds another tenant's call.
        call = event.reply_to if event.kind == "tool_result" and event.identity is None else None
        return tenants.conversation_key(self._state, replay, event.conversation, event.tenant, call)

    def knows(self, key: str) -> bool:
        return self._state.ids.get(key) is not None

    def is_pending(self, key: str) -> bool:
        return key in self._state.pending.values

    def step(self, event: Event, conversation: str) -> Step:
        """The event as rules and norms would see it now. There must be a policy."""
        assert self._state.policy is not None
        policy = self._state.policy
        return masked_step(policy, commit.step_of(self._state, policy, event, conversation))

    def refuse_pending(self, key: str, finding: Finding) -> list[Output]:
        """Blocks a pending event. No log records this, so it is only for replaying history."""
        outputs = self._state.outputs = []
        if (pending := self._state.pending.get(key)) is not None:
            self._resume(key, pending, finding)
        return outputs

    def apply(self, entry: LogEntry) -> list[Output]:
        state, record = self._state, entry.record
        if state.unusable_policy is not None and type(record) not in _MAY_REPAIR:
            raise state.unusable_policy
        self._applied_bytes += RECORD_BYTES + len(entry.data)
        if self._applied_bytes > EVICT_EVERY and self._evictor:
            self._applied_bytes = 0
            self._evictor.evict()
        # Log time moves first, so that what has timed out is settled before this record.
        outputs = self.advance(entry.offset, entry.time)
        if not state.control and before_policy.keep(state, entry):
            return outputs
        if isinstance(record, Event):
            self._submit(entry, record)
        elif isinstance(record, records.Signed) and not entry.authentic:
            reason = f"this {record.kind} is not signed with a key that may make it"
            state.reject(entry, reason, forged=True)
            state.reply(entry.caller, Receipt(refused=reason))
        else:
            self._dispatch(entry)
        # A norm may have caught a spill failure as its own. Another host would decide differently.
        if self._spill and self._spill.failure:
            raise Unavailable(self._spill.failure)
        return outputs

    def advance(self, offset: int, time: float) -> list[Output]:
        """Moves log time, as any record at this place would."""
        state, queue = self._state, self._queue
        outputs = state.outputs = []
        state.offset = offset
        clock = state.clock
        correction = clock.advance(time)
        now = state.now = clock.now
        if correction is not None:
            queue.correct_times(correction)
            retention.correct_times(state, correction)
            queue.unclaimed.reindex()
        if (now >= queue.due or now >= queue.unclaimed.due) and not state.unusable_policy:
            while overdue := queue.pop_due():
                self._time_out(*overdue)
            queue.unclaimed.expire()
        if now > state.sweep_at and clock.confirmed > state.sweep_at:
            retention.sweep(state)
        return outputs

    def _dispatch(self, entry: LogEntry) -> None:
        state = self._state
        match record := entry.record:
            case Event():
                self._submit(entry, record)
            case records.Answer() if aggregation.is_follow_up(record):
                aggregation.publish(state, self._queue, entry, record)
            case records.Answer():
                self._answer(entry, record)
            case records.Reserve() if record.conversation is not None:
                aggregation.aggregate(state, entry, record)
            case records.Reserve():
                ledger.reserve(state, entry, record)
            case records.Release():
                ledger.release(state, record)
            case records.ReserveTokens() | records.SettleTokens():
                state.reply(entry.caller, Receipt(refused=spend(state.spending, record, state.now)))
            case records.Claim():
                claimed = for_tenant(idempotency.claim(state, entry, record), record.tenant)
                state.reply(entry.caller, claimed, durable=claimed.allowed)
            case records.Watch():
                idempotency.watch(state, entry, record)
            case records.Cancel():
                self._cancel(entry, record)
            case records.Vote():
                self._vote(entry, record)
            case records.Revoke() if grants.revoke(state, [record.grant]):
                state.reply(entry.caller, Receipt())
            case records.Revoke():
                self._refuse_vote(entry, _NO_GRANT)
            case records.Control():
                control.take_control(state, entry, record)
                for kept in before_policy.take(state) if state.control else ():
                    self._dispatch(kept)
            case records.ListPart():
                state.lists.add_part(record, state.now)
                state.reply(entry.caller, Receipt())
            case records.Probe():
                state.reply(entry.caller, control.status(state, record))

    def _submit(self, entry: LogEntry, event: Event) -> None:
        """Admits an event under its id, and has it evaluated unless it is a repeat."""
        state, policy, is_verified = self._state, self._state.policy, event.identity is not None
        call = event.reply_to if event.kind == "tool_result" else None
        conversation = tenants.conversation_key(
            state, entry.replay, event.conversation, event.tenant, None if is_verified else call
        )
        key = f"{conversation}{SEP}{event.id}"
        digest = content_digest(event, entry.data)

        # A known id gets its recorded decision, unless that is outdated or was cancelled.
        earlier, pending = state.ids.get(key), None
        if is_verified or state.executed.values:
            if refused := access.refusal_of_event(state, entry, event, conversation, earlier):
                return self._refuse(entry, event, *refused)
            if call is not None:
                entry, event = access.result_for_caller(state, entry, event, conversation)
        if earlier is not None:
            if idempotency.is_outdated(state, entry, event, earlier, digest):
                entry, event = access.call_for_caller(entry, event, earlier)
                pending = idempotency.reopen(state, entry, event, key, earlier)
            elif not idempotency.is_void(entry, event, earlier, digest):
                decision = idempotency.repeat(state, entry, event, key, earlier, digest)
                return self._emit(entry, event, decision, durable=earlier.tool is not None)
        ends_call = call is not None and idempotency.note_outcome(state, event, conversation)
        if policy is None:
            reason = "no policy has been published to this log"
            return self._refuse(entry, event, "no-policy", reason)

        if earlier is not None:
            id_record = earlier.blank(digest, NOBODY if pending else entry.caller)
        else:
            id_record = IdempotencyRecord(0.0, digest, entry.caller)
            if state.count() >= state.quotas_from:
                id_record.holders = quotas.holders_of(conversation, event.tenant, event.agent)
                # The result of an allowed call is always admitted.
                if not ends_call and (full := quotas.state_full_for(state, id_record.holders)):
                    return self._refuse_as_full(entry, event, conversation, full)
                quotas.add_entries(state, id_record.holders, 1)
        if event.tenant is not None or state.tenancies.values or state.tenancies.spilled:
            tenants.note_use(state, entry.replay, event.conversation, event.tenant)
        if event.identity is not None or state.owners.values or state.owners.spilled:
            access.note_sender(state, entry, event, conversation, id_record)
        if event.kind == "tool_call":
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
            state, self._queue, policy, entry, event, conversation, key, id_record, pending
        )
        evaluation.decide()
        if event.kind == "tool_result" and policy.trusts_results_of(evaluation.step.tool or ""):
            access.note_reporter(state, conversation, evaluation.step.tool or "")
        if id_record.verdict == "asking":
            state.ids.put(key, id_record, state.now)
        return None

    def _refuse_as_full(self, entry: LogEntry, event: Event, conversation: str, full: str) -> None:
        names = event.conversation, event.agent, event.tenant
        if halt := halts.find_halt(self._state, conversation, *names):
            self._refuse(entry, event, halt.rule, halt.reason)
        else:
            self._refuse(entry, event, "state-full", _FULL.format(full))

    def _refuse(self, entry: LogEntry, event: Event, rule: str, reason: str) -> None:
        self._emit(entry, event, self._state.refusal(event.id, event.conversation, rule, reason))

    def _emit(
        self, entry: LogEntry, event: Event, decision: Decision | None, *, durable: bool = False
    ) -> None:
        """Outputs a decision that needed no evaluation. Only an allow can be `durable`."""
        state = self._state
        if decision is not None:
            place = state.partition, state.offset, state.now
            decision, durable = for_tenant(decision, event.tenant), durable and bool(decision)
            output = DecisionOutput(decision, entry, *place, entry.caller, durable)
            output.masked_input = published_unevaluated(state, entry, event, decision)
            state.outputs.append(output)

    def _resume(self, key: str, pending: PendingEvent, refusal: Finding | None = None) -> None:
        state, id_record = self._state, self._state.ids.get(key)
        assert id_record is not None and state.policy is not None  # both outlast a pending event
        (entry, event), conversation = entry_of(pending), conversation_of(key)
        Evaluation(
            state, self._queue, state.policy, entry, event, conversation, key, id_record, pending
        ).decide(refusal)

    def _answer(self, entry: LogEntry, answer: records.Answer) -> None:
        state = self._state
        if answer.question in state.notices.values:
            state.notices.remove(answer.question)
            if answer.error is not None:
                state.reject(entry, f"an announcement was not delivered: {answer.error}")
            return
        key, pending = self._queue.find(answer.question) or ("", None)
        if pending is None or pending.approval is not None:
            state.reject(entry, "this answer is to no open question; it is late or was re-sent")
            return
        if answer.question in pending.questions:
            answer_key, _ = pending.questions.pop(answer.question)
            pending.answers[answer_key] = (answer.value, answer.error)
        else:
            pending.reserve_answer = (answer.value, answer.error)
        self._resume_if_answered(key, pending)

    def _resume_if_answered(self, key: str, pending: PendingEvent) -> None:
        if pending.questions:
            pending.deadline = min(asked["deadline"] for _, asked in pending.questions.values())
            self._queue.put(key, pending)
        else:
            self._resume(key, pending)

    def _time_out(self, key: str, pending: PendingEvent) -> None:
        if pending.approval is not None:
            self._resume(key, pending, _EXPIRED)
            return
        if not pending.questions:
            pending.reserve_answer = (None, _LATE)
        for question, (answer_key, asked) in list(pending.questions.items()):
            if asked["deadline"] <= self._state.now:
                pending.answers[answer_key] = (None, _LATE)
                del pending.questions[question]
        self._resume_if_answered(key, pending)

    def _vote(self, entry: LogEntry, vote: records.Vote) -> None:
        state = self._state
        key, pending = self._queue.find(vote.approval) or ("", None)
        if pending is None or pending.approval is None:
            state.outputs.append(ApprovalClosed(vote.approval))  # it may still be listed as open
            return self._refuse_vote(entry, _NOT_OPEN)
        request = approval_of(pending)
        objection = approvals.objection_to(vote, request, pending.votes)
        if objection := objection or grants.objection_to(vote, request):
            return self._refuse_vote(entry, objection)
        pending.votes.append(approvals.record_of(vote, request))
        pending.voter = entry.caller
        conversation = conversation_of(key)
        if not vote.approve:
            grants.revoke(state, grants.made_with(pending.votes))
            return self._resume(key, pending, approvals.deny(state, conversation, request, vote))
        if vote.grant is not None:
            grants.make(state, conversation, request, vote, len(pending.votes))
        self._resume(key, pending)
        if vote.grant is not None:
            for other in grants.answer_open_requests(state, conversation):
                self._resume(*other)
        return None

    def _refuse_vote(self, entry: LogEntry, reason: str) -> None:
        self._state.reject(entry, reason)
        self._state.reply(entry.caller, Receipt(refused=reason))

    def _cancel(self, entry: LogEntry, request: records.Cancel) -> None:
        state = self._state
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
            self._resume(key, pending, idempotency.CANCELLED)
            idempotency.void(state, key, id_record, entry.caller)
