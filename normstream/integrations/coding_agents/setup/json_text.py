"""Format-preserving edits of JSON text, so that a settings file keeps its layout and comments."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

Location = Sequence[str | int]

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|//[^\r\n]*+|/\*.*?(?:\*/|\Z)', re.S)
_GAP = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"[ \t]*")
_decode = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


class JsonText:
    """Raises ValueError for text that is not JSON, apart from comments if they are allowed."""

    def __init__(self, text: str, *, comments: bool = False) -> None:
        self._comments = comments
        self._set(text if text.strip("\ufeff \t\r\n") else "{}\n")

    def append(self, location: Location, value: object, key: str | None = None) -> None:
        """Adds an element to the array at `location`, or a member to the object there."""
        opening = self._start_of(location)
        members, closing = self._members(opening)
        outer = self._indent_at(opening)
        indent = outer + self._step
        item = self._shown(value, indent)
        item = self._newline + indent + (item if key is None else f"{json.dumps(key)}: {item}")
        # After any comment that follows the last member, since that comment is about it.
        end = len(self.text[:closing].rstrip())
        last = members[-1].end if members else end
        tail = self._newline + outer if end == closing and not members else ""
        comma = "," if members else ""
        self._set(self.text[:last] + comma + self.text[last:end] + item + tail + self.text[end:])

    def replace(self, location: Location, value: object) -> None:
        start = self._start_of(location)
        shown = self._shown(value, self._indent_at(start))
        self._set(self.text[:start] + shown + self.text[_decode(self._bare, start)[1] :])

    def remove(self, location: Location) -> None:
        opening = self._start_of(location[:-1])
        members, closing = self._members(opening)
        member = _named(members, location[-1])
        start = len(self.text[: member.start].rstrip())
        if self._bare[start - 1].isspace() and "\n" not in self.text[member.end : closing + 1]:
            start = member.start  # a comment ends there, and needs its line break
        text = self.text[:start] + self.text[member.end :]
        if member is not members[0]:
            comma = self._bare.rindex(",", 0, member.start)
            text = text[:comma] + text[comma + 1 :]
        elif len(members) > 1:
            comma = self._bare.index(",", member.end) - (member.end - start)
            text = text[:comma] + text[comma + 1 :]
        elif not (self.text[opening + 1 : start] + self.text[member.end : closing]).strip():
            text = self.text[: opening + 1] + self.text[closing:]
        self._set(text)

    def _set(self, text: str) -> None:
        # `_bare` has spaces in place of comments, so a position means the same in both.
        bare = _STRING_OR_COMMENT.sub(_blanked, text) if self._comments else text
        self._bare = re.sub(r"\A\ufeff", " ", bare)
        try:
            self.value: Any = json.loads(self._bare)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        self.text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        first_indent = re.search(r'\n([ \t]+)"', self._bare)
        self._step = first_indent[1] if first_indent else "  "

    def _shown(self, value: object, indent: str) -> str:
        return json.dumps(value, indent=self._step).replace("\n", self._newline + indent)

    def _indent_at(self, position: int) -> str:
        line = self.text.rfind("\n", 0, position) + 1
        return self.text[line : _after(_INDENT, self.text, line)]

    def _start_of(self, location: Location) -> int:
        start = _after(_GAP, self._bare, 0)
        for key in location:
            start = _named(self._members(start)[0], key).value_start
        return start

    def _members(self, opening: int) -> tuple[list[_Member], int]:
        """Those of the array or object that opens here, and where it closes."""
        members: list[_Member] = []
        start = _after(_GAP, self._bare, opening + 1)
        while self._bare[start] not in "]}":
            key, value_start = len(members), start
            if self._bare[opening] == "{":
                key, key_end = _decode(self._bare, start)
                value_start = _after(_GAP, self._bare, key_end)
            members.append(_Member(key, start, value_start, _decode(self._bare, value_start)[1]))
            start = _after(_GAP, self._bare, members[-1].end)
        return members, start


def _named(members: list[_Member], key: str | int) -> _Member:
    """Of repeated keys the last one counts, as in the programs that read these files."""
    return next(member for member in reversed(members) if member.key == key)


def _after(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _blanked(found: re.Match[str]) -> str:
    return found[0] if found[0].startswith('"') else re.sub(r"[^\n]", " ", found[0])
