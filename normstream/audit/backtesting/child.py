"""Child processes: each runs one function, and ends when its parent does."""

import gc
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread
from typing import NoReturn

Work = Callable[..., int]  # takes strings, and returns an exit status
# Unlike multiprocessing's children, this one doesn't run the caller's main script again.
_SPAWNED = f"import sys, {__name__} as child, {{0}} as m; child.run(0, m.{{1}}, *sys.argv[1:])"


class _Fork:
    """The part of Popen's interface that a parent needs."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._status: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self._pid, signal.SIGKILL)

    def _reap(self, options: int) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, options)
                self._status = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:  # this program ignores SIGCHLD, so no status is kept
                self._status = 0
        return self._status


Child = subprocess.Popen[bytes] | _Fork


def start(stack: ExitStack, work: Work, *arguments: str) -> Child:
    """The stack ends it. It has a session of its own, so that only the parent reports a Ctrl-C."""
    # Nothing is written to this pipe, so a read returns only once the parent has gone.
    reading, writing = os.pipe()
    stack.callback(os.close, writing)
    try:
        child = (
            _fork(reading, writing, work, arguments)
            if can_fork()
            else _spawn(reading, work, arguments)
        )
    finally:
        os.close(reading)
    stack.callback(child.wait)
    stack.callback(child.kill)
    return child


def run(lifeline: int, work: Work, *arguments: str) -> NoReturn:
    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    Thread(target=end_with_parent, daemon=True).start()
    status = work(*arguments)
    _flush_output()
    os._exit(status)  # freeing its memory would keep the parent waiting


def can_fork() -> bool:
    """A fork needs no imports. But with a second thread, it might copy a lock that is held."""
    with suppress(OSError):
        return sys.platform == "linux" and len(list(Path("/proc/self/task").iterdir())) == 1
    return False


def _fork(reading: int, writing: int, work: Work, arguments: tuple[str, ...]) -> Child:
    _flush_output()  # or both would print what is buffered
    if pid := os.fork():
        return _Fork(pid)
    try:
        gc.freeze()  # the parent's garbage is not this process's to finalize
        os.setsid()
        os.close(writing)
        run(reading, work, *arguments)
    finally:
        os._exit(1)  # it must never return into the parent's code


def _spawn(reading: int, work: Work, arguments: tuple[str, ...]) -> Child:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _SPAWNED.format(work.__module__, work.__name__), *arguments],
        stdin=reading,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # it is absent or closed
            stream.flush()
