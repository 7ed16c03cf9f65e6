"""Validation messages for events, which never quote an event's content."""

from collections.abc import Collection

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from normstream.schemas.errors import suggest
from normstream.schemas.json_values import TOO_DEEP

_WORDED = "invalid_event"


def in_words(details: ErrorDetails, kinds: Collection[str], fields: Collection[str]) -> str:
    location = details["loc"]
    if location and location[0] in kinds:  # the tag of a union
        location = location[1:]
    field = ".".join(map(str, location))[:80]
    context = details.get("ctx", {})
    match details["type"]:
        case kind if kind == _WORDED:
            return details["msg"]
        case "json_invalid" if "recursion limit" in details["msg"]:
            return TOO_DEEP
        case "json_invalid":
            return f"not valid JSON: {context['error']}"
        case "union_tag_invalid" | "literal_error" if field in ("", "kind"):
            kind = str(context.get("tag", details["input"]))[:40]
            return f"unknown kind {kind!r}; {suggest(kind, kinds)}"
        case "union_tag_not_found" | "missing":
            return f"'{field or 'kind'}' is missing"
        case "extra_forbidden" if len(location) == 1:
            # OpenAI and MCP call `args` "arguments", which is spelled more like `agent`.
            meant = "args" if field == "arguments" else field
            return f"unknown field {field!r}; {suggest(meant, fields)}"
        case "string_pattern_mismatch":
            return f"'{field}' is empty or has control or invisible characters"
        case "string_type":
            return f"'{field}' must be a string, not {type(details['input']).__name__}"
        case "model_type" | "dict_type" if not field:
            return "an event is one JSON object"
        case _ if field == "time":
            return "'time' is not ISO 8601; write it like 2027-01-31T09:30:00Z"
    return f"'{field}': {details['msg'].removeprefix('Value error, ')}"


def reworded(
    error: ValidationError, kinds: Collection[str], fields: Collection[str]
) -> ValidationError:
    """The same error with clearer messages, for an event that was built in Python."""
    lines = [
        InitErrorDetails(
            type=PydanticCustomError(_WORDED, "{why}", {"why": in_words(details, kinds, fields)}),
            loc=details["loc"],
            input=None,
        )
        for details in error.errors()
    ]
    return ValidationError.from_exception_data(error.title, lines, hide_input=True)
