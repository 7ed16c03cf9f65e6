"""State machine for one partition: `Engine.apply` takes a log entry and returns outputs.

It does no I/O and reads no clock, so replaying the log repeats it exactly.
"""

from collections.abc import Iterable, Iterator, Mapping
from math import inf

from normstream.engine import (
    admission,
    aggregation,
    commit,
    control,
    idempotency,
    resumption,
)
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.idempotency import for_tenant
from normstream.engine.io import LogEntry, Output
from normstream.engine.limits import ledger
from normstream.engine.limits.judge_budget import spend
from normstream.engine.masking import masked_step
from normstream.engine.pending import before_policy
from normstream.engine.pending.queue import PendingQueue
from normstream.engine.state import migration, retention, tenants
from normstream.engine.state.eviction import EVICT_EVERY, RECORD_BYTES, Evictor, SpillBackend
from normstream.engine.state.partition_state import VERSION, State
from normstream.engine.state.store import Row
from normstream.engine.workload import Workload, workload
from normstream.evaluators.named_list import NamedList
from normstream.evaluators.step import Step
from normstream.schemas import records
from normstream.schemas.decision import Finding
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import Event
from normstream.schemas.records import Approval, Question, Reserve
from normstream.schemas.replies import Receipt, Status

__all__ = ["VERSION", "Engine"]

_MAY_REPAIR = (records.Control, records.ListPart)  # these bring a new policy, and its lists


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

    def note_flushed(self, offset: int) -> None:
        """The log is on disk up to here. It affects only which replies are durable."""
        self._state.flushed = max(self._state.flushed, offset)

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

    def status(self, probe: records.Probe) -> Status:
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
            resumption.resume(self._state, self._queue, key, pending, finding)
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
            admission.submit(state, self._queue, entry, record)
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
                resumption.time_out(state, queue, *overdue)
            queue.unclaimed.expire()
        if now > state.sweep_at and clock.confirmed > state.sweep_at:
            retention.sweep(state)
        return outputs

    def _dispatch(self, entry: LogEntry) -> None:
        state = self._state
        match record := entry.record:
            case Event():
                admission.submit(state, self._queue, entry, record)
            case records.Answer() if aggregation.is_follow_up(record):
                aggregation.publish(state, self._queue, entry, record)
            case records.Answer():
                resumption.take_answer(state, self._queue, entry, record)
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
                resumption.cancel(state, self._queue, entry, record)
            case records.Vote():
                resumption.take_vote(state, self._queue, entry, record)
            case records.Revoke():
                resumption.revoke(state, entry, record)
            case records.Control():
                control.take_control(state, entry, record)
                for kept in before_policy.take(state) if state.control else ():
                    self._dispatch(kept)
            case records.ListPart():
                state.lists.add_part(record, state.now)
                state.reply(entry.caller, Receipt())
            case records.Probe():
                state.reply(entry.caller, control.status(state, record))
