"""The stdio transport to a server that runs as a child process."""

import asyncio
import ctypes
import os
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from normstream.integrations.mcp.framing import LineSplitter
from normstream.integrations.mcp.messages import Message, read_leniently, write
from normstream.integrations.mcp.upstream import Listener
from normstream.schemas.errors import NormstreamError

_GRACE_SECONDS = 1.0  # for each of: end of input, SIGTERM
_PR_SET_PDEATHSIG = 1


class ChildServer(asyncio.SubprocessProtocol):
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._lines = LineSplitter(self._on_line)
        self._can_write, self._output_closed = asyncio.Event(), asyncio.Event()
        self._exited, self._ending = asyncio.Event(), asyncio.Event()
        self._can_write.set()

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        # The signing key and the brokers' password would let a server approve its own calls.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NORMSTREAM_")}
        program, *arguments = self._command
        try:
            self._child, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                shutil.which(program) or program,
                *arguments,
                stderr=None,
                env=environment,
                start_new_session=True,
                preexec_fn=_dying_with_parent(),
            )
        except OSError as error:
            raise NormstreamError(f"cannot start {program}: {error.strerror}") from None
        self._input = cast(asyncio.WriteTransport, self._child.get_pipe_transport(0))

    async def send(self, message: Message) -> None:
        if not self._input.is_closing():  # `ended` reports it
            self._input.write(write(message))
            if not self._can_write.is_set():
                await self._can_write.wait()

    async def ended(self) -> str:
        await self._ending.wait()
        # Its own children may keep the pipe open after it has gone.
        await _briefly(self._output_closed)
        await _briefly(self._exited)
        status = self._child.get_returncode()
        return "closed its output" if status is None else f"exited with status {status}"

    async def close(self) -> None:
        self._input.close()
        await _briefly(self._exited)
        for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._child.kill()
                else:
                    os.killpg(self._child.get_pid(), number)
            await _briefly(self._exited)
        with suppress(PermissionError):
            self._child.close()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._lines.feed(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 0:
            self._can_write.set()
        else:
            self._output_closed.set()
            self._ending.set()
            self._lines.end_line()

    def process_exited(self) -> None:
        self._exited.set()
        self._ending.set()

    def pause_writing(self) -> None:
        self._can_write.clear()

    def resume_writing(self) -> None:
        self._can_write.set()

    def _on_line(self, line: bytes | None) -> None:
        try:
            if line is None:
                why = "the server sent a message over the limit of 64 MB"
                self._listener.unanswered(None, why)
            elif messages := read_leniently(line):
                for message in messages:
                    self._listener.from_server(message)
            else:  # a log line in the wrong place
                sys.stderr.write(line.decode(errors="replace"))
        except Exception:
            self._ending.set()  # or a request might wait for ever for what was lost here
            raise


async def _briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), _GRACE_SECONDS)


def _dying_with_parent() -> Callable[[], object] | None:
    """On Linux, the child ends even if the proxy is killed outright."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
