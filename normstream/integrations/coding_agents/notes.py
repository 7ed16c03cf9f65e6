"""A key-value store for what one run of a hook must tell a later one, such as a call's id.

It is a file, because the daemon may end between a call and its result or its approval. It holds
no arguments or results. A note that is lost never leads to an allow.
"""

import json
import socket
import sqlite3
from pathlib import Path
from threading import Lock
from time import time
from typing import Any

_KEPT_SECONDS = 30 * 86_400


class Notes:
    """A key can hold several notes, of which the latest is read first. Safe across threads."""

    def __init__(self, run_folder: Path) -> None:
        # Machines may share a home folder, but SQLite can't share a file between machines.
        path = run_folder / f"notes-{socket.gethostname()}.db"
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._lock = Lock()
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS notes (key TEXT, value TEXT, time REAL);"
            "CREATE INDEX IF NOT EXISTS by_key ON notes (key)"
        )
        self._run("DELETE FROM notes WHERE time < ?", time() - _KEPT_SECONDS)

    def add(self, key: str, value: object) -> None:
        self._run("INSERT INTO notes VALUES (?, ?, ?)", key, json.dumps(value), time())

    def replace(self, key: str, value: object) -> None:
        self._run("DELETE FROM notes WHERE key = ?", key)
        self.add(key, value)

    def read(self, key: str) -> Any:
        return self._run("SELECT value FROM notes WHERE key = ? ORDER BY rowid DESC LIMIT 1", key)

    def take(self, key: str) -> Any:
        """Reads a note and removes it. Of several takers, one gets it."""
        latest = "SELECT max(rowid) FROM notes WHERE key = ?"
        return self._run(f"DELETE FROM notes WHERE rowid = ({latest}) RETURNING value", key)

    def close(self) -> None:
        self._db.close()

    def _run(self, statement: str, *values: object) -> Any:
        with self._lock:
            rows = self._db.execute(statement, values).fetchall()
        return json.loads(rows[0][0]) if rows else None
