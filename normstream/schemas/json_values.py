"""JSON conversion and digests. The engine sees only values that a log can store and return."""

import gc
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, MappingView, Sequence
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from hashlib import sha256
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from math import isfinite
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec
from pydantic import AnyUrl, BaseModel

MAX_DEPTH = 64
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep; flatten it"
_UNUSABLE_NUMBER = "a number is too large, or is a Decimal that is not finite"
_ABOUT_A_NUMBER = re.compile("(value|Number) out of range|non-finite|integer string conversion")
_TEXTUAL = PurePath | AnyUrl | IPv4Address | IPv6Address | IPv4Network | IPv6Network
_BINARY = (bytes, bytearray, memoryview)
_SCALARS = frozenset({str, int, float, bool, type(None), Decimal, date, datetime, UUID})
_TEXT_OR_CONSTANT = (str, bool, type(None))
_LONG = 4000  # bytes of JSON, from which parsing takes longer than looking at a few parts
_BYTE_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


class RepeatedKey(ValueError):
    """Parsers differ on which of its values counts."""


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for the standard library's parser."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise RepeatedKey("an object has the same key twice")
    return mapping


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


# It raises ValueError also for JSON that parsers disagree on.
decode_strictly = json.JSONDecoder(
    object_pairs_hook=unique_keys, parse_float=_finite, parse_constant=_finite
).decode


def bytes_to_text(data: bytes | bytearray | memoryview) -> str:
    r"""UTF-8, with `\xNN` for any other byte. A `\x` in the data is escaped, so nothing is lost."""
    return bytes(data).replace(b"\\x", b"\\x5cx").decode(errors="backslashreplace")


def text_to_bytes(text: str) -> bytes:
    """The bytes that `bytes_to_text` made this text from."""
    return _BYTE_ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), text.encode())


def _row(names: Iterable[object], cells: Iterable[object]) -> dict[object, object]:
    row: dict[object, object] = {}
    for name, cell in zip(names, cells, strict=True):
        while name in row:  # a join repeats names, and no cell may go unread
            name = f"{len(row)}.{name}"
        row[name] = cell
    return row


def _unwrap(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str | _TEXTUAL):
        return str.__str__(value) if isinstance(value, str) else str(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, deque | range | MappingView):
        return list(value)  # type: ignore[arg-type]
    if hasattr(type(value), "tolist"):  # arrays and their scalars
        return value.tolist()  # type: ignore[attr-defined]
    if isinstance(value, _BINARY):  # a subclass
        return bytes(value)
    row: Any = value
    if hasattr(type(row), "get_all") and hasattr(type(row), "items"):  # headers, which may repeat
        return _row(row.keys(), row.values())
    if isinstance(value, Sequence) and hasattr(row, "_fields"):  # SQLAlchemy's rows
        return _row(row._fields, row)
    if hasattr(type(row), "keys") and hasattr(type(row), "__getitem__"):  # other drivers' rows
        return _row(row.keys(), row) if isinstance(value, Sequence) else dict(row)
    raise TypeError(
        f"the type {type(value).__name__} has no JSON form; pass JSON values, dates, bytes, "
        "dataclasses or pydantic models"
    )


def _unwrap_or_show(value: object) -> object:
    try:
        return _unwrap(value)
    except TypeError:
        return str(value)


encode = msgspec.json.Encoder(enc_hook=_unwrap, decimal_format="number").encode
encode_sorted = msgspec.json.Encoder(
    enc_hook=_unwrap, decimal_format="number", order="deterministic"
).encode
decode = msgspec.json.Decoder().decode


def encode_anything(value: object) -> bytes:
    """JSON in which an object that has no JSON form is shown as its `str`."""
    return encode(_simplified(value, _unwrap_or_show))


def _simplified(value: Any, unwrap: Callable[[object], object]) -> Any:
    """Converts to built-in types. msgspec alone would Base64 bytes and drop rows' names."""
    if type(value) in _SCALARS:
        return value
    if type(value) is tuple and _SCALARS.issuperset(map(type, value)):  # such as a database's row
        return value
    if isinstance(value, _BINARY):
        return bytes_to_text(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        value = _row(value._fields, value)
    elif is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in fields(value))
        value = {name: getattr(value, name) for name in names if hasattr(value, name)}
    if isinstance(value, dict):
        keys = (_simplified(key, unwrap) for key in value)
        return _row(keys, [_simplified(item, unwrap) for item in value.values()])
    if isinstance(value, list | tuple):
        return tuple([_simplified(item, unwrap) for item in value])
    if isinstance(value, set | frozenset):
        members = [_simplified(item, unwrap) for item in value]
        try:
            return sorted(members)
        except TypeError:
            return sorted(members, key=encode)
    if isinstance(value, msgspec.Raw):
        return decode(value)
    if isinstance(value, BaseModel | Mapping):
        return _simplified(unwrap(value), unwrap)
    built = msgspec.to_builtins(
        value, builtin_types=(*_BINARY, Decimal), enc_hook=unwrap, order="deterministic"
    )
    return _simplified(built, unwrap)


def to_plain(value: object) -> Any:
    """A copy made of JSON types alone, with sorted keys. NaN and infinities become null."""
    try:
        try:
            data = encode_sorted(value)
            if len(data) > _LONG and _is_mostly_text(value):
                return msgspec.to_builtins(value, order="deterministic")  # it shares the strings
            plain = decode(data)
            was_json = (plain == value) is True  # the usual case
        except (TypeError, ValueError):
            was_json = False
        if not was_json:  # keys can be sorted only once they are all strings
            data = encode_sorted(decode(encode(_simplified(value, _unwrap))))
            plain = decode(data)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except UnicodeError:
        raise ValueError("it holds text that is not valid Unicode") from None
    except Exception as error:  # a user's class may raise anything
        cause = _UNUSABLE_NUMBER if _ABOUT_A_NUMBER.search(str(error)) else error
        raise ValueError(f"{_culprit(value)}{cause}") from None
    if len(data) > 2 * MAX_DEPTH:
        _check_depth(plain)
    return plain


def _is_mostly_text(value: object) -> bool:
    """Whether a long value has few parts, all of which JSON would give back unchanged."""
    parts: list[Any] = [value]
    for part in parts:  # the list grows, but never enough for the value to be too deep
        kind = type(part)
        if kind is dict or kind is list:
            parts += [*part, *part.values()] if kind is dict else part
            if len(parts) >= MAX_DEPTH:
                return False
        elif kind not in _TEXT_OR_CONSTANT and not (kind in (int, float) and abs(part) < 2**63):
            return False
    return True


def _culprit(value: object) -> str:
    """Names the top-level key whose value cannot be encoded, for an error message."""
    for key, item in value.items() if type(value) is dict else ():
        try:
            decode(encode(item))
        except Exception:
            return f"in {key!r:.80}, "
    return ""


def _check_depth(plain: object) -> None:
    level = [plain]
    for _ in range(MAX_DEPTH - 1):  # the event that holds the value is the first level
        # This gives the items of every dict and list, many times faster than a loop would.
        if not (level := gc.get_referents(*level)):
            return
    if any(isinstance(item, dict | list) for item in level):
        raise ValueError(TOO_DEEP)


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def digest_of(value: object) -> str:
    return digest(encode_sorted(value))
