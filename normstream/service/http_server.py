"""An HTTP/1.1 server on llhttp, the parser of Node.js.

It calls the application directly, with no task for each request. An ASGI server would spend more
CPU on a request than deciding and logging it takes.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from time import monotonic
from typing import Any, Protocol, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from normstream.service.problems import PROBLEM_JSON, Problem

MAX_BODY_BYTES = 4_000_000  # more than an event, since a long result is cut rather than refused
MAX_HEAD_BYTES = 32_000
REQUEST_SECONDS = 10.0  # for a whole request to arrive, or for a reply to be read
IDLE_SECONDS = 620.0  # longer than load balancers keep a connection
_LINGER_SECONDS = 3.0
_NEVER = float("inf")
_HEADS = {
    each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\ncontent-type: ".encode()
    for each in HTTPStatus
}
_CLOSE = b"connection: close\r\n"
_KEEP_ALIVE = b"connection: keep-alive\r\n"
JSON = b"application/json"


class Application(Protocol):
    def open(self, exchange: "Exchange") -> None:
        """The headers have arrived. It must call `accept` or `refuse`, now or later."""

    def close(self, exchange: "Exchange", status: int) -> None:
        """An opened exchange has ended. The status is 0 if the client left first."""


class Exchange:
    """One request and its response. Writing to one that has ended does nothing."""

    method = b""
    path = query = b""
    body = b""
    started = 0.0
    is_complete = False  # the whole body has arrived
    is_open = False
    has_ended = False
    is_streaming = False
    handler: Callable[["Exchange"], None] | None = None
    task: asyncio.Task[None] | None = None  # it is cancelled if the client leaves
    state: Any = None  # the application's
    connection_header = b""

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.headers: dict[bytes, bytes] = {}

    def accept(self, handler: Callable[["Exchange"], None]) -> None:
        """Reads the body, and then calls `handler`, which must respond now or later."""
        self.handler = handler
        self.connection.advance()

    def respond(
        self, body: bytes, status: int = 200, kind: bytes = JSON, headers: bytes = b""
    ) -> None:
        if self.has_ended:
            return
        connection = self.connection
        if self.is_streaming:
            self.stream(body, kind)
            connection.write(b"0\r\n\r\n")
        else:
            if not self.is_complete or connection.server.is_closing:
                self.connection_header = _CLOSE
            connection.write(
                b"%b%b\r\ncontent-length: %d\r\n%b%b\r\n%b"
                % (
                    _HEADS[status],
                    kind,
                    len(body),
                    headers,
                    self.connection_header,
                    b"" if self.method == b"HEAD" else body,
                )
            )
        connection.finish(self, status)

    def refuse(self, problem: Problem) -> None:
        self.respond(problem.encode(), problem.status, PROBLEM_JSON, problem.headers)

    def stream(self, line: bytes, kind: bytes) -> None:
        """Sends a line ahead of the response, which then becomes the last line."""
        # HTTP/1.0 has no chunks, so its clients get the last line alone.
        if self.has_ended or not self.connection.has_chunks:
            return
        if not self.is_streaming:
            self.is_streaming = True
            lines = b"%b%b\r\ntransfer-encoding: chunked\r\nx-accel-buffering: no\r\n%b\r\n"
            self.connection.write(lines % (_HEADS[200], kind, self.connection_header))
        self.connection.write(b"%x\r\n%b\n\r\n" % (len(line) + 1, line))


class Connection(asyncio.Protocol):
    """Serves its requests one at a time, in order."""

    def __init__(self, server: "HttpServer") -> None:
        self.server = server
        self.deadline = monotonic() + REQUEST_SECONDS
        self.exchanges: deque[Exchange] = deque()
        self.has_chunks = True
        self._parser = HttpRequestParser(self)
        self._arriving: Exchange | None = None
        self._chunks: list[bytes] = []
        self._head_bytes = self._unparsed = self._body_bytes = 0
        self._now = 0.0
        self._fault: Problem | None = None  # told once the earlier requests are answered
        self._is_paused = self._is_advancing = self._is_ending = self._is_backed_up = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.write = self._transport.write
        self.server.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.server.connections.discard(self)
        self._drop_exchanges()
        del self._parser  # it refers to this connection

    def pause_writing(self) -> None:
        self._is_backed_up, self.deadline = True, monotonic() + REQUEST_SECONDS

    def resume_writing(self) -> None:
        self._is_backed_up, self.deadline = False, monotonic() + IDLE_SECONDS
        self.advance()

    def data_received(self, data: bytes) -> None:
        if self._is_ending or self._fault:
            return
        self._now = monotonic()
        self._unparsed += len(data)
        try:
            while data:
                try:
                    self._parser.feed_data(data)
                    break
                except HttpParserUpgrade as upgrade:
                    data = self._decline_upgrade() + data[upgrade.args[0] :]
            if self._unparsed > MAX_HEAD_BYTES:  # the parser holds a header until its end
                self._count_head(self._unparsed)
        except HttpParserError as error:
            cause = error.__context__  # what a callback raised
            malformed = Problem(400, f"this is not valid HTTP: {error}")
            self._fault = cause if isinstance(cause, Problem) else malformed
        except Problem as problem:
            self._fault = problem
        self.advance()

    def on_message_begin(self) -> None:
        self._arriving = exchange = Exchange(self)
        exchange.started, self._headers = self._now, exchange.headers
        self._head_bytes = self._body_bytes = 0

    def on_url(self, part: bytes) -> None:
        self._count_head(len(part))
        self._arriving.path += part  # type: ignore[union-attr]

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value
        self._head_bytes += len(name) + len(value) + 4

    def on_headers_complete(self) -> None:
        exchange, parser = cast(Exchange, self._arriving), self._parser
        self._count_head(0)
        self._unparsed, exchange.method = 0, parser.get_method()
        exchange.path, _, exchange.query = exchange.path.partition(b"?")
        self.has_chunks = parser.get_http_version() == "1.1"
        if not parser.should_keep_alive():
            exchange.connection_header = _CLOSE
        elif not self.has_chunks:
            exchange.connection_header = _KEEP_ALIVE
        if int(exchange.headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            raise _too_large()
        if parser.should_upgrade():
            self._upgrading = exchange
        else:
            self.exchanges.append(exchange)

    def on_body(self, chunk: bytes) -> None:
        self._unparsed = 0
        self._body_bytes += len(chunk)
        if self._body_bytes > MAX_BODY_BYTES:
            raise _too_large()
        self._chunks.append(chunk)
        if len(self._chunks) > 4096:  # so that tiny chunks take no more memory than large ones
            self._chunks = [b"".join(self._chunks)]

    def on_message_complete(self) -> None:
        exchange, self._arriving = cast(Exchange, self._arriving), None
        exchange.body, exchange.is_complete = b"".join(self._chunks), True
        self._chunks.clear()
        self._unparsed = 0

    def advance(self) -> None:
        """Takes the oldest request as far as it can go."""
        if self._is_advancing or self._is_ending:
            return
        self._is_advancing, exchanges = True, self.exchanges
        try:
            while exchanges and not self._is_backed_up:
                first = exchanges[0]
                if not first.is_open:
                    first.is_open = True
                    self.server.application.open(first)
                if (handler := first.handler) and not first.has_ended:
                    if first.is_complete:
                        first.handler = None
                        handler(first)
                    elif first.headers.pop(b"expect", b"").lower() == b"100-continue":
                        self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                if not first.has_ended:
                    break
        finally:
            self._is_advancing = False
        if self._arriving or self._fault or self._is_paused or len(exchanges) > 1:
            self._regulate()
        elif not (self._is_backed_up or self._is_ending):
            self.deadline = _NEVER if exchanges else monotonic() + IDLE_SECONDS

    def finish(self, exchange: Exchange, status: int) -> None:
        exchange.has_ended = True
        if exchange.is_open:
            self.exchanges.popleft()
            self.server.application.close(exchange, status)
        if exchange.connection_header is _CLOSE:
            self._end(linger=not exchange.is_complete or bool(self.exchanges or self._arriving))
        else:
            self.advance()

    def time_out(self) -> None:
        if self._arriving is None or self._is_ending or self._is_backed_up:
            self.abort()
        else:
            self._fault = Problem(408, f"the request took over {REQUEST_SECONDS:.0f} s to arrive")
            self._regulate()

    def abort(self) -> None:
        self.server.connections.discard(self)
        self._transport.abort()

    def _decline_upgrade(self) -> bytes:
        """The request's head without its offer, for a new parser: the old one skips the body.

        Java's client offers HTTP/2 this way by default.
        """
        offer, self._parser = self._upgrading, HttpRequestParser(self)
        if offer.method == b"CONNECT":
            raise Problem(400, "the service is not a proxy")
        kept = (b"%b: %b\r\n" % each for each in offer.headers.items() if each[0] != b"upgrade")
        return b"%b %b?%b HTTP/1.1\r\n%b\r\n" % (
            offer.method,
            offer.path,
            offer.query,
            b"".join(kept),
        )

    def _regulate(self) -> None:
        """Tells a fault, and reads no further ahead than the request that is being served."""
        first = self.exchanges[0] if self.exchanges else None
        is_busy = first is not None and first.is_complete
        if self._is_ending:
            return None
        if self._fault and not is_busy:
            return (first if first and first.is_open else Exchange(self)).refuse(self._fault)
        if not self._is_backed_up:
            arriving = self._arriving
            if is_busy:
                self.deadline = _NEVER
            elif arriving:
                if self.deadline == _NEVER:  # its time starts when its turn comes
                    arriving.started = monotonic()
                self.deadline = arriving.started + REQUEST_SECONDS
            else:
                self.deadline = monotonic() + IDLE_SECONDS
        is_unaccepted = first is not None and not is_busy and first.handler is None
        pause = len(self.exchanges) > 1 or is_unaccepted
        if pause != self._is_paused:
            self._is_paused = pause
            (self._transport.pause_reading if pause else self._transport.resume_reading)()
        return None

    def _end(self, *, linger: bool) -> None:
        self._drop_exchanges()
        self.deadline = monotonic() + _LINGER_SECONDS
        if not linger:
            self._transport.close()
            return
        # Closing with unread input resets the connection, and the client would lose the reply.
        if self._is_paused:
            self._transport.resume_reading()
        if self._transport.can_write_eof():
            self._transport.write_eof()

    def _drop_exchanges(self) -> None:
        self._is_ending, self._arriving = True, None
        self._chunks.clear()
        while self.exchanges:
            exchange = self.exchanges.popleft()
            exchange.has_ended = True
            if exchange.task is not None:
                exchange.task.cancel()
            if exchange.is_open:
                self.server.application.close(exchange, 0)

    def _count_head(self, size: int) -> None:
        self._head_bytes += size
        if self._head_bytes > MAX_HEAD_BYTES:
            raise Problem(431, f"the address and headers are over {MAX_HEAD_BYTES:,} bytes")


class HttpServer:
    """The open connections. Call `sweep` about once a second."""

    def __init__(self, application: Application, max_connections: int) -> None:
        self.application = application
        self.connections: set[Connection] = set()
        self.is_closing = False
        self._max_connections = max_connections

    def __call__(self) -> Connection:
        return Connection(self)

    def add(self, connection: Connection) -> None:
        if len(self.connections) >= self._max_connections:
            # Make room, so that connections which send nothing can't lock callers out.
            waiting = sorted(
                (each for each in self.connections if each.deadline != _NEVER),
                key=lambda each: each.deadline,
            )
            for each in waiting[: self._max_connections // 16 + 1]:
                each.abort()
        self.connections.add(connection)
        if len(self.connections) > self._max_connections:
            connection.abort()

    def sweep(self) -> None:
        now = monotonic()
        for connection in [each for each in self.connections if each.deadline < now]:
            connection.time_out()

    async def drain(self, seconds: float) -> None:
        """Answers the requests that have begun, and then closes every connection."""
        self.is_closing, give_up = True, monotonic() + seconds
        while monotonic() < give_up:
            await asyncio.sleep(0.05)
            if not any(connection.exchanges for connection in self.connections):
                break
        for connection in list(self.connections):
            connection.abort()
        await asyncio.sleep(0.01)  # their tasks send cancels as they end


def _too_large() -> Problem:
    return Problem(413, f"the body is over {MAX_BODY_BYTES:,} bytes; send a reference to the data")
