"""Prefilter for long texts: one pass finds the few windows in which a cue can match.

A detector's *anchors* are short expressions, one of which is found in each match of its cue. They
stand in for a cue that Hyperscan would take long to compile. A *window* is the text around an
anchor. A detector with no anchors has a short cue, which Hyperscan looks for as it is.

Whether the pass runs depends on the process and its load, so it must never change what is found.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from normstream.text.multi_pattern import PatternSet
from normstream.text.search import Spans
from normstream.text.sensitive.patterns import Anchors, Detector

# Compiling takes a tenth of a second, so it waits for a text of this many bytes. From then on the
# pass serves shorter texts too, which need no windows.
ANCHORED_FROM = 16_000
_TINY = 200  # bytes; RE2 reads fewer in the time that a call of Hyperscan takes
# A match must never reach out of its window. It may hold words and padding of any length, but only
# a few of them, near its anchor or its ends. A word ends at white space or a double quote.
_REACH = rb"(?:WORD){4}.{0,80}+(?:WORD){4}"
_WORD = rb'(?:[^A-Za-z0-9\\]++|\\[nrt]?)*+[^\s"]*+'  # with the padding before it
_REVERSED_WORD = rb'(?:[^A-Za-z0-9]++|[nrt]\\)*+[^\s"]*+'
# The spare words let one window serve the anchors that follow closely, which keeps the time linear.
_AHEAD = re.compile((rb"(?P<spare>(?:WORD){3})" + _REACH).replace(b"WORD", _WORD), re.DOTALL)
_BEHIND = re.compile(_REACH.replace(b"WORD", _REVERSED_WORD), re.DOTALL)


class Anchored(NamedTuple):
    windows: dict[Anchors, Spans | None]  # None stands for the whole of a shorter text
    cued: list[Detector]  # of those that have no anchors


class AnchorSet:
    """Detectors that share one pass."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._anchors = list(dict.fromkeys(each.anchors for each in detectors if each.anchors))
        self._others = [each for each in detectors if not each.anchors]
        self._patterns: PatternSet | None = None

    def search(self, data: bytes) -> Anchored | None:
        """None if it is quicker to read the whole text for every cue."""
        is_long = len(data) >= ANCHORED_FROM
        if len(data) < _TINY or (self._patterns is None and not is_long):
            return None
        if self._patterns is None:
            located = [list(map(with_plus_for_space, group)) for group in self._anchors]
            cues = [with_plus_for_space(each.cue) for each in self._others]
            self._patterns = PatternSet(located, cues)
        if (ends := self._patterns.ends(data)) is None:
            return None
        if not ends:
            return _NOTHING
        found = Anchored({}, [])
        for index, places in ends.items():
            if index >= len(self._anchors):
                found.cued.append(self._others[index - len(self._anchors)])
            else:
                found.windows[self._anchors[index]] = _windows(data, places) if is_long else None
        return found


_NOTHING = Anchored({}, [])


def _windows(data: bytes, places: Iterable[int]) -> Spans:
    windows: list[tuple[int, int]] = []
    start = served = end = 0
    for place in sorted(places):
        if place <= served:
            continue
        behind = _BEHIND.match(data[end:place][::-1])
        ahead = _AHEAD.match(data, place)
        assert behind and ahead  # a word may be empty
        if (first := place - behind.end()) > end:
            windows.append((start, end))
            start = first
        served, end = ahead.end("spare"), max(end, ahead.end())
    return [window for window in (*windows, (start, end)) if window[1]]


def with_plus_for_space(cue: str) -> str:
    """The expression, matching also where a form has written a space as a plus."""

    def widened(part: re.Match[str]) -> str:
        text = part[0]
        if text in (" ", r"\s"):
            return f"[+{text}]"
        is_class_with_space = text[0] == "[" and text[1] != "^" and (" " in text or r"\s" in text)
        return f"[+{text[1:]}" if is_class_with_space else text

    return re.sub(r"\\.|\[(?:\\.|[^\]])+\]| ", widened, cue)
