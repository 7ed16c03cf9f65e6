"""Selector: decides which events a rule or a norm applies to."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

from normstream.evaluators.rules.conditions import Mask, compile_condition
from normstream.evaluators.step import Step
from normstream.schemas.conditions import parse_condition, paths_in
from normstream.schemas.event import KINDS, Kind
from normstream.schemas.policy import Selector
from normstream.schemas.regex import compile_regex
from normstream.text.unknown import HIDDEN, Truth, Unknown, combine

_NO_RECIPIENT = Unknown("the message names no recipient, so anyone may read it")
_NO_TOOL = Unknown("the result names neither its tool nor a known call")


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "\\" in pattern


def glob_matcher(patterns: Iterable[str], *, names: bool = True) -> Callable[[str], bool]:
    """`*` is any text, `?` any character, and a backslash makes the next one literal.

    Answers for `names` are cached: names are short and recur, and RE2 takes microseconds.
    """
    listed = list(patterns)
    if not any(map(is_glob, listed)):
        return frozenset(listed).__contains__
    regex = compile_regex("|".join(map(_translate, listed)))
    return partial(_matches_name if names else _matches, regex)


def _matches(regex: Any, text: str) -> bool:
    return regex.fullmatch(text) is not None


_matches_name = lru_cache(maxsize=16_384)(_matches)


def _translate(pattern: str) -> str:
    parts = []
    chars = iter(pattern)
    for char in chars:
        literal = next(chars, char) if char == "\\" else char
        parts.append({"*": ".*", "?": "."}.get(char, f"\\x{{{ord(literal):x}}}"))
    return "".join(parts)


class CompiledSelector:
    """A compiled selector. With `every`, a path with [*] must hold for all its elements."""

    def __init__(
        self, selector: Selector, kinds: Iterable[Kind] = KINDS, *, every: bool = False
    ) -> None:
        self.selector = selector
        self.condition = parse_condition(selector.when) if selector.when else None
        self.when = compile_condition(self.condition, every=every) if self.condition else None
        self.paths = list(paths_in(self.condition)) if self.condition else []
        self.kinds = frozenset(selector.kind or self._implied_kinds(frozenset(kinds)))
        self._agent, self._role, self._recipient, self._tool = (
            glob_matcher(patterns) if patterns else None
            for patterns in (selector.agent, selector.role, selector.recipient, selector.tool)
        )
        self._named = any((selector.agent, selector.role, selector.recipient, selector.tool))
        self.narrows = self._named or self.when is not None  # whether it tests more than the kind

    def __call__(self, step: Step) -> Truth:
        if step.kind not in self.kinds:
            return False
        named = self.names_match(step) if self._named else True
        if named is False or self.when is None:
            return named
        holds = self.when(step)
        return named if holds is True else holds

    def names_match(self, step: Step) -> Truth:
        """Everything but `when`: it depends on kind, agent, recipient and tool alone."""
        event, kind = step.event, step.kind
        if kind not in self.kinds or (self._agent and not self._agent(event.agent)):
            return False
        if self._role and (step.role is None or not self._role(step.role)):
            return False
        truth: Truth = True
        if self._tool:
            if step.tool is None and kind == "tool_result":
                truth = _NO_TOOL
            elif step.tool is None or not self._tool(step.tool):
                return False
        if self._recipient:
            if event.to is None and kind == "message":
                truth = _NO_RECIPIENT
            elif event.to is None or not self._recipient(event.to):
                return False
        return truth

    def _implied_kinds(self, kinds: frozenset[Kind]) -> frozenset[Kind]:
        # A condition on arguments says nothing about messages, and must not fail closed on them.
        roots = {path.root for path in self.paths}
        if self.selector.tool or roots & {"args", "tool"}:
            return frozenset({"tool_call"})
        if self.selector.recipient or "to" in roots:
            return frozenset({"message"})
        return kinds - {"tool_call"} or kinds if "content" in roots else kinds


class MaskedSelector(CompiledSelector):
    """A selector for partial evaluation: it gives HIDDEN where a hidden value could decide."""

    def __init__(
        self, selector: Selector, mask: Mask, kinds: Iterable[Kind] = KINDS, *, every: bool = False
    ) -> None:
        super().__init__(selector, kinds, every=every)
        self._mask = mask
        if self.condition:
            when = compile_condition(self.condition, every=every, mask=mask)
            self.when = when
            if any(path.root == "results" for path in self.paths):
                self.when = lambda step: HIDDEN if mask.hides_results else when(step)

    def __call__(self, step: Step) -> Truth:
        named = self.names_match(step)
        if named is False or self.when is None:
            return named
        return combine((named, self.when(step)), False)

    def names_match(self, step: Step) -> Truth:
        event, hides = step.event, self._mask.hides_name
        if event.kind in self.kinds and (
            ((self._agent or self._role) and hides(event.agent))
            or (self._recipient and event.to and hides(event.to))
        ):
            return HIDDEN
        return super().names_match(step)
