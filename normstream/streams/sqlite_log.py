"""The embedded log: one SQLite file, which the processes of one machine may share."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from normstream.engine.store import Row
from normstream.schemas.errors import Unavailable
from normstream.streams.feed import ARCHIVER, Stream
from normstream.streams.keys import new_key

FORMAT = 1
APPLICATION_ID = 0x4E4F524D  # "NORM"
STREAMS: tuple[Stream, ...] = ("events", "decisions", "rejections")
EVENTS, DECISIONS, REJECTIONS = range(3)
BUSY_SECONDS = 15.0
_PAGE_BYTES, _FLUSH_BYTES = 4096, 4 << 20
# position, stream, time, data, purpose, caller, replay
LogRow = tuple[int, int, float, bytes, Any, str | None, str | None]

_TABLES = (
    "meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    "records (position INTEGER PRIMARY KEY, stream INTEGER NOT NULL, time REAL NOT NULL, "
    "data BLOB NOT NULL, purpose TEXT, caller TEXT, replay TEXT)",
    "controls (number INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "state (key TEXT PRIMARY KEY, touched REAL NOT NULL, data BLOB NOT NULL) WITHOUT ROWID",
    "leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, until REAL NOT NULL) WITHOUT ROWID",
    "cursors (reader TEXT, stream INTEGER, position INTEGER, PRIMARY KEY (reader, stream))",
)


class SqliteLog:
    """One connection, for one thread at a time. Methods raise sqlite3.Error; see `failure`."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool) -> None:
        self.path = Path(path).expanduser().absolute()
        self._unflushed = 0  # bytes, roughly
        self._flushing: Thread | None = None
        if not create and not self.path.exists():
            raise Unavailable(f"there is no log at {path}")
        try:
            if not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                with suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._db = sqlite3.connect(
                self.path, BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self.execute, self._insert = self._db.cursor().execute, self._db.cursor().executemany
            self._prepare()
        except (OSError, sqlite3.Error) as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> Unavailable:
        return Unavailable(f"the log at {self.path} cannot be used: {error}")

    def rollback(self) -> None:
        if self._db.in_transaction:
            self.execute("ROLLBACK")

    def close(self) -> None:
        if self._flushing is not None:
            self._flushing.join()
        self._db.close()

    def meta(self, name: str) -> Any:
        found = self.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchall()
        return found[0][0] if found else None

    def append(self, rows: Sequence[LogRow]) -> None:
        self._insert("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._unflushed += _PAGE_BYTES + len(rows) * len(rows[-1][3]) if rows else 0
        if self._unflushed > _FLUSH_BYTES and not (self._flushing and self._flushing.is_alive()):
            self._unflushed = 0
            with suppress(RuntimeError):  # no thread can be started; a commit will do it
                (flushing := Thread(target=_flush, args=[self.path], daemon=True)).start()
                self._flushing = flushing

    def read(self, after: int, streams: Iterable[int], limit: int) -> list[LogRow]:
        """Rows of other streams come without their data, so that a gap means pruning."""
        wanted = sum(1 << stream for stream in streams)
        return self.execute(
            "SELECT position, stream, time, CASE WHEN ? >> stream & 1 THEN data END, purpose, "
            "caller, replay FROM records WHERE position > ? LIMIT ?",
            (wanted, after, limit),
        ).fetchall()

    def last(self) -> int:
        position: int | None = self.execute("SELECT max(position) FROM records").fetchall()[0][0]
        return -1 if position is None else position

    def first(self) -> int:
        return self.execute("SELECT min(position) FROM records").fetchall()[0][0] or 0

    def add_control(self, number: int, data: bytes) -> None:
        self.execute("INSERT INTO controls VALUES (?, ?)", (number, data))

    def controls(self) -> list[bytes]:
        return [data for (data,) in self.execute("SELECT data FROM controls ORDER BY number")]

    @contextmanager
    def snapshot(self) -> Iterator[tuple[int, Iterable[Row]]]:
        """The position of the last record that the engine's rows cover, and those rows."""
        self.execute("BEGIN")
        try:
            yield self.meta("snapshot"), self.execute("SELECT * FROM state")
        finally:
            self.rollback()

    def save_snapshot(self, position: int, rows: list[Row]) -> None:
        kept = sorted(row for row in rows if row[2] is not None)
        self._db.executemany("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", kept)
        gone = [row[:1] for row in rows if row[2] is None]
        self._db.executemany("DELETE FROM state WHERE key = ?", gone)
        self.execute("UPDATE meta SET value = ? WHERE name = 'snapshot'", (position,))

    def lease(self, name: str, holder: str, seconds: float) -> bool:
        """Takes or renews a lease, unless someone else has it."""
        now = time.time()
        taken = self.execute(
            "INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET holder = "
            "excluded.holder, until = excluded.until WHERE holder = excluded.holder OR until < ?",
            (name, holder, now + seconds, now),
        )
        return taken.rowcount == 1

    def end_leases(self, holder: str) -> None:
        """Also clears away those that have run out."""
        self.execute("DELETE FROM leases WHERE holder = ? OR until < ?", (holder, time.time()))

    def cursors(self, reader: str) -> dict[int, int]:
        return dict(
            self.execute("SELECT stream, position FROM cursors WHERE reader = ?", (reader,))
        )

    def save_cursors(self, reader: str, positions: dict[int, int]) -> None:
        rows = [(reader, stream, position) for stream, position in positions.items()]
        self._db.executemany("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?)", rows)

    def prune(self, older_than: float) -> None:
        """Drops old records that the archiver, every other group and the snapshot have passed."""
        if len(self.cursors(ARCHIVER)) < len(STREAMS):
            return
        slowest = self.execute("SELECT min(position) FROM cursors").fetchall()[0][0]
        # A little at a time, since it holds the write lock.
        end = min(slowest, self.meta("snapshot"), self.first() + 50_000)
        self.execute(
            "DELETE FROM records WHERE position < coalesce("
            "(SELECT position FROM records WHERE position < ?1 AND time >= ?2 LIMIT 1), ?1)",
            (end, older_than),
        )

    def _prepare(self) -> None:
        if self._is_empty():
            self._switch_to_wal()
            self.execute("BEGIN IMMEDIATE")
            if self._is_empty():
                for table in _TABLES:
                    self.execute(f"CREATE TABLE {table}")
                meta = [("key", new_key()), ("snapshot", -1)]
                self._db.executemany("INSERT INTO meta VALUES (?, ?)", meta)
                self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                self.execute(f"PRAGMA user_version = {FORMAT}")
            self.execute("COMMIT")
        if self._pragma("application_id") != APPLICATION_ID:
            raise Unavailable(f"{self.path} is a SQLite file, but not a normstream log")
        if (found := self._pragma("user_version")) != FORMAT:
            raise Unavailable(f"{self.path} has log format {found}; upgrade normstream to open it")
        self.execute("PRAGMA synchronous = NORMAL")
        self._pragma(f"wal_autocheckpoint = {4 * _FLUSH_BYTES // _PAGE_BYTES}")

    def _switch_to_wal(self) -> None:
        # SQLite's own waiting doesn't cover this, and several processes may be creating the file.
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _is_empty(self) -> bool:
        return not self.execute("SELECT 1 FROM sqlite_schema LIMIT 1").fetchall()

    def _pragma(self, name: str) -> int:
        value: int = self.execute(f"PRAGMA {name}").fetchall()[0][0]
        return value


def _flush(path: Path) -> None:
    """On a thread, so that no caller waits for the disk. If it fails, a later commit does it."""
    address = f"{path.as_uri()}?mode=rw"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        database.execute("PRAGMA wal_checkpoint(PASSIVE)")
