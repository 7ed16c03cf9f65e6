"""Storage for tokens: an append-only table in the embedded log, or a topic on Kafka."""

import asyncio
import os
import sqlite3
import threading
from typing import Any, Protocol

from normstream.streams.embedded.sqlite_log import SqliteLog
from normstream.streams.target import Target


class TokenLog(Protocol):
    """Used from one event loop. It raises Unavailable."""

    async def append(self, data: bytes) -> None:
        """Returns once the entry is durable."""

    async def read_new(self) -> list[bytes]:
        """The entries that no earlier call returned, up to the end as it is now."""

    async def close(self) -> None: ...


async def open_token_log(target: Target, *, create: bool) -> TokenLog:
    if target.log is not None:
        return await asyncio.to_thread(SqliteTokenLog, target.log, create)
    from normstream.streams.identity.token_topic import TokenTopic

    return await TokenTopic(target.kafka or "", target.prefix).open()


class SqliteTokenLog:
    def __init__(self, path: str | os.PathLike[str], create: bool) -> None:
        self._log, self._lock, self._position = SqliteLog(path, create=create), threading.Lock(), 0
        self._execute("PRAGMA synchronous = FULL")  # a power cut must not undo a revocation
        self._execute("CREATE TABLE IF NOT EXISTS tokens (position INTEGER PRIMARY KEY, data BLOB)")

    async def append(self, data: bytes) -> None:
        await asyncio.to_thread(self._execute, "INSERT INTO tokens (data) VALUES (?)", data)

    async def read_new(self) -> list[bytes]:
        query = "SELECT position, data FROM tokens WHERE position > ? ORDER BY position"
        rows = await asyncio.to_thread(self._execute, query, self._position)
        if rows:
            self._position = rows[-1][0]
        return [data for _, data in rows]

    async def close(self) -> None:
        def close() -> None:
            with self._lock:
                self._log.close()

        await asyncio.to_thread(close)

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._log.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise self._log.failure(error) from None
