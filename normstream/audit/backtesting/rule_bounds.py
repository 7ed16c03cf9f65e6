"""Partial evaluation of rules: the actions that they may take on a redacted event."""

from normstream.audit.backtesting.archive_order import RecordedDecision
from normstream.audit.backtesting.case import (
    REDACTED,
    REFUSALS,
    UNCERTAIN_HISTORY,
    UNREPRODUCED,
    ActionRange,
    Case,
    UnchangedClauses,
    strongest,
)
from normstream.audit.backtesting.divergence import DivergenceFlags
from normstream.audit.backtesting.redacted_inputs import RedactionMask
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.findings import APPROVE, verdict_of
from normstream.evaluators.rules.matcher import CompiledRule, RuleSet
from normstream.evaluators.step import Step
from normstream.text.unknown import HIDDEN

Outcome = tuple[int, str]  # a rank, and the rule's name


class RuleBounds:
    def __init__(self, policy: CompiledPolicy) -> None:
        self._policy = policy
        self._not_rules = REFUSALS | {bound.name for bound in policy.norms}
        self._mask = RedactionMask()
        self._files = [
            RuleSet([rule.rule for rule in file.rules], observed=file.observed, mask=self._mask)
            for file in policy.files
        ]

    def evaluate(
        self,
        found: ActionRange,
        case: Case,
        step: Step,
        old: RecordedDecision,
        unchanged: UnchangedClauses,
        flags: DivergenceFlags,
    ) -> None:
        lookups = self._policy.lookups
        is_recorded = unchanged.all_rules and not (lookups and flags.changed)
        was = strongest(old, case.observing, unchanged.not_rules)
        now = strongest(case.decisions[-1], case.observing, self._not_rules)
        if case.line.redacted or ((flags.redacted or flags.uncertain) and (lookups or step.call)):
            outcomes, doubt = self._possible(found, case, step, old, unchanged, flags)
            lowest, highest = min(outcomes), max(outcomes)
            if doubt is not None and highest[0] >= APPROVE and highest[0] > lowest[0]:
                found.from_record |= is_recorded
                found.add(*(was if is_recorded else (*lowest, "")))
                for rank, _ in () if is_recorded else outcomes:
                    found.leave_open(rank, *doubt)
                return
            now = now if now[0] == lowest[0] else (*lowest, "")
        if is_recorded and verdict_of(was[0]) != verdict_of(now[0]):
            for rank, rule, _ in sorted((was, now), reverse=True):
                found.leave_open(rank, rule, UNREPRODUCED)
        else:
            found.add(*now)

    def _possible(
        self,
        found: ActionRange,
        case: Case,
        step: Step,
        old: RecordedDecision,
        unchanged: UnchangedClauses,
        flags: DivergenceFlags,
    ) -> tuple[list[Outcome], tuple[str, str] | None]:
        """Every possible outcome, and the first rule in doubt, with the cause."""
        doubt = None
        possible: set[Outcome | None] = {None}  # None: no rule has matched
        self._mask.hides_results = flags.uncertain
        for file in self._files:
            in_file: list[Outcome | None] = []
            for hit in file.match(step):
                rule = hit.rule
                if not hit.decides or ((rule.observed or file.observed) and not case.observing):
                    continue
                matched = None if hit.truth is HIDDEN else True
                if matched is None and not (rule.reads_results and flags.changed):
                    matched = _matched_then(rule, old, unchanged)
                    found.from_record |= matched is not None
                if matched is not False:
                    in_file.append((rule.rank, rule.name))
                if matched:
                    break
                if matched is None:
                    cause = (
                        UNCERTAIN_HISTORY if rule.reads_results and flags.uncertain else REDACTED
                    )
                    doubt = doubt or (rule.name, cause)
            else:
                in_file.append(None)
            possible = {max(a, b) if a and b else a or b for a in possible for b in in_file}
        default = self._policy.default.rank if step.event.kind == "tool_call" else 0
        return [each or (default, "default") for each in possible], doubt


def _matched_then(
    rule: CompiledRule, old: RecordedDecision, unchanged: UnchangedClauses
) -> bool | None:
    """Whether the rule matched at the time; None if the record doesn't say."""
    if rule.name not in unchanged.rules:
        return None
    has_finding = any(finding.rule == rule.name for finding in old.findings)
    if old.rule == rule.name or (has_finding and rule.stops):
        return True
    reached = (
        old.rule is None or unchanged.old_order.get(old.rule, -1) > unchanged.old_order[rule.name]
    )
    return False if reached and not has_finding else None
