"""Backtest case: one event as it is decided again, and the bounds on its verdict."""

from collections.abc import Container

import msgspec

from normstream.audit.backtesting.archive_order import RecordedDecision, RecordedFinding
from normstream.engine.engine import Engine
from normstream.schemas.decision import STRENGTH, Decision, Finding, Verdict
from normstream.schemas.event import Event
from normstream.schemas.records import Answer, Question, Reserve
from normstream.sinks.archive.fingerprints import Fingerprint
from normstream.sinks.archive.lines import Line

# The reasons that a verdict can be unknown.
REDACTED = "it depends on a redacted value"
UNASKED = "its question was not asked, or not answered, at the time"
UNCERTAIN_HISTORY = "it depends on earlier events that are unknown, redacted, erased or expired"
UNREPRODUCED = "the same clause, on the same history, decided otherwise at the time"
REFUSALS = frozenset({"halted", "approval"})  # findings that come from the engine, not the policy


class BoundedVerdict(msgspec.Struct, frozen=True, gc=False):
    verdict: Verdict | None  # None if unknown
    rule: str = ""
    reason: str = ""
    counterfactual: bool = False
    from_record: bool = False


class Case(msgspec.Struct, gc=False):
    line: Line
    event: Event
    engine: Engine
    conversation: str  # this and `key` are the engine's keys
    key: str
    observing: bool  # its gate only observed
    decisions: list[Decision] = []
    questions: dict[str, Question] = {}
    reserve: Reserve | None = None
    reserved: list[Answer] | None = None
    unanswered: list[str] = []  # names of norms
    held: BoundedVerdict | None = None  # set while both policies wait for an approval


class ActionRange:
    """The weakest and the strongest action that the new policy may take."""

    def __init__(self, *, counterfactual: bool) -> None:
        self.low = self.high = 0
        self.sure = self.open = ("", "")  # the rule and the reason behind `low`, and behind `high`
        self.possible: set[int] = set()  # the ranks of the clauses that are left open
        self.from_record, self.counterfactual = False, counterfactual

    def add(self, rank: int, rule: str, reason: str) -> None:
        if rank > self.low:
            self.low, self.sure = rank, (rule, reason)

    def leave_open(self, rank: int, rule: str, why: str) -> None:
        self.possible.add(rank)
        if rank > self.high:
            self.high, self.open = rank, (rule, why)


class UnchangedClauses:
    """What the new policy has in common with one that was in force."""

    def __init__(self, old: Fingerprint | None, new: Fingerprint) -> None:
        old = old or Fingerprint("", [], {})
        self.all_rules = old.ruling == new.ruling
        self.norms = {name for name, norm in new.norms.items() if old.norms.get(name) == norm}
        self.rules = {name for name, _ in set(old.rules) & set(new.rules)}
        self.old_order = {name: place for place, (name, _) in enumerate(old.rules)}
        self.not_rules = REFUSALS | old.norms.keys()


def verdict_in(decision: Decision | RecordedDecision, observing: bool) -> Verdict:
    """For a gate that only observes, the verdict that it would have been given."""
    return (decision.would_be if observing else None) or decision.verdict


def finding_of(
    decision: Decision | RecordedDecision, name: str
) -> Finding | RecordedFinding | None:
    """A finding that only says what was masked is no objection."""
    for finding in decision.findings:
        if finding.rule == name and finding.action != "mask":
            return finding
    return None


def strongest(
    decision: Decision | RecordedDecision, observing: bool, but: Container[str] = ()
) -> tuple[int, str, str]:
    """The rank, name and reason of the strongest finding that counts."""
    found = (
        (STRENGTH[each.action], each.rule, each.reason)
        for each in decision.findings
        if each.rule not in but and (observing or not each.observed)
    )
    return max(found, default=(0, "", ""))
