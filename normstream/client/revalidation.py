"""Revalidation of the dicts and lists in an event, which a caller can edit though it is frozen.

An embedded engine reads the event itself and not its JSON. So it would miss text in a set or in
bytes, and a NaN would pass every comparison.
"""

from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import Event, Name, Usage, replace_unchecked
from normstream.schemas.json_values import to_plain

_VALIDATORS: dict[str, Callable[[Any], Any]] = {
    "args": to_plain,
    "content": to_plain,
    "context": to_plain,
    "usage": TypeAdapter(Usage).validate_python,
    "cites": TypeAdapter(list[Name]).validate_python,
}
_are_always_valid = frozenset({str, int, bool, type(None)}).issuperset


def revalidated(event: Event) -> Event:
    """The event as if it had been built with what it holds now. Raises InvalidRecord."""
    if not isinstance(event, Event):
        raise TypeError(f"expected an Event, not {type(event).__name__}; use Event(**fields)")
    fields = event.__dict__
    if not (fields["context"] or fields["usage"] or fields["cites"]):
        args, content = fields["args"], fields["content"]
        is_text = content is None or type(content) is str
        if is_text and (not args or _are_always_valid(map(type, args.values()))):
            return event  # the usual case
    valid = {}
    for name, validate in _VALIDATORS.items():
        if (value := fields[name]) and type(value) is not str:
            try:
                valid[name] = validate(value)
            except ValidationError as error:
                raise InvalidRecord(f"{name!r}: {error.errors()[0]['msg']}") from None
            except ValueError as error:
                raise InvalidRecord(f"{name!r}: {error}") from None
    return replace_unchecked(event, **valid)
