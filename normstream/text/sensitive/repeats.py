"""Multi-pattern search for repeats: a password is known by its name, but may recur without it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from normstream.schemas.event import as_text
from normstream.text.decoding import parse_container, readings, texts
from normstream.text.pairs import named_values
from normstream.text.sensitive.expressions import TextScanner
from normstream.text.sensitive.patterns import Hit
from normstream.text.words import unmask

SHORTEST = 4  # a shorter secret can't be told from other words and numbers
IN_A_WORD = 8  # a secret this long counts inside a longer word too
_LONGEST = 1024  # a longer one is searched for in pieces, which keeps the search linear
_PARTS = re.compile(r"[^\s=;:,]+")


def with_parts(secrets: list[str]) -> list[str]:
    """The token in "Bearer TOKEN" or "session=TOKEN" may be quoted by itself."""
    parts = (part for secret in secrets for part in _PARTS.findall(secret) if not part.isalpha())
    return list(dict.fromkeys([*secrets, *(part for part in parts if len(part) >= 6)]))


class RepeatScanner(TextScanner):
    """Finds the given secrets, each a (kind, text), in any case, but not inside `markers`."""

    _reads_keys = False  # or the password "content" would rename a field

    def __init__(self, secrets: Iterable[tuple[str, str]], markers: Iterable[str]) -> None:
        from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

        super().__init__()
        kinds: dict[str, str | None] = {
            _lower(spelling): kind for kind, secret in secrets for spelling in _spellings(secret)
        }
        kinds |= dict.fromkeys(map(_lower, filter(None, markers)))
        self._kind_of = list(kinds.values())
        # The default, a DFA, can take quadratic time to build.
        self._automaton = AhoCorasick(
            kinds, MatchKind.LeftmostLongest, implementation=Implementation.ContiguousNFA
        )

    def _prefilter(self, value: Any) -> bool:
        return any(self._hits(reading.text) for reading in readings(as_text(value)))

    def _search(self, text: str) -> list[Hit]:
        return [
            Hit(kind, start, end)
            for index, start, end in self._automaton.find_matches_as_indexes(_lower(text))
            if (kind := self._kind_of[index])
            and (end - start >= IN_A_WORD or _stands_alone(text, start, end))
        ]


def _spellings(secret: str) -> Iterator[str]:
    data = parse_container(secret)
    names = {name for name, _ in named_values(data)}
    held = [text for text in texts(data) if text not in names] if data else [secret]
    for text in with_parts(held):
        for each in (text, unmask(text)):
            starts = range(0, len(each) - SHORTEST + 1, _LONGEST)
            yield from (each[start : start + _LONGEST] for start in starts)


def _lower(text: str) -> str:
    """Only ASCII changes, so that positions stay the same."""
    return text.encode(errors="replace").lower().decode()


def _stands_alone(text: str, start: int, end: int) -> bool:
    return not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
