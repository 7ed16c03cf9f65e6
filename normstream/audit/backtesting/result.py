"""Backtest result: the verdicts that stay the same, change or are unknown."""

from bisect import insort
from collections import Counter, defaultdict
from math import inf
from operator import itemgetter

import msgspec

from normstream.audit.backtesting.archive_order import RecordedDecision
from normstream.audit.backtesting.case import BoundedVerdict, Case, strongest
from normstream.schemas.decision import Verdict
from normstream.schemas.records import Answer
from normstream.sinks.archive.lines import Line, iso

EXAMPLES = 3
_STRICTNESS = {"allow": 0, "pending": 1, "block": 2}
_COUNTS = ("events", "same", "changed", "unknown", "counterfactual", "from_record")
_Place = tuple[float, int, int]  # an event's time, partition and offset


class Example(msgspec.Struct):
    time: str
    conversation: str
    event: str
    agent: str
    tool: str | None
    reason: str
    counterfactual: bool
    tenant: str | None = None

    @property
    def place(self) -> str:
        return f"{self.conversation} (tenant {self.tenant})" if self.tenant else self.conversation


class Change(msgspec.Struct):
    """The events that one rule or norm moves from one verdict to another, or leaves unknown."""

    rule: str
    was: Verdict
    now: Verdict | None
    why: str = ""  # why the verdict is unknown
    count: int = 0
    counterfactual: int = 0
    examples: list[Example] = []


class TenantFinding(msgspec.Struct):
    """What a norm of the tested policy finds across conversations. It changes no verdict."""

    time: str
    tenant: str | None
    rule: str
    reason: str
    evidence: list[str]
    conversations: list[str]

    @property
    def place(self) -> str:
        return f"{self.time}, tenant {self.tenant}" if self.tenant else self.time


class Backtest(msgspec.Struct):
    """How a policy's verdicts on an archive's events compare with the recorded ones."""

    policy: str
    events: int = 0  # those compared: same, changed and unknown
    same: int = 0
    changed: int = 0
    unknown: int = 0
    counterfactual: int = 0  # events that follow a changed verdict and may depend on it
    from_record: int = 0  # events where an unchanged clause's recorded outcome was used
    verdicts: dict[str, int] = {}  # the new policy's, where known
    left_out: dict[str, int] = {}
    changes: list[Change] = []
    unknowns: list[Change] = []
    across_conversations: list[TenantFinding] = []
    since: str | None = None  # the period whose events were compared, if not the whole archive
    until: str | None = None

    @property
    def period(self) -> str:
        """Such as " from TIME until TIME"; empty for the whole archive."""
        ends = ("from", self.since), ("until", self.until)
        return "".join(f" {word} {time}" for word, time in ends if time)


class ResultBuilder:
    """Counts only what happened from `since` until just before `until`."""

    def __init__(self, policy: str, since: float, until: float) -> None:
        self._left_out: Counter[str] = Counter()
        self._since, self._until = since, until
        self._result = Backtest(
            policy, since=iso(since) if since else None, until=iso(until) if until < inf else None
        )
        self._verdicts: Counter[str] = Counter()
        self._groups: dict[object, Change] = {}
        self._examples: dict[object, list[tuple[_Place, Example]]] = defaultdict(list)

    def add(
        self, case: Case, was: Verdict, now: BoundedVerdict, old: RecordedDecision | None = None
    ) -> None:
        if not self._is_wanted(case.line.epoch):
            return
        result = self._result
        result.events += 1
        result.counterfactual += now.counterfactual
        result.from_record += now.from_record
        if now.verdict is not None:
            self._verdicts[now.verdict] += 1
        if now.verdict == was:
            result.same += 1
            return
        rule, reason, why = now.rule, now.reason, ""
        if now.verdict is None:
            result.unknown, why, reason = result.unknown + 1, reason, ""
        else:
            result.changed += 1
            if old is not None and _STRICTNESS[now.verdict] < _STRICTNESS[was]:
                _, rule, reason = strongest(old, case.observing)
                reason = f"no longer: {reason}"
        name = (rule, was, now.verdict, why)
        group = self._groups.get(name) or self._groups.setdefault(name, Change(*name))
        group.count += 1
        group.counterfactual += now.counterfactual
        line, event = case.line, case.event
        about = (line.time, event.conversation, event.id, event.agent, event.tool)
        example = Example(*about, reason, now.counterfactual, event.tenant)
        self._offer(name, (line.epoch, line.log_partition, line.log_offset), example)

    def leave_out(self, line: Line, why: str) -> None:
        if self._is_wanted(line.epoch):
            self._left_out[why] += 1

    def add_follow_up(self, epoch: float, answer: Answer) -> None:
        about, time = answer.value["follow_up"], iso(epoch)
        for each in about["findings"] if self._is_wanted(epoch) else ():
            fields = each["rule"], each["reason"], each["evidence"], each["conversations"]
            self._result.across_conversations.append(TenantFinding(time, about["tenant"], *fields))

    def merge(self, other: "ResultBuilder") -> None:
        """Adds another shard's events."""
        for field in _COUNTS:
            total = getattr(self._result, field) + getattr(other._result, field)
            setattr(self._result, field, total)
        self._verdicts += other._verdicts
        self._left_out += other._left_out
        for name, theirs in other._groups.items():
            if (group := self._groups.setdefault(name, theirs)) is not theirs:
                group.count += theirs.count
                group.counterfactual += theirs.counterfactual
            for place, example in other._examples[name]:
                self._offer(name, place, example)

    def result(self) -> Backtest:
        """Its order depends only on the events, and not on which shard had them."""
        result, examples = self._result, self._examples
        result.verdicts = dict(sorted(self._verdicts.items()))
        result.left_out = dict(sorted(self._left_out.items()))
        result.changes, result.unknowns = [], []
        names = sorted(examples, key=lambda name: (-self._groups[name].count, examples[name][0][0]))
        for name in names:
            group = self._groups[name]
            group.examples = [example for _, example in examples[name]]
            (result.unknowns if group.now is None else result.changes).append(group)
        return result

    def _offer(self, name: object, place: _Place, example: Example) -> None:
        """Keeps the earliest examples of a group."""
        insort(self._examples[name], (place, example), key=itemgetter(0))
        del self._examples[name][EXAMPLES:]

    def _is_wanted(self, epoch: float) -> bool:
        return self._since <= epoch < self._until
