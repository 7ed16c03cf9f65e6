"""Findings: what rules and norms have against one event.

Collecting them changes no state, so a pending event can be checked again.
"""

from typing import Any

from msgspec import Struct

from normstream.engine.compiled_policy import BoundNorm, BoundTally, CompiledPolicy
from normstream.evaluators.norm import FixedViolation
from normstream.evaluators.norm import State as NormState
from normstream.evaluators.reasons import quotable, without_secrets
from normstream.evaluators.rules.clause import CompiledClause
from normstream.evaluators.step import Step, Unanswered, Unevaluable
from normstream.evaluators.tally import Demand
from normstream.schemas.decision import STRENGTH, Finding, Verdict

APPROVE, BLOCK, HALT = STRENGTH["approve"], STRENGTH["block"], STRENGTH["halt"]


class Findings(Struct):
    """A rank is the strength of an action. `rank` is the strongest that is enforced so far."""

    observing: bool
    step: Step
    rule: str | None = None
    rank: int = 0
    would_rank: int = 0  # the rank if nothing were in observe mode
    findings: list[Finding] = []
    needs_approval: list[CompiledClause] = []
    questions: list[tuple[BoundNorm, Unanswered]] = []
    demands: list[tuple[BoundTally, Demand]] = []

    def add(self, clause: CompiledClause, finding: Finding, *, quotes: bool = True) -> None:
        """Unless it `quotes` the event, that need not be scanned for the reason's sake."""
        self.would_rank = max(self.would_rank, clause.rank)
        if finding.reason != clause.wording:
            finding = without_secrets(finding, self.step if quotes else None)
        self._note(clause, finding, clause.observed)

    def add_failure(self, bound: BoundNorm, error: Exception) -> None:
        why = str(error)
        if not isinstance(error, Unevaluable):
            why = f"it crashed with {quotable(repr(error), 200, self.step)}"
        self.add(bound, bound.cannot_tell(why))

    def refuse(self, finding: Finding, *, observed: bool) -> None:
        """A block that comes from the engine or an operator, and not from the policy."""
        self.would_rank = max(self.would_rank, BLOCK)
        self.rank = self.rank if observed else max(self.rank, BLOCK)
        finding = without_secrets(finding, self.step)
        self.findings.append(finding.model_copy(update={"observed": observed}))

    def match_rules(self, policy: CompiledPolicy, step: Step) -> None:
        matched = would_match = False
        for file in policy.files:
            first = True
            for hit in file.match(step):
                rule, decides = hit.rule, hit.decides
                observed = rule.observed or file.observed
                if rule.rank or observed:
                    self._note(rule, rule.objection(hit.truth, step), observed)
                if decides and first:
                    first, would_match = False, True
                    if rule.rank > self.would_rank:
                        self.would_rank = rule.rank
                if decides and not observed:
                    if not matched or (rule.rank and rule.rank >= self.rank):
                        self.rule = rule.name
                    matched = True
        default = policy.default
        if not matched and default.rank and step.kind == "tool_call":
            self._note(default, policy.uncovered(step.event.agent, step.tool), False)
            if not would_match:
                self.would_rank = max(self.would_rank, default.rank)

    def check_norms(self, norms: list[BoundNorm], step: Step, states: dict[str, NormState]) -> None:
        for bound in norms:
            if bound.selects is not None and bound.selects(step) is False:
                continue
            try:
                violation: Any = bound.check(step, states.get(bound.slot) or {})
                if violation is not None:
                    quotes = type(violation) is not FixedViolation
                    self.add(bound, bound.finding(*violation), quotes=quotes)
            except Unanswered as question:
                self.questions.append((bound, question))
            except Exception as error:
                self.add_failure(bound, error)

    def would_be(self, verdict: Verdict) -> Verdict | None:
        if not self.observing and self.would_rank == self.rank:
            return None
        would = verdict_of(self.would_rank)
        return would if self.observing or would != verdict else None

    def _note(self, clause: CompiledClause, finding: Finding, observed: bool) -> None:
        if observed or self.observing:
            finding = finding.model_copy(update={"observed": True})
        else:
            if clause.rank > self.rank:
                self.rank = clause.rank
            if clause.rank == APPROVE:
                self.needs_approval.append(clause)
        self.findings.append(finding)


def verdict_of(rank: int) -> Verdict:
    return "allow" if rank < APPROVE else "pending" if rank == APPROVE else "block"
