"""Group commit: one fsync of SQLite's write-ahead log serves every commit that waits for it."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from weakref import finalize

if sys.platform != "win32":
    import fcntl

Waiter = Callable[[OSError | None], None]
_IDLE_SECONDS = 1.0  # after which the thread ends
_GATHER_SECONDS = 0.001
_TURN_SECONDS = 1.0  # the longest that a stalled process can delay the others
_POLL_SECONDS = 0.001
_COUNTER_BYTES = 8
# Set by a caller that has nothing else to do, for whom the flushing thread is only a detour.
flush_in_place: ContextVar[bool] = ContextVar("normstream_flush_in_place", default=False)


class Flusher:
    """Belongs to one open connection, which keeps SQLite from replacing the write-ahead log.

    After a failure every flush fails, since Linux drops the pages that it could not write and
    reports success the next time. SQLite itself syncs the folder when it starts that file.
    """

    def __init__(self, database: Path) -> None:
        # SQLite holds no lock on this file, so closing it here releases none.
        self._wal = os.open(
            f"{database}-wal", os.O_RDWR if sys.platform == "win32" else os.O_RDONLY
        )
        self._close_wal = finalize(self, os.close, self._wal)
        self._close_wal.atexit = False  # gates are closed later than that
        self._database = database
        self._changed = threading.Condition()
        self._waiters: list[Waiter] = []
        self._thread: threading.Thread | None = None
        self._is_closing = False
        self.failure: OSError | None = None

    def after_flush(self, waiter: Waiter) -> None:
        """Calls it, usually from another thread, once all that is committed now is on disk."""
        if flush_in_place.get() and self._thread is None:
            self._flush([waiter])
            return
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="normstream-flush", daemon=True)
                with suppress(RuntimeError):  # the interpreter is exiting, or out of threads
                    thread.start()
                    self._thread = thread
            if self._thread is not None:
                self._waiters.append(waiter)
                self._changed.notify()
                return
        self._flush([waiter])

    def close(self) -> None:
        """Flushes for the current waiters first."""
        with self._changed:
            self._is_closing, thread = True, self._thread
            self._changed.notify()
        if thread is not None:
            thread.join()
        self._close_wal()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiters or self._is_closing, _IDLE_SECONDS)
                waiters, self._waiters = self._waiters, []
                if not waiters:
                    self._thread = None
                    return
            self._flush(waiters)
            # On a fast disk each of many callers would get a flush of its own, at a cost in CPU.
            if len(waiters) > 1 or self._waiters:
                time.sleep(_GATHER_SECONDS)

    def _flush(self, waiters: list[Waiter]) -> None:
        try:
            if self.failure is None and not self._sync_in_turn():
                _sync(self._wal)
        except OSError as error:
            self.failure = error.with_traceback(None)
        for waiter in waiters:
            # A caller's event loop may close just as it is woken; the others must still hear.
            with suppress(RuntimeError):
                waiter(self.failure)

    def _sync_in_turn(self) -> bool:
        """Processes take turns, and skip theirs if a flush began and ended while they waited.

        A side file holds the numbers of the last flush begun and the last one ended. Returns False
        if there was no turn to be had.
        """
        # Once this log is deleted, the side file belongs to whichever log has its name.
        if sys.platform == "win32" or not os.fstat(self._wal).st_nlink:
            return False
        try:
            turns = os.open(f"{self._database}-flush", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError:
            return False
        try:
            before, give_up = max(_counters(turns)), time.monotonic() + _TURN_SECONDS
            while not _try_lock(turns):
                if _counters(turns)[1] > before:
                    return True
                if time.monotonic() > give_up:
                    return False
                time.sleep(_POLL_SECONDS)
            counters = _counters(turns)
            if counters[1] <= before:
                number = (max(counters) + 1).to_bytes(_COUNTER_BYTES)
                os.pwrite(turns, number, 0)
                _sync(self._wal)
                os.pwrite(turns, number, _COUNTER_BYTES)
            return True
        finally:
            os.close(turns)


def sync_folder(folder: Path) -> None:
    """Puts the names of a folder's new files on disk, on systems that can sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _try_lock(turns: int) -> bool:
    try:
        fcntl.flock(turns, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _counters(turns: int) -> tuple[int, int]:
    data = os.pread(turns, 2 * _COUNTER_BYTES, 0)
    return int.from_bytes(data[:_COUNTER_BYTES]), int.from_bytes(data[_COUNTER_BYTES:])


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    elif sys.platform == "win32":
        os.fsync(descriptor)
    else:
        os.fdatasync(descriptor)
