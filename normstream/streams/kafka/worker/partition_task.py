"""Stream task: feeds one partition of the events topic to its engine, and publishes the output."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from time import monotonic

from normstream.engine.engine import Engine
from normstream.engine.io import (
    ApprovalClosed,
    DecisionOutput,
    LogEntry,
    Outgoing,
    Output,
    Reply,
    route,
)
from normstream.judges.dispatcher import Answerer
from normstream.schemas import records
from normstream.schemas.decision import INVALID, refusal
from normstream.schemas.errors import InvalidRecord, PolicyError, Unavailable
from normstream.schemas.event import Event
from normstream.schemas.identity import UnverifiedIdentity
from normstream.schemas.records import Answer, Approval, Question, Rejection
from normstream.streams.feed import RawRecord
from normstream.streams.kafka.records import (
    Fetched,
    Headers,
    encode_reply,
    entry_of,
    item_of,
    partition_for,
    refusal_of,
    reply_within,
)
from normstream.streams.kafka.worker.checkpoint_store import LogPosition, StateLost
from normstream.streams.kafka.worker.control_copier import ControlCopier
from normstream.streams.kafka.worker.ledger_task import LedgerTask, crash_rejection
from normstream.streams.kafka.worker.publisher import OutputPublisher
from normstream.streams.questions import QuestionTasks
from normstream.streams.telemetry.tracing import trace_decision

_BACKLOG_SECONDS = 0.03  # of delay, from which the ledger reads ahead
_TICK_RETRY_SECONDS = 0.25  # a tick can land before its deadline by the broker's clock

logger = logging.getLogger("normstream")


class PartitionTask:
    """Resumes at `start`, and is recovering until it reaches offset `end`.

    If `published` is past `start`, a checkpoint is missing. The task then rebuilds the state from
    the records in between, without publishing their output again.
    """

    def __init__(
        self,
        number: int,
        engine: Engine,
        ledger: LedgerTask,
        publisher: OutputPublisher,
        answerer: Answerer,
        copier: ControlCopier,
        *,
        start: LogPosition,
        published: LogPosition,
        end: int,
    ) -> None:
        self.number, self.engine, self.ledger, self.end = number, engine, ledger, end
        engine.report_budgets_of(ledger.engine)
        self.is_recovering = True
        self._publisher, self._copier = publisher, copier
        self.next, self._time, self._forged = start.next, start.time, start.forged
        self._start = start.next
        self._published = published if published.next > start.next else None
        self._questions = QuestionTasks(answerer, self._seconds_until, self._append_answer)
        self._unanswered: set[str] = set()
        self._last_copied = 0  # the last control record that this task appended
        self._next_tick_at = 0.0

    @property
    def position(self) -> LogPosition:
        return LogPosition(self.next, self._time, self._forged)

    @property
    def is_rebuilding(self) -> bool:
        return self._published is not None

    @property
    def is_asking(self) -> bool:
        return bool(self._unanswered)

    def process(self, batch: list[Fetched]) -> None:
        """Raises StateLost, or PolicyError if it can't run the policy."""
        if batch[0].offset < self.next:
            batch = self._skip_checkpointed(batch)
        while batch and self._published is not None:
            known = [each for each in batch if each.offset < self._published.next]
            self._apply_batch(known, publish=False)
            batch = batch[len(known) :]
            if batch or self.next >= self._published.next:
                self._end_rebuilding(self._published)
        self._publish(self._apply_batch(batch, publish=True))
        if self.is_recovering and self.next >= self.end:
            self.finish_recovery()

    def needs_read_ahead(self, changes: Mapping[int, records.Control]) -> bool:
        """Given that records are queued, whether they may be delaying somebody's reservation."""
        # Until then it is not known that the log is the one that the checkpoint was made from.
        is_verified = self.next > self._start and not self.is_rebuilding
        is_late = self._publisher.log_time() - self._time > _BACKLOG_SECONDS
        policy_may_change = self.ledger.engine.control + 1 in changes
        return is_verified and is_late and (self.ledger.may_be_asked or policy_may_change)

    def process_ahead(self, signed: list[Fetched], until: int) -> None:
        """Gives the ledger the signed records before offset `until`, ahead of the events."""
        outputs: list[Output] = []
        for entry in map(self._parse, map(item_of, signed)):
            if isinstance(entry, LogEntry):
                home = partition_for(entry.record, self._publisher.partitions, self.number)
                outputs += self.ledger.apply(entry) if home == self.number else ()
        self.ledger.skip_to(until)
        self._publish(outputs)

    def skip_to(self, offset: int) -> None:
        """Moves past transaction markers and aborted records, which take offsets unseen."""
        if offset > self.next and not self.is_rebuilding:
            self.next = offset

    def finish_recovery(self) -> None:
        """Asks the questions that are still open, now that all earlier answers have been read."""
        if self._published is not None:
            self._end_rebuilding(self._published)
        self.is_recovering = False
        self._publish(list(self.engine.open_questions()))

    def tick(self) -> None:
        """Appends the control records that the engine lacks, and a tick if a deadline passed."""
        if self.is_recovering:
            return
        taken = min(self.engine.control, self.ledger.engine.control)
        self._last_copied = self._copier.copy_new(self.number, max(self._last_copied, taken))
        is_due = self.engine.needs_tick(self._publisher.log_time())
        if is_due and monotonic() >= self._next_tick_at and not self._publisher.last_error:
            self._next_tick_at = monotonic() + _TICK_RETRY_SECONDS
            self._publisher.append(records.Tick(), self.number)

    def close(self) -> None:
        """Stops answering questions. The partition's next owner asks them again."""
        self._questions.cancel()

    def _skip_checkpointed(self, batch: list[Fetched]) -> list[Fetched]:
        for fetched in batch:
            if fetched.offset == self.next - 1 and self._time not in (0, item_of(fetched).time):
                raise StateLost(
                    f"offset {fetched.offset} holds another record than when it was checkpointed; "
                    "the events topic was made again, or lost acknowledged records"
                )
        return [fetched for fetched in batch if fetched.offset >= self.next]

    def _end_rebuilding(self, published: LogPosition) -> None:
        self._published = None
        if self._forged != published.forged:
            raise StateLost(
                "its state can't be rebuilt from the events, because they were first read with "
                "other keys; add the earlier key to NORMSTREAM_KEY, after a comma"
            )

    def _apply_batch(self, batch: list[Fetched], *, publish: bool) -> list[Output]:
        publisher, number, apply = self._publisher, self.number, self.engine.apply
        partitions, items = publisher.partitions, list(map(item_of, batch))
        outputs: list[Output] = []
        # Parsing the whole batch first is faster, as each stage's code stays in the CPU cache.
        for item, entry in zip(items, list(map(self._parse, items)), strict=True):
            try:
                if isinstance(entry, Exception):
                    raise entry
                home = partition_for(entry.record, partitions, number)
                if home == number:
                    outputs += apply(entry) if type(entry.record) is Event else self._apply(entry)
                elif publish:
                    publisher.forward(entry, number, home)
            except InvalidRecord as error:
                # Counted, so that a rebuild with other keys is noticed.
                self._forged += (forged := isinstance(error, UnverifiedIdentity))
                outputs += self._refuse(item, str(error), forged) if publish else ()
            except (PolicyError, Unavailable, MemoryError):
                raise
            except Exception as error:
                reason = crash_rejection(number, item.offset, item.time, error).reason
                outputs += self._refuse(item, reason) if publish else ()
        if items:
            self.next, self._time = items[-1].offset + 1, items[-1].time
        if not publish:
            self._forged += sum(type(each) is Rejection and each.forged for each in outputs)
        return outputs

    def _parse(self, item: RawRecord) -> LogEntry | Exception:
        try:
            return entry_of(item, self._publisher.keyring.verify)
        except Exception as error:
            return error

    def _apply(self, entry: LogEntry) -> list[Output]:
        """Applies a record that is no event. The ledger may have applied it already."""
        outputs = self.ledger.apply(entry)
        if entry.authentic and isinstance(entry.record, records.ToLedger):
            entry = LogEntry(entry.offset, entry.time, records.Tick(), b"")  # time passes for both
        return [*self.engine.apply(entry), *outputs, *self.ledger.take_rejections(entry.offset)]

    def _refuse(self, item: RawRecord, reason: str, forged: bool = False) -> list[Output]:
        """Rejects a record that can't be decided, and returns a block for whoever sent it."""
        time = datetime.fromtimestamp(item.time or self.engine.now, UTC)
        rejection = Rejection(
            partition=self.number, offset=item.offset, time=time, reason=reason, forged=forged
        )
        self._publisher.rejection(rejection, item.data)
        if (refused := refusal_of(item, reason)) is not None:
            return [refused]
        anonymous = refusal(f"{self.number}-{item.offset}", "unknown", INVALID, reason)
        return [] if item.caller is None else [Reply(item.caller, anonymous)]

    def _publish(self, outputs: list[Output]) -> None:
        publisher = self._publisher
        replies: list[tuple[str, bytes, Headers]] = []
        approvals: list[Approval | ApprovalClosed] = []

        def on_decision(output: DecisionOutput) -> None:
            publisher.decision(output, data := output.encode())
            trace_decision(output)
            publisher.metrics.rules.count(output)
            if output.caller is not None and output.masked_input is not None:
                replies.append((output.caller, *encode_reply(output.decision)))
            elif output.caller is not None:
                replies.append((output.caller, reply_within(data), []))

        route(
            outputs,
            on_decision=on_decision,
            on_reply=lambda reply: replies.append((reply.caller, *encode_reply(reply.response))),
            on_question=self._ask,
            on_approval=approvals.append,
            on_rejection=self._publish_rejection,
            on_outgoing=self._send,
        )
        if approvals:
            publisher.approvals(approvals, replies)
        else:
            for reply in replies:
                publisher.reply(*reply)

    def _send(self, record: Outgoing) -> None:
        if type(record) is records.Reserve:
            record = self._copier.copy_before(record, self.engine.control)
        self._publisher.sign_and_append(record, self.number)

    def _publish_rejection(self, rejection: Rejection) -> None:
        self._forged += rejection.forged
        self._publisher.rejection(rejection)

    def _ask(self, question: Question) -> None:
        if not self.is_recovering:
            self._unanswered.add(question.id)
            self._questions.ask(question)

    def _seconds_until(self, deadline: float) -> float:
        return self.engine.seconds_until(deadline, self._publisher.log_time())

    def _append_answer(self, answer: Answer, question: Question, seconds: float) -> None:
        self._unanswered.discard(question.id)
        self._publisher.sign_and_append(answer, self.number)
        outcome = "ok" if answer.error is None else "error"
        self._publisher.metrics.answers.labels(question.kind, outcome).observe(seconds)
        if answer.error is not None:
            logger.warning(
                "%s", answer.error, extra={"question": question.id, "rule": question.rule}
            )
