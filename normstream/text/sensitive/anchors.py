"""Prefilter for long texts: one pass finds the few windows in which a cue can match.

A detector's *anchors* are short expressions, one of which is found in each match of its cue. They
stand in for a cue that Hyperscan would take long to compile. A *window* is the text around an
anchor. A detector with no anchors has a short cue, which Hyperscan looks for as it is.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from normstream.text.multi_pattern import PatternSet
from normstream.text.search import Spans
from normstream.text.sensitive.patterns import Anchors, Detector

# Compiling takes a tenth of a second, so it waits for a text of this many bytes. From then on the
# pass serves shorter texts too. Those get no windows, so their finds are the same either way.
ANCHORED_FROM = 16_000
_TINY = 200  # bytes; RE2 reads fewer in the time that a call of Hyperscan takes
# Apart from one run of padding and one long word on each side, a cue's match is short.
_NEAR, _FAR = 48, 64  # bytes from the anchor to the run, and beyond it
_WORD = bytes(range(33, 127)).replace(b'"', b"")
_PADDING = b' +\t\\"'
_RUN_AHEAD = re.compile(rb'(?:[^A-Za-z0-9\\]++|\\[nrt]?)*+[^\s"]*+')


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
    start = end = 0
    for place in sorted(places):
        if place + _NEAR + _FAR < end:  # a run that the last window has already followed
            continue
        before = data[end : max(place - _NEAR, 0)].rstrip(_WORD).rstrip(_PADDING)
        if len(before) > _FAR:
            windows.append((start, end))
            start = end + len(before) - _FAR
        run = _RUN_AHEAD.match(data, place + _NEAR)
        end = (run.end() if run else place) + _FAR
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
