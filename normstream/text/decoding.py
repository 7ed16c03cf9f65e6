"""Decoding: what a text says once its escapes are undone.

Each round undoes one layer of backslash escapes, percent-encoding and HTML entities, so they may
be nested in any order. Nobody can tell how many layers were meant, so callers get every round.
"""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from html.entities import html5
from typing import Any

from normstream.schemas.event import as_text
from normstream.schemas.json_values import decode, to_plain
from normstream.text.memo import shared

MAX_LAYERS = 8

_HEX = "[0-9a-fA-F]"
# One character in UTF-8, or else one byte. `@` stands for what comes before each byte.
_NEXT = f"(?:@[89abAB]{_HEX})"
_BYTES = f"@(?:[cdCD]{_HEX}{_NEXT}|[eE]{_HEX}{_NEXT}{{2}}|[fF][0-4]{_NEXT}{{3}}|{_HEX}{{2}})"
_ESCAPES = (
    r"""\\[\\/"'nrtbf]""",
    rf"\\u(?:[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|(?![dD][89a-fA-F]){_HEX}{{4}})",
    rf"\\U000[1-9a-fA-F]{_HEX}{{4}}",
    r"\\xff\\xfe|\\xfe\\xff",
    _BYTES.replace("@", r"\\x"),
    _BYTES.replace("@", "%"),
    rf"&(?:#[0-9]{{1,8}};?|#[xX]{_HEX}{{1,8}};?|[A-Za-z][A-Za-z0-9]{{1,31}};)",
    "\x00",  # UTF-16 that was read as UTF-8 has a NUL beside each letter
)
_ESCAPE = re.compile(f"({'|'.join(_ESCAPES)})")
# A form writes a space as a plus. The sign that starts a phone number stays.
_FORM_SPACE = re.compile(r"""\+(?:(?<=[^\s+="'(>]\+)(?=\S)|(?=[^\s0-9]))""")


class Reading:
    """A text after some rounds of decoding, with a map back to positions in the original."""

    def __init__(self, text: str, source: "Reading | None" = None) -> None:
        self.text = text
        self._source = source

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` is written in the original, for replacing it in place."""
        if self._source is None:
            return start, end
        if len(self._source.text) != len(self.text):
            start, end = self._source_span(start)[0], self._source_span(end - 1)[1]
        return self._source.span(start, end)

    def _source_span(self, position: int) -> tuple[int, int]:
        starts, escapes = self._escapes
        index = bisect_right(starts, position) - 1
        width, start, end = escapes[index]
        past = position - starts[index] - width
        return (start, end) if past < 0 else (end + past, end + past + 1)

    @cached_property
    def _escapes(self) -> tuple[list[int], list[tuple[int, int, int]]]:
        """Each decoded escape's start in this text; and its width here and span in the source."""
        starts, escapes, saved = [0], [(0, 0, 0)], 0
        for match in _ESCAPE.finditer(self._source.text if self._source else ""):
            start, end = match.span()
            width = len(_unescape(match[0]))
            if width != end - start:
                starts.append(start - saved)
                escapes.append((width, start, end))
                saved += end - start - width
        return starts, escapes


def readings(text: str) -> list[Reading]:
    """The text as written, then after each round of decoding, then with `+` read as a space."""
    found = list(_rounds(text))
    last = found[-1]
    if "+" in last.text and (spaced := _FORM_SPACE.sub(" ", last.text)) != last.text:
        found.append(Reading(spaced, last))
    return found


def decoded(text: str) -> str:
    """The text with every layer of escapes undone. A plus stays a plus."""
    return _rounds(text)[-1].text if may_have_escapes(text) else text


def parse_json(content: Any) -> Any:
    """The value that a string spells in JSON. Anything else is returned as it is."""
    if isinstance(content, str):
        try:
            return to_plain(decode(content))
        except (ValueError, RecursionError):
            pass
    return content


def parse_container(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or array that a text spells in JSON, if it does."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    data = parse_json(text)
    return None if data is text else data


def texts(value: Any) -> Iterator[str]:
    """Every reading of every key, string and number in a JSON value, and in JSON inside those."""
    pending = [(value, 0)]
    while pending:
        item, depth = pending.pop()
        if isinstance(item, dict):
            pending += [(part, depth) for pair in item.items() for part in pair][::-1]
        elif isinstance(item, list | tuple):
            pending += [(part, depth) for part in reversed(item)]
        elif isinstance(item, str):
            found = [reading.text for reading in readings(item)]
            yield from found
            if depth < MAX_LAYERS and (data := next(filter(None, map(parse_container, found)), 0)):
                pending.append((data, depth + 1))
        elif item is not None:
            yield as_text(item)


def may_have_escapes(text: str) -> bool:
    return "\\" in text or "%" in text or "&" in text or "\0" in text


@shared
def _rounds(text: str) -> Sequence[Reading]:
    found = [Reading(text)]
    while len(found) <= MAX_LAYERS and may_have_escapes(text):
        parts = _ESCAPE.split(text)  # twice as quick as `sub` with a function
        parts[1::2] = map(_unescape, parts[1::2])
        plainer = "".join(parts)
        if len(plainer) == len(text):  # every escape is longer than what it stands for
            break
        found.append(Reading(text := plainer, found[-1]))
    return found


@lru_cache(maxsize=4096)
def _unescape(escape: str) -> str:
    if escape in (r"\xff\xfe", r"\xfe\xff"):  # UTF-16's byte order mark would join the first word
        return ""
    if escape[0] == "&":
        return html.unescape(escape) if escape[1] == "#" else html5.get(escape[1:], escape)
    if escape[0] == "%" or escape[1:2] == "x":
        data = bytes.fromhex(escape.replace("%", "").replace("\\x", ""))
        return data.decode("latin-1") if len(data) == 1 else data.decode(errors="replace")
    if escape in ("\0", "\\'"):
        return escape[1:]
    if escape[1] == "U":
        return chr(int(escape[2:], 16))
    character: str = decode(f'"{escape}"')
    return character
