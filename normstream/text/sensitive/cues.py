"""Prefilter: which detectors have a cue in a text. All scanners share the work on one text."""

import codecs
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import re2

from normstream.text.pairs import LOGIN_OPTIONS
from normstream.text.search import RE2_OPTIONS
from normstream.text.sensitive.columns import COLUMN_DETECTORS
from normstream.text.sensitive.field_names import VENDOR_CUE
from normstream.text.sensitive.keywords import KEYWORD_DETECTORS, NAMED_KINDS
from normstream.text.sensitive.patterns import SECRET_DETECTORS, Detector, Hit
from normstream.text.sensitive.personal_data import NAMED_NUMBER_DETECTORS, PERSONAL_DETECTORS
from normstream.text.sensitive.syntax import SYNTAX_DETECTORS
from normstream.text.words import unmask

_SHORT = 100  # characters


def _cue_only(kinds: tuple[str, ...], cue: str) -> Detector:
    return Detector(kinds, cue, lambda text: iter(()))


_ALL_KINDS = (*NAMED_KINDS, "api_key", "jwt", "private_key", "email")
# Cues match despite escaped quotes, line breaks and a plus for a space, but not these escapes.
OPAQUE = _cue_only(_ALL_KINDS, r"\\[/uUx]|%[0-9a-fA-F]{2}|&[A-Za-z][A-Za-z0-9]+;|&#[0-9xX]|\x00")
# Cues for what only a walk of the value can confirm, as it appears in the value's JSON.
_VENDOR_PAIR = _cue_only(_ALL_KINDS, rf"(?i){VENDOR_CUE}\\*\"[,\]}}]")
_LOGIN_PAIR = _cue_only(_ALL_KINDS, rf"\"(?:{'|'.join(LOGIN_OPTIONS)})\\*\",")
_WHOLE_NUMBER = _cue_only(_ALL_KINDS, r"(?:^|\") *[0-9](?:[ .-]{0,3}[0-9]){11,18} *(?:$|\\*\")")


class CueSet:
    """Detectors whose cues one automaton searches for."""

    def __init__(self, *detectors: Detector) -> None:
        self.detectors = detectors

    @cached_property
    def _automaton(self) -> Any:
        automaton = re2.Set.SearchSet(RE2_OPTIONS)
        for detector in self.detectors:
            automaton.Add(_with_plus_for_space(detector.cue))
        automaton.Compile()
        return automaton

    def cued_in(self, data: bytes) -> Sequence[Detector]:
        found = self._automaton.Match(data)
        return [self.detectors[index] for index in sorted(found)] if found else ()


# RE2 builds an automaton's states as texts need them. One automaton for all cues would need a
# state for each way in which they overlap, and building those takes far longer than five passes.
CUE_SETS = (
    CueSet(*SECRET_DETECTORS),
    CueSet(*KEYWORD_DETECTORS, *COLUMN_DETECTORS, _VENDOR_PAIR),
    CueSet(*SYNTAX_DETECTORS, _LOGIN_PAIR, _WHOLE_NUMBER, OPAQUE),
    CueSet(*PERSONAL_DETECTORS),
    CueSet(*NAMED_NUMBER_DETECTORS),
)
# For a few bytes, a call costs more than the states do.
ALL_CUES = CueSet(*(detector for cues in CUE_SETS for detector in cues.detectors))


class Scan:
    """One text, without disguised letters, and what has been searched for in it so far."""

    __slots__ = ("_cued", "_data", "_hits", "plain")

    def __init__(self, text: str) -> None:
        self._data = text.encode("ascii", _UNMASK)
        self.plain = text if text.isascii() else self._data.decode()
        self._cued: dict[CueSet, Sequence[Detector]] = {}
        self._hits: dict[Detector, list[Hit]] = {}

    def cued(self, cues: CueSet) -> Sequence[Detector]:
        if (found := self._cued.get(cues)) is None:
            found = self._cued[cues] = cues.cued_in(self._data)
        return found

    def hits(self, detector: Detector) -> list[Hit]:
        """Their positions are in `plain`."""
        if (found := self._hits.get(detector)) is None:
            found = self._hits[detector] = list(detector.find(self.plain))
        return found


def scan_of(text: str) -> Scan:
    return _short_scan(text) if len(text) <= _SHORT else _long_scan(text)


# Several norms read one event in turn. The short texts, such as keys, recur in every event.
_long_scan = lru_cache(maxsize=4)(Scan)
_short_scan = lru_cache(maxsize=2048)(Scan)


def _unmasked_stretch(error: Any) -> tuple[bytes, int]:
    end = min(max(error.end, error.start + 64), len(error.object))
    if not error.object[end - 32 : end].isascii():  # more is likely to follow, as in binary data
        end = min(end + 1024, len(error.object))
    return unmask(error.object[error.start : end]).encode(errors="replace"), end


# The ASCII encoder finds the few odd characters of a text ten times as fast as a regex does.
_UNMASK = "normstream.unmask"
codecs.register_error(_UNMASK, _unmasked_stretch)


def _with_plus_for_space(cue: str) -> str:
    def widened(part: re.Match[str]) -> str:
        text = part[0]
        if text in (" ", r"\s"):
            return f"[+{text}]"
        is_class_with_space = text[0] == "[" and text[1] != "^" and (" " in text or r"\s" in text)
        return f"[+{text[1:]}" if is_class_with_space else text

    return re.sub(r"\\.|\[(?:\\.|[^\]])+\]| ", widened, cue)
