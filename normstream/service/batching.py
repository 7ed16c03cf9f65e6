"""Batching: the records of one turn of the event loop share a transaction and a flush."""

import asyncio
import logging
from collections.abc import Callable

from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.records import Cancel, Response
from normstream.streams.embedded.host import EmbeddedHost, Unflushed
from normstream.streams.host import Host, Request, Submission

Reply = Response | Request | NormstreamError
Receiver = Callable[[Reply], None]
_GATHER_SECONDS = 0.001
_MAX_BATCH = 256  # so that other processes get their turns at the log

logger = logging.getLogger("normstream")


class Batcher:
    """Belongs to one event loop. Kafka's producer makes batches of its own."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._embedded = host if isinstance(host, EmbeddedHost) else None
        self._loop = asyncio.get_running_loop()
        self._batch: list[Submission] = []
        self._receivers: list[Receiver] = []
        self._flushes = 0  # under way

    def submit(self, submission: Submission, receiver: Receiver) -> None:
        """Appends records in the order of these calls. `receiver` must not raise."""
        if self._embedded is None:
            return self._send_alone(submission, receiver)
        if not self._batch:
            # While the disk is busy, a new call would wait for it anyway, so let more gather.
            if self._flushes:
                self._loop.call_later(_GATHER_SECONDS, self._append, self._embedded)
            else:
                self._loop.call_soon(self._append, self._embedded)
        self._batch.append(submission)
        return self._receivers.append(receiver)

    def _append(self, host: EmbeddedHost) -> None:
        batch, self._batch = self._batch[:_MAX_BATCH], self._batch[_MAX_BATCH:]
        receivers, self._receivers = self._receivers[:_MAX_BATCH], self._receivers[_MAX_BATCH:]
        if self._batch:
            self._loop.call_soon(self._append, host)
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
        receiver(reply)
