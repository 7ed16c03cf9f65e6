"""Finds and redacts secrets and personal data. Policies, judges and sinks all use this."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import re2

from normstream.evaluators.sensitive_names import key_kind
from normstream.evaluators.sensitive_shapes import SHAPES, Hit, Shape, is_placeholder
from normstream.evaluators.step import parse_content
from normstream.evaluators.wording import plain_character, unmask
from normstream.schemas.event import as_text
from normstream.schemas.plain import encode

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

Token = Callable[[str, str], str]
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")
_DEEPEST_STRING = 3  # JSON held in more strings than this is read as text
_ESCAPED_TWICE = r"\\\\(?:u[0-9a-fA-F]{4}|/)"  # JSON in a string can spell anything this way


def name_of_kind(kind: str, text: str) -> str:
    return f"[{kind}]"


def redact(value: Any, token: Token = name_of_kind, sets: Iterable[str] = REDACTED) -> Any:
    """A JSON value with `token(kind, text)` in place of each secret and personal number.

    The value is never changed, and is itself returned when it holds none. `sets` names sets or
    kinds.
    """
    return _finder(tuple(sets)).redact(value, token, 0)


def kinds_in(value: Any, sets: Iterable[str] = REDACTED) -> list[tuple[str, str]]:
    """(kind, text) for everything in a JSON value that `redact` would replace."""
    found: list[tuple[str, str]] = []

    def note(kind: str, text: str) -> str:
        found.append((kind, text))
        return text

    redact(value, note, sets)
    return found


class _Finder:
    def __init__(self, kinds: frozenset[str]) -> None:
        self._kinds = kinds
        self._shapes = [shape for shape in SHAPES if not kinds.isdisjoint(shape.kinds)]
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        self._cues = re2.Set.SearchSet(options)
        for cue in (*(shape.cue for shape in self._shapes), _ESCAPED_TWICE):
            self._cues.Add(cue)
        self._cues.Compile()

    def _may_hold(self, value: Any) -> bool:
        try:
            data = encode(value)
        except UnicodeError:
            return True
        return bool(self._cues.Match(data if data.isascii() else unmask(data.decode())))

    def hits(self, text: str) -> list[Hit]:
        """From left to right, without overlaps."""
        plain = unmask(text)
        found = [
            hit
            for shape in self._cued(plain)
            for hit in shape.find(plain)
            if hit.kind in self._kinds
        ]
        if not found:
            return found
        hits: list[Hit] = []
        for hit in sorted(found, key=lambda hit: hit.start):
            if not hits or hit.start >= hits[-1].end:
                hits.append(hit)
            elif hit.end > hits[-1].end:
                hits[-1] = hits[-1]._replace(end=hit.end)
        return hits if plain == text else _placed_in(text, hits)

    def redact(self, value: Any, token: Token, inside: int) -> Any:
        """`inside` counts the strings of JSON that the value was found in."""
        if isinstance(value, str):
            return self._redact_text(value, token, inside)
        if isinstance(value, dict | list | tuple) and not self._may_hold(value):
            return value
        if isinstance(value, dict):
            return self._redact_object(value, token, inside)
        if isinstance(value, list | tuple):
            items = [self.redact(item, token, inside) for item in value]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        if isinstance(value, int | float) and 1e12 <= abs(value) < 1e19 and value == int(value):
            digits = str(int(value))
            return value if (text := self._redact_text(digits, token, inside)) is digits else text
        return value

    def _cued(self, text: str) -> list[Shape]:
        indexes = self._cues.Match(text.encode(errors="replace")) or ()
        return [self._shapes[index] for index in sorted(indexes) if index < len(self._shapes)]

    def _redact_text(self, text: str, token: Token, inside: int) -> str:
        is_json = inside < _DEEPEST_STRING and text.lstrip()[:1] in ("{", "[")
        if is_json and (data := parse_content(text)) is not text:
            redacted = self.redact(data, token, inside + 1)
            if redacted is not data:
                return as_text(redacted)
            # Parsing drops all but the last of a repeated key, so the text is read as well.
        parts, position = [], 0
        for kind, start, end in self.hits(text):
            parts += [text[position:start], token(kind, text[start:end])]
            position = end
        return "".join([*parts, text[position:]]) if parts else text

    def _redact_object(self, value: dict[Any, Any], token: Token, inside: int) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        changed = False
        for key, item in value.items():
            kind = key_kind(key) if isinstance(key, str) else None
            if kind in self._kinds and _is_value(item):
                new_item = token(kind, as_text(item))
            else:
                new_item = self.redact(item, token, inside)
            new_key = self.redact(key, token, inside)
            if new_key is not key and (new_key in result or new_key in value):
                new_key = f"{new_key}#{len(result)}"  # two keys got one token; keep both values
            result[new_key] = new_item
            changed = changed or new_key is not key or new_item is not item
        return result if changed else value


@cache
def _finder(sets: tuple[str, ...]) -> _Finder:
    kinds = frozenset(kind for name in sets for kind in SETS.get(name, (name,)))
    if unknown := kinds - KINDS.keys():
        raise ValueError(f"no kind of sensitive data is called '{min(unknown)}'")
    return _Finder(kinds)


def _is_value(item: Any) -> bool:
    if isinstance(item, str):
        return not is_placeholder(item)
    return item not in (None, [], {}) and not isinstance(item, bool)


def _placed_in(text: str, hits: list[Hit]) -> list[Hit]:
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

    placed: list[Hit] = []
    for kind, start, end in hits:
        start = max(source_of(start), placed[-1].end if placed else 0)
        placed.append(Hit(kind, start, source_of(end - 1) + 1))
    return placed
