"""Detector for JSON that is encoded, or has other text around it, as in a log or a document."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from normstream.text.decoding import MAX_LAYERS, parse_container, parse_json, readings
from normstream.text.memo import shared
from normstream.text.pairs import LOGIN_OPTIONS, named_values
from normstream.text.search import Spans, searcher
from normstream.text.sensitive.field_names import (
    NAME_CUE,
    VENDOR_ANCHORS,
    VENDOR_CUE,
    is_vendors_key,
)
from normstream.text.sensitive.keywords import classify_named, name_before
from normstream.text.sensitive.patterns import OPAQUE_ESCAPE, Detector, Hit
from normstream.text.sensitive.placeholders import is_secret

_INDENT = 80  # characters at most
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
# A bracket that can open a pair or a list, and all of JSON's tokens that follow it.
_TOKENS = re.compile(
    rf"[{{\[](?=\s*+(?:[{{\[]|(?:{_STRING}|[\w.-]++)\s*+[,:]))"
    rf"(?:[\s,:0-9.eE+{{}}\[\]-]++|{_STRING}|true|false|null)*+"
)
_NEXT_BRACKET = re.compile(rf'(?:[^"{{}}\[\]]++|{_STRING})*+[{{}}\[\]]')
# A name that ends a string, or an escape that may hide one.
_MAY_NAME = (
    rf"(?i)(?:{NAME_CUE}|{VENDOR_CUE}|kty|\"(?:{'|'.join(LOGIN_OPTIONS)}))[^a-z\n]{{0,8}}\""
    rf"|{OPAQUE_ESCAPE}"
)
# A string may lack its end, or each escaped quote in it would start another search to the end.
_SCALAR = re.compile(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"?|-?[0-9][0-9.]*')


def find_in_json(text: str, _: Spans | None) -> Iterator[Hit]:
    """The values that a key, a pair or a column's heading names."""
    return iter(_hits(text))


@shared  # several cues lead here
def _hits(text: str) -> list[Hit]:
    return list(_find(text, 0))


def _find(text: str, depth: int) -> Iterator[Hit]:
    for start, end, data, is_data in _documents(text):
        found = dict(each for pair in named_values(data) for each in _classified(*pair))
        if not is_data:  # in code, `["token", "name"]` is as often a list of names as a pair
            for value, (kind, sure) in found.items():
                found[value] = kind, sure and is_secret(str(value), chosen=False)
        for scalar in _SCALAR.finditer(text, start, end) if found else ():
            string = scalar[1]
            is_plain = string is not None and "\\" not in string
            if classified := found.get(string if is_plain else parse_json(scalar[0])):
                yield Hit(classified[0], *scalar.span(scalar.lastindex or 0), classified[1])
            elif is_plain and (classified := found.get(password := string.partition(":")[2])):
                last = scalar.end(1)  # of `user:password` in a command's arguments
                yield Hit(classified[0], last - len(password), last, classified[1])
            elif not is_plain and '\\"' in (string or "") and depth < MAX_LAYERS:
                left, unescaped = scalar.start(1), readings(string)[1]
                for kind, first, last, sure in _find(unescaped.text, depth + 1):
                    first, last = unescaped.span(first, last)
                    yield Hit(kind, left + first, left + last, sure)


def _classified(name: str, value: Any) -> Iterator[tuple[Any, tuple[str, bool]]]:
    if isinstance(value, str | int):
        if classified := classify_named(name, value):
            yield value, classified
        return
    # In a list or an object, only what is surely a secret counts, since the rest may be a schema.
    pending = [value] if isinstance(value, dict | list) and classify_named(name, value) else []
    while pending:
        held = pending.pop()
        for key, item in held.items() if isinstance(held, dict) else enumerate(held):
            alone = {key: item} if isinstance(held, dict) else [item]
            if isinstance(item, dict | list):
                pending.append(item)
            elif key == "integrity":  # a lock file's checksum of a package such as `cookie`
                continue
            elif (classified := classify_named(name, alone)) and classified[1]:
                yield item, classified


def _documents(text: str) -> Iterator[tuple[int, int, Any, bool]]:
    """Where JSON that may hold a sensitive name starts and ends, its value, and if it is data.

    JSON that starts within a line, in a text that has other brackets, may be code.
    """
    start = min((at for mark in "{[" if (at := text.find(mark)) >= 0), default=0)
    inner = text[start : max(text.rfind("}"), text.rfind("]")) + 1]
    if data := parse_container(inner):
        yield start, start + len(inner), data, True
        return
    if isinstance(parse_container(inner.partition("\n")[0]), list):
        # JSON Lines under a heading, whatever stands between its rows.
        yield start, start + len(inner), list(map(parse_container, inner.split("\n"))), True
    search = searcher(_MAY_NAME, text)
    name = search(0)
    for tokens in _TOKENS.finditer(text):
        if name and name.start() < tokens.start():
            name = search(tokens.start())
        if not name:
            return
        if name.start() < tokens.end():
            values = (parse_container(text[a:b]) for a, b in _outermost(text, *tokens.span()))
            # Arrays that follow one another may be a heading and its rows.
            data = [list(alike) for _, alike in groupby(values, type)]
            before = text[max(tokens.start() - _INDENT, 0) : tokens.start()].rpartition("\n")[2]
            yield *tokens.span(), data, not before.strip() or "\n{" in tokens[0]


def _outermost(text: str, position: int, end: int) -> Spans:
    """The outermost pairs of brackets. In JSON that was cut, those are the parts that are whole."""
    opened: list[int] = []
    spans: list[tuple[int, int]] = []
    while bracket := _NEXT_BRACKET.match(text, position, end):
        position = bracket.end()
        if text[position - 1] in "{[":
            opened.append(position - 1)
        elif opened:
            start = opened.pop()
            while spans and spans[-1][0] > start:
                spans.pop()
            spans.append((start, position))
    return spans


_VENDOR_END = rf"(?i){VENDOR_CUE}(\\*\"[,\]}}])"


def _find_after_vendor(text: str, windows: Spans | None) -> Iterator[Hit]:
    """Most strings that end in "key" name no vendor, and are no reason to parse the text."""
    search, position = searcher(_VENDOR_END, text, windows), 0
    while place := search(position):
        if is_vendors_key(name_before(text, place.start(1))):
            return find_in_json(text, windows)
        position = place.end()
    return iter(())


VENDOR_PAIR = Detector(("api_key",), _VENDOR_END, _find_after_vendor, VENDOR_ANCHORS)
LOGIN_PAIR = Detector(("password",), rf"\"(?:{'|'.join(LOGIN_OPTIONS)})\\*\",", find_in_json)
