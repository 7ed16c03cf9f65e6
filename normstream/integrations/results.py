"""Normalisation of tool results: the policy reads what the model is shown, as JSON if it can.

Frameworks mostly show a model `str(value)`. Rules can't read fields from that text, and a value's
own JSON form may leave out some of what the text shows.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from sqlite3 import Row
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from normstream.client.event_factory import readable
from normstream.client.masks import with_mask
from normstream.schemas.event import as_text
from normstream.text.decoding import parse_json

_SCALARS = (str, int, float, bytes, bytearray, type(None), Decimal, date, time, timedelta, UUID)
_USUAL_STR: tuple[object, ...] = (object.__str__, BaseModel.__str__)
_TEXT_BLOCK_KEYS = {"type", "text", "id", "annotations", "cache_control", "_meta"}


def as_shown(value: Any, text: Any) -> Any:
    """A tool's return value as data, given the text that the model gets for it."""
    # A class with its own `__str__` may show the model anything.
    is_usual = isinstance(value, _SCALARS) or type(value).__str__ in _USUAL_STR
    return readable(_shown(value)) if is_usual and text == str(value) else text


def as_content(result: Any) -> Any:
    """Blocks of text as their text and data as JSON, so that one policy serves every framework."""
    blocks = result if isinstance(result, list) else [result]
    if blocks and all(map(_is_text_block, blocks)):
        return "\n".join(block["text"] for block in blocks)
    if isinstance(result, str | None):
        return result
    plain = readable(result)
    return as_text(plain) if isinstance(plain, dict | list) else plain


def with_masked_content(result: Any, content: Any) -> Any:
    """The reverse of `as_content`: the result, in its own form, that has this content."""
    blocks = result if isinstance(result, list) else [result]
    if blocks and all(map(_is_text_block, blocks)):
        block = {"type": "text", "text": content}
        return [block] if blocks is result else block
    is_data = isinstance(readable(result), dict | list)
    return with_mask(result, parse_json(content) if is_data else content)


def _is_text_block(value: Any) -> bool:
    """A record that has `type` and `text` among other fields is data, and all of it is checked."""
    if not isinstance(value, dict) or not isinstance(value.get("text"), str):
        return False
    others = (item for key, item in value.items() if key not in _TEXT_BLOCK_KEYS)
    return value.get("type") == "text" and all(item is None for item in others)


def _shown(value: Any) -> Any:
    """What `repr(value)` shows, as data: no field that it hides, and none left out."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Enum):
        return _shown(value.value)
    if isinstance(value, Mapping | Row):
        return {str(key): _shown(item) for key, item in dict(value).items()}
    if hasattr(value, "_asdict"):  # a named tuple, or a row of SQLAlchemy's
        return _shown(dict(zip(value._fields, value, strict=True)))
    if isinstance(value, list | tuple | set | frozenset):
        return [_shown(item) for item in value]
    if isinstance(value, BaseModel) and type(value).__repr__ is BaseModel.__repr__:
        return _shown(dict(value.__repr_args__()))
    if is_dataclass(value) and not isinstance(value, type):
        shown = {each.name: getattr(value, each.name) for each in fields(value) if each.repr}
        listed = ", ".join(f"{name}={item!r}" for name, item in shown.items())
        if repr(value) == f"{type(value).__qualname__}({listed})":
            return _shown(shown)
    return _shown(value.tolist()) if hasattr(value, "tolist") else repr(value)  # NumPy's values
