"""The HTTP host: it sends a client's records to a decision service, which replies."""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn
from weakref import WeakSet, finalize

from normstream.schemas.decision import Purpose
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.records import Cancel, Record
from normstream.schemas.replies import Response
from normstream.streams.host import Request
from normstream.streams.http.address import ServiceAddress
from normstream.streams.http.asked import Asked
from normstream.streams.loop_thread import LoopThread

_CLOSE_SECONDS = 10.0
_open_hosts: WeakSet["HttpHost"] = WeakSet()
# A forked child must not close its parent's connections, as collecting them would.
_inherited: list["_Running"] = []


class _Running:
    """A client, and the thread whose loop it belongs to."""

    def __init__(self, url: str) -> None:
        from normstream.streams.http.request_reply import RequestReplyClient  # aiohttp is slow

        async def make() -> RequestReplyClient:
            return RequestReplyClient(url)

        self._thread = LoopThread("normstream-http")
        self.client: RequestReplyClient = self._thread.submit(make()).result()

    def call(self, method: Callable[..., None], *arguments: Any) -> None:
        self._thread.loop.call_soon_threadsafe(method, *arguments)

    def poll(self, path: str, body: bytes, authorization: str) -> Future[dict[str, Any]]:
        return self._thread.submit(self.client.poll(path, body, authorization))

    def close(self) -> None:
        with suppress(TimeoutError):
            self._thread.submit(self.client.close()).result(_CLOSE_SECONDS)
        self._thread.stop()

    def close_soon(self) -> None:
        """For the garbage collector, which may be running on any thread, even this one's own."""
        self.call(threading.Thread(target=self.close).start)


class HttpHost:
    """Connects at the first use, in each process."""

    def __init__(self, address: ServiceAddress) -> None:
        self.address = address
        self.is_closed = False
        self._lock = threading.Lock()
        self._running: _Running | None = None
        self._refused = 0
        _open_hosts.add(self)

    @property
    def dropped(self) -> int:
        return self._refused + (self._running.client.lost if self._running else 0)

    def send(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose = "check",
        replay: str | None = None,
        attempt: str | None = None,
    ) -> Response | Request:
        if replay is not None:
            self._for_operators()
        asked = Asked(record, data, purpose, self.address.authorization())
        with self._lock:
            running = self._started()
            if attempt is not None and isinstance(record, Cancel):
                asked.attempts.append(attempt)
                running.call(running.client.abandon, asked, record)
            else:
                asked.name = attempt
                running.call(running.client.ask, asked)
        return asked

    def post(self, record: Record, data: bytes, purpose: Purpose = "check") -> Response | None:
        try:
            authorization = self.address.authorization()
            with self._lock:
                running = self._started()
                running.call(running.client.tell, data, authorization)
        except Unavailable:
            with self._lock:
                self._refused += 1
        return None

    def poll(self, path: str, body: bytes) -> Future[dict[str, Any]]:
        """One long poll, which is not tried again. It fails with Unavailable."""
        authorization = self.address.authorization()
        with self._lock:
            return self._started().poll(path, body, authorization)

    def abandon(self, request: Request, cancel: Cancel | None = None) -> str:
        with self._lock:
            if (running := self._running) is None or self.is_closed:
                return "the gate is closed"
            running.call(running.client.abandon, request, cancel)
        if request.pending_until:
            return "a model, a judge or a person had not answered yet"
        return running.client.last_error or f"the service at {self.address.url} did not reply"

    def close(self) -> None:
        with self._lock:
            was_closed, self.is_closed = self.is_closed, True
        if self._running is not None and not was_closed:
            self._finalizer.detach()
            self._running.close()

    def _for_operators(self, *arguments: object) -> NoReturn:
        raise NormstreamError(
            "the service only decides events; an operator needs its log, or its brokers"
        )

    keyring = approvals = controls = control = statuses = add_list_part = _for_operators

    def _started(self) -> _Running:
        """Call it with the lock held."""
        if self.is_closed:
            raise Unavailable("the gate is closed")
        if self._running is None:
            try:
                self._running = _Running(self.address.url)
            except RuntimeError as error:  # the interpreter is exiting, or out of threads
                raise Unavailable(f"no connection to the service can be made: {error}") from None
            self._finalizer = finalize(self, self._running.close_soon)
            self._finalizer.atexit = False
        return self._running


def _reset_after_fork() -> None:
    for host in list(_open_hosts):
        if host._running is not None:
            host._finalizer.detach()
            _inherited.append(host._running)
        host._lock, host._running = threading.Lock(), None


@atexit.register
def _close_all() -> None:
    for host in list(_open_hosts):
        host.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
