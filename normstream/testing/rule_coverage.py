"""Coverage of a policy's rules and norms, and the tracing of rule matches that it needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.evaluators.rules.matcher import Hit, RuleSet
from normstream.evaluators.step import Step
from normstream.policy.source_map import parts_with_rules, place_of, written_rules
from normstream.schemas.policy import Policy

# Called with the rule file's index, the step, and the rules of that file that matched.
Watcher = Callable[[int, Step, list[Hit]], None]


@dataclass
class Coverage:
    """What the cases run so far have exercised of one policy."""

    policy: CompiledPolicy
    rules: set[tuple[int, str]] = field(default_factory=set)  # by file number and name
    findings: set[str] = field(default_factory=set)

    def note(self, file: int, step: Step, hits: list[Hit]) -> None:
        self.rules.update((file, hit.rule.name) for hit in hits)

    def unreached_rules(self) -> list[str]:
        return [
            _named(rule.name, part, "rules", index)
            for number, part in enumerate(parts_with_rules(self.policy.policy))
            for index, rule in written_rules(part)
            if (number, rule.name) not in self.rules
        ]

    def silent_norms(self) -> list[str]:
        return [
            _named(norm.name, part, "norms", index)
            for part in self.policy.policy.parts()
            for index, norm in enumerate(part.norms)
            if norm.name not in self.findings
        ]


class _Watched(RuleSet):
    def __init__(self, file: RuleSet, number: int, watcher: Watcher) -> None:
        vars(self).update(vars(file))
        self._number, self._watcher = number, watcher

    def match(self, step: Step) -> list[Hit]:
        hits = super().match(step)
        self._watcher(self._number, step, hits)
        return hits


@contextmanager
def watching(policy: CompiledPolicy, watcher: Watcher) -> Iterator[None]:
    """Calls `watcher` for every file's matches. A decision itself names only one rule."""
    files = policy.files
    policy.files = [_Watched(file, number, watcher) for number, file in enumerate(files)]
    try:
        yield
    finally:
        policy.files = files


def _named(name: str, part: Policy, *location: str | int) -> str:
    place = place_of(part, *location)
    return f"{name} ({place})" if place else name
