"""Tests on parsed fields: they read text through a parser, and test each thing that it finds."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

from normstream.evaluators.rules.fields import ITEM, describe_type, reader
from normstream.evaluators.step import Step
from normstream.schemas.conditions import (
    AFFIXES,
    Comparison,
    Group,
    Node,
    comparisons_in,
    conjuncts,
    literals,
)
from normstream.schemas.parsers import PARSERS
from normstream.schemas.paths import Path
from normstream.text.parsers import NOWHERE, Parts, PartTestFactory, Place
from normstream.text.unknown import Unknown

_PARSED = "#parsed"  # in a step's memo: what each parser made of each text
_BUNDLE = re.compile(r"-[A-Za-z]{2,}")
_Test = Callable[[Step], bool | Unknown]
_Settings = tuple[tuple[str, Any], ...]


def settings_of(condition: Node) -> _Settings:
    return condition.settings if isinstance(condition, Group) else ()


def parser_of(
    name: str, path: Path, settings: _Settings = ()
) -> Callable[[Any, Step], list[Parts] | Unknown]:
    """Parses the value of `path`, once for each event however many conditions read it."""
    parse, needs_place = _module(name).parse, PARSERS[name].needs_place
    if settings:
        parse, name = partial(parse, **dict(settings)), f"{name}{settings}"

    def parsed(value: Any, step: Step) -> list[Parts] | Unknown:
        if type(value) is not str:
            if type(value) is Unknown:
                return value
            return Unknown(f"{path.text} is {describe_type(value)}, not text")
        if (known := step.memo.get(_PARSED)) is None:
            known = step.memo[_PARSED] = {}
        found: list[Parts] | Unknown | None = known.get((name, value))
        if found is None:
            found = known[name, value] = parse(value, _place(step) if needs_place else NOWHERE)
        return found

    return parsed


def compile_parsed(
    name: str, path: Path, condition: Node, compile_part: Callable[[Node], _Test], every: bool
) -> Callable[[Any, Step], bool | Unknown]:
    """Tests each thing that the parser finds. With `every` all must pass; without, any."""
    parsed, settles = parser_of(name, path, settings_of(condition)), not every
    # Most alternatives are about a few programs, so each command meets only those for its own.
    key = PARSERS[name].parts[0]
    nodes = _alternatives(condition)
    all_tests = [(compile_part(node), None if every else _searched(node)) for node in nodes]
    choices = [(each, _required(node, key)) for each, node in zip(all_tests, nodes, strict=True)]
    if name == "shell":
        for node in nodes:
            _check_flags(node, _required(node, key) or [])
    general = [choice for choice, values in choices if values is None]
    by_value: dict[str, list[tuple[_Test, str | None]]] = {}
    for choice, values in choices:
        for required in values or ():
            by_value.setdefault(required, [*general]).append(choice)

    def test(value: Any, step: Step) -> bool | Unknown:
        items = parsed(value, step)
        if isinstance(items, Unknown):
            return items
        memo = step.memo
        outer = memo.get(ITEM)
        result: bool | Unknown = every
        for item in items:
            memo[ITEM], first = item, item[key]
            truth: bool | Unknown = False
            for holds, part in by_value.get(first, general) if type(first) is str else all_tests:
                if part and not item[part]:
                    continue
                if (each := holds(step)) is True:
                    truth = True
                    break
                truth = truth or each
            if truth is settles:
                result = settles
                break
            if result is every:
                result = truth
        memo[ITEM] = outer
        return result

    return test


def _check_flags(node: Node, programs: list[str]) -> None:
    """`rm -rf` has the flags -r and -f, so a rule that looks for -rf would never apply."""
    for comparison in comparisons_in(node) if programs else ():
        if comparison.path.keys[:2] != ("shell", "flags"):
            continue
        for test, flag in literals(comparison):
            is_bundle = type(flag) is str and test not in AFFIXES and _BUNDLE.fullmatch(flag)
            if is_bundle and all(map(_module("shell").splits_flags, programs)):
                letters = " and ".join(f"-{letter}" for letter in flag[1:])
                raise ValueError(f"{programs[0]} reads {flag} as {letters}; test each by itself")


def _alternatives(node: Node) -> tuple[Node, ...]:
    return node.parts if isinstance(node, Group) and node.joiner == "any" else (node,)


def _searched(condition: Node) -> str | None:
    """A list in which the condition seeks an element, so that it is false if the list is empty."""
    for node in conjuncts(condition):
        if isinstance(node, Comparison) and node.path.fans_out:
            return str(node.path.keys[1])
    return None


def _required(condition: Node, part: str) -> list[str] | None:
    """The only texts that a part can be if the condition is to hold; None if it may be others."""
    for node in conjuncts(condition):
        if isinstance(node, Comparison) and node.path.keys[1:] == (part,) and not node.ignore_case:
            for name, operand in node.tests:
                values = [operand] if name == "eq" else operand if name == "in" else None
                if type(values) is list and {*map(type, values)} == {str}:
                    return values
    return None


def compile_own_test(
    parser: str, name: str, operand: list[str] | Path, every: bool
) -> Callable[[Parts, Step], bool | Unknown]:
    """A test that one parser defines, such as a path's `inside`."""
    factory: PartTestFactory = getattr(_module(parser), name)
    if not isinstance(operand, Path):
        holds = factory(tuple(operand), every)
        return lambda parts, _: holds(parts)
    read, cached = reader(operand), lru_cache(maxsize=256)(factory)

    def test(parts: Parts, step: Step) -> bool | Unknown:
        value = read(step)
        values = value if type(value) is list else [value]
        for each in values:
            if type(each) is not str or not each:
                return each if type(each) is Unknown else Unknown(f"{operand.text} is not text")
        try:
            return cached(tuple(values), every)(parts)
        except ValueError:
            return Unknown(f"{operand.text} is not a value that '{name}' takes")

    return test


def _module(name: str) -> Any:
    return import_module(f"normstream.text.parsers.{PARSERS[name].module}")


def _place(step: Step) -> Place:
    context = step.event.context or {}
    cwd, home = context.get("cwd"), context.get("home")
    return Place(cwd if type(cwd) is str else None, home if type(home) is str else None)
