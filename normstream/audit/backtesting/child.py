"""Child processes: each runs one function, and ends when its parent does."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread
from typing import NoReturn

Work = Callable[..., int]  # takes strings, and returns an exit status
Child = subprocess.Popen[bytes] | BaseProcess
# Unlike multiprocessing's "spawn", this doesn't run the caller's main script again.
_SPAWNED = f"import sys, {__name__} as child, {{0}} as m; child.run(0, m.{{1}}, *sys.argv[1:])"


def start(stack: ExitStack, work: Work, *arguments: str) -> Child:
    """The stack ends it. It has a session of its own, so that only the parent reports a Ctrl-C."""
    child: Child
    if can_fork():
        child = multiprocessing.get_context("fork").Process(target=_forked, args=(work, *arguments))
        child.start()
        stack.callback(child.join)
    else:
        child = stack.enter_context(_spawn(work, arguments))
    stack.callback(child.kill)
    return child


def exit_status(child: Child, *, wait: bool) -> int | None:
    """None while it runs."""
    if isinstance(child, subprocess.Popen):
        return child.wait() if wait else child.poll()
    if wait:
        child.join()
    return child.exitcode


def run(lifeline: int, work: Work, *arguments: str) -> NoReturn:
    """`lifeline` is a pipe that gets no data, so a read returns only once the parent has gone."""

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    Thread(target=end_with_parent, daemon=True).start()
    status = work(*arguments)
    with suppress(AttributeError, OSError, ValueError):  # it is absent or closed
        sys.stdout.flush()
    os._exit(status)  # freeing its memory would keep the parent waiting


def can_fork() -> bool:
    """A fork needs no imports. But with a second thread, it might copy a lock that is held."""
    with suppress(OSError):
        return (
            sys.platform == "linux"
            and len(list(Path("/proc/self/task").iterdir())) == 1
            # multiprocessing refuses a pool's worker, and must be the one to reap its children.
            and not multiprocessing.current_process().daemon
            and signal.getsignal(signal.SIGCHLD) is signal.SIG_DFL
        )
    return False


def _forked(work: Work, *arguments: str) -> NoReturn:
    gc.freeze()  # the parent's garbage is not this process's to finalize
    # Or a signal to this process would run the caller's handler, here or in its event loop.
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    os.setsid()
    parent = multiprocessing.parent_process()
    assert parent is not None
    run(parent.sentinel, work, *arguments)


def _spawn(work: Work, arguments: tuple[str, ...]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _SPAWNED.format(work.__module__, work.__name__), *arguments],
        stdin=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )
