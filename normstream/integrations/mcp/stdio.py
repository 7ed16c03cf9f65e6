"""The stdio transport to the client that started this process."""

import asyncio
import os
import signal
import stat
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any, cast

from normstream.integrations.mcp.framing import LineSplitter
from normstream.integrations.mcp.messages import PARSE_ERROR, TOO_LONG, error_reply, write_utf8
from normstream.integrations.mcp.proxy import Proxy
from normstream.integrations.mcp.session import Caller
from normstream.integrations.mcp.upstream import Server
from normstream.streams.embedded.group_commit import flush_in_place

_DRAIN_SECONDS = 10.0
_END = b""


class _Input(asyncio.Protocol):
    """The client's lines. It stops reading while earlier ones still wait to be handled."""

    def __init__(self) -> None:
        self._lines: deque[bytes | None] = deque()
        self._splitter = LineSplitter(self._lines.append)
        self._arrived: asyncio.Future[None] | None = None
        self._transport: asyncio.ReadTransport | None = None
        self._is_paused = False

    async def next_line(self) -> bytes | None:
        while not self._lines:
            if self._is_paused and self._transport is not None:
                self._is_paused = False
                self._transport.resume_reading()
            self._arrived = asyncio.Future()
            await self._arrived
        return self._lines.popleft()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.ReadTransport, transport)

    def data_received(self, data: bytes) -> None:
        if self._lines and self._transport is not None:
            self._is_paused = True
            self._transport.pause_reading()
        self._splitter.feed(data)
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._splitter.end_line()
        self._lines.append(_END)
        self._wake()

    def _wake(self) -> None:
        if self._arrived is not None and not self._arrived.done():
            self._arrived.set_result(None)


async def serve(caller: Caller, server: Server) -> bool:
    """Until the client or the server goes. False if it was the server."""
    loop = asyncio.get_running_loop()
    stopped = asyncio.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        with suppress(AttributeError, NotImplementedError):
            loop.add_signal_handler(getattr(signal, name), stopped.set)
    source = await _open_input()
    # What a library prints must not reach the client.
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _widen(output.fileno())

    def tell_client(message: Any) -> None:
        try:
            output.write(write_utf8(message))
            output.flush()
        except OSError:
            stopped.set()

    async def client_left() -> None:
        while (line := await source.next_line()) != _END:
            if line is None:
                tell_client(error_reply(None, PARSE_ERROR, TOO_LONG))
            elif not line.isspace():
                flush_in_place.set(proxy.is_idle)
                await proxy.from_client(line)
        with suppress(TimeoutError):
            await asyncio.wait_for(proxy.drain(), _DRAIN_SECONDS)

    proxy = Proxy(caller, server, tell_client)
    await server.start(proxy)
    why = None
    try:
        ended = asyncio.create_task(server.ended())
        others = asyncio.create_task(client_left()), asyncio.create_task(stopped.wait())
        await asyncio.wait([ended, *others], return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            why = f"the server {ended.result()}"
            print(f"normstream: {why}", file=sys.stderr)
        others[0].cancel()
        await proxy.stop(why or "the proxy is stopping")
    finally:
        await server.close()
        with suppress(OSError):
            output.close()
    return why is None


async def _open_input() -> _Input:
    loop, reader = asyncio.get_running_loop(), _Input()
    source = os.fdopen(0, "rb", buffering=0, closefd=False)
    if _can_watch_input():
        await loop.connect_read_pipe(lambda: reader, source)
        return reader

    def copy() -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                while data := source.read(1 << 16):
                    loop.call_soon_threadsafe(reader.data_received, data)
            finally:
                loop.call_soon_threadsafe(reader.connection_lost, None)

    threading.Thread(target=copy, daemon=True).start()
    return reader


def _widen(pipe: int) -> None:
    """A result that fits in the pipe is written at once, and not in turns with its reader."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # it is not a pipe
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def _can_watch_input() -> bool:
    """A loop can't watch a file, and it would make an output on the same socket non-blocking."""
    source = os.fstat(0)
    is_pipe = stat.S_ISFIFO(source.st_mode) or stat.S_ISSOCK(source.st_mode)
    return sys.platform != "win32" and is_pipe and not os.path.samestat(source, os.fstat(1))
