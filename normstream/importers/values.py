"""Lenient accessors for JSON of unknown shape."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from normstream.client.pricing import priced
from normstream.schemas.event import Usage

Json = dict[str, Any]
_SECONDS_AT_MOST = 1e11
_INPUT_DETAILS = (
    *("prompt_tokens_details", "input_tokens_details"),  # OpenAI
    *("prompt_token_details", "input_token_details"),  # LangChain
)


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def first(fields: Json, *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def first_text(fields: Json, *keys: str) -> str | None:
    """The first of these fields that holds a name or an id."""
    for key in keys:
        if type(value := fields.get(key)) in (str, int) and value != "":
            return str(value)
    return None


def parsed(value: Any) -> Any:
    """Logs often hold JSON inside a string."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    return value


def arguments(value: Any) -> Json:
    """A call's arguments. A non-object goes under `input`, so rules on fields fail closed."""
    value = parsed(value)
    return value if isinstance(value, dict) else {} if value in (None, "") else {"input": value}


def number(value: Any) -> int | float | None:
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            value = int(value) if value.isdecimal() else float(value)
        if type(value) in (int, float) and isfinite(value) and value >= 0:
            return value  # type: ignore[no-any-return]
    return None


def parse_time(value: Any) -> datetime | None:
    """From ISO 8601, or the time since 1970 in seconds, milli-, micro- or nanoseconds."""
    with suppress(ValueError, OverflowError, OSError):
        if seconds := number(value):
            while seconds > _SECONDS_AT_MOST:
                seconds /= 1000
            return datetime.fromtimestamp(seconds, UTC)
        if isinstance(value, str):
            time = datetime.fromisoformat(value)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return None


def usage(model: Any = None, cached: tuple[Any, Any] = (0, 0), **given: Any) -> Usage | None:
    """With the model's list price. `cached` is how much of the input was read and written."""
    found: Any = {name: n for name, value in given.items() if (n := number(value)) is not None}
    if "tokens" not in found and ("input_tokens" in found or "output_tokens" in found):
        found["tokens"] = found.get("input_tokens", 0) + found.get("output_tokens", 0)
    if found and isinstance(model, str) and 0 < len(model) <= 200 and model.isprintable():
        read, written = (int(number(count) or 0) for count in cached)
        return priced(found | {"model": model}, read, written)
    return found or None


def total(*amounts: Any) -> int | float | None:
    known = [n for amount in amounts if (n := number(amount)) is not None]
    return round(sum(known), 12) if known else None


def api_usage(value: Any, model: Any = None) -> Usage | None:
    """From the `usage` of a model's response. Anthropic counts cached input apart."""
    fields = as_object(value)
    cached = fields.get("cache_read_input_tokens"), fields.get("cache_creation_input_tokens")
    details = first(fields, *_INPUT_DETAILS)
    read = first(as_object(details), "cached_tokens", "cache_read")
    return usage(
        model,
        (cached[0] or read, cached[1] or as_object(details).get("cache_creation")),
        input_tokens=fields.get("prompt_tokens") or total(fields.get("input_tokens"), *cached),
        output_tokens=first(fields, "output_tokens", "completion_tokens"),
        tokens=fields.get("total_tokens"),
        cost=fields.get("cost"),
    )


def failure(value: Any) -> str | None:
    """An error as text, from a string, an object with a message, or a flag."""
    if not value:
        return None
    if isinstance(value, dict):
        return first_text(value, "message", "error", "error_code", "code", "type") or "failed"
    return value if isinstance(value, str) else "failed"
