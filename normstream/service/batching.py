"""Scheduling and batching: tokens take turns, and one turn's records share a transaction."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.records import Cancel
from normstream.schemas.replies import Response
from normstream.service.fair_queue import FairQueue
from normstream.streams.embedded.host import EmbeddedHost, Unflushed
from normstream.streams.host import Host, Request, Submission

Reply = Response | Request | NormstreamError
Receiver = Callable[[Reply], None]
Job = Callable[[], None]
TURN_BYTES = 64_000  # deciding takes time in proportion to size, and nothing else runs meanwhile
_RECORD_BYTES = 250  # what any record costs besides its size
_GATHER_SECONDS = 0.001
_PAUSE_SECONDS = 0.003  # between long turns; a request needs several rounds of the loop to get in
_WINDOW_BYTES = 1_000_000  # of large records that Kafka's workers have not answered
_WINDOW_FROM = 4_000
_WINDOW_SECONDS = 5.0  # by then a worker is lost, and that must not hold up the others

logger = logging.getLogger("normstream")


class Batcher:
    """Belongs to one event loop. Kafka's producer makes batches of its own.

    Workers decide first come, first served. So a backlog waits here, where others can pass it.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._embedded = host if isinstance(host, EmbeddedHost) else None
        self._loop = asyncio.get_running_loop()
        self._queue: FairQueue[tuple[Submission, Receiver] | Job] = FairQueue()
        self.backlog = self._queue.backlog
        self._is_due = False  # a turn is scheduled or under way
        self._flushes = 0  # under way
        self._unanswered: list[tuple[Request, int, float]] = []  # with its size and send time

    def submit(self, holder: str, submission: Submission, receiver: Receiver) -> None:
        """Appends a holder's records in the order of these calls. `receiver` must not raise."""
        self._queue.push(holder, len(submission[1]) + _RECORD_BYTES, (submission, receiver))
        if not self._is_due:
            self._schedule()

    def defer(self, holder: str, size: int, job: Job) -> None:
        """Does other work on `size` bytes in the holder's turn. `job` must not raise."""
        self._queue.push(holder, size + _RECORD_BYTES, job)
        if not self._is_due:
            self._schedule()

    def _schedule(self) -> None:
        self._is_due = True
        # While the disk is busy, a new call would wait for it anyway, so let more gather.
        if self._flushes:
            self._loop.call_later(_GATHER_SECONDS, self._take_turn)
        else:
            self._loop.call_soon(self._take_turn)

    def _take_turn(self) -> None:
        queue, taken = self._queue, 0
        batch: list[Submission] = []
        receivers: list[Receiver] = []
        is_window_full = bool(self._unanswered) and self._unanswered_bytes() >= _WINDOW_BYTES
        try:
            while queue:
                size = queue.next_size
                if (taken and taken + size > TURN_BYTES) or (
                    is_window_full and size > _WINDOW_FROM
                ):
                    break
                taken += size
                if isinstance(item := queue.pop(), tuple):
                    batch.append(item[0])
                    receivers.append(item[1])
                else:
                    item()
            if self._embedded is None:
                for submission, receiver in zip(batch, receivers, strict=True):
                    self._send_alone(submission, receiver)
            elif batch:
                self._append(self._embedded, batch, receivers)
        finally:
            self._is_due = bool(queue)
            if queue:
                self._loop.call_later(_PAUSE_SECONDS, self._take_turn)

    def _unanswered_bytes(self) -> int:
        oldest = monotonic() - _WINDOW_SECONDS
        self._unanswered = [
            (request, size, sent)
            for request, size, sent in self._unanswered
            if not (request.done() or request.pending_until) and sent > oldest
        ]
        return sum(size for _, size, _ in self._unanswered)

    def _append(
        self, host: EmbeddedHost, batch: list[Submission], receivers: list[Receiver]
    ) -> None:
        try:
            replies = host.send_all(batch)
        except Unavailable as error:
            for receiver in receivers:
                receiver(error)
            return
        except Exception:  # one caller's record must not fail the others
            for submission, receiver in zip(batch, receivers, strict=True):
                self._send_alone(submission, receiver)
            return
        unflushed: list[tuple[Unflushed, Receiver]] = []
        for reply, receiver in zip(replies, receivers, strict=True):
            if type(reply) is Unflushed:
                unflushed.append((reply, receiver))
            else:
                receiver(reply)  # type: ignore[arg-type]
        if unflushed:

            def flushed(error: Unavailable | None) -> None:
                self._loop.call_soon_threadsafe(self._release, unflushed, error)

            self._flushes += 1
            host.after_flush(flushed)

    def _release(
        self, waiting: list[tuple[Unflushed, Receiver]], error: Unavailable | None
    ) -> None:
        self._flushes -= 1
        for (decision, caller), receiver in waiting:
            if error is not None:  # the call won't run, so give its charge back
                cancel = Cancel(
                    conversation=decision.conversation, event=decision.event, tenant=decision.tenant
                )
                self._host.abandon(Request(caller), cancel)
            receiver(decision if error is None else error)

    def _send_alone(self, submission: Submission, receiver: Receiver) -> None:
        record, data, purpose, attempt = submission
        reply: Reply
        try:
            reply = self._host.send(record, data, purpose, None, attempt)
        except NormstreamError as error:
            reply = error
        except Exception:
            logger.exception("a record could not be decided")
            reply = Unavailable("deciding it failed; see the service's log")
        if len(data) > _WINDOW_FROM and self._embedded is None and isinstance(reply, Request):
            self._unanswered.append((reply, len(data), monotonic()))
        receiver(reply)
