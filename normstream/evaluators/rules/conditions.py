"""Condition evaluator: compiles `when` to three-valued logic (true, false or unknown).

To add a test, name it in `schemas.conditions`, then give it a function in `_COMPARISONS` and its
wording in `_WORDS`. One that prepares its operand, as `matches` does, goes in `_compile_compare`.
"""

import json
import operator
from collections.abc import Callable
from functools import partial
from itertools import repeat
from operator import call
from typing import Any, Protocol

from normstream.evaluators.reasons import hidden_value
from normstream.evaluators.rules.fields import describe_type, reader
from normstream.evaluators.rules.json_text import spellings
from normstream.evaluators.rules.membership import compile_membership
from normstream.evaluators.rules.parsed import compile_own_test, compile_parsed
from normstream.evaluators.rules.text_tests import affix_test, fold_case
from normstream.evaluators.step import Step
from normstream.schemas.conditions import (
    LENGTHS,
    ORDERINGS,
    TYPE_NAMES,
    Comparison,
    Group,
    Node,
    sort_key,
)
from normstream.schemas.event import as_text
from normstream.schemas.json_values import encode
from normstream.schemas.lists import ListName
from normstream.schemas.parsers import PARSERS
from normstream.schemas.paths import PART, Path
from normstream.schemas.regex import compile_regex
from normstream.text.unknown import HIDDEN, Truth, Unknown, combine

Test = Callable[[Step], Truth]
# A comparison gives None where the two values cannot be compared.
_Compare = Callable[[Any, Any], bool | None]
_ValueTest = Callable[[Any, Step], Truth]


class Mask(Protocol):
    """For partial evaluation, as of a redacted event: it says which values are hidden."""

    hides_results: bool  # whether the earlier results that conditions read can't be trusted

    def hides_name(self, name: str) -> bool: ...

    def hides_outcome(self, comparison: Comparison) -> Callable[[Step], bool]: ...


def compile_condition(node: Node, *, every: bool, mask: Mask | None = None) -> Test:
    """With `every`, a path with [*] holds for all elements; without, for any."""
    if isinstance(node, Comparison):
        test = _compile_comparison(node, every)
        if mask is None:
            return test
        is_hidden = mask.hides_outcome(node)
        return lambda step: HIDDEN if is_hidden(step) else test(step)
    if node.joiner == "not":
        # "Not any" is "all not", so negation swaps how a path with [*] is read.
        inner = compile_condition(node.parts[0], every=not every, mask=mask)
        return lambda step: not truth if type(truth := inner(step)) is bool else truth
    parts = [compile_condition(part, every=every, mask=mask) for part in node.parts]
    settles = node.joiner == "any"
    return lambda step: combine(map(call, parts, repeat(step)), settles)


def describe_condition(node: Node) -> str:
    if isinstance(node, Comparison):
        tests = (_describe_test(node.path, name, operand) for name, operand in node.tests)
        return f"{node.path.text} {' and '.join(tests)}{', in any case' * node.ignore_case}"
    parts = [describe_condition(part) for part in node.parts]
    if node.joiner == "not":
        return f"not ({parts[0]})"
    nested = zip(node.parts, parts, strict=True)
    parts = [f"({text})" if isinstance(part, Group) else text for part, text in nested]
    return (" and " if node.joiner == "all" else " or ").join(parts)


def _compile_comparison(node: Comparison, every: bool) -> Test:
    read = reader(node.path)
    tests = [_compile_test(node, name, operand, every) for name, operand in node.tests]

    def test_all(value: Any, step: Step) -> Truth:
        return combine((test(value, step) for test in tests), False)

    test_value = tests[0] if len(tests) == 1 else test_all
    if node.path.fans_out:
        return lambda step: (
            combine(map(test_value, items, repeat(step)), not every)
            if (items := read(step))
            else every
        )
    name, operand = node.tests[0]
    if (
        len(tests) == 1
        and name in _DIRECT
        and type(operand) in _ALIKE[name]
        and not node.ignore_case
    ):
        # Most tests meet a value of the type that they expect, and then Python's operator is right.
        direct, alike = _DIRECT[name], (str,) if type(operand) is str else (int, float)
        return lambda step: (
            direct(value, operand)
            if type(value := read(step)) in alike
            else test_value(value, step)
        )
    return lambda step: test_value(read(step), step)


def _compile_test(node: Comparison, name: str, operand: Any, every: bool) -> _ValueTest:
    path = node.path
    if name in PARSERS:
        return compile_parsed(name, path, operand, partial(compile_condition, every=every), every)
    if isinstance(operand, ListName):
        return compile_membership(node, name, operand.name, every)
    if _is_own_test(path):
        return compile_own_test(str(path.keys[0]), name, operand, every)
    if name in ("exists", "type"):
        return _compile_shape_test(name, operand)
    compare = (_compile_caseless if node.ignore_case else _compile_compare)(
        path, name, operand, every
    )
    read_other = reader(operand) if isinstance(operand, Path) else None

    def test(value: Any, step: Step) -> Truth:
        other = operand if read_other is None else read_other(step)
        if type(value) is Unknown:
            return value
        if type(other) is Unknown:
            return other
        # Two fields that are both null say nothing about each other.
        result = None if read_other and other is None else compare(value, other)
        if result is not None:
            return result
        if type(value) is list and (unread := _first_unknown(value)):
            return unread
        return Unknown(
            f"{path.text} is {describe_type(value)}, so it cannot be told whether it "
            + _describe_test(path, name, operand)
        )

    return test


def _is_own_test(path: Path) -> bool:
    return path.root == PART and len(path.keys) == 1


def _first_unknown(items: list[Any]) -> Unknown | None:
    return next((item for item in items if type(item) is Unknown), None)


def _compile_shape_test(name: str, operand: Any) -> _ValueTest:
    def test(value: Any, step: Step) -> Truth:
        if type(value) is Unknown:
            return (operand is False) if value.absent else value
        if name == "exists":
            return (value is not None) is operand
        return bool(TYPE_NAMES[type(value)] == operand)

    return test


def _compile_caseless(path: Path, name: str, operand: Any, every: bool) -> _Compare:
    if name == "matches":
        return _matcher(f"(?i){operand}", every)
    if name in LENGTHS or name in ORDERINGS:
        return _COMPARISONS[name]
    lets_through = every != (name in _NEGATIONS)
    folded = fold_case(operand, lets_through)
    compare = _compile_compare(path, name, folded, every)
    as_json = name.endswith("contains") and path.root == "content" and not path.keys

    def test(value: Any, other: Any) -> bool | None:
        if as_json and type(value) in (dict, list):
            value = as_text(value)
        other = folded if other is operand else fold_case(other, lets_through)
        return compare(fold_case(value, lets_through), other)

    return test


def _compile_compare(path: Path, name: str, operand: Any, every: bool) -> _Compare:
    if name in _NEGATIONS:
        positive = _compile_compare(path, _NEGATIONS[name], operand, not every)
        return lambda value, other: None if (truth := positive(value, other)) is None else not truth
    if name == "matches":
        return _matcher(operand, every)
    if name == "contains" and path.root == PART:
        return _part_contains
    if name == "contains" and path.root == "content" and not path.keys:
        return _content_contains
    if name == "in" and isinstance(operand, list) and {type(item) for item in operand} == {str}:
        members = frozenset(operand)
        return lambda value, _: value in members if type(value) is str else None
    return _COMPARISONS[name]


def _equal(value: Any, other: Any) -> bool | None:
    if other is None:
        return value is None
    if type(value) is list and Unknown in map(type, value):
        return None
    if TYPE_NAMES.get(type(value), "unknown") != TYPE_NAMES.get(type(other)):
        return None
    return bool(value == other)


def _ordering(compare: Callable[[Any, Any], bool]) -> _Compare:
    def test(value: Any, other: Any) -> bool | None:
        if type(value) in (int, float):
            return compare(value, other) if type(other) in (int, float) else None
        if type(value) is str and type(other) is str:
            left, right = sort_key(value), sort_key(other)
            if left is not None and type(left) is type(right):
                return compare(left, right)
        return None

    return test


def _length(compare: Callable[[Any, Any], bool]) -> _Compare:
    return lambda value, bound: (
        compare(len(value), bound)
        if type(value) in (str, list, dict)
        and type(bound) in (int, float)
        and not (type(value) is list and _first_unknown(value))
        else None
    )


def _member(value: Any, items: Any) -> bool | None:
    if type(items) is not list:
        return None
    comparable = [
        truth for item in items if item is not None and (truth := _equal(value, item)) is not None
    ]
    if any(comparable) or (value is None and None in items):
        return True
    if any(type(item) is Unknown for item in items):
        return None
    return False if comparable or (not items and value is not None) else None


def _matcher(pattern: str, every: bool) -> _Compare:
    search = compile_regex(pattern).search

    def matches(value: Any, _: Any) -> bool | None:
        if type(value) is not str:
            return None
        # Where a match lets the event through, only the text as written may match.
        # RE2 is faster on bytes, where its wrapper has no offsets to convert.
        if search(value.encode() if value.isascii() else value) is not None:
            return True
        return not every and "\\" in value and any(map(search, spellings(value)[1:]))

    return matches


def _has_part(text: str, part: str) -> bool:
    return part in text or ("\\" in text and any(part in each for each in spellings(text)))


def _content_contains(content: Any, part: Any) -> bool | None:
    """A message or a result is searched as text, also when it is an object or a list."""
    if type(part) is not str or type(content) not in (dict, list):
        return _contains(content, part)
    # A part that spans keys and values may be written with or without spaces between them.
    found = _has_part(as_text(content), part) or (
        (": " in part or ", " in part) and _has_part(json.dumps(content, ensure_ascii=False), part)
    )
    if type(content) is dict:
        return found
    return _contains(content, part) if found else False


def _part_contains(value: Any, part: Any) -> bool | None:
    """A parser has already split its lists, so an element is there whole or not at all."""
    if type(value) is not list or type(part) is not str:
        return _contains(value, part)
    return part in value or (None if Unknown in map(type, value) else False)


def _contains(value: Any, part: Any) -> bool | None:
    if type(value) is str:
        return _has_part(value, part) if type(part) is str else None
    if type(value) is not list:
        return None
    truths = [_equal(item, part) for item in value]
    if True in truths:
        return True
    # Whether ["rm -rf"] contains "rm" is ambiguous, so it is unknown.
    inside = type(part) is str and any(type(v) is str and _has_part(v, part) for v in value)
    return None if inside or None in truths else False


def _describe_test(path: Path, name: str, operand: Any) -> str:
    if name == "exists":
        return "is given" if operand else "is absent"
    if name in PARSERS:
        return f"has {PARSERS[name].noun} where ({describe_condition(operand)})"
    if isinstance(operand, ListName):
        return f"{_LIST_WORDS[name]} the list '{operand.name}'"
    if isinstance(operand, Path):
        shown = operand.text
    elif name in ("type", *ORDERINGS, *LENGTHS) or operand in (None, "", True, False):
        shown = encode(operand).decode()
    else:  # the policy may spell out the secret that it looks for
        shown = hidden_value(encode(operand).decode()[:1000], path)
    words = PARSERS[str(path.keys[0])].tests if _is_own_test(path) else _WORDS
    return f"{words[name]} {shown if len(shown) <= 80 else shown[:77] + '...'}"


_DIRECT = {"eq": operator.eq, "ne": operator.ne, "gt": operator.gt, "gte": operator.ge}
_DIRECT |= {"lt": operator.lt, "lte": operator.le}
_ALIKE = {name: (int, float) if name in ORDERINGS else (int, float, str) for name in _DIRECT}
_NEGATIONS = {"ne": "eq", "not_in": "in", "not_contains": "contains"}
_COMPARISONS: dict[str, _Compare] = {
    "eq": _equal,
    **{name: _ordering(_DIRECT[name]) for name in ORDERINGS},
    "in": _member,
    "contains": _contains,
    "starts_with": affix_test(str.startswith),
    "ends_with": affix_test(str.endswith),
    **{name: _length(_DIRECT[compare]) for name, compare in LENGTHS.items()},
}
_LIST_WORDS = {"in": "is on", "not_in": "is not on", "domain": "is in a domain on"}
_WORDS = {
    "eq": "is",
    "ne": "is not",
    "gt": "is over",
    "gte": "is at least",
    "lt": "is under",
    "lte": "is at most",
    "in": "is one of",
    "not_in": "is not one of",
    "contains": "contains",
    "not_contains": "does not contain",
    "matches": "matches",
    "type": "has the type",
    "starts_with": "starts with",
    "ends_with": "ends with",
}
_WORDS |= {name: f"has a length that {_WORDS[compare]}" for name, compare in LENGTHS.items()}
