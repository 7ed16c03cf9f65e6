"""Static analysis: finds rules that no well-formed event can reach. It may miss some."""

import operator
from collections.abc import Iterator
from typing import Any

from normstream.evaluators.rules.matcher import CompiledRule, RuleSet
from normstream.evaluators.rules.selector import glob_matcher, is_glob
from normstream.schemas.conditions import Comparison, Node, comparisons_in, conjuncts
from normstream.schemas.lists import ListName
from normstream.schemas.paths import PART, Path

# Each rule is compared with this many earlier ones of a key, so that the time stays linear.
_MAX_COMPARED = 100
_ORDER = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_OPPOSITE = {"gt": "lte", "gte": "lt", "lt": "gte", "lte": "gt", "eq": "ne", "in": "not_in"}
# One test of one field; or, with no path, a group that is compared whole.
_Term = tuple[Path | None, str, Any]


def unreachable_rules(file: RuleSet, roles: set[str]) -> Iterator[tuple[int, str]]:
    """Each such rule's index, and why."""
    earlier: dict[object, list[tuple[CompiledRule, list[_Term]]]] = {}
    for index, rule in enumerate(file.rules):
        terms = list(_terms(rule.selects.condition))
        tools = [tool for tool in rule.rule.tool or () if not is_glob(tool)]
        needs = [(t[0], t[2]) for t in terms if t[1] == "eq" and type(t[2]) is str]
        keys = [None, *needs]
        candidates = (
            candidate
            for tool in (*tools[:1], None)
            for key in ("always", *keys)
            for candidate in earlier.get((tool, key), ())
        )
        first = next((c for c, held in candidates if _covers(c, held, rule, terms)), None)
        if first is not None:
            yield index, f"'{first.name}' comes first and matches all that it does; move it up"
        elif rule.rule.role and not any(map(glob_matcher(rule.rule.role), roles)):
            yield index, "no agent has its role; give one that role under 'agents'"
        elif path := _contradiction(terms):
            yield index, f"no value of {path.text} passes all its tests"
        elif not rule.observed:
            by_name = len(tools) == len(rule.rule.tool or [None])
            for tool in tools if by_name else [None]:
                listed = earlier.setdefault((tool, keys[-1] if terms else "always"), [])
                if len(listed) < _MAX_COMPARED:
                    listed.append((rule, terms))


def _terms(condition: Node | None) -> Iterator[_Term]:
    """The things that must all hold."""
    for node in conjuncts(condition):
        if isinstance(node, Comparison) and not node.path.fans_out and not node.ignore_case:
            yield from ((node.path, name, operand) for name, operand in node.tests)
        else:
            yield None, "whole", node


def _covers(first: CompiledRule, held: list[_Term], rule: CompiledRule, terms: list[_Term]) -> bool:
    if not all(any(_implies(term, wanted) for term in terms) for wanted in held):
        return False
    if first.stops != rule.stops and _quantifies(first):
        return False
    return rule.selects.kinds <= first.selects.kinds and all(
        _names_cover(getattr(first.rule, field), getattr(rule.rule, field))
        for field in ("agent", "role", "recipient", "tool")
    )


def _quantifies(rule: CompiledRule) -> bool:
    """[*] and a parser mean any element to a rule that stops, and all to one that doesn't."""
    condition = rule.selects.condition
    parses = condition and any(each.path.root == PART for each in comparisons_in(condition))
    return bool(parses) or any(path.fans_out for path in rule.selects.paths)


def _names_cover(wide: list[str] | None, narrow: list[str] | None) -> bool:
    if wide is None or wide == narrow:
        return True
    if narrow is None:
        return False
    matches = glob_matcher(wide)
    stems = tuple(glob[:-1] for glob in wide if glob.endswith("*") and not is_glob(glob[:-1]))
    return all(
        name in wide or name.startswith(stems) if is_glob(name) else matches(name)
        for name in narrow
    )


def _implies(term: _Term, wanted: _Term) -> bool:
    (path, name, operand), (other_path, other, bound) = term, wanted
    if path != other_path:
        return False
    if name == other and operand == bound:
        return repr(operand) == repr(bound)  # in Python, True is 1
    if isinstance(operand, Path | ListName) or isinstance(bound, Path | ListName):
        return False
    if name in ("eq", "in"):
        return all(
            _passes(value, other, bound) for value in (operand if name == "in" else [operand])
        )
    same_side = name in _ORDER and other in _ORDER and name[0] == other[0]
    # A strict bound lies inside a loose one at the same value; otherwise it must lie beyond it.
    loosened = other if name.endswith("e") else f"{other[:2]}e"
    return same_side and _passes(operand, loosened, bound)


def _passes(value: Any, name: str, operand: Any) -> bool:
    items = operand if name in ("in", "not_in") else [operand]
    types = {float if type(item) is int else type(item) for item in (value, *items)}
    if len(types) > 1:
        return False
    if name in _ORDER:
        return types == {float} and bool(_ORDER[name](value, operand))
    return name in ("eq", "in", "ne", "not_in") and (value in items) == (name in ("eq", "in"))


def _contradiction(terms: list[_Term]) -> Path | None:
    by_path: dict[Path | None, list[_Term]] = {}
    for term in terms:
        for path, name, operand in by_path.setdefault(term[0], [])[:_MAX_COMPARED]:
            if name in _OPPOSITE and _implies(term, (path, _OPPOSITE[name], operand)):
                return path
        by_path[term[0]].append(term)
    return None
