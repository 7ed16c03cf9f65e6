"""Glob matching for paths: `*`, `?` and `[a-z]` stay within a name, and `**` spans folders."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from normstream.schemas.regex import compile_regex

T = TypeVar("T")
_TOKEN = re.compile(r"\*+|\[[!^]?.[^\]/]{0,64}\]|.", re.DOTALL)
_MAX_OVERLAP = 256  # characters; comparing two patterns takes the product of their lengths


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


class Globs:
    def __init__(self, patterns: Sequence[str], *, fold: bool) -> None:
        self._fold = fold
        source = "|".join(map(_translate, patterns)) or r"[^\x00-\x{10ffff}]"
        self._match = compile_regex(f"(?s{'i' * fold}:{source})").fullmatch
        self._names = [
            (names, any(map(_is_hidden, names)), names[-1][-1] if names[-1] else "*")
            for names in map(self._split, patterns)
        ]

    def match(self, path: str) -> bool:
        # RE2 is faster on bytes, where its wrapper has no offsets to convert.
        return self._match(path.encode(errors="replace")) is not None

    def overlap(self, path: str) -> bool:
        """Whether a shell could expand the wildcards in `path` to something that matches."""
        if len(path) > _MAX_OVERLAP:
            return bool(self._names)
        names = self._split(path)
        # Most patterns are ruled out at a glance, by a hidden name or by how the two end.
        may_be_hidden = any(name[:1] == ["."] or (name[:1] and name[0][0] == "[") for name in names)
        end = names[-1][-1] if names[-1] else "*"
        return any(
            _meet(names, pattern, ["**"], _names_meet, _is_hidden)
            for pattern, is_hidden, last in self._names
            if (may_be_hidden or not is_hidden)
            and ("*" in (end, last) or _characters_meet(end, last))
        )

    def _split(self, text: str) -> list[list[str]]:
        names = (text.casefold() if self._fold else text).split("/")
        return [
            [name] if name == "**" else ["*" if t[0] == "*" else t for t in _TOKEN.findall(name)]
            for name in names
        ]


def _translate(pattern: str) -> str:
    names, parts = pattern.split("/"), []
    for index, name in enumerate(names):
        slash = "/" if index and names[index - 1] != "**" else ""
        if name != "**":
            parts.append(slash + "".join(map(_translate_token, _TOKEN.findall(name))))
        elif index + 1 < len(names):
            parts.append(f"{slash}(?:.*/)?")
        else:  # a folder's `/**` covers the folder too, or deleting it whole would slip past
            parts.append("(?:/.*)?" if slash else ".*")
    return "".join(parts)


def _translate_token(token: str) -> str:
    if token[0] == "*":
        return "[^/]*"
    if len(token) == 1:
        return "[^/]" if token == "?" else _literal(token)
    negated = token[1] in "!^" and len(token) > 3
    members = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.DOTALL)
    ranges = ("-".join(map(_literal, sorted((low, high or low)))) for low, high in members)
    return f"[{'^/' * negated}{''.join(ranges)}]"


def _literal(char: str) -> str:
    return f"\\x{{{ord(char):x}}}"


def _names_meet(name: list[str], pattern: list[str]) -> bool:
    if _is_hidden(pattern) and name[:1] in (["*"], ["?"]):
        return False
    return _meet(name, pattern, "*", _characters_meet, lambda _: False)


def _is_hidden(name: list[str]) -> bool:
    """A shell's wildcard doesn't stand for the dot that starts such a name."""
    return name[:1] == ["."]


def _characters_meet(one: str, other: str) -> bool:
    return one == other or "?" in (one, other) or len(one) > 1 or len(other) > 1


def _meet(
    one: Sequence[T],
    other: Sequence[T],
    star: T,
    alike: Callable[[T, T], bool],
    hidden: Callable[[T], bool],
) -> bool:
    """Whether two patterns have a match in common.

    `star` stands for any run of elements, but in the first pattern for none that is `hidden`.
    """
    todo, seen = [(0, 0)], set()
    while todo:
        i, j = state = todo.pop()
        if state in seen:
            continue
        seen.add(state)
        left, right = i < len(one), j < len(other)
        if not left and not right:
            return True
        if (left and one[i] == star) or (right and other[j] == star):
            todo += [(i + 1, j)] * left + [(i, j + 1)] * (right and not hidden(other[j]))
        elif left and right and alike(one[i], other[j]):
            todo.append((i + 1, j + 1))
    return False
