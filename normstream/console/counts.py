"""Time-bucketed counters of decisions, for the overview page."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from cachetools import LRUCache

from normstream.console.recent import Key, key_of
from normstream.console.rows import Row
from normstream.schemas.decision import STOPPING

SPANS = (300, 3600, 86400)  # seconds
_BARS = 60
_MAX_KEYS = 2000  # in one bar
_MAX_HALTED = 50_000  # conversations
Bar = Counter[tuple[str, str]]  # keyed by (category, name), such as ("verdict", "block")


class ObservedHalts:
    """A halt in observe mode stops nothing, but enforced it would block all that follows."""

    def __init__(self) -> None:
        self._halted: LRUCache[Key, tuple[str, str]] = LRUCache(_MAX_HALTED)  # policy and rule

    def mark(self, rows: Iterable[Row]) -> None:
        for row in rows:
            head = row.head
            if row.is_follow_up or not (head.findings or self._halted):
                continue
            policy, rule = self._halted.get(key_of(row), (None, None))
            if policy == head.policy:  # another policy may not have the rule, or may enforce it
                row.halted_by = rule
            elif halts := [f.rule for f in head.findings if f.observed and f.action == "halt"]:
                self._halted[key_of(row)] = head.policy, halts[0]


class Counts:
    def __init__(self) -> None:
        self.since: float | None = None  # set when the log holds decisions that were not counted
        self._bars: dict[int, dict[int, Bar]] = {span // _BARS: {} for span in SPANS}

    def add(self, rows: Iterable[Row]) -> None:
        finest = min(self._bars)
        fresh: defaultdict[int, Bar] = defaultdict(Counter)
        for row in rows:
            head, tally = row.head, fresh[int(row.time // finest) * finest]
            if head.replay is not None:
                tally["replay", ""] += 1
                continue
            tally["verdict", head.verdict] += 1
            if would_be := row.would_be:
                tally["would", would_be] += 1
                if row.halted_by:
                    tally["would stay halted", row.halted_by] += 1
            for key in _rule_keys(row):
                tally[key] += 1
        for start, tally in fresh.items():
            for width, bars in self._bars.items():
                bar = bars.setdefault(start // width, Counter())
                bar.update({k: n for k, n in tally.items() if k in bar or len(bar) < _MAX_KEYS})
                if len(bars) > _BARS:
                    del bars[min(bars)]

    def summary(self, span: int, now: float) -> dict[str, Any]:
        width = span // _BARS
        last = int(now // width)
        bars = [self._bars[width].get(n, Counter()) for n in range(last - _BARS + 1, last + 1)]
        total: Bar = Counter()
        for bar in bars:
            total.update(bar)
        rules = [
            {"rule": rule, "action": action, "count": count}
            for (action, rule), count in total.most_common()
            if action not in ("verdict", "would", "replay")
        ]
        return {
            "start": (last - _BARS + 1) * width,
            "width": width,
            "since": self.since,
            "rate": self._rate(now),
            "bars": [[bar["verdict", v] for v in ("allow", "pending", "block")] for bar in bars],
            "would": {verdict: total["would", verdict] for verdict in ("block", "pending")},
            "replayed": total["replay", ""],
            "rules": rules,
        }

    def _rate(self, now: float) -> float:
        """Decisions a second, over the last three short bars and the one that is filling."""
        width = min(self._bars)
        first = int(now // width) - 3
        decided = sum(
            count
            for number, bar in self._bars[width].items()
            for (kind, _), count in bar.items()
            if number >= first and kind == "verdict"
        )
        return decided / max(now - max(first * width, self.since or 0), 1)


def _rule_keys(row: Row) -> Iterator[tuple[str, str]]:
    """The action and the name of each rule that the decision counts for."""
    head = row.head
    if head.rule is not None and all(finding.rule != head.rule for finding in head.findings):
        yield "allow", head.rule
    for finding in head.findings:
        action, stops = finding.action, finding.action in STOPPING
        if row.is_settlement and (finding.observed or action not in ("block", "halt")):
            continue  # it was counted when the event was held
        if finding.rule == row.halted_by:
            continue  # it counts as blocked by that rule's halt
        if finding.observed and stops:
            yield f"would {action}", finding.rule
        elif action == "approve" and head.verdict == "allow":
            yield "grant", finding.rule
        else:
            yield action, finding.rule
