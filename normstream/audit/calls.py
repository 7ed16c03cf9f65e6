"""Joins calls with their results, on disk, to find where deeds and decisions part."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from normstream.sinks.archive.lines import Line
from normstream.streams.scratch import scratch_database

Kind = Literal["ran_though_blocked", "ran_with_no_decision", "never_reported"]
_BATCH = 2000
_NAMES = "replay, conversation, id"
_SAME_CALL = "c.replay = r.replay AND c.conversation = r.conversation AND c.id = r.id"
_QUERIES: dict[Kind, str] = {
    "ran_though_blocked": f"""
        SELECT min(r.time), r.conversation, r.id, c.agent, c.tool, c.detail
        FROM results r JOIN calls c ON {_SAME_CALL} WHERE r.detail = 'result'
        GROUP BY r.replay, r.conversation, r.id
        HAVING NOT coalesce(min(c.place) < min(r.place), 0) ORDER BY 1""",
    "ran_with_no_decision": f"""
        SELECT min(time), conversation, id, agent, tool, '' FROM results r
        WHERE detail = 'result' AND NOT EXISTS (SELECT 1 FROM calls c WHERE {_SAME_CALL})
        GROUP BY {_NAMES} ORDER BY 1""",
    "never_reported": f"""
        SELECT min(time), conversation, id, agent, tool, '' FROM calls c
        WHERE place NOT NULL AND NOT EXISTS (SELECT 1 FROM results r WHERE {_SAME_CALL})
        GROUP BY {_NAMES} ORDER BY 1""",
}


class Discrepancy(NamedTuple):
    time: str
    conversation: str
    call: str
    agent: str
    tool: str | None
    detail: str


class CallBook:
    def __init__(self) -> None:
        self._database = scratch_database()
        self._rows: dict[str, list[tuple[object, ...]]] = {"calls": [], "results": []}
        for table in self._rows:
            self._database.execute(
                f"CREATE TABLE {table} ({_NAMES}, time, agent, tool, place, detail)"
            )
        self._database.execute("CREATE TABLE conversations (name PRIMARY KEY) WITHOUT ROWID")
        self._recent: set[str | None] = set()

    def note_conversation(self, name: str | None) -> None:
        self._recent.add(name)
        if len(self._recent) >= _BATCH:
            self._store()

    def call(self, line: Line, cleared_at: int | None, detail: str) -> None:
        """`cleared_at` is the offset from which it was free to run, if it ever was."""
        self._add("calls", line, line.event, cleared_at, detail)

    def result(self, line: Line, call: str | None) -> None:
        self._add("results", line, call or line.event, line.log_offset, "result")

    def cancel(self, line: Line) -> None:
        self._add("results", line, line.event, line.log_offset, "cancel")

    def conversations(self) -> int:
        self._store()
        return int(self._database.execute("SELECT count(*) FROM conversations").fetchone()[0])

    def discrepancies(self) -> Iterator[tuple[Kind, Discrepancy]]:
        self._store()
        for table in self._rows:
            self._database.execute(f"CREATE INDEX {table}_by_name ON {table} ({_NAMES})")
        for kind, query in _QUERIES.items():
            yield from ((kind, Discrepancy(*row)) for row in self._database.execute(query))

    def close(self) -> None:
        self._database.close()

    def _add(
        self, table: str, line: Line, call: str | None, place: int | None, detail: str
    ) -> None:
        names = (line.replay or "", line.conversation, call)
        self._rows[table].append((*names, line.time, line.agent, line.tool, place, detail))
        if len(self._rows[table]) >= _BATCH:
            self._store()

    def _store(self) -> None:
        for table, rows in self._rows.items():
            self._database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * 8)})", rows)
            rows.clear()
        insert = "INSERT OR IGNORE INTO conversations VALUES (?)"
        self._database.executemany(insert, zip(self._recent))
        self._recent.clear()
