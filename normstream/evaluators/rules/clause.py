"""Clause: the part that rules and norms share, which turns an objection into a finding."""

from collections.abc import Sequence

from normstream.evaluators.reasons import quotable
from normstream.schemas.decision import STOPPING, STRENGTH, Action, Finding
from normstream.schemas.policy import Clause

MAX_REASON = 1000
MAX_EVIDENCE = 50


class CompiledClause:
    def __init__(self, clause: Clause, action: Action, *, observed: bool = False) -> None:
        self.name = clause.name
        self.action = action
        self.rank = STRENGTH[action]
        self.stops = action in STOPPING
        self.observed = observed or clause.mode == "observe"
        self.terms = clause.approval
        self.to = clause.to
        self.wording = clause.reason

    def finding(
        self, reason: str, evidence: Sequence[str] = (), agents: Sequence[str] = ()
    ) -> Finding:
        return Finding(
            rule=self.name,
            action=self.action,
            reason=self.wording[:MAX_REASON] if self.wording else _shortened(reason),
            evidence=list(evidence)[-MAX_EVIDENCE:],
            agents=list(agents)[:MAX_EVIDENCE] or None,
            to=self.to,
        )

    def cannot_tell(self, why: str) -> Finding:
        """The finding for a clause that can't be evaluated, which counts as broken."""
        head = self.wording or f"'{self.name}' applies because it could not be checked"
        reason = _shortened(f"{head.rstrip('.')}: {why}")
        return Finding(rule=self.name, action=self.action, reason=reason, to=self.to)


def _shortened(reason: str) -> str:
    return reason if len(reason) <= MAX_REASON else quotable(reason, MAX_REASON)
