"""Halts that never took effect, because the gate only observed.

The engine sets no halt for such a gate. Enforced, the rest of the conversation would be blocked.
"""

from normstream.audit.backtesting.archive_order import RecordedDecision
from normstream.audit.backtesting.case import BoundedVerdict, Case
from normstream.schemas.decision import HALTED, Decision, Verdict


class ObservedHalts:
    def __init__(self) -> None:
        # By conversation: the rule that would have halted it, under the old policy and the new.
        self._old: dict[str, str] = {}
        self._new: dict[str, str] = {}

    def apply(
        self, case: Case, old: RecordedDecision, was: Verdict, now: BoundedVerdict
    ) -> tuple[Verdict, BoundedVerdict, RecordedDecision | None]:
        """Both verdicts after those halts, and the old decision if it still explains its own."""
        key = case.conversation
        by_old, by_new = self._old.get(key), self._new.get(key)
        if by_old is None and (rules := _halting(old)):
            self._old[key] = rules[0]
        deciding = _halting(case.decisions[-1]) + (_halting(old) if now.from_record else [])
        if by_new is None and now.verdict == "block" and now.rule in deciding:
            self._new[key] = now.rule
        if by_new is not None:
            now = BoundedVerdict("block", HALTED, f"halted by '{by_new}'", by_old is None)
        elif by_old is not None and now.verdict not in ("block", None):
            now = BoundedVerdict(now.verdict, HALTED, f"no longer halted by '{by_old}'", True)
        return (was, now, old) if by_old is None else ("block", now, None)


def _halting(decision: Decision | RecordedDecision) -> list[str]:
    return [finding.rule for finding in decision.findings if finding.action == "halt"]
