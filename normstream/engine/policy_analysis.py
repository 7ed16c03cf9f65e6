"""Static analysis of a policy, for hooks that must act before an event exists.

A hook asks whether an event could be stopped, to know if it may stream it as it comes. It also
asks which of a tool's several names the policy uses.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.evaluators.named_list import NamedList
from normstream.evaluators.rules.selector import CompiledSelector, glob_matcher
from normstream.evaluators.step import Step
from normstream.schemas.event import Event
from normstream.schemas.policy import Selector
from normstream.schemas.records import Upcoming

# The values under these keys are prose, other kinds of name, or a call's data.
_NOT_TOOLS = {"name", "description", "reason", "use", "then", "default", "kind", "mode"}
_NOT_TOOLS |= {"agent", "role", "recipient", "to", "approval"}
_NOT_TOOLS |= {"args", "content", "context", "lists"}
_Lists = Mapping[str, NamedList]


def could_stop(policy: CompiledPolicy | None, upcoming: Upcoming) -> bool:
    """False only if no enforced rule or norm could block or hold it, whatever it says."""
    if policy is None:
        return True
    if policy.observing:
        return False
    clauses = [
        *(
            (rule, rule.selects)
            for file in policy.files
            if not file.observed
            for rule in file.rules
        ),
        *((bound, bound.norm.selects) for bound in policy.norms),
    ]
    return any(
        clause.stops and not clause.observed and _may_select(selects, upcoming, policy)
        for clause, selects in clauses
    )


def _may_select(selects: CompiledSelector, upcoming: Upcoming, policy: CompiledPolicy) -> bool:
    kind, agent = upcoming.kind, upcoming.agent
    if agent is None:
        return kind in selects.kinds
    event = Event.model_construct(
        conversation="", kind=kind, agent=agent, to=upcoming.to, tool=upcoming.tool
    )
    return selects.names_match(Step(event, 0.0, policy.roles.get(agent))) is not False


def names_used(policy: CompiledPolicy | None, names: list[str], lists: _Lists) -> list[str]:
    """The names that some part of the policy matches, where it does not match them all."""
    used: set[str] = set()
    for matches in _tests_in(policy.plain, lists) if policy and names else ():
        if len(matched := list(filter(matches, names))) < len(names):
            used.update(matched)
    return sorted(used)


def _tests_in(value: Any, lists: _Lists) -> Iterator[Callable[[str], bool]]:
    """Any norm's setting may name a tool, so every other string and key is taken for a glob."""
    if isinstance(value, str):
        yield glob_matcher([value])
    for each in value if isinstance(value, list) else ():
        yield from _tests_in(each, lists)
    for key, each in value.items() if isinstance(value, dict) else ():
        if key == "tool" and isinstance(each, dict):
            with suppress(ValueError):  # then it is not a condition
                yield _condition_on_tool(each, lists)
        elif key.partition(".")[0] not in _NOT_TOOLS:
            yield from _tests_in([key, each], lists)


def _condition_on_tool(condition: dict[str, Any], lists: _Lists) -> Callable[[str], bool]:
    selects = CompiledSelector(Selector(when={"tool": condition}))

    def matches(name: str) -> bool:
        call = Event(conversation="-", kind="tool_call", agent="-", tool=name)
        step = Step(call, 0.0)
        step.lists = lists
        return selects(step) is True

    return matches
