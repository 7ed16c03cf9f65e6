"""The daemon: a resident process that keeps a gate open for the hooks of one user.

The shim starts it, inside the run folder and with a socket that is already listening. It ends when
it has been idle for a while, or when its socket or its policy's folder is gone.
"""

import json
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from select import select
from threading import Thread
from time import monotonic

from normstream.integrations.coding_agents.activation import socket_lock
from normstream.integrations.coding_agents.decider import Decider
from normstream.integrations.coding_agents.shim import ACCEPTED, DEFAULT_TIMEOUT, END

IDLE_SECONDS = 600.0
_POLL_SECONDS = 1.0


class Daemon:
    """Answers each connection in a thread, so a call that waits for a person holds up no other."""

    def __init__(
        self,
        listener: socket.socket,
        path: Path,
        answer: Callable[[bytes, Callable[[], bool]], bytes],
    ) -> None:
        self._listener, self._path, self._answer = listener, path, answer
        self._inode = _inode_of(path)
        self._threads: list[Thread] = []

    def serve(self, idle_seconds: float, is_wanted: Callable[[], bool]) -> None:
        last_busy = monotonic()
        while monotonic() - last_busy < idle_seconds:
            if self._accept(min(_POLL_SECONDS, idle_seconds)) or self._threads:
                last_busy = monotonic()
            if not (self._owns_path() and is_wanted()):
                break
        # With the path gone no hook can connect. Those that already have are still answered.
        with suppress(OSError), socket_lock(monotonic() + DEFAULT_TIMEOUT):
            if self._owns_path():
                self._path.unlink()
        while self._accept(0):
            pass
        self._listener.close()
        for thread in self._threads:
            thread.join()

    def _owns_path(self) -> bool:
        return self._inode is not None and _inode_of(self._path) == self._inode

    def _accept(self, seconds: float) -> bool:
        is_ready = bool(select([self._listener], [], [], seconds)[0])
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if is_ready:
            self._threads.append(Thread(target=self._handle, args=[self._listener.accept()[0]]))
            self._threads[-1].start()
        return is_ready

    def _handle(self, connection: socket.socket) -> None:
        # If the hook has given up and gone, it has denied the call itself.
        with connection, suppress(OSError), connection.makefile("rb") as request:
            connection.settimeout(DEFAULT_TIMEOUT)
            connection.sendall(ACCEPTED)
            connection.sendall(self._answer(request.read(), lambda: _is_open(connection)) + END)


def _is_open(connection: socket.socket) -> bool:
    try:
        connection.send(b"")  # this fails once the other end is closed
    except OSError:
        return False
    return True


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def main(name: str, listener: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    print(f"process {os.getpid()}", flush=True)
    options = json.load(sys.stdin)
    folder = Path(options.get("policy") or options.get("log") or "/").parent
    idle_seconds = float(os.environ.get("NORMSTREAM_HOOK_IDLE_SECONDS", IDLE_SECONDS))
    with closing(Decider(options, Path())) as decider:
        daemon = Daemon(socket.socket(fileno=int(listener)), Path(f"{name}.sock"), decider.answer)
        daemon.serve(idle_seconds, folder.exists)


if __name__ == "__main__":
    main(*sys.argv[1:])
