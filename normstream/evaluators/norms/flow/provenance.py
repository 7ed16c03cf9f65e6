"""Data provenance: the values that users and trusted tools vouched for.

A value passes only when it is found among the vouched ones. So a full record never allows more,
and nothing that an agent or an untrusted tool says can make a value pass.
"""

import json
import re
from binascii import b2a_base64
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from hashlib import blake2b
from itertools import filterfalse, groupby, repeat
from string import ascii_lowercase, digits
from typing import Any, NamedTuple

from normstream.evaluators.norm import State
from normstream.evaluators.norms.flow.tokens import (
    BREAK,
    accounts_in,
    chunks,
    is_address,
    labelled_value,
    scalar_text,
    split_chunk,
    tokens,
    tokens_of,
    with_whole_accounts,
    without_markup,
)
from normstream.text.decoding import MAX_LAYERS, decoded, may_have_escapes, parse_container
from normstream.text.memo import Memo
from normstream.text.words import fold, unmask

MAX_EVIDENCE = 8
_SHORT = 4  # characters of a fingerprint that stand for its token in a run
_GAP = " " * _SHORT
_PAGE = 16_384
_INITIALS = frozenset(ascii_lowercase + digits)
_PIECE = re.compile(r"[^\W_]+")
_FIELD_NAME = re.compile(r"[A-Za-z_$][A-Za-z_-]*[0-9]{0,2}")
_DISPLAY_NAME = re.compile(r"[^<>@]*<([^<>\s@]+@[^<>\s@]+)>\s*")
_SPACES = re.compile("  +")
_BETWEEN_MAILBOXES = re.compile(r"(?<=>)\s*[,;]")


def fingerprint(data: bytes) -> str:
    """A 72-bit hash: short to store, and too long for anyone to craft a collision."""
    return b2a_base64(blake2b(data, digest_size=9).digest(), newline=False).decode()


# The same for a token. Most tokens of a text have been seen in earlier ones.
_mark = Memo[str, str](lambda token: fingerprint(token.encode()), 32_768).__getitem__
_is_data = Memo[str, bool](lambda key: not _FIELD_NAME.fullmatch(key), 4096).__getitem__


def texts_in(value: Any) -> list[str]:
    """Every scalar in a JSON value, and every key that is data rather than a field's name.

    JSON in a string is read as JSON.
    """
    found: list[str] = []
    _collect(value, found, 0)
    return found


def _collect(value: Any, found: list[str], depth: int) -> None:
    if isinstance(value, str):
        if depth < MAX_LAYERS and ("{" in value or "[" in value) and parse_container(value):
            # Parsers differ on which value of a repeated key counts, so all are kept.
            data = json.loads(value, object_pairs_hook=lambda pairs: [{k: v} for k, v in pairs])
            _collect(data, found, depth + 1)
        elif value:
            found.append(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            if _is_data(key):
                found.append(key)
            _collect(item, found, depth)
    elif isinstance(value, list):
        for item in value:
            _collect(item, found, depth)
    elif text := scalar_text(value):
        found.append(text)


def spellings(texts: Iterable[str]) -> list[str]:
    """Each text as written, and its lines with escapes decoded, with account numbers whole."""
    found = dict.fromkeys(texts)
    for text in list(filter(may_have_escapes, found)):
        lines = (plain for line in text.split("\n") if (plain := decoded(line)) != line)
        found.update(dict.fromkeys(lines))
    return list(map(with_whole_accounts, found))


def note_event(record: State, event: str) -> int:
    """A small number that stands for the event's id."""
    ids: list[str] = record.setdefault("ids", [])
    if not ids or ids[-1] != event:
        ids.append(event)
    return len(ids) - 1


def _before_path(token: str) -> str:
    return token.partition("/")[0].partition("?")[0]


class Statement(NamedTuple):
    """What one event vouches for."""

    marks: Collection[str]  # the fingerprint of each distinct token
    run: str  # the order of the tokens


def statement_of(texts: Iterable[str], is_echo: Callable[[str], bool] | None = None) -> Statement:
    marks: list[str] = []
    shorts: dict[str, str] = {}
    runs = []
    for text in spellings(texts):
        pieces = chunks(without_markup(text))
        for chunk in filterfalse(shorts.__contains__, pieces):
            shorts[chunk], its_tokens, its_marks = _read_whole(chunk)
            if is_echo and any(map(is_echo, its_tokens)):
                shorts[chunk], _, its_marks = _read(chunk, is_echo)
            marks += its_marks
        if len(run := "".join(map(shorts.__getitem__, pieces))) > _SHORT:
            runs.append(run + _GAP)
    return Statement(dict.fromkeys(marks), "".join(runs))


def _read(
    chunk: str, is_echo: Callable[[str], bool] | None = None
) -> tuple[str, Sequence[str], Sequence[str]]:
    """A chunk's part of a run, the tokens that it vouches for, and their fingerprints."""
    short, kept = "", []
    marks: list[str] = []
    for token in split_chunk(chunk):
        if token == BREAK:
            continue
        first = len(marks)
        value: str | None = token
        while value and not (is_echo and is_echo(value)):
            kept.append(value)
            marks.append(fingerprint(value.encode()))
            value = None if value.isalnum() else labelled_value(value)
        short += marks[first][:_SHORT] if len(marks) > first else _GAP
    return short, tuple(kept), tuple(marks)


_read_whole = Memo(_read, 16_384).__getitem__


class Vouched:
    """What one kind of source said: a fingerprint for each token, and the order of the tokens."""

    def __init__(self, record: State) -> None:
        self._record = record
        self._marks: dict[str, int] = record.get("marks", {})
        self.full: bool = record.get("full", False)

    def __bool__(self) -> bool:
        return bool(self._marks)

    def has(self, phrase: Sequence[str]) -> bool:
        run = ""
        for token in phrase:
            found = _mark(token)
            if found not in self._marks:
                return False
            run += found[:_SHORT]
        return len(phrase) == 1 or any(run in page for page in self._record.get("runs", ()))

    def add(self, statement: Statement, capacity: int) -> None:
        marks = self._marks = self._record.setdefault("marks", self._marks)
        new = list(filterfalse(marks.__contains__, statement.marks))
        if len(new) > (room := max(capacity - len(marks), 0)):
            self._record["full"] = True
        marks.update(zip(new[:room], repeat(1)))
        # A repeated result is stored once.
        if statement.run and (found := fingerprint(statement.run.encode())) not in marks:
            self._add_run(statement.run, 4 * _SHORT * capacity)
            if len(marks) < capacity:
                marks[found] = 1

    def _add_run(self, run: str, space: int) -> None:
        pages: list[str] = self._record.setdefault("runs", [""])
        space -= sum(map(len, pages))
        if len(run) > space:
            run, self._record["full"] = run[: max(space, 0)], True
        if run and len(pages[-1]) > _PAGE:
            pages.append("")
        pages[-1] += run


class Origins:
    """Finds the part of a guarded text that nobody vouched for. Each finder gives its tokens."""

    def __init__(self, sources: Collection[Vouched], allowed: Container[str]) -> None:
        self._sources = sources
        self._allowed = allowed
        self.full = any(source.full for source in sources)

    def knows(self, phrase: Sequence[str]) -> bool:
        return any(s.has(phrase) for s in self._sources) or " ".join(phrase) in self._allowed

    def unvouched_value(self, text: str) -> list[str] | None:
        """The text is one value, or a list of them. It is not decoded, as its tool may not."""
        return self._in_either_spelling(self._unvouched_value, text)

    def unvouched_word(self, text: str) -> list[str] | None:
        return self._in_either_spelling(self._unvouched_word, text)

    def unvouched_link(self, text: str) -> list[str] | None:
        """A reader may see the text as written or decoded, so both must pass."""
        return self._in_either_spelling(self._unvouched_link, text)

    def _unvouched_link(self, text: str) -> list[str] | None:
        text = without_markup(text).replace("&amp;", "&")
        rest: dict[str, str] = {}  # what is left of each chunk, to look for accounts in
        for _ in ("as written", "decoded"):
            pieces = chunks(text)
            for chunk in filterfalse(rest.__contains__, filterfalse(str.isalpha, pieces)):
                found = tokens_of(chunk)
                addresses = list(filter(is_address, found))
                for token in addresses:
                    if not self.knows([labelled_value(token) or token]):
                        return [token]
                # A vouched address holds no other address or account, however it is read.
                rest[chunk] = BREAK if addresses and len(addresses) == len(found) else chunk
            text = " ".join(map(rest.get, pieces, pieces))
            if unknown := self._unvouched_account(text):
                return unknown
            if (plain := decoded(text)) == text:
                break
            text = with_whole_accounts(plain)
        return None

    def _unvouched_account(self, text: str) -> list[str] | None:
        text = _SPACES.sub(" ", unmask(text).replace("_", " ").replace("/", " "))
        for start, end, token in accounts_in(text):
            if not (self.knows([token]) or self.knows(tokens(text[start:end]))):
                return [token]
        return None

    def _in_either_spelling(
        self, find: Callable[[str], list[str] | None], text: str
    ) -> list[str] | None:
        """Release 0.2.0 kept some account numbers as they were grouped."""
        whole = with_whole_accounts(text)
        unknown = find(whole)
        return None if unknown and whole != text and not find(text) else unknown

    def _unvouched_value(self, text: str) -> list[str] | None:
        if not text.strip():
            return None
        mailboxes = _BETWEEN_MAILBOXES.split(text) if ">" in text else [text]
        blank = True
        for mailbox in dict.fromkeys(mailboxes):
            found = tokens(mailbox)
            blank = blank and found.count(BREAK) == len(found)
            if _DISPLAY_NAME.fullmatch(mailbox) and found:
                # "Bob Lee <bob.lee@x.com>" passes if its address does, since the name is in it.
                spelled = set(_PIECE.findall(found[-1])) - {found[-1]}
                found = [token for token in found if token not in spelled]
            if unknown := self._unvouched_in_list(found):
                return unknown
        return [text.strip()] if blank else None

    def _unvouched_word(self, text: str) -> list[str] | None:
        words = (token for token in dict.fromkeys(tokens(text)) if _PIECE.search(token))
        return next(([word] for word in words if not self.knows([word])), None)

    def echoes_of(self, args: Any) -> Callable[[str], bool] | None:
        """A test for the tokens of a result that may only repeat its call's unvouched arguments."""
        given = list(dict.fromkeys(texts_in(args)))
        unvouched = list(filter(self.unvouched_value, given))
        given, unvouched = [*given, *spellings(given)], [*unvouched, *spellings(unvouched)]
        doubted = {token for text in unvouched for token in tokens(text)}
        doubted.discard(BREAK)
        if not doubted:
            return None
        # A tool may take an argument apart, join two, or tidy one's spelling.
        doubted_pieces = set(_PIECE.findall(fold(" ".join(doubted))))
        pieces = doubted_pieces.union(_PIECE.findall(fold(" ".join(given))), ["www"])
        joined = {"".join(_PIECE.findall(fold(text))) for text in unvouched}
        sites = {site for token in doubted if is_address(site := _before_path(token))}
        # An echo begins as one of those does, which rules out most tokens at once.
        harmless = _INITIALS.difference(each[:1] for each in (*pieces, *joined))

        def is_echo(token: str) -> bool:
            if token[0] in harmless:
                return False
            if token in doubted or (sites and _before_path(token) in sites):
                return True
            parts = _PIECE.findall(fold(token))
            if "".join(parts) in joined:
                return True
            return not doubted_pieces.isdisjoint(parts) and pieces.issuperset(parts)

        return is_echo

    def _unvouched_in_list(self, found: list[str]) -> list[str] | None:
        whole = [token for token in found if token != BREAK]
        if not whole or self.knows(whole):
            return None
        items = (tuple(run) for is_break, run in groupby(found, BREAK.__eq__) if not is_break)
        for item in dict.fromkeys(items):
            if self.knows(item):
                continue
            addresses = [token for token in item if is_address(token)]
            for address in addresses:
                if not self.knows([address]):
                    return [address]
            # Words that were each said somewhere can spell a name that never was.
            rest = [token for token in item if token != "and" and not is_address(token)]
            if not addresses or (rest and not self.knows(rest)):
                return list(item)
        return None
