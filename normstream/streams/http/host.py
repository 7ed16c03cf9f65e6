"""The HTTP host: it sends a client's records to a decision service, which replies."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from normstream.schemas.decision import Purpose
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.records import Cancel, Record
from normstream.schemas.replies import Response
from normstream.streams.host import Request
from normstream.streams.http.address import ServiceAddress
from normstream.streams.http.asked import Asked
from normstream.streams.lazy_client import LazyClient
from normstream.streams.loop_thread import LoopThread

_CLOSE_SECONDS = 10.0


class _Running:
    """A client, and the thread whose loop it belongs to."""

    def __init__(self, url: str) -> None:
        from normstream.streams.http.request_reply import RequestReplyClient  # aiohttp is slow

        async def make() -> RequestReplyClient:
            return RequestReplyClient(url)

        try:
            self._thread = LoopThread("normstream-http")
            self.client: RequestReplyClient = self._thread.submit(make()).result()
        except RuntimeError as error:  # the interpreter is exiting, or out of threads
            raise Unavailable(f"no connection to the service can be made: {error}") from None

    @property
    def lost(self) -> int:
        return self.client.lost

    def call(self, method: Callable[..., None], *arguments: Any) -> None:
        self._thread.loop.call_soon_threadsafe(method, *arguments)

    def poll(self, path: str, body: bytes, authorization: str) -> Future[dict[str, Any]]:
        return self._thread.submit(self.client.poll(path, body, authorization))

    def close(self) -> None:
        with suppress(TimeoutError):
            self._thread.submit(self.client.close()).result(_CLOSE_SECONDS)
        self._thread.stop()

    def close_soon(self) -> None:
        self.call(threading.Thread(target=self.close).start)


class HttpHost:
    """Connects at the first use, in each process."""

    def __init__(self, address: ServiceAddress) -> None:
        self.address = address
        self._running = LazyClient(partial(_Running, address.url))
        self._refused = 0

    @property
    def is_closed(self) -> bool:
        return self._running.is_closed

    @property
    def dropped(self) -> int:
        running = self._running.started
        return self._refused + (running.lost if running else 0)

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
        with self._running.lock:
            running = self._running.get()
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
            with self._running.lock:
                running = self._running.get()
                running.call(running.client.tell, data, authorization)
        except Unavailable:
            with self._running.lock:
                self._refused += 1
        return None

    def poll(self, path: str, body: bytes) -> Future[dict[str, Any]]:
        """One long poll, which is not tried again. It fails with Unavailable."""
        authorization = self.address.authorization()
        with self._running.lock:
            return self._running.get().poll(path, body, authorization)

    def abandon(self, request: Request, cancel: Cancel | None = None) -> str:
        with self._running.lock:
            if (running := self._running.started) is None or self.is_closed:
                return "the gate is closed"
            running.call(running.client.abandon, request, cancel)
        if request.pending_until:
            return "a model, a judge or a person had not answered yet"
        return running.client.last_error or f"the service at {self.address.url} did not reply"

    def close(self) -> None:
        self._running.close()

    def _for_operators(self, *arguments: object) -> NoReturn:
        raise NormstreamError(
            "the service only decides events; an operator needs its log, or its brokers"
        )

    keyring = approvals = controls = control = add_list_part = _for_operators
    statuses = first_status = _for_operators
