"""Rule index: excludes many rules with one read of a field. A set of rules is a bit mask."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate
from operator import or_
from typing import Any

from normstream.evaluators.rules.fields import reader
from normstream.evaluators.step import Step
from normstream.schemas.conditions import Comparison, Node, conjuncts
from normstream.schemas.paths import Path

_NUMBERS = {int, float}


class _Equals:
    """Rules that need the field to be one of their values, all of one type."""

    def __init__(self) -> None:
        self.rules = 0
        self.by_value: dict[Any, int] = {}

    def add(self, bit: int, values: Iterable[Any]) -> None:
        self.rules |= bit
        for value in values:
            self.by_value[value] = self.by_value.get(value, 0) | bit


class FieldIndex:
    """The rules' tests on one field. `simple` are the rules whose condition is a single test."""

    def __init__(self, path: Path, tests: list[tuple[int, str, Any]], simple: int) -> None:
        self._read = reader(path)
        texts, self._numbers = _Equals(), _Equals()
        floors, ceilings = [], []
        self.rules = 0
        for bit, operator, operand in tests:
            values = operand if operator == "in" and isinstance(operand, list) else [operand]
            types = set(map(type, values))
            if operator in ("eq", "in") and types == {str}:
                texts.add(bit, values)
            elif not types or not types <= _NUMBERS:
                continue
            elif operator in ("eq", "in"):
                self._numbers.add(bit, values)
            elif operator in ("gt", "gte"):
                floors.append((operand, bit))
            elif operator in ("lt", "lte"):
                ceilings.append((operand, bit))
            else:
                continue
            self.rules |= bit
        self._for_other_text = ~texts.rules, 0
        self._by_text = {
            text: (~texts.rules | rules, rules & simple) for text, rules in texts.by_value.items()
        }
        floors.sort()
        ceilings.sort()
        self._floors = [bound for bound, _ in floors]
        self._ceilings = [bound for bound, _ in ceilings]
        self._too_low = [*accumulate((bit for _, bit in reversed(floors)), or_, initial=0)][::-1]
        self._too_high = [*accumulate((bit for _, bit in ceilings), or_, initial=0)]

    def look_up(self, step: Step) -> tuple[int, int]:
        """The rules whose condition may hold, and those whose condition certainly does."""
        value = self._read(step)
        if type(value) is str:
            return self._by_text.get(value, self._for_other_text)
        excluded = 0
        if type(value) in _NUMBERS:
            excluded = (
                self._numbers.rules ^ self._numbers.by_value.get(value, 0)
                | self._too_low[bisect_right(self._floors, value)]
                | self._too_high[bisect_left(self._ceilings, value)]
            )
        return ~excluded, 0


def build_indexes(conditions: Iterable[Node | None]) -> list[FieldIndex]:
    tests: dict[Path, list[tuple[int, str, Any]]] = {}
    simple = 0
    for index, condition in enumerate(conditions):
        nodes = list(conjuncts(condition))
        for node in nodes:
            if isinstance(node, Comparison) and not node.path.fans_out and not node.ignore_case:
                found = tests.setdefault(node.path, [])
                found += [(1 << index, operator, operand) for operator, operand in node.tests]
                simple |= (len(nodes) == len(node.tests) == 1) << index
    return [FieldIndex(path, found, simple) for path, found in tests.items()]
