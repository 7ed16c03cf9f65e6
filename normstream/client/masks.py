"""Data masking for Python values: turns a mask, which is JSON, back into the caller's own types."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any

import msgspec
from pydantic import BaseModel

from normstream.client.errors import Blocked
from normstream.client.event_factory import readable
from normstream.schemas.decision import Decision, refusal
from normstream.schemas.json_values import encode, text_to_bytes


def with_mask(value: Any, masked: Any) -> Any:
    """A copy of `value` whose JSON form is `masked`. Parts that didn't change are the same objects.

    It raises if there is no such copy.
    """
    result = _copy(value, masked)
    if not fits(readable(result), masked):
        raise ValueError(f"a {type(value).__name__} can't hold its masked form")
    return result


def masked_error(error: Exception, text: str) -> Exception:
    """An exception with this text alone, of the error's class or the nearest one that allows it."""
    message = text.removeprefix(f"{type(error).__name__}: ")
    for kind in type(error).__mro__:
        # Some classes need more than a message, and some fail only when they are shown.
        with suppress(Exception):
            if isinstance(made := kind(message), Exception) and str(made):
                return made
    return Exception(message)


@contextmanager
def applying_mask(decision: Decision, *, ran: bool = False) -> Iterator[None]:
    """Turns a failure to apply this decision's mask into Blocked."""
    try:
        yield
    except Exception:
        refused = unapplied_mask(decision, "; the mask can't be applied to a value of this form")
        raise Blocked(refused, ran=ran) from None  # the error may quote what was masked


def unapplied_mask(decision: Decision, why: str) -> Decision:
    """The refusal in place of an allow whose mask can't be applied. `why` ends its reason."""
    mask = next(finding for finding in decision.findings if finding.action == "mask")
    reason = mask.reason + why
    return refusal(decision.event, decision.conversation, mask.rule, reason, decision.policy)


def fits(plain: Any, masked: Any) -> bool:
    """Whether they are equal, but for what a set does to its members: it sorts and merges them."""
    if plain == masked:
        return True
    if isinstance(plain, dict) and isinstance(masked, dict) and plain.keys() == masked.keys():
        return all(fits(plain[key], masked[key]) for key in plain)
    if not (isinstance(plain, list) and isinstance(masked, list)):
        return False
    if len(plain) == len(masked) and all(map(fits, plain, masked)):
        return True
    return set(map(encode, plain)) == set(map(encode, masked))


def _copy(value: Any, masked: Any) -> Any:
    if readable(value) == masked:
        return value
    if isinstance(value, str | Number) and not isinstance(value, Enum):
        return masked
    if isinstance(value, bytes | bytearray | memoryview):
        return type(value)(text_to_bytes(masked))
    if isinstance(value, PurePath):
        return type(value)(masked)
    if isinstance(value, Mapping):
        return _mapping(value, masked)
    if isinstance(value, BaseModel):
        return _model(value, masked)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        given = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return dataclasses.replace(value, **_attributes(given, masked))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return type(value)(**_attributes(value._asdict(), masked))
    if isinstance(value, list | tuple):
        return type(value)([_copy(*pair) for pair in zip(value, masked, strict=True)])
    if isinstance(value, set | frozenset):
        return type(value)(masked)
    if isinstance(value, msgspec.Struct) or hasattr(value, "__attrs_attrs__"):
        return msgspec.convert(masked, type(value))
    if isinstance(masked, dict | list):  # such as a database's row, which only its driver can make
        return masked
    raise TypeError(f"a {type(value).__name__} can't be masked")


def _mapping(value: Mapping[Any, Any], masked: dict[str, Any]) -> dict[Any, Any]:
    names = {key: key if type(key) is str else next(iter(readable({key: 0}))) for key in value}
    known = set(names.values())
    # A masked key has a new name, in the place that the old one had among the sorted keys.
    new_names = (name for name in masked if name not in known)
    renamed = dict(zip(sorted(known - masked.keys()), new_names, strict=True))
    result = copy(value) if isinstance(value, dict) else {}
    result.clear()
    for key, name in names.items():
        result[renamed.get(name, key)] = _copy(value[key], masked[renamed.get(name, name)])
    return result


def _attributes(given: Mapping[str, Any], masked: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _copy(item, masked[name]) if name in masked else item for name, item in given.items()
    }


def _model(value: BaseModel, masked: Any) -> BaseModel:
    """It is not validated again, since a marker would fail a check such as `EmailStr`."""
    fields = type(value).model_fields
    given = {name: getattr(value, name) for name in (*fields, *(value.model_extra or ()))}
    is_root = type(value).__pydantic_root_model__
    new = _attributes(given, {"root": masked} if is_root else masked)
    result = value.model_copy(update={k: item for k, item in new.items() if item is not given[k]})
    for cached in vars(result).keys() - fields.keys():  # computed from the original
        del vars(result)[cached]
    return result
