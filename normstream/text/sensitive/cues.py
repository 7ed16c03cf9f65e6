"""Prefilter: which detectors have a cue in a text. All scanners share the work on one text."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import re2

from normstream.text.decoding import Reading, readings
from normstream.text.search import RE2_OPTIONS, Spans, searcher
from normstream.text.sensitive.anchors import ANCHORED_FROM, AnchorSet, with_plus_for_space
from normstream.text.sensitive.columns import COLUMN_DETECTORS
from normstream.text.sensitive.embedded_json import LOGIN_PAIR, VENDOR_PAIR
from normstream.text.sensitive.keywords import KEYWORD_DETECTORS, NAMED_KINDS
from normstream.text.sensitive.patterns import (
    OPAQUE_ESCAPE,
    SECRET_DETECTORS,
    Anchors,
    Detector,
    Hit,
)
from normstream.text.sensitive.personal_data import NAMED_NUMBER_DETECTORS, PERSONAL_DETECTORS
from normstream.text.sensitive.syntax import SYNTAX_DETECTORS
from normstream.text.words import unmask

_SHORT = 100  # characters
_AROUND = 120  # characters beside an escape that are decoded with it, rounded up to whole lines

# The detectors whose cue is in a text, each with the windows to which it can keep, if any.
Cued = dict[Detector, Spans | None]


def _cue_only(kinds: tuple[str, ...], cue: str) -> Detector:
    return Detector(kinds, cue, lambda text, windows: iter(()))


_ALL_KINDS = (*NAMED_KINDS, "api_key", "jwt", "private_key", "email")
OPAQUE = _cue_only(_ALL_KINDS, OPAQUE_ESCAPE)
_ANY_ESCAPE = rf"{OPAQUE_ESCAPE}|\\|\S\+\S"
# A string that is a card number as a whole, also as it appears in a value's JSON.
_WHOLE_NUMBER = _cue_only(_ALL_KINDS, r"(?:^|\") *[0-9](?:[ .-]{0,3}[0-9]){11,18} *(?:\z|\\*\")")


class CueSet:
    """Detectors whose cues one automaton searches for."""

    def __init__(self, *detectors: Detector) -> None:
        self.detectors = detectors

    @cached_property
    def _automaton(self) -> Any:
        automaton = re2.Set.SearchSet(RE2_OPTIONS)
        for detector in self.detectors:
            automaton.Add(with_plus_for_space(detector.cue))
        automaton.Compile()
        return automaton

    def cued_in(self, data: bytes) -> Sequence[Detector]:
        found = self._automaton.Match(data)
        return [self.detectors[index] for index in sorted(found)] if found else ()


class Family:
    """Detectors that a scanner runs or skips together."""

    def __init__(self, *sets: CueSet) -> None:
        self._sets = sets
        self.detectors = [detector for cues in sets for detector in cues.detectors]
        self._order = {detector: at for at, detector in enumerate(self.detectors)}
        self._anchors = AnchorSet(self.detectors)
        self._sets_by_anchors: dict[Anchors, list[CueSet]] = {}
        for cues in sets:
            for anchors in dict.fromkeys(each.anchors for each in cues.detectors):
                sharing = CueSet(*(each for each in cues.detectors if each.anchors == anchors))
                self._sets_by_anchors.setdefault(anchors, []).append(sharing)

    def cued_in(self, data: bytes) -> Cued:
        if (anchored := self._anchors.search(data)) is None:
            return {detector: None for cues in self._sets for detector in cues.cued_in(data)}
        found: Cued = dict.fromkeys(anchored.cued)
        for anchors, windows in anchored.windows.items():
            excerpt = b"\n".join([data[start:end] for start, end in windows]) if windows else data
            for cues in self._sets_by_anchors[anchors]:
                for detector in cues.cued_in(excerpt):
                    found[detector] = windows
        if len(found) < 2:
            return found
        return {each: found[each] for each in sorted(found, key=self._order.__getitem__)}


# RE2 builds an automaton's states as texts need them. One automaton for all cues would need a
# state for each way in which they overlap, and building those takes far longer than five passes.
SECRETS = Family(
    CueSet(*SECRET_DETECTORS),
    CueSet(*KEYWORD_DETECTORS, *COLUMN_DETECTORS, VENDOR_PAIR),
    CueSet(*SYNTAX_DETECTORS, LOGIN_PAIR, _WHOLE_NUMBER, OPAQUE),
)
FAMILIES = (SECRETS, Family(CueSet(*PERSONAL_DETECTORS), CueSet(*NAMED_NUMBER_DETECTORS)))
# For a few bytes, a call costs more than the states do.
ALL_CUES = CueSet(*(detector for family in FAMILIES for detector in family.detectors))


class Scan:
    """One text, without disguised letters, and what has been searched for in it so far."""

    __slots__ = ("_cued", "_data", "_hits", "_regions", "plain", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._data = unmask(text).encode("ascii", "replace")
        self.plain = text if text.isascii() else self._data.decode()
        self._cued: dict[Family, Cued] = {}
        self._hits: dict[Detector, list[Hit]] = {}
        self._regions: list[Region] | None = None

    def cued(self, family: Family) -> Cued:
        if (found := self._cued.get(family)) is None:
            found = self._cued[family] = family.cued_in(self._data)
        return found

    def hits(self, detector: Detector, windows: Spans | None) -> list[Hit]:
        """Their positions are in `plain`."""
        if (found := self._hits.get(detector)) is None:
            found = self._hits[detector] = list(detector.find(self.plain, windows))
        return found

    def escaped_regions(self) -> "list[Region]":
        """The lines around the escapes. The rest of the text has only one reading."""
        if self._regions is None:
            spans = _escaped_spans(self.text)
            self._regions = [Region(start, self.text[start:end]) for start, end in spans]
        return self._regions


class Region:
    """Some lines of a text that hold escapes."""

    def __init__(self, offset: int, text: str) -> None:
        self.offset, self._text = offset, text
        self._as_written = None if searcher(OPAQUE_ESCAPE, text)(0) else Scan(text)
        self._decoded: list[tuple[Reading, Scan]] | None = None

    def decoded(self, families: Sequence[Family]) -> list[tuple[Reading, Scan]]:
        """Its other readings, unless none of them can have a cue of these families."""
        if self._as_written and not any(map(self._as_written.cued, families)):
            return []
        if self._decoded is None:
            self._decoded = [(each, Scan(each.text)) for each in readings(self._text)[1:]]
        return self._decoded


def _escaped_spans(text: str) -> Iterator[tuple[int, int]]:
    search = searcher(_ANY_ESCAPE, text)
    escape = search(0)
    while escape:
        start = end = text.rfind("\n", 0, max(escape.start() - _AROUND, 0)) + 1
        while escape and text.find("\n", end, max(escape.start() - _AROUND, 0)) < 0:
            line_end = text.find("\n", escape.end() + _AROUND)
            end = len(text) if line_end < 0 else line_end
            escape = search(end)
        # The loop passed over the escapes in these lines, and the last of them needs its room too.
        line_end = text.find("\n", end + _AROUND)
        yield start, len(text) if line_end < 0 else line_end


def scan_of(text: str) -> Scan:
    if len(text) <= _SHORT:
        return _short_scan(text)
    return _medium_scan(text) if len(text) < ANCHORED_FROM else _long_scan(text)


# Several norms read one event in turn. The short texts, such as keys, recur in every event.
_long_scan = lru_cache(maxsize=4)(Scan)
_medium_scan = lru_cache(maxsize=4)(Scan)
_short_scan = lru_cache(maxsize=2048)(Scan)
