"""Bounded state: LRU tables and short lists for the norms that track agents.

A checkpoint may reorder a dict, so age is kept in the rows and never read from their order.
"""

from typing import Any, TypeVar

from normstream.evaluators.norm import State

Row = dict[str, Any]
T = TypeVar("T")


def touch(state: State, table: str, key: str, limit: int) -> Row:
    """Gets or creates the row for `key`. Past `limit` rows, the oldest quarter is evicted."""
    rows: dict[str, Row] = state.get(table) or state.setdefault(table, {})
    state["tick"] = tick = state.get("tick", 0) + 1
    row = rows.get(key)
    if row is not None:
        row["tick"] = tick
        return row
    row = rows[key] = {"tick": tick}
    if len(rows) > limit:
        for stale in sorted(rows, key=lambda name: rows[name]["tick"])[: limit // 4]:
            del rows[stale]
    return row


def with_latest(items: list[T], item: T, limit: int = 4) -> list[T]:
    latest = [*items, item]
    return latest if len(latest) <= limit else latest[-limit:]
