"""The stdio transport to a server that runs as a child process."""

import asyncio
import ctypes
import os
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from normstream.integrations.mcp.messages import (
    MAX_MESSAGE_BYTES,
    Message,
    lines,
    read_leniently,
    write,
)
from normstream.integrations.mcp.upstream import Listener
from normstream.schemas.errors import NormstreamError

_GRACE_SECONDS = 1.0  # for each of: end of input, SIGTERM
_PR_SET_PDEATHSIG = 1


class ChildServer:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command

    async def start(self, listener: Listener) -> None:
        # The signing key and the brokers' password would let a server approve its own calls.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NORMSTREAM_")}
        program, *arguments = self._command
        try:
            self._child = await asyncio.create_subprocess_exec(
                shutil.which(program) or program,
                *arguments,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=environment,
                limit=MAX_MESSAGE_BYTES,
                start_new_session=True,
                preexec_fn=_dying_with_parent(),
            )
        except OSError as error:
            raise NormstreamError(f"cannot start {program}: {error.strerror}") from None
        self._reading = asyncio.create_task(self._read(listener))

    async def send(self, message: Message) -> None:
        assert self._child.stdin is not None
        with suppress(ConnectionError):  # `ended` reports it
            self._child.stdin.write(write(message))
            await self._child.stdin.drain()

    async def ended(self) -> str:
        # Its own children may keep the pipe open after it has gone.
        while not self._reading.done() and self._child.returncode is None:
            await asyncio.wait([self._reading], timeout=_GRACE_SECONDS)
        await asyncio.wait([self._reading], timeout=_GRACE_SECONDS)
        await self._exited()
        status = self._child.returncode
        return "closed its output" if status is None else f"exited with status {status}"

    async def close(self) -> None:
        assert self._child.stdin is not None
        self._child.stdin.close()
        await self._exited()
        for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._child.kill()
                else:
                    os.killpg(self._child.pid, number)
            await self._exited()
        self._reading.cancel()

    async def _exited(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._child.wait(), _GRACE_SECONDS)

    async def _read(self, listener: Listener) -> None:
        assert self._child.stdout is not None
        async for line in lines(self._child.stdout):
            if line is None:
                listener.unanswered(None, "the server sent a message over the limit of 64 MB")
            elif messages := read_leniently(line):
                for message in messages:
                    listener.from_server(message)
            else:  # a log line in the wrong place
                sys.stderr.write(line.decode(errors="replace"))


def _dying_with_parent() -> Callable[[], object] | None:
    """On Linux, the child ends even if the proxy is killed outright."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
