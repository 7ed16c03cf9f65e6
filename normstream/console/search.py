"""Full-text search of an event's tool, arguments and text."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from normstream.console.rows import Row
from normstream.schemas.event import as_text

_TERM = re.compile(r'"([^"]+)"|(\S+)')
_WORD = re.compile(rb"[a-z0-9]+")
_NAMES_AND_TEXT = ("tool", "agent", "to", "conversation", "tenant", "content", "error")


class _Decided(msgspec.Struct):
    input: dict[str, Any]


_read_decided = msgspec.json.Decoder(_Decided).decode


class Search:
    """Every word or "quoted phrase" must occur, in any case. `name=value` finds an argument."""

    def __init__(self, typed: str) -> None:
        self._typed = typed
        terms = [phrase or word for phrase, word in _TERM.findall(typed.lower())]
        self._terms = [re.compile(re.escape(t) + (r"(?!\w)" if "=" in t else "")) for t in terms]
        self._words = _WORD.findall(typed.lower().encode())

    def finds(self, text: str) -> bool:
        return all(term.search(text) for term in self._terms)

    def finds_row(self, row: Row, hide: Callable[[Any], Any]) -> bool:
        """Only what `hide` leaves counts, or a search would confirm a guess at a secret."""
        if not self._terms:
            return True
        # The page asks again every second, so each row remembers its last answer.
        if (known := row.searched) is None or known[0] != self._typed:
            known = row.searched = self._typed, self._finds_in(row.data, hide)
        return known[1]

    def _finds_in(self, data: bytes, hide: Callable[[Any], Any]) -> bool:
        """The cheapest test comes first, and redaction last."""
        if not all(map(data.lower().__contains__, self._words)):
            return False
        event = _read_decided(data).input
        return self.finds(searchable(event)) and self.finds(searchable(hide(event)))


def searchable(event: dict[str, Any]) -> str:
    said = (as_text(event.get(name)) for name in _NAMES_AND_TEXT)
    return "\n".join([*said, *_assignments("", event.get("args") or {})]).lower()


def _assignments(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _assignments(f"{path}.{name}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _assignments(path, inner)
    else:
        yield f"{path[1:]}={as_text(value)}"
