"""Scanner: finds and redacts secrets and personal data, for policies, judges and sinks."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import re2

from normstream.schemas.event import as_text
from normstream.schemas.json_values import encode
from normstream.text.accounts import canonical_account
from normstream.text.decoding import MAX_LAYERS, parse_container, readings
from normstream.text.pairs import LOGIN_OPTIONS, Place, pairs_in
from normstream.text.sensitive.columns import COLUMN_DETECTORS
from normstream.text.sensitive.field_names import VENDOR_CUE
from normstream.text.sensitive.keywords import KEYWORD_DETECTORS, classify_named
from normstream.text.sensitive.patterns import RE2_OPTIONS, SECRET_DETECTORS, Hit, searcher
from normstream.text.sensitive.personal_data import PERSONAL_DETECTORS, is_card
from normstream.text.sensitive.syntax import SYNTAX_DETECTORS
from normstream.text.words import plain_character, unmask

# Each kind, and what a reason calls it.
KINDS = {
    "private_key": "a private key",
    "jwt": "a JSON web token",
    "api_key": "an API key",
    "credential": "a token or other credential",
    "password": "a password",
    "ssn": "a social security number",
    "card": "payment card details",
    "iban": "an IBAN",
    "phone": "a phone number",
    "email": "an email address",
}
SETS = {
    "secrets": ("private_key", "jwt", "api_key", "credential", "password"),
    "personal_data": ("ssn", "card", "iban", "phone", "email"),
}
# An email address is usually what a reader needs in order to judge a call, so it stays.
REDACTED = ("secrets", "ssn", "card", "iban", "phone")

Token = Callable[[str, str], str | None]
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")
_DETECTORS = (
    *SECRET_DETECTORS,
    *KEYWORD_DETECTORS,
    *SYNTAX_DETECTORS,
    *COLUMN_DETECTORS,
    *PERSONAL_DETECTORS,
)
# Cues for pairs that only a walk of the value can confirm, as they appear in its JSON.
_STRUCTURE_CUES = (
    rf"(?i){VENDOR_CUE}\\*\"[,\]}}]",
    rf"\"(?:{'|'.join(LOGIN_OPTIONS)})\\*\",",
    r"(?:^|\") *[0-9](?:[ .-]{0,3}[0-9]){11,18} *(?:$|\\*\")",
)
# Cues match despite escaped quotes, line breaks and a plus for a space, but not these escapes.
_OPAQUE = r"\\[/uUx]|%[0-9a-fA-F]{2}|&[A-Za-z][A-Za-z0-9]+;|&#[0-9xX]|\x00"
_ANY_ESCAPE = rf"{_OPAQUE}|\\|\S\+\S"
_LONGEST_CUE = 400
_AROUND = 120  # characters beside an escape that are decoded with it, rounded up to whole lines


def name_of_kind(kind: str, text: str) -> str:
    return f"[{kind}]"


def redact(
    value: Any, token: Token = name_of_kind, sets: Iterable[str] = REDACTED, *, sure: bool = False
) -> Any:
    """A JSON value with `token(kind, text)` in place of each secret and personal number.

    The value is never changed, and is itself returned when it holds none. `text` is the find with
    its escapes undone. `sets` names sets or kinds. `sure` leaves what may be code or an example.
    A find for which `token` returns None stays as it is.
    """
    return _scanner(tuple(sets), sure).redact(value, token, 0)


def kinds_in(
    value: Any, sets: Iterable[str] = REDACTED, *, sure: bool = False
) -> list[tuple[str, str]]:
    """(kind, text) for everything in a JSON value that `redact` would replace."""
    found: list[tuple[str, str]] = []

    def note(kind: str, text: str) -> str:
        found.append((kind, text))
        return f"[{kind}]"

    redact(value, note, sets, sure=sure)
    return found


class Match(NamedTuple):
    start: int
    end: int
    kind: str
    text: str  # as decoded


# The kind and text of each value that a pair names, by its place in the container.
Named = dict[Place, tuple[str, Any]]


class Scanner:
    def __init__(self, kinds: frozenset[str], sure: bool) -> None:
        self._kinds, self._sure = kinds, sure
        self._detectors = [
            detector for detector in _DETECTORS if not kinds.isdisjoint(detector.kinds)
        ]
        self._cues = re2.Set.SearchSet(RE2_OPTIONS)
        for cue in (*(detector.cue for detector in self._detectors), *_STRUCTURE_CUES):
            self._cues.Add(_with_plus_for_space(cue))
        self._opaque = self._cues.Add(_OPAQUE)
        self._cues.Compile()

    def redact(self, value: Any, token: Token, depth: int, named: Named | None = None) -> Any:
        """`depth` counts the layers of JSON-in-a-string around the value."""
        if named and () in named:
            kind, secret = named[()]
            hidden = token(kind, as_text(secret))
            if hidden is None:
                return value
            return hidden if secret is value else value.removesuffix(secret) + hidden
        if isinstance(value, str):
            return self._redact_text(value, token, depth)
        if isinstance(value, dict | list | tuple):
            if named or self._prefilter(value):
                return self._redact_container(value, token, depth, named or {})
        elif isinstance(value, int | float) and 1e11 <= abs(value) < 1e19 and value == int(value):
            digits = str(int(value))
            return value if (text := self._redact_text(digits, token, depth)) is digits else text
        return value

    def _cued(self, text: str) -> list[int]:
        return self._cues.Match(text.encode("ascii", _UNMASK)) or []

    def _prefilter(self, value: Any) -> bool:
        """Searches the value's JSON for any cue, so that most values need not be walked."""
        try:
            data = encode(value)
        except UnicodeError:
            return True
        cued = self._cues.Match(data) if data.isascii() else self._cued(data.decode())
        return bool(cued) and (cued != [self._opaque] or self._is_cued_once_decoded(data.decode()))

    def _is_cued_once_decoded(self, text: str) -> bool:
        return any(
            index != self._opaque
            for stretch in _surroundings(text)
            for reading in readings(stretch)[1:]
            for index in self._cued(reading.text)
        )

    def _wants(self, kind: str, sure: bool) -> bool:
        return kind in self._kinds and (sure or not self._sure)

    def _redact_container(self, value: Any, token: Token, depth: int, named: Named) -> Any:
        is_object = isinstance(value, dict)
        pairs = [(key, item, (key,)) for key, item in value.items()] if is_object else []
        by_key: dict[Any, Named] = {}
        for place, found in named.items():
            by_key.setdefault(place[0], {})[place[1:]] = found
        for name, item, place in (*pairs, *pairs_in(value)):
            classified = classify_named(name, item) if isinstance(name, str) else None
            if classified and self._wants(*classified):
                by_key.setdefault(place[0], {})[place[1:]] = (classified[0], item)
        if not is_object:
            items = [self.redact(x, token, depth, by_key.get(at)) for at, x in enumerate(value)]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        result: dict[Any, Any] = {}
        changed = False
        for key, item in value.items():
            new_item = self.redact(item, token, depth, by_key.get(key))
            new_key = self.redact(key, token, depth)
            if new_key is not key and (new_key in result or new_key in value):
                new_key = f"{new_key}#{len(result)}"  # two keys got one token; keep both values
            result[new_key] = new_item
            changed = changed or new_key is not key or new_item is not item
        return result if changed else value

    def _redact_text(self, text: str, token: Token, depth: int) -> str:
        cued = self._cued(text)
        if not cued or (cued == [self._opaque] and not self._is_cued_once_decoded(text)):
            return text
        data = parse_container(text) if depth < MAX_LAYERS else None
        # Parsing drops all but the last of a repeated key. Such JSON is read as text.
        if data and text.count('"') + text.count("\\u0022") == encode(data).count(b'"'):
            redacted = self.redact(data, token, depth + 1)
            return text if redacted is data else as_text(redacted)
        if "card" in self._kinds and is_card(canonical_account(text) or ""):
            return token("card", text) or text
        parts, position = [], 0
        for start, end, kind, secret in self._finds(text, cued):
            if (hidden := token(kind, secret)) is not None:
                parts += [text[position:start], hidden]
                position = end
        return "".join([*parts, text[position:]]) if parts else text

    def _matches(self, text: str, cued: list[int]) -> list[Match]:
        found = [
            Match(start, end, kind, text[start:end])
            for kind, start, end, _ in self._hits(text, cued)
        ]
        for offset, stretch in _escaped_regions(text):
            for reading in readings(stretch)[1:] if self._cued(stretch) else ():
                for hit in self._hits(reading.text, self._cued(reading.text)):
                    start, end = reading.span(hit.start, hit.end)
                    secret = reading.text[hit.start : hit.end]
                    found.append(Match(offset + start, offset + end, hit.kind, secret))
        return found

    def _finds(self, text: str, cued: list[int]) -> list[Match]:
        """What any reading of the text holds, from left to right and without overlaps."""
        found = self._matches(text, cued)
        merged: list[Match] = []
        # The longest comes first, and of equal ones the most decoded.
        for find in sorted(found, key=lambda find: (find.start, -find.end, len(find.text))):
            if not merged or find.start >= merged[-1].end:
                merged.append(find)
            elif find.end > (last := merged[-1]).end:
                merged[-1] = last._replace(end=find.end, text=last.text + text[last.end : find.end])
        return merged

    def _hits(self, text: str, cued: list[int]) -> list[Hit]:
        plain = text if text.isascii() else text.encode("ascii", _UNMASK).decode()
        hits = [
            hit
            for index in sorted(cued)
            if index < len(self._detectors)
            for hit in self._detectors[index].find(plain)
            if self._wants(hit.kind, hit.sure)
        ]
        return to_source_positions(text, hits) if hits and plain != text else hits


@cache
def _scanner(sets: tuple[str, ...], sure: bool) -> Scanner:
    kinds = frozenset(kind for name in sets for kind in SETS.get(name, (name,)))
    if unknown := kinds - KINDS.keys():
        raise ValueError(f"no kind of sensitive data is called '{min(unknown)}'")
    return Scanner(kinds, sure)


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


def _surroundings(text: str) -> Iterator[str]:
    """The text around the opaque escapes, long enough to hold any cue."""
    search = searcher(_OPAQUE, text)
    escape = search(0)
    while escape:
        start, end = max(escape.start() - _LONGEST_CUE, 0), escape.end()
        while escape and escape.start() < end + _LONGEST_CUE:
            end = escape.end() + _LONGEST_CUE
            escape = search(end)
        yield text[start : end + _LONGEST_CUE]


def _escaped_regions(text: str) -> Iterator[tuple[int, str]]:
    """The lines around the escapes, with their offsets. The rest has only one reading."""
    search = searcher(_ANY_ESCAPE, text)
    escape = search(0)
    while escape:
        start = end = text.rfind("\n", 0, max(escape.start() - _AROUND, 0)) + 1
        while escape and text.find("\n", end, max(escape.start() - _AROUND, 0)) < 0:
            line_end = text.find("\n", escape.end() + _AROUND)
            end = len(text) if line_end < 0 else line_end
            escape = search(end)
        yield start, text[start:end]


def to_source_positions(text: str, hits: list[Hit]) -> list[Hit]:
    """Turns positions in the unmasked text into positions in the text."""
    # Where each character that changes its length is, and where it ends once unmasked.
    places, ends = [-1], [0]
    for odd in _BEYOND_ASCII.finditer(text):
        if (width := len(plain_character(odd[0]))) != 1:
            ends.append(ends[-1] + odd.start() - places[-1] - 1 + width)
            places.append(odd.start())
    places.append(len(text))

    def source_of(position: int) -> int:
        last = bisect_right(ends, position) - 1
        return min(places[last] + 1 + position - ends[last], places[last + 1])

    return [
        hit._replace(start=source_of(hit.start), end=source_of(hit.end - 1) + 1) for hit in hits
    ]
