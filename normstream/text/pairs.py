"""Implicit name-value pairs: header lists, argv, and column names over rows."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from normstream.text.decoding import MAX_LAYERS, parse_container, readings
from normstream.text.memo import Memo

Place = tuple[str | int, ...]

_NAME_KEY = re.compile(r"(?i).{0,24}(?:name|key)|header|field|label|variable|param(?:eter)?|k")
_VALUE_KEY = re.compile(r"(?i).{0,24}values?|val|v")
COLUMN_KEY = r"(?:col(?:umn)?|field|header|key)s?(?:_?names)?|description|schema"
_COLUMN_KEY = re.compile(COLUMN_KEY, re.IGNORECASE)
# Most objects have the same few keys.
_IS_VALUE_KEY: Memo[Any, bool] = Memo(lambda key: bool(_VALUE_KEY.fullmatch(str(key))), 4096)
_NAME = re.compile(r"[^\W\d][\w .-]{0,63}")
_MAY_BE_CONTAINER = re.compile(r"\s*+[{\[\\%&+\x00]")  # a bracket, or an escape that may be one
_OPTION = re.compile(r"--?[A-Za-z][\w.-]{0,63}")
# After these options, curl and its like take `user:password`.
LOGIN_OPTIONS = ("-u", "-U", "-a", "--user", "--proxy-user", "--auth")


class Pair(NamedTuple):
    name: str
    value: Any  # what is at `place`; of `user:password`, the password alone
    place: Place  # the keys and indexes that lead from the container to the value


def pairs_in(container: Any) -> Iterator[Pair]:
    """The values in this container that are named by a neighbour or a column heading."""
    if isinstance(container, dict):
        yield from _in_object(container)
    elif isinstance(container, list | tuple) and len(container) > 1:
        yield from _in_array(container)


def named_values(value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """(name, value) for every key and every pair in a JSON value, and in JSON inside strings."""
    if isinstance(value, str):
        if depth < MAX_LAYERS and _MAY_BE_CONTAINER.match(value):
            parsed = (parse_container(reading.text) for reading in readings(value))
            yield from named_values(next(filter(None, parsed), None), depth + 1)
    elif isinstance(value, dict | list | tuple):
        yield from ((pair.name, pair.value) for pair in pairs_in(value))
        if isinstance(value, dict):
            yield from value.items()
        for item in value.values() if isinstance(value, dict) else value:
            yield from named_values(item, depth)


def _in_object(fields: dict[str, Any]) -> Iterator[Pair]:
    # A few of each at most, or an object with many such keys would take quadratic time.
    values = list(filter(_IS_VALUE_KEY.__getitem__, fields))[:4]
    if values:
        names = [v for k, v in fields.items() if _NAME_KEY.fullmatch(str(k)) and isinstance(v, str)]
        yield from (Pair(name, fields[key], (key,)) for name in names[:4] for key in values)
    if "kty" in fields:  # a JSON Web Key, whose private parts RFC 7518 names
        private = [key for key in ("d", "p", "q", "dp", "dq", "qi", "k") if key in fields]
        yield from (Pair("private_key", fields[key], (key,)) for key in private)
    arrays = {key: item for key, item in fields.items() if isinstance(item, list | tuple) and item}
    for heading in [key for key in arrays if _COLUMN_KEY.fullmatch(str(key))][:4]:
        columns = list(map(_column_name, arrays[heading]))
        for key, rows in arrays.items():
            if key == heading:
                continue
            if isinstance(rows[0], list | tuple):
                yield from _in_rows(columns, rows, (key,), 0)
            elif len(rows) == len(columns):
                yield from _in_row(columns, rows, (key,))


def _in_array(items: Sequence[Any]) -> Iterator[Pair]:
    first = items[0]
    if isinstance(first, list | tuple):
        # Rows of two are more often pairs, as in a header list, than a table with a heading.
        if all(map(_is_name, first)) and (len(first) != 2 or _is_heading(first)):
            yield from _in_rows(first, items, (), 1)
        return
    if len(items) == 2 and _is_name(first):
        yield Pair(first, items[1], (1,))
    for index, option in enumerate(items[:-1], 1):
        if isinstance(option, str) and option[:1] == "-" and _OPTION.fullmatch(option):
            value = items[index]
            if option in LOGIN_OPTIONS and isinstance(value, str):
                user, _, password = value.partition(":")
                if password and not user.isdigit() and password[0] != "/":  # not uid:gid or a URL
                    yield Pair("password", password, (index,))
            elif not (isinstance(value, str) and _OPTION.fullmatch(value)):
                yield Pair(option, value, (index,))


def _in_rows(columns: Sequence[str], rows: Sequence[Any], at: Place, skip: int) -> Iterator[Pair]:
    for index, row in enumerate(rows[skip:], skip):
        if isinstance(row, list | tuple):
            yield from _in_row(columns, row, (*at, index))


def _in_row(columns: Sequence[str], row: Sequence[Any], at: Place) -> Iterator[Pair]:
    for index, (name, cell) in enumerate(zip(columns, row, strict=False)):
        if name:
            yield Pair(name, cell, (*at, index))


def _column_name(column: Any) -> str:
    """A column is its name, an object with a name, or a DB-API description that starts with it."""
    if isinstance(column, dict):
        column = column.get("name", column.get("Name"))
    elif isinstance(column, list | tuple) and column:
        column = column[0]
    return column if isinstance(column, str) else ""


def _is_name(item: Any) -> bool:
    return isinstance(item, str) and _NAME.fullmatch(item) is not None


def _is_heading(row: Sequence[str]) -> bool:
    return not any(char.isdigit() or char == "." for char in row[1])
