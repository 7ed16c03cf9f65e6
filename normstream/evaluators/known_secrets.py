"""Fingerprints of the secrets and personal numbers that a conversation has held.

A password is recognised by the name beside it. Once a reason quotes it alone, in lower case or cut
short, only its fingerprint tells what it is. Fingerprints are made of letters and digits alone.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any
from zlib import crc32

from normstream.evaluators.rules.fields import leaves
from normstream.schemas.event import as_text
from normstream.text.decoding import decoded, parse_container, readings
from normstream.text.sensitive.repeats import IN_A_WORD, SHORTEST, with_parts
from normstream.text.sensitive.scanner import REDACTED, SETS, kinds_in

_WINDOW = 10  # letters; a longer secret is known by its parts
_LONGEST = 240  # letters of one secret that are fingerprinted
_CAPACITY = 4000
_LETTERS = re.compile(r"[^\W_]+")


def letters_of(text: str) -> str:
    return "".join(_LETTERS.findall(text)).casefold()


def _fingerprint(letters: str) -> str:
    return f"{len(letters):x}{crc32(letters.encode()):08x}"


def _fingerprints(secret: str) -> Iterator[str]:
    texts = list(map(as_text, leaves(parse_container(secret) or secret)))
    texts += list(map(decoded, texts))
    for text in with_parts(texts):
        if letters := letters_of(text)[:_LONGEST]:
            last = max(len(letters) - _WINDOW, 0)
            for start in (*range(0, last, _WINDOW // 2), last):
                yield _fingerprint(letters[start : start + _WINDOW])


class KnownSecrets:
    """`kinds` maps each fingerprint to its kind of secret. It is plain JSON, and can be stored."""

    __slots__ = ("kinds",)

    def __init__(self, kinds: dict[str, str]) -> None:
        self.kinds = kinds

    def add(self, value: Any, sets: Iterable[str] = REDACTED) -> None:
        """Learns the secrets in a JSON value."""
        kinds, found = self.kinds, kinds_in(value, sets)
        for kind, secret in dict.fromkeys(found) if found else ():
            # A long list of phone numbers must leave room for passwords.
            if kind in SETS["secrets"] or len(kinds) < _CAPACITY // 2:
                kinds.update(dict.fromkeys(_fingerprints(secret), kind))

    def trimmed(self) -> dict[str, str]:
        """What is worth storing. Past the capacity, the choice depends on no order of arrival."""
        if len(self.kinds) <= _CAPACITY:
            return self.kinds
        return {key: self.kinds[key] for key in sorted(self.kinds)[:_CAPACITY]}

    def kind_of(self, value: str) -> str | None:
        """The kind of secret that this whole value is, however short."""
        letters = letters_of(value)
        return self.kinds.get(_fingerprint(letters)) if len(letters) < _WINDOW else None

    def hide(self, text: str, token: Callable[[str, str], str]) -> str:
        """Replaces each run of words that spells a known secret, or a long part of one."""
        if not self.kinds:
            return text
        sizes = sorted({int(key[0], 16) for key in self.kinds} - set(range(SHORTEST)))
        found = [
            (*reading.span(start, end), kind)
            for reading in readings(text)
            for start, end, kind in self._find(reading.text, sizes)
        ]
        parts: list[str] = []
        position = 0
        for start, end, kind in sorted(found):
            if start > position or not parts:
                parts += [text[position:start], token(kind, text[start:end])]
            position = max(position, end)
        return "".join([*parts, text[position:]])

    def _find(self, text: str, sizes: list[int]) -> Iterator[tuple[int, int, str]]:
        words = list(_LETTERS.finditer(text))
        folded = [word[0].casefold() for word in words]
        letters = "".join(folded)
        word_at = [word for word, spelled in zip(words, folded, strict=True) for _ in spelled]
        edges = set(accumulate(map(len, folded), initial=0))
        for size in sizes:
            for at in range(len(letters) - size + 1):
                fits = size >= IN_A_WORD or (at in edges and at + size in edges)
                if fits and (kind := self.kinds.get(_fingerprint(letters[at : at + size]))):
                    yield word_at[at].start(), word_at[at + size - 1].end(), kind
