"""Parser for `when` conditions."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

from normstream.schemas.calendar import CLOCK, TIME, TIME_PARTS, zone_named
from normstream.schemas.errors import Location, suggest
from normstream.schemas.json_values import to_plain
from normstream.schemas.lists import ListName
from normstream.schemas.parsers import PARSERS
from normstream.schemas.paths import PART, Path, parse_part, parse_path
from normstream.schemas.regex import compile_regex

ORDERINGS = ("gt", "gte", "lt", "lte")
AFFIXES = ("starts_with", "ends_with")
OPERATORS = ("eq", "ne", *ORDERINGS, "in", "not_in", "contains", "not_contains", *AFFIXES)
# `length: {gt: 5}` is kept as the test "length gt".
LENGTHS = {f"length {name}": name for name in ("eq", "ne", *ORDERINGS)}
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
    ignore_case: bool = False


@dataclass(frozen=True)
class Group:
    joiner: Literal["all", "any", "not"]
    parts: tuple["Group | Comparison", ...]
    settings: tuple[tuple[str, Any], ...] = ()  # for a parser, such as the dialect of SQL


Node = Group | Comparison


def sort_key(text: str) -> datetime | timedelta | str | None:
    """The key that orders text. None for non-dates with digits, as '900' > '1000' as text."""
    if not _DIGIT.search(text):
        return text
    if CLOCK.fullmatch(text):
        return timedelta(hours=int(text[:2]), minutes=int(text[3:]))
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


def conjuncts(node: Node | None) -> Iterator[Node]:
    """The parts that must all hold if the condition is to hold."""
    if isinstance(node, Group) and node.joiner == "all":
        for part in node.parts:
            yield from conjuncts(part)
    elif node is not None:
        yield node


def _parse_entry(key: str, value: object, at: Location, parser: str | None) -> Node:
    if key == "not":
        return Group("not", (parse_condition(value, at, parser),))
    if key in ("all", "any"):
        if not isinstance(value, list) or not value:
            raise _mistake(at, f"'{key}' takes a list of one or more conditions")
        parts = tuple(parse_condition(part, (*at, i), parser) for i, part in enumerate(value))
        return Group("all" if key == "all" else "any", parts)
    if key == TIME and not parser:
        return _parse_time(value, at)
    if parser and key in PARSERS[parser].settings:
        raise _mistake(at, f"put '{key}' directly inside '{parser}', beside the tests")
    if parser and key in PARSERS[parser].tests:
        operand = (key == "domain" and ListName.of(value)) or _parse_texts(key, value, at)
        for text in operand if isinstance(operand, list) else ():
            _check_can_match(parser, key, text, at)
        return Comparison(Path("it", PART, (parser,)), ((key, operand),))
    try:
        path = parse_part(str(key), parser) if parser else parse_path(str(key))
    except ValueError as error:
        raise _mistake(at, str(error)) from None
    comparison = _parse_comparison(path, value, at, parser)
    if parser:
        _check_part(comparison, parser, at)
    return comparison


def _parse_comparison(path: Path, value: object, at: Location, parser: str | None) -> Comparison:
    if value is None or value == {} or isinstance(value, list):
        raise _mistake(at, "give a value or a test, such as {in: [a, b]} or {exists: true}")
    tests = dict(value) if isinstance(value, dict) else {"eq": value}
    ignore_case = tests.pop("ignore_case", False)
    if not tests or (ignore_case is not False and not _can_ignore_case(ignore_case, tests)):
        raise _mistake(at, "write 'ignore_case: true' beside a test of text, such as 'eq'")
    parsed: list[tuple[str, Any]] = []
    for operator, operand in tests.items():
        if (
            parser
            and path.keys[-1] in PARSERS[parser].lists
            and not _fits_a_list(operator, operand)
        ):
            raise _mistake(at, f"'{path.text}' is a list; test each element with {path.text}[*]")
        if operator in PARSERS:
            parsed.append((operator, _parse_parser_test(operator, operand, (*at, operator))))
            continue
        if operator == "length":
            parsed += _parse_length(path, operand, (*at, operator))
            continue
        try:
            parsed.append((operator, _parse_operand(operator, operand)))
        except ValueError as error:
            raise _mistake((*at, operator), str(error)) from None
    return Comparison(path, tuple(parsed), bool(ignore_case))


def _can_ignore_case(flag: object, tests: dict[str, Any]) -> bool:
    return flag is True and not {*OPERATORS, "matches"}.difference(ORDERINGS).isdisjoint(tests)


def _parse_length(path: Path, spec: object, at: Location) -> list[tuple[str, Any]]:
    tests = _parse_comparison(path, spec, at, None).tests
    for name, bound in tests:
        is_count = isinstance(bound, Path) or (type(bound) is int and bound >= 0)
        if f"length {name}" not in LENGTHS or not is_count:
            raise _mistake(at, "'length' takes a whole number, or bounds such as {lte: 100}")
    return [(f"length {name}", bound) for name, bound in tests]


def _parse_parser_test(parser: str, spec: object, at: Location) -> Node:
    known = PARSERS[parser].settings
    if not isinstance(spec, dict) or known.keys().isdisjoint(spec):
        return parse_condition(spec, at, parser)
    settings: list[tuple[str, Any]] = []
    for name in filter(spec.__contains__, known):
        value, choices = spec[name], known[name]
        if choices is not None and value not in choices:
            raise _mistake((*at, name), f"unknown {name} {value!r}; {suggest(value, choices)}")
        if choices is None:
            if isinstance(names := _parse_texts(name, value, (*at, name)), Path):
                raise _mistake((*at, name), f"'{name}' takes a list of names")
            value = tuple(each.lower() for each in names)
        settings.append((name, value))
    tests = parse_condition({key: spec[key] for key in spec if key not in known}, at, parser)
    group = tests if isinstance(tests, Group) else Group("all", (tests,))
    return replace(group, settings=tuple(settings))


def literals(comparison: Comparison) -> Iterator[tuple[str, Any]]:
    """Each value that the field itself is compared with, and the name of the test."""
    for name, operand in comparison.tests:
        if name in OPERATORS and isinstance(operand, list | str | int | float):
            yield from ((name, each) for each in (operand if type(operand) is list else [operand]))


def _check_part(comparison: Comparison, parser: str, at: Location) -> None:
    """A test that can never hold would silently switch its rule off."""
    part, known = str(comparison.path.keys[1]), PARSERS[parser]
    values = known.values.get(part)
    for test, value in literals(comparison):
        if isinstance(values, tuple) and value not in values:
            raise _mistake(at, f"unknown {part} {value!r}; {suggest(value, values)}")
        if isinstance(values, type) and type(value) is not values:
            raise _mistake(at, f"'{part}' is a {TYPE_NAMES[values]}, and {value!r} is not")
        if part in known.lower_case and not (value.isascii() and value == value.lower()):
            raise _mistake(at, f"'{part}' is read as lower-case ASCII, and {value!r} is not that")
        is_element = comparison.path.keys[-1] in known.lists and test.endswith("contains")
        is_start = (part, test) == ("path", "starts_with")
        if type(value) is str and (test in ("eq", "ne", "in", "not_in") or is_element or is_start):
            _check_can_match(parser, part, value, at)


def _check_can_match(parser: str, name: str, value: str, at: Location) -> None:
    if (mistake := PARSERS[parser].mistakes.get(name)) and re.search(mistake[0], value):
        raise _mistake(at, f"'{name}' would never match {value!r}; {mistake[1]}")


def _parse_time(spec: object, at: Location) -> Node:
    if not isinstance(spec, dict) or not isinstance(zone := spec.get("zone"), str) or len(spec) < 2:
        raise _mistake(at, "'time' takes a zone and tests, such as {zone: UTC, hour: {lt: 17}}")
    try:
        zone_named(zone)
    except ValueError as error:
        raise _mistake((*at, "zone"), str(error)) from None
    parts = [_parse_time_part(zone, key, spec[key], (*at, key)) for key in spec if key != "zone"]
    return parts[0] if len(parts) == 1 else Group("all", tuple(parts))


def _parse_time_part(zone: str, name: str, spec: object, at: Location) -> Comparison:
    if (part := TIME_PARTS.get(name)) is None:
        raise _mistake(at, f"the time has no part '{name}'; {suggest(name, TIME_PARTS)}")
    path = Path(f"the {name} in {zone}", TIME, (zone, name))
    comparison = _parse_comparison(path, {"in": spec} if type(spec) is list else spec, at, None)
    usable = ("eq", "ne", "in", "not_in", *(ORDERINGS if part.is_ordered else ()))
    if any(test not in usable for test, _ in comparison.tests):
        raise _mistake(at, f"'{name}' takes a value, a list, or the tests {', '.join(usable)}")
    bounds = {}
    for test, value in literals(comparison):
        if not part.accepts(value):
            raise _mistake(at, f"{value!r} is not a value of '{name}'; write {part.example}")
        bounds[test[:2]] = value
    if "gt" in bounds and "lt" in bounds and bounds["gt"] > bounds["lt"]:
        raise _mistake(at, "this range is empty; to wrap around, put 'not' before the other range")
    return comparison


def _fits_a_list(operator: str, operand: object) -> bool:
    if operator in ("eq", "ne"):
        return isinstance(operand, list | dict)
    return operator not in (*PARSERS, *ORDERINGS, *AFFIXES, "in", "not_in", "matches")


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
        others = (*OPERATORS_WITHOUT_FIELD, *PARSERS, "length", "ignore_case")
        hint = suggest(operator, (*OPERATORS, *others))
        raise ValueError(f"unknown operator '{operator}'; {hint}")
    if isinstance(operand, dict) and operator in OPERATORS:
        if list(operand) == ["field"]:
            other = parse_path(str(operand["field"]))
            if other.fans_out and operator not in ("in", "not_in"):
                raise ValueError("only 'in' and 'not_in' can compare with a field that has [*]")
            return other
        if list(operand) == ["list"]:
            if operator not in ("in", "not_in") or not (named := ListName.of(operand)):
                raise ValueError("a named list is used as {in: {list: NAME}}, or with 'not_in'")
            return named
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
        if type(value) not in (int, float) and (
            type(value) is not str or sort_key(value) in (None, "")
        ):
            raise ValueError(
                f"{value!r} cannot be ordered; write a number with no quotes, no unit and no "
                "thousands separator, or a date as YYYY-MM-DD"
            )
    elif operator in ("in", "not_in") and not isinstance(value, list):
        raise ValueError(f"'{operator}' takes a list; write [{value}], or {{list: NAME}}")
    elif operator in AFFIXES:
        texts = value if isinstance(value, list) else [value]
        if not texts or not all(isinstance(text, str) and text for text in texts):
            raise ValueError(f"'{operator}' takes text or a list of texts; put a number in quotes")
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
