"""Regular expression prefilters: RE2 finds the places in a long text that are worth reading.

RE2 is ten to a hundred times as fast as `re`, but has no look-around. It reads the text as ASCII,
with `?` for each other character, so that its offsets are the text's own.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from sys import maxsize
from typing import Any

import re2

LONG = 2000  # characters; a shorter text is quicker to read whole

Spans = Sequence[tuple[int, int]]  # in order, and apart

RE2_OPTIONS = re2.Options()
RE2_OPTIONS.encoding = re2.Options.Encoding.LATIN1
RE2_OPTIONS.max_mem = 32 << 20  # a ceiling; with less, RE2 falls back on a far slower matcher
RE2_OPTIONS.log_errors = False


@lru_cache(maxsize=256)  # on first use, since most programs never need most of them
def _compiled(regex: str) -> Any:
    return re2.compile(regex.encode(), RE2_OPTIONS)


def _as_ascii(text: str) -> bytes:
    return text.encode("ascii", "replace")


_long_as_ascii = lru_cache(maxsize=4)(_as_ascii)  # several searches read one text in turn


def searcher(regex: str, text: str, within: Spans | None = None) -> Callable[[int], Any]:
    """A search from any position, of the whole text or for a match inside one of the spans."""
    data = _as_ascii(text) if len(text) < LONG else _long_as_ascii(text)
    search = _compiled(regex).search
    if within is None:
        return lambda position: search(data, position)

    def search_within(position: int) -> Any:
        for index in range(bisect_right(within, position, key=itemgetter(1)), len(within)):
            start, end = within[index]
            if found := search(data, max(start, position), end):
                return found
        return None

    return search_within


def surroundings(cue: str, text: str, reach: int) -> Iterator[tuple[int, int]]:
    """Separate spans that hold each match of the cue, and `reach` characters around its start."""
    search = searcher(cue, text)
    found = search(0)
    while found:
        start, end = max(found.start() - reach, 0), found.end()
        while found and found.start() < end + 2 * reach:
            end = found.end() + reach
            found = search(end)
        yield start, end + reach


class Prefiltered:
    """A pattern of `re`, each of whose matches holds the cue and is shorter than `reach`."""

    def __init__(self, pattern: str, cue: str, reach: int = 64) -> None:
        self._regex, self._cue, self._reach = re.compile(pattern), cue, reach

    def finditer(self, text: str, start: int = 0, end: int = maxsize) -> Iterator[re.Match[str]]:
        if min(len(text), end) - start < LONG:
            return self._regex.finditer(text, start, end)
        return (
            match
            for first, last in surroundings(self._cue, text[start:end], self._reach)
            for match in self._regex.finditer(text, start + first, min(start + last, end))
        )

    def sub(self, replacement: Callable[[re.Match[str]], str], text: str) -> str:
        parts, position = [], 0
        for match in self.finditer(text):
            parts += [text[position : match.start()], replacement(match)]
            position = match.end()
        return "".join([*parts, text[position:]])
