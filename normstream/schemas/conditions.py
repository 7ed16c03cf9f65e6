"""Parser for `when` conditions."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

from normstream.schemas.errors import Location, suggest
from normstream.schemas.json_values import to_plain
from normstream.schemas.parsers import PARSERS
from normstream.schemas.paths import PART, Path, parse_part, parse_path
from normstream.schemas.regex import compile_regex

ORDERINGS = ("gt", "gte", "lt", "lte")
OPERATORS = ("eq", "ne", *ORDERINGS, "in", "not_in", "contains", "not_contains")
OPERATORS_WITHOUT_FIELD = ("exists", "matches", "type")
TYPE_NAMES: dict[type, str] = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    list: "list",
    dict: "object",
    type(None): "null",
}

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DIGIT = re.compile(r"\d")
_PLACE = (parse_path("context.cwd"), parse_path("context.home"))


@dataclass(frozen=True)
class Comparison:
    """Tests that one field must all pass.

    An operand is a JSON value, another field's Path or, for a parser, a condition on the parts.
    """

    path: Path
    tests: tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Group:
    joiner: Literal["all", "any", "not"]
    parts: tuple["Group | Comparison", ...]


Node = Group | Comparison


def sort_key(text: str) -> datetime | str | None:
    """The key that orders text. None for non-dates with digits, as '900' > '1000' as text."""
    if not _DIGIT.search(text):
        return text
    try:
        time = datetime.fromisoformat(text) if _ISO_DATE.match(text) else None
    except ValueError:
        return None
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))


def parse_condition(spec: object, at: Location = (), parser: str | None = None) -> Node:
    """With `parser`, the condition is on the parts of what that parser finds."""
    if not isinstance(spec, dict) or not spec:
        if parser:
            example = f"{{{PARSERS[parser].parts[0]}: ...}}"
            raise _mistake(at, f"'{parser}' takes a condition on the parts, such as {example}")
        raise _mistake(at, "a condition maps fields to tests, such as {args.amount: {gt: 500}}")
    parts = tuple(_parse_entry(key, value, (*at, key), parser) for key, value in spec.items())
    return parts[0] if len(parts) == 1 else Group("all", parts)


def paths_in(node: Node) -> Iterator[Path]:
    """The fields of the event that the condition reads."""
    for comparison in comparisons_in(node):
        if comparison.path.root != PART:
            yield comparison.path
        for name, operand in comparison.tests:
            if isinstance(operand, Path):
                yield operand
            elif name in PARSERS and PARSERS[name].needs_place:
                yield from _PLACE


def comparisons_in(node: Node) -> Iterator[Comparison]:
    """All of them, also those on the parts of a parsed field."""
    if isinstance(node, Group):
        for part in node.parts:
            yield from comparisons_in(part)
    else:
        yield node
        for name, operand in node.tests:
            if name in PARSERS:
                yield from comparisons_in(operand)


def _parse_entry(key: str, value: object, at: Location, parser: str | None) -> Node:
    if key == "not":
        return Group("not", (parse_condition(value, at, parser),))
    if key in ("all", "any"):
        if not isinstance(value, list) or not value:
            raise _mistake(at, f"'{key}' takes a list of one or more conditions")
        parts = tuple(parse_condition(part, (*at, i), parser) for i, part in enumerate(value))
        return Group("all" if key == "all" else "any", parts)
    if parser and key in PARSERS[parser].tests:
        return Comparison(Path("it", PART, (parser,)), ((key, _parse_texts(key, value, at)),))
    if value is None or value == {} or isinstance(value, list):
        raise _mistake(at, "give a value or a test, such as {in: [a, b]} or {exists: true}")
    tests = value if isinstance(value, dict) else {"eq": value}
    try:
        path = parse_part(str(key), parser) if parser else parse_path(str(key))
    except ValueError as error:
        raise _mistake(at, str(error)) from None
    parsed = []
    for operator, operand in tests.items():
        if (
            parser
            and path.keys[-1] in PARSERS[parser].lists
            and not _fits_a_list(operator, operand)
        ):
            raise _mistake(at, f"'{key}' is a list; test each element with {key}[*]")
        if operator in PARSERS:
            parsed.append((operator, parse_condition(operand, (*at, operator), operator)))
            continue
        try:
            parsed.append((operator, _parse_operand(operator, operand)))
        except ValueError as error:
            raise _mistake((*at, operator), str(error)) from None
    return Comparison(path, tuple(parsed))


def _fits_a_list(operator: str, operand: object) -> bool:
    if operator in ("eq", "ne"):
        return isinstance(operand, list | dict)
    return operator not in (*PARSERS, *ORDERINGS, "in", "not_in", "matches")


def _parse_texts(name: str, value: object, at: Location) -> list[str] | Path:
    if isinstance(value, dict) and list(value) == ["field"]:
        try:
            return parse_path(str(value["field"]))
        except ValueError as error:
            raise _mistake(at, str(error)) from None
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) and text for text in texts):
        raise _mistake(at, f"'{name}' takes text, a list of texts, or {{field: PATH}}")
    return [str(text) for text in texts]


def _parse_operand(operator: str, operand: object) -> Any:
    if operator not in OPERATORS + OPERATORS_WITHOUT_FIELD:
        hint = suggest(operator, (*OPERATORS, *OPERATORS_WITHOUT_FIELD, *PARSERS))
        raise ValueError(f"unknown operator '{operator}'; {hint}")
    if isinstance(operand, dict) and operator in OPERATORS:
        if list(operand) == ["field"]:
            other = parse_path(str(operand["field"]))
            if other.fans_out and operator not in ("in", "not_in"):
                raise ValueError("only 'in' and 'not_in' can compare with a field that has [*]")
            return other
        if list(operand) != ["value"]:
            raise ValueError("write {field: PATH} for another field, or {value: ...} for an object")
        operand = operand["value"]
    if isinstance(operand, float) and not math.isfinite(operand):
        raise ValueError("compare with a finite number")
    value = to_plain(operand)
    _check_literal(operator, value)
    return value


def _check_literal(operator: str, value: object) -> None:
    if operator in ORDERINGS:
        if type(value) not in (int, float) and not (type(value) is str and sort_key(value)):
            raise ValueError(
                f"{value!r} cannot be ordered; write a number with no quotes, no unit and no "
                "thousands separator, or a date as YYYY-MM-DD"
            )
    elif operator in ("in", "not_in") and not isinstance(value, list):
        raise ValueError(f"'{operator}' takes a list; write [{value}]")
    elif operator == "exists" and not isinstance(value, bool):
        raise ValueError("'exists' takes true or false")
    elif operator == "type" and value not in TYPE_NAMES.values():
        raise ValueError(f"unknown type {value!r}; {suggest(value, set(TYPE_NAMES.values()))}")
    elif operator == "matches":
        if not isinstance(value, str):
            raise ValueError("'matches' takes a regular expression in quotes")
        compile_regex(value)


def _mistake(at: Location, message: str) -> PydanticCustomError:
    # `at` lets the loader point at the line inside the condition.
    return PydanticCustomError("condition", "{message}", {"message": message, "at": at})


def _checked(spec: dict[str, Any]) -> Any:
    parse_condition(spec)
    return to_plain(spec)


Condition = Annotated[dict[str, Any], AfterValidator(_checked)]
