"""Scanner: finds and redacts secrets and personal data, for policies, judges and sinks."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from normstream.schemas.event import Event, as_text
from normstream.schemas.json_values import encode
from normstream.text.accounts import canonical_account
from normstream.text.decoding import MAX_LAYERS, parse_container, readings
from normstream.text.pairs import Place, pairs_in
from normstream.text.search import LONG, surroundings
from normstream.text.sensitive.cues import ALL_CUES, FAMILIES, OPAQUE, SECRETS, Scan, scan_of
from normstream.text.sensitive.keywords import classify_named
from normstream.text.sensitive.patterns import Hit
from normstream.text.sensitive.personal_data import is_card
from normstream.text.words import plain_character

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
_REPLACED = re.compile(rb"\?")  # what ASCII has for any other character
# The kinds that may be known by their name alone, and so be missed where they stand without it.
_KNOWN_BY_NAME = frozenset({"api_key", "credential", "password", "ssn", "card"})
# The fields of a log's records that hold free text. The others identify a record and its kind.
_FREE_FIELDS = frozenset({"args", "content", "error", "context", "masked", "note", "reason"})
_TINY = 300  # bytes of JSON
_FEW = 8  # items of a container
_LONGEST_CUE = 400


def name_of_kind(kind: str, text: str) -> str:
    return f"[{kind}]"


def redact(
    value: Any,
    token: Token = name_of_kind,
    sets: Iterable[str] = REDACTED,
    *,
    sure: bool = False,
    record: bool = False,
) -> Any:
    """A JSON value with `token(kind, text)` in place of each secret and personal number.

    The value is never changed, and is itself returned when it holds none. `text` is the find with
    its escapes undone. `sets` names sets or kinds. `sure` leaves what may be code or an example.
    A find for which `token` returns None stays as it is.

    A secret is also replaced wherever the value repeats it. In a `record`, such as an event, that
    holds only for free text, so that nobody can erase an id or a kind by calling it a password.
    """
    sets, markers = tuple(sets), {}

    def noted(kind: str, text: str) -> str | None:
        if (marker := token(kind, text)) is not None:
            markers[kind, text] = marker
        return marker

    kept = _scanner(sets, sure).redact(value, noted)
    if not markers or not (secrets := [find for find in markers if find[0] in _KNOWN_BY_NAME]):
        return kept
    if not sure:  # what may be a variable's name is hidden only where it was found
        secrets = [find for find in kinds_in(value, sets, sure=True) if find[0] in _KNOWN_BY_NAME]
    # Imported here, because it builds on this module and most events hold no secret.
    from normstream.text.sensitive.repeats import RepeatScanner

    repeats = RepeatScanner(dict.fromkeys(secrets), markers.values())
    if record and isinstance(kept, dict | list):
        return _in_free_fields(kept, lambda field: repeats.redact(field, token))
    return repeats.redact(kept, token)


def free_fields(event: Event) -> dict[str, Any]:
    """The fields of an event that hold any text. One may repeat a secret that another names."""
    return {name: getattr(event, name) for name in ("args", "content", "error", "context")}


def _in_free_fields(record: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(record, list):
        return [_in_free_fields(item, change) for item in record]
    if not isinstance(record, dict):
        return record
    return {
        key: change(item) if key in _FREE_FIELDS else _in_free_fields(item, change)
        for key, item in record.items()
    }


def kinds_in(
    value: Any, sets: Iterable[str] = REDACTED, *, sure: bool = False
) -> list[tuple[str, str]]:
    """(kind, text) for everything in a JSON value that `redact` would replace, but for repeats."""
    found: list[tuple[str, str]] = []

    def note(kind: str, text: str) -> None:
        found.append((kind, text))

    _scanner(tuple(sets), sure).redact(value, note)
    return found


class Match(NamedTuple):
    start: int
    end: int
    kind: str
    text: str  # as decoded


# The kind and text of each value that a pair names, by its place in the container.
Named = dict[Place, tuple[str, Any]]


class Scanner:
    _reads_keys = True

    def __init__(self, kinds: frozenset[str], sure: bool) -> None:
        self._kinds, self._sure = kinds, sure
        self._detectors = {each for each in ALL_CUES.detectors if not kinds.isdisjoint(each.kinds)}
        self._families = [each for each in FAMILIES if self._detectors.intersection(each.detectors)]
        self._detectors.discard(OPAQUE)  # it only says that other readings may have cues

    def redact(self, value: Any, token: Token, depth: int = 0, named: Named | None = None) -> Any:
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

    def _is_cued(self, scan: Scan) -> bool:
        for family in self._families:  # noqa: SIM110, since `any` takes twice as long
            if not self._detectors.isdisjoint(scan.cued(family)):
                return True
        return False

    def _may_hold(self, text: str) -> bool:
        """Whether any reading of the text has a cue."""
        if self._is_cued(scan := scan_of(text)):
            return True
        return OPAQUE in scan.cued(SECRETS) and any(
            self._is_cued(Scan(reading.text))
            for start, end in surroundings(OPAQUE.cue, text, _LONGEST_CUE)
            for reading in readings(text[start:end])[1:]
        )

    def _prefilter(self, value: Any) -> bool:
        """Searches the value's JSON for any cue, so that most values need not be walked."""
        try:
            data = encode(value)
        except UnicodeError:
            return True
        if len(data) <= _TINY and data.isascii() and not ALL_CUES.cued_in(data):
            return False
        # Walking is quicker than reading a long text twice.
        return _has_long_text(value) or self._may_hold(data.decode())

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
            new_key = self.redact(key, token, depth) if self._reads_keys else key
            if new_key is not key and (new_key in result or new_key in value):
                new_key = f"{new_key}#{len(result)}"  # two keys got one token; keep both values
            result[new_key] = new_item
            changed = changed or new_key is not key or new_item is not item
        return result if changed else value

    def _redact_text(self, text: str, token: Token, depth: int) -> str:
        if not self._may_hold(text):
            return text
        data = parse_container(text) if depth < MAX_LAYERS else None
        # Parsing drops all but the last of a repeated key. Such JSON is read as text.
        if data and text.count('"') + text.count("\\u0022") == encode(data).count(b'"'):
            redacted = self.redact(data, token, depth + 1)
            return text if redacted is data else as_text(redacted)
        if "card" in self._kinds and is_card(canonical_account(text) or ""):
            return token("card", text) or text
        parts, position = [], 0
        for start, end, kind, secret in self._finds(text):
            if (hidden := token(kind, secret)) is not None:
                parts += [text[position:start], hidden]
                position = end
        return "".join([*parts, text[position:]]) if parts else text

    def _matches(self, text: str) -> list[Match]:
        scan = scan_of(text)
        found = [
            Match(start, end, kind, text[start:end]) for kind, start, end, _ in self._hits_in(scan)
        ]
        # A part of the text can have only the cues that the whole has.
        cued = list(filter(scan.cued, self._families))
        for region in scan.escaped_regions():
            for reading, decoded in region.decoded(cued):
                for hit in self._hits_in(decoded):
                    start, end = (region.offset + at for at in reading.span(hit.start, hit.end))
                    found.append(Match(start, end, hit.kind, reading.text[hit.start : hit.end]))
        return found

    def _finds(self, text: str) -> list[Match]:
        """What any reading of the text holds, from left to right and without overlaps."""
        found = self._matches(text)
        merged: list[Match] = []
        # The longest comes first, and of equal ones the most decoded.
        for find in sorted(found, key=lambda find: (find.start, -find.end, len(find.text))):
            if not merged or find.start >= merged[-1].end:
                merged.append(find)
            elif find.end > (last := merged[-1]).end:
                merged[-1] = last._replace(end=find.end, text=last.text + text[last.end : find.end])
        return merged

    def _hits_in(self, scan: Scan) -> list[Hit]:
        hits = [
            hit
            for family in self._families
            for detector, windows in scan.cued(family).items()
            if detector in self._detectors
            for hit in scan.hits(detector, windows)
            if self._wants(hit.kind, hit.sure)
        ]
        return to_source_positions(scan.text, hits) if hits and not scan.text.isascii() else hits


@cache
def _scanner(sets: tuple[str, ...], sure: bool) -> Scanner:
    kinds = frozenset(kind for name in sets for kind in SETS.get(name, (name,)))
    if unknown := kinds - KINDS.keys():
        raise ValueError(f"no kind of sensitive data is called '{min(unknown)}'")
    return Scanner(kinds, sure)


def _has_long_text(value: Any) -> bool:
    """Whether it is a small container with a long string in it, or in one of its own."""
    if type(value) is str:
        return len(value) > LONG
    if not isinstance(value, dict | list) or len(value) > _FEW:
        return False
    return any(map(_has_long_text, value.values() if isinstance(value, dict) else value))


def to_source_positions(text: str, hits: list[Hit]) -> list[Hit]:
    """Turns positions in the unmasked text into positions in the text."""
    # Where each character that changes its length is, and where it ends once unmasked.
    places, ends = [-1], [0]
    for odd in _REPLACED.finditer(text.encode("ascii", "replace")):
        if (width := len(plain_character(text[odd.start()]))) != 1:
            ends.append(ends[-1] + odd.start() - places[-1] - 1 + width)
            places.append(odd.start())
    places.append(len(text))

    def source_of(position: int) -> int:
        last = bisect_right(ends, position) - 1
        return min(places[last] + 1 + position - ends[last], places[last + 1])

    return [
        hit._replace(start=source_of(hit.start), end=source_of(hit.end - 1) + 1) for hit in hits
    ]
