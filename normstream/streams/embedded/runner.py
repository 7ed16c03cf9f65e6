"""Runners: an engine together with its log, either in memory or in a shared SQLite file."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice
from typing import Protocol

from normstream.engine.engine import VERSION, Engine
from normstream.engine.io import DecisionOutput, LogEntry, Outgoing, Output
from normstream.schemas.decision import Purpose
from normstream.schemas.records import Control, ListPart, Record, Rejection, Signed
from normstream.schemas.wire import encode_record, read_record
from normstream.streams.embedded import publications
from normstream.streams.embedded.group_commit import Waiter
from normstream.streams.embedded.publications import PolicyFile
from normstream.streams.embedded.row_encoding import brief_decision
from normstream.streams.embedded.sqlite_log import (
    DECISIONS,
    EVENTS,
    FORMAT,
    REJECTIONS,
    LogRow,
    SqliteLog,
    StoredRow,
)
from normstream.streams.signing import Keyring, new_key
from normstream.streams.spill_store import SpillStore

Own = Outgoing | Control | ListPart
SNAPSHOT_EVERY = 4000  # positions
_BUSY_SNAPSHOT_EVERY = 32_000
STATE_MEMORY = 128 << 20  # bytes
_READ_UNDER_LOCK = 64
_READ_AT_ONCE = 2000
_ROWS_PER_RECORD = 8  # restoring so many rows of state takes about as long as applying one record


class Runner(Protocol):
    """Not safe across threads. A transaction is `begin`, any `append`s, and `commit` or `abort`."""

    engine: Engine
    keyring: Keyring
    is_on_disk: bool
    foreign_outputs: list[Output]  # from other processes' records; the host drains it

    def catch_up(self) -> None:
        """Applies what other processes have appended."""

    def begin(self) -> None:
        """Catches up, and keeps other processes from appending."""

    def append(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose,
        caller: str | None,
        replay: str | None,
        authentic: bool,
    ) -> list[Output]:
        """Applies a record. The outputs must not be acted on before `commit`."""

    def append_own(self, record: Own) -> list[Output]:
        """Applies a record that the host itself makes, and so needs no verifying."""

    def commit(self, is_busy: bool = False) -> None:
        """While it `is_busy`, snapshots are rarer, since a row costs less in a large one."""

    def abort(self, error: BaseException) -> BaseException:
        """Undoes the transaction, and returns what to raise."""

    def after_flush(self, waiter: Waiter) -> None:
        """Calls it once all that is committed is on disk, or with the reason why it isn't."""

    def is_due(self, policy_hash: str, file: PolicyFile | None) -> bool:
        """Whether a gate that opens with this policy should publish it. Needs a transaction."""

    def note_published(self, policy_hash: str, file: PolicyFile) -> None: ...

    def controls(self) -> list[Control]: ...

    def lease(self, question: str, holder: str, seconds: float) -> bool:
        """Takes or renews the right to answer a question, unless another process has it."""

    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...

    def close(self, holder: str | None) -> None:
        """Ends the holder's leases and saves a snapshot. With no holder, it writes nothing."""


class MemoryRunner:
    """Keeps no log, and shares nothing with other processes."""

    is_on_disk = False

    def __init__(self, clock: Callable[[], float]) -> None:
        self._spill = _new_spill_store()
        self.engine = Engine(spill=self._spill)
        self.keyring = Keyring(new_key())
        self.foreign_outputs: list[Output] = []
        self._clock = clock
        self._position = -1
        self._controls: list[Control] = []

    def _do_nothing(self, is_busy: bool = False) -> None:
        pass

    catch_up = begin = commit = _do_nothing

    def append(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose,
        caller: str | None,
        replay: str | None,
        authentic: bool,
    ) -> list[Output]:
        at = self._position = self._position + 1
        entry = LogEntry(at, self._clock(), record, data, purpose, caller, replay, authentic)
        return self.engine.apply(entry)

    def append_own(self, record: Own) -> list[Output]:
        outputs = self.append(record, b"", "check", None, None, True)
        if isinstance(record, Control):
            self._controls.append(self.keyring.sign(record))
        return outputs

    def abort(self, error: BaseException) -> BaseException:
        return error

    def after_flush(self, waiter: Waiter) -> None:
        waiter(None)

    def is_due(self, policy_hash: str, file: PolicyFile | None) -> bool:
        return True

    def note_published(self, policy_hash: str, file: PolicyFile) -> None:
        pass

    def controls(self) -> list[Control]:
        return list(self._controls)

    def lease(self, question: str, holder: str, seconds: float) -> bool:
        return True

    def before_fork(self) -> None:
        self._spill.copy_for_fork()

    def after_fork(self, *, in_child: bool) -> None:
        self._spill.after_fork(in_child=in_child)

    def close(self, holder: str | None) -> None:
        self._spill.close()


class SqliteRunner:
    """Every process that opens the file applies the whole log to an engine of its own.

    While `has_waiters` is true, it never skips ahead to a snapshot, which could skip their replies.
    """

    is_on_disk = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        clock: Callable[[], float],
        has_waiters: Callable[[], bool],
        *,
        create: bool,
    ) -> None:
        self._clock, self._has_waiters = clock, has_waiters
        self._spill = _new_spill_store()
        self.engine = Engine()  # until the first `catch_up` restores it
        self.foreign_outputs: list[Output] = []
        log = SqliteLog(path, create=create)
        self._open: SqliteLog | None = log
        self._path = log.path
        self.keyring = Keyring(log.meta("key"))
        self._unwritten: list[StoredRow] = []
        self._needs_upgrade = log.format() < FORMAT  # until this process commits
        self._position = self._snapshot_at = -1
        self._stale = True  # the engine doesn't match the file, and must be restored
        self._behind = True  # others wrote a moment ago, so they probably have again

    @property
    def _log(self) -> SqliteLog:
        if self._open is None:
            self._open = SqliteLog(self._path, create=False)
        return self._open

    def catch_up(self) -> None:
        if self._needs_upgrade:
            self.begin()
            self.commit()
        while self._stale or not self._read(_READ_AT_ONCE):
            if self._stale:
                self._log.execute("BEGIN")
                self._restore()
                self._log.rollback()
                self._stale = False

    def begin(self) -> None:
        log = self._log
        if self._needs_upgrade:
            log.execute("BEGIN IMMEDIATE")
            if log.format() < FORMAT:
                self._upgrade()
                return
            log.rollback()  # another process has upgraded it
            self._needs_upgrade = False
        while True:
            if self._behind or self._stale:
                self.catch_up()
            log.execute("BEGIN IMMEDIATE")
            self._behind = log.last() > self._position
            if not self._behind or self._read(_READ_UNDER_LOCK):
                return
            log.rollback()

    def append(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose,
        caller: str | None,
        replay: str | None,
        authentic: bool,
    ) -> list[Output]:
        at, time, rows = self._position + 1, self._clock(), self._unwritten
        self._stale = True  # until the commit
        outputs = self.engine.apply(
            LogEntry(at, time, record, data, purpose, caller, replay, authentic)
        )
        rows.append((at, EVENTS, time, data, purpose, caller, replay, 0))
        for output in outputs:
            if type(output) is DecisionOutput:
                is_as_logged = output.follows is None and output.masked_input is None
                brief = int(
                    at == output.entry.offset and is_as_logged and output.entry.record is record
                )
                data = brief_decision(output) if brief else output.encode()
                rows.append((at := at + 1, DECISIONS, output.time, data, None, None, None, brief))
            elif type(output) is Rejection:
                data, now = encode_record(output), self.engine.now
                rows.append((at := at + 1, REJECTIONS, now, data, None, None, None, 0))
        self._position = at
        return outputs

    def append_own(self, record: Own) -> list[Output]:
        signed = self.keyring.sign(record)
        outputs = self.append(signed, data := encode_record(signed), "check", None, None, True)
        if isinstance(record, Control):
            self._log.add_control(record.number, data)
        return outputs

    def commit(self, is_busy: bool = False) -> None:
        log = self._log
        log.append(self._unwritten)
        self._unwritten = []
        interval = _BUSY_SNAPSHOT_EVERY if is_busy else SNAPSHOT_EVERY
        if self._position - self._snapshot_at >= interval or self._needs_upgrade:
            self._save_snapshot()
        log.execute("COMMIT")
        self._stale = self._needs_upgrade = False

    def after_flush(self, waiter: Waiter) -> None:
        engine, offset = self.engine, self.engine.offset

        def flushed(error: OSError | None) -> None:
            if error is None:
                engine.note_flushed(offset)
            waiter(error)

        self._log.after_flush(flushed)

    def is_due(self, policy_hash: str, file: PolicyFile | None) -> bool:
        return publications.is_due(self._log, self.controls, policy_hash, file)

    def note_published(self, policy_hash: str, file: PolicyFile) -> None:
        publications.note(self._log, policy_hash, file, opened=False)

    def abort(self, error: BaseException) -> BaseException:
        self._unwritten = []
        self._stale |= self._spill.failure is not None
        if self._open is None:
            return error
        with suppress(sqlite3.Error):
            self._open.rollback()
        return self._open.failure(error) if isinstance(error, sqlite3.Error) else error

    def controls(self) -> list[Control]:
        return [Control.model_validate_json(data) for data in self._log.controls()]

    def lease(self, question: str, holder: str, seconds: float) -> bool:
        return self._log.lease(question, holder, seconds)

    def before_fork(self) -> None:
        self._close_file()  # a SQLite connection must not cross a fork

    def after_fork(self, *, in_child: bool) -> None:
        # Few children use the gate, so spilled state is not copied; they restore it on first use.
        self._stale |= in_child and self._spill.is_used

    def close(self, holder: str | None) -> None:
        try:
            if holder is None:
                return
            if self._stale or self._needs_upgrade or self._log.meta("snapshot") > self._position:
                # Others have saved all that this process knows, and catching up could take long.
                self._log.end_leases(holder)
            else:
                self.begin()
                self._log.end_leases(holder)
                if self._position > self._snapshot_at:  # so that the next to open replays nothing
                    self._save_snapshot()
                self.commit()
        finally:
            self._close_file()
            self._spill.close()

    def _close_file(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    def _restore(self, version: int = VERSION) -> None:
        """Loads the latest snapshot. Call it in a transaction."""
        self._spill.close()
        self._spill = _new_spill_store()
        self._position = self._snapshot_at = self._log.meta("snapshot")
        self.engine = Engine(0, self._log.state(), tracked=True, spill=self._spill, version=version)

    def _upgrade(self) -> None:
        """Brings a format 1 log up to date, in the open write transaction. `commit` ends it."""
        log, self._stale = self._log, True
        self._restore(version=1)
        while rows := log.read(self._position, (EVENTS,), _READ_AT_ONCE):
            self._apply_rows(rows)
        self.foreign_outputs = []
        with closing(log.events()) as events:  # a table can't be dropped while one is being read
            self.engine.upgrade(events)
        log.raise_format()
        state = self.engine.walk_rows()
        while some := list(islice(state, _READ_AT_ONCE)):
            log.save_snapshot(self._position, some)

    def _save_snapshot(self) -> None:
        # The changes since this process last saved include all those since any process did.
        self._stale = True
        self._log.save_snapshot(self._position, self.engine.rows())
        self._log.end_leases("")
        self._snapshot_at = self._position

    def _read(self, limit: int) -> bool:
        """Applies the next records. False if there may be more."""
        rows = self._log.read(self._position, (EVENTS,), limit)
        self._behind = bool(rows)
        if not rows:
            return True
        self._stale = True
        if rows[0][0] != self._position + 1:  # pruned meanwhile
            return False
        if len(rows) == limit and self._is_quicker_to_restore():
            return False
        self._apply_rows(rows)
        self._stale = False
        return len(rows) < limit

    def _is_quicker_to_restore(self) -> bool:
        skipped: int = self._log.meta("snapshot") - self._position
        worth = max(_READ_AT_ONCE, self.engine.entries // _ROWS_PER_RECORD)
        return skipped > worth and not self._has_waiters()

    def _apply_rows(self, rows: list[LogRow]) -> None:
        is_due = rows[-1][0] - self._snapshot_at >= SNAPSHOT_EVERY
        saved = self._log.meta("snapshot") if is_due else None
        for position, stream, time, data, purpose, caller, replay in rows:
            if stream == EVENTS:
                record, data = read_record(data, f"0-{position}")
                authentic = isinstance(record, Signed) and self.keyring.verify(record)
                entry = LogEntry(position, time, record, data, purpose, caller, replay, authentic)
                outputs = self.engine.apply(entry)
                self.foreign_outputs += (out for out in outputs if getattr(out, "caller", None))
            if position == saved:
                # Another process saved these changes; saving them again would hold the write lock.
                self.engine.rows()
                self._snapshot_at = position
        self._position = rows[-1][0]


def _new_spill_store() -> SpillStore:
    return SpillStore(lambda: STATE_MEMORY)
