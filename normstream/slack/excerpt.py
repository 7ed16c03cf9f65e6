"""Excerpt: a held event as plain text that fits a Slack message, and what that leaves out."""

import json
import re
from typing import Any, NamedTuple

from normstream.schemas.event import Event
from normstream.text.sensitive.scanner import redact
from normstream.text.words import plain_character

ROOM = 2800  # characters
_MAX_FIELDS = 40
_ORDER = ("agent", "tool", "to", "args", "content", "error", "conversation", "tenant", "context")
_SPREAD = ("args", "context", "identity")  # each of their entries gets a line
_BOOKKEEPING = {"id", "kind", "time", "traceparent", "maskable"}
_GAP = re.compile(" {20,}")  # wide enough to pass for the end of a line
_MIXED = re.compile("[a-zA-Z][\u0370-\u052f]|[\u0370-\u052f][a-zA-Z]")


class Excerpt(NamedTuple):
    text: str
    caveats: list[str]  # each way in which the text is not the whole event, or may mislead


def excerpt_of(event: Event, room: int = ROOM) -> Excerpt:
    """Values are JSON, so none can start a line, and quotes tell "800" from 800."""
    whole = event.model_dump(mode="json", exclude_none=True, exclude=_BOOKKEEPING)
    # Redacted before it is cut, because half a secret is no longer recognised.
    hidden = redact(whole, record=True)
    fields = _fields(hidden)
    full = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields]
    starts = [_cut(_GAP.sub(_counted, line), 2 * ROOM) for line in full[:_MAX_FIELDS]]
    lines = [_visible(line, room) for line in starts]
    width = _width(lines, room)
    text = "\n".join(_cut(line, width) for line in lines)
    is_cut = max(map(len, lines)) > width or max(map(len, starts)) == 2 * ROOM
    caveats = {
        "Text marked … is cut short.": is_cut,
        f"Fields left out: {len(fields) - len(lines):,}.": len(fields) > len(lines),
        "Secrets or personal numbers are hidden, and named in [brackets].": hidden != whole,
        "A word mixes Latin with Cyrillic or Greek letters.": bool(_MIXED.search(text)),
    }
    return Excerpt(text, [caveat for caveat, applies in caveats.items() if applies])


def one_line(text: str, width: int = 300) -> str:
    """For a reason or a name, which may quote an agent."""
    return _cut(_visible(_GAP.sub(_counted, redact(text)), width), width)


def _visible(text: str, room: int) -> str:
    """With codes for the characters that are invisible or move others. It stops past `room`."""
    return "".join(
        char if char.isprintable() and plain_character(char) else f"⟨U+{ord(char):04X}⟩"
        for char in text[: room + 1]
    )


def _counted(gap: re.Match[str]) -> str:
    return f"⟨{len(gap[0])} spaces⟩"


def _fields(event: dict[str, Any]) -> list[tuple[str, Any]]:
    fields = []
    for name in dict.fromkeys(filter(event.__contains__, [*_ORDER, *event])):
        if name in _SPREAD and isinstance(event[name], dict):
            fields += [(f"{name}.{_quoted(key)}", value) for key, value in event[name].items()]
        else:
            fields.append((name, event[name]))
    return fields


def _quoted(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


def _width(lines: list[str], room: int) -> int:
    """The longest lines share what the others leave, so a long note can't push out an amount."""
    for done, length in enumerate(sorted(map(len, lines))):
        if length > (share := room // (len(lines) - done)):
            return max(share, 1)
        room -= length
    return max(map(len, lines))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
