"""Embedded host: runs the engine in the caller's own process, and hands each caller its reply."""

import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from normstream.engine.aggregation import with_follow_ups
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.io import DecisionOutput, Output, Reply, route, with_attempt
from normstream.engine.workload import Workload
from normstream.schemas import records
from normstream.schemas.decision import Decision, Purpose
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.event import Event, new_id
from normstream.schemas.identity import is_vouched_for
from normstream.schemas.records import Question, Record, Signed
from normstream.schemas.replies import Response, Status
from normstream.schemas.wire import encode_record
from normstream.streams import process_hooks
from normstream.streams.embedded.clock import SteadyClock
from normstream.streams.embedded.gate_policy import GatePolicy, append_control
from normstream.streams.embedded.publications import PolicyFile
from normstream.streams.embedded.replies import Replies
from normstream.streams.embedded.runner import MemoryRunner, Runner, SqliteRunner
from normstream.streams.host import Request, Submission
from normstream.streams.signing import Keyring
from normstream.streams.telemetry.tracing import trace_decision

if TYPE_CHECKING:
    from normstream.judges.dispatcher import Handler
    from normstream.streams.embedded.pending_service import PendingService

LEASE_SECONDS = 4.0
_OUTGOING = (records.Reserve, records.Release, records.Answer)
T = TypeVar("T")

logger = logging.getLogger("normstream")


class Unflushed(NamedTuple):
    """A decision that its caller may act on only after `after_flush`."""

    decision: Decision
    caller: str


class EmbeddedHost:
    """Given a policy, it publishes it if it is new. Given none, it joins an existing log.

    `file` is where the policy was read. A `clock` is trusted, whatever steps it takes.
    """

    def __init__(
        self,
        policy: CompiledPolicy | None,
        log: str | os.PathLike[str] | None,
        *,
        file: PolicyFile | None = None,
        clock: Callable[[], float] | None = None,
        handlers: Mapping[str, "Handler"] | None = None,
        reset_budgets: bool = False,
    ) -> None:
        self.dropped = 0
        # It is told each decision that this process makes.
        self.on_decision: Callable[[DecisionOutput], None] = trace_decision
        clock = clock or SteadyClock()
        self._requests: dict[str, Request] = {}  # by caller: those that wait for a reply
        self._runner: Runner = (
            MemoryRunner(clock)
            if log is None
            else SqliteRunner(log, clock, partial(bool, self._requests), create=bool(policy))
        )
        self.path = None if log is None else Path(log).expanduser().absolute()
        self._replies = Replies(self._requests, self._runner, self.path)
        self._clock, self._handlers = clock, handlers
        self._lock = threading.RLock()
        self._holder = new_id()
        self._pending: PendingService | None = None
        self._failures, self._failure = 0, ""
        self.is_closed = False
        # A gate's process answers questions. An operator's may lack the models and API keys.
        self._can_answer = policy is not None or handlers is not None
        try:
            if policy is not None:
                self._transact(GatePolicy(self._runner, policy, file, reset_budgets).publish_if_new)
        except BaseException:
            self._runner.close(None)
            raise
        process_hooks.register(self)

    def send(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose = "check",
        replay: str | None = None,
        attempt: str | None = None,
    ) -> Response | Request:
        caller, failures = new_id(), self._failures
        if attempt is not None:
            caller = with_attempt(caller, attempt)
        with self._lock:
            if self._failures != failures:  # so that queued threads don't each time out in turn
                raise Unavailable(self._failure)
            outputs = self._append(record, data, purpose, caller, replay)
            # The usual case: the caller's own decision, with no need to wait for the disk.
            if (
                len(outputs) == 1
                and type(only := outputs[0]) is DecisionOutput
                and only.caller is caller
                and not (only.durable and self._runner.is_on_disk)
            ):
                self.on_decision(only)
                return only.decision
            request = self._requests[caller] = Request(caller)
            self._deliver(outputs, durable=isinstance(record, Signed))
        # After a failed flush the caller gets the request, because its wait cancels the event.
        return request.result() if request.done() and not request.exception() else request

    def send_all(self, batch: Sequence[Submission]) -> list[Decision | Unflushed | Request]:
        """Like `send` for each unsigned record in turn, but in one transaction: all or none."""
        replies: list[Decision | Unflushed | Request] = []
        decided: list[DecisionOutput] = []
        others: list[list[Output]] = []  # kept apart, since event ids repeat across conversations
        runner = self._runner

        def append_all() -> list[Output]:
            for record, data, purpose, attempt in batch:
                caller = new_id() if attempt is None else with_attempt(new_id(), attempt)
                outputs = runner.append(record, data, purpose, caller, None, False)
                if (
                    len(outputs) == 1
                    and type(only := outputs[0]) is DecisionOutput
                    and only.caller is caller
                ):
                    decided.append(only)
                    replies.append(
                        Unflushed(only.decision, caller) if only.durable else only.decision
                    )
                else:
                    self._follow_up(outputs)  # now, so that the next record sees what it led to
                    others.append(outputs)
                    replies.append(Request(caller))
            return []

        with self._lock:
            self._commit(append_all, is_busy=True)
            if others or runner.foreign_outputs:
                self._requests |= {each.caller: each for each in replies if type(each) is Request}
                for outputs in others or [[]]:
                    self._deliver(outputs)
        for output in decided:
            self.on_decision(output)
        return replies

    def after_flush(self, waiter: Callable[[Unavailable | None], None]) -> None:
        """Calls it, from another thread, once all that is committed is on disk or can't be."""
        with self._lock:
            self._runner.after_flush(
                lambda error: waiter(self._replies.not_on_disk(error) if error else None)
            )

    def post(self, record: Record, data: bytes, purpose: Purpose = "check") -> Response | None:
        failures = self._failures
        try:
            with self._lock:
                if self._failures != failures:
                    raise Unavailable(self._failure)
                outputs = self._append(record, data, purpose, None, None)
                self._deliver(outputs)
        except NormstreamError:
            self.dropped += 1
            return None
        ours = (out for out in outputs if type(out) is DecisionOutput and out.entry.data == data)
        return next((output.decision for output in ours), None)

    def abandon(self, request: Request, cancel: records.Cancel | None = None) -> str:
        with self._lock, suppress(Unavailable):
            self._requests.pop(request.caller, None)
            if cancel is not None:
                data = encode_record(cancel)
                self._deliver(self._append(cancel, data, "check", request.caller, None))
        if request.is_decided:
            return f"the log at {self.path} had not reached the disk yet"
        return "a model, a judge or a person had not answered yet"

    def keyring(self) -> Keyring:
        return self._runner.keyring

    def approvals(self) -> list[records.Approval]:
        self.tick()
        return self._read(lambda: self._runner.engine.open_approvals())

    def controls(self) -> list[records.Control]:
        return self._read(self._runner.controls)

    def control(self, change: records.Change, by: str) -> records.Control:
        flushed: Future[OSError | None] = Future()
        with self._lock:
            self._transact(lambda: append_control(self._runner, change, by))
            made = next(c for c in reversed(self.controls()) if (c.change, c.by) == (change, by))
            self._runner.after_flush(flushed.set_result)
        if error := flushed.result():
            raise Unavailable(f"the change is in force, but {self._replies.not_on_disk(error)}")
        return made

    def add_list_part(self, part: records.ListPart) -> None:
        self._transact(lambda: self._runner.append_own(part))

    def note_published(self, policy_hash: str, file: PolicyFile) -> None:
        """An operator has published this file, so a gate that opens it unchanged need not."""

        def note() -> list[Output]:
            self._runner.note_published(policy_hash, file)
            return []

        self._transact(note)

    def workload(self) -> Workload:
        return self._read(lambda: self._runner.engine.workload())

    def first_status(self) -> Status:
        return self.statuses(records.Probe())[0]

    def statuses(self, probe: records.Probe) -> list[Status]:
        if probe.grants:  # they end without a record, so a quiet log's time must be moved on
            self.post(tick := records.Tick(), encode_record(tick))
        return [self._read(lambda: self._runner.engine.status(probe))]

    def close(self) -> None:
        if self._pending is not None:
            self._pending.stop()
        with self._lock:
            if self.is_closed:
                return
            self.is_closed = True
            self._replies.fail_all("the gate was closed")
            try:
                self._runner.close(self._holder)
            except Exception as error:
                logger.warning("closed without a snapshot; the log is whole: %s", error)

    def before_fork(self) -> None:
        """Holds the lock until `after_fork`, so that the child copies no half-made change."""
        self._lock.acquire()
        try:
            self._runner.before_fork()
        except BaseException:
            self._lock.release()
            raise

    def after_fork(self, *, in_child: bool) -> None:
        self._runner.after_fork(in_child=in_child)
        if in_child:
            self._lock, self._holder = threading.RLock(), new_id()
            self._requests.clear()
            self._pending = None
        else:
            self._lock.release()

    def tick(self) -> None:
        """Fires the deadlines that are due."""
        with self._lock:
            if self._read(lambda: self._runner.engine.needs_tick(self._clock())):
                self.post(tick := records.Tick(), encode_record(tick))

    def answer(self, answer: records.Answer) -> None:
        self._transact(lambda: self._runner.append_own(answer))

    def lease_questions(self) -> list[Question]:
        """The open questions that this process holds, after renewing or taking what it can."""

        def lease() -> list[Question]:
            asked = (q for q in self._runner.engine.open_questions() if isinstance(q, Question))
            return [q for q in asked if self._runner.lease(q.id, self._holder, LEASE_SECONDS)]

        return self._read(lease) if self._can_answer else []

    @property
    def has_waiting_callers(self) -> bool:
        return bool(self._requests)

    def seconds_until(self, deadline: float) -> float:
        return self._runner.engine.seconds_until(deadline, self._clock())

    def _append(
        self, record: Record, data: bytes, purpose: Purpose, caller: str | None, replay: str | None
    ) -> list[Output]:
        if self.is_closed:
            raise Unavailable("the gate is closed")
        runner = self._runner
        if type(record) is not Event or record.identity is not None:
            is_vouched_for(record)  # whatever is on this log counts as verified
        authentic = (
            type(record) is not Event
            and isinstance(record, Signed)
            and runner.keyring.verify(record)
        )
        try:
            runner.begin()
            outputs = runner.append(record, data, purpose, caller, replay, authentic)
            if len(outputs) != 1 or type(outputs[0]) is not DecisionOutput:
                self._follow_up(outputs)
            runner.commit()
        except BaseException as error:
            if isinstance(failure := runner.abort(error), Unavailable):
                self._failures, self._failure = self._failures + 1, str(failure)
            raise failure from None
        if runner.foreign_outputs:
            self._deliver([])
        return outputs

    def _transact(self, work: Callable[[], list[Output]]) -> None:
        with self._lock:
            self._deliver(self._commit(work))

    def _commit(self, work: Callable[[], list[Output]], is_busy: bool = False) -> list[Output]:
        if self.is_closed:
            raise Unavailable("the gate is closed")
        try:
            self._runner.begin()
            outputs = work()
            self._follow_up(outputs)
            self._runner.commit(is_busy)
        except BaseException as error:
            raise self._runner.abort(error) from None
        return outputs

    def _read(self, read: Callable[[], T]) -> T:
        with self._lock:
            if self.is_closed:
                raise Unavailable("the gate is closed")
            try:
                self._runner.catch_up()
                self._deliver([])
                return read()
            except BaseException as error:
                raise self._runner.abort(error) from None

    def _follow_up(self, outputs: list[Output]) -> None:
        """The ledger is in the same engine, so it is asked and answers in one transaction."""
        for output in outputs:  # the list grows as answers lead to more outputs
            if isinstance(output, _OUTGOING):
                outputs += self._runner.append_own(output)
            elif type(output) is Question and self._can_answer:
                self._runner.lease(output.id, self._holder, LEASE_SECONDS)

    def _deliver(self, outputs: list[Output], *, durable: bool = False) -> None:
        """Replies to callers and asks questions. With `durable`, all replies wait for disk."""
        foreign_outputs, self._runner.foreign_outputs = self._runner.foreign_outputs, []
        questions: list[Question] = []

        def on_decision(output: DecisionOutput) -> None:
            decision = with_follow_ups(output.decision, outputs)
            self._replies.send(output.caller, decision, durable or output.durable)

        def on_reply(reply: Reply) -> None:
            self._replies.send(reply.caller, reply.response, durable or reply.durable)

        route(outputs, on_decision=self.on_decision)
        route(
            foreign_outputs + outputs,
            on_decision=on_decision,
            on_reply=on_reply,
            on_question=questions.append,
        )
        if self._pending is None and self._runner.engine.is_waiting:
            from normstream.streams.embedded.pending_service import PendingService

            self._pending = PendingService(self, self._handlers)
        if questions and self._can_answer and self._pending is not None:
            self._pending.ask(questions)
