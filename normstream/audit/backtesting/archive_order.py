"""Stream merge: an archive's records in time order, each with the decisions that it led to."""

from collections.abc import Collection, Iterable, Iterator
from heapq import merge
from itertools import chain

import msgspec

from normstream.schemas.decision import Action, Decision, Verdict
from normstream.schemas.event import Event
from normstream.sinks.archive.lines import Line
from normstream.sinks.archive.reader import Archive
from normstream.streams.feed import Stream

ABSENT = "absent"  # the kind of a record that the archive lacks
# Within one millisecond, an event comes before its reservation, and that before its answer.
_TIE_BREAK = {"reserve": 1, "release": 1, "answer": 2}


class RecordedFinding(msgspec.Struct, gc=False):
    rule: str
    action: Action
    reason: str
    evidence: list[str] = []
    observed: bool = False


class RecordedSignoff(msgspec.Struct, gc=False):
    by: str
    approve: bool
    grant: str | None = None


class RecordedDecision(msgspec.Struct, gc=False):
    """The fields of an archived decision that an audit reads."""

    verdict: Verdict
    policy: str = ""
    findings: list[RecordedFinding] = []
    rule: str | None = None
    would_be: Verdict | None = None
    approval: str | None = None
    signoffs: list[RecordedSignoff] = []
    repeat: bool = False


read_decision = msgspec.json.Decoder(RecordedDecision).decode


def is_repeat(decision: RecordedDecision | Decision) -> bool:
    """Whether the id was decided before, so that no policy had a say this time."""
    found = decision.findings
    return decision.repeat or (len(found) == 1 and found[0].rule == "reused-id")


class HistoryEntry(msgspec.Struct, gc=False):
    """A record that an engine was given, and the decisions that it led to."""

    line: Line
    decisions: list[Line]
    rejected: bool
    # A backtest's read-ahead buffer sets the rest.
    is_own: bool = False
    event: Event | None = None
    data: bytes = b""


def in_time_order(
    archive: Archive, partitions: Collection[int] | None = None, since: float = 0.0
) -> Iterator[HistoryEntry]:
    """Files that end before `since` are not read."""
    shards = archive.shards()

    def lines(stream: Stream, partition: int) -> Iterator[Line]:
        parts = (part for part in shards[stream, partition] if part.end >= since)
        return chain.from_iterable(map(archive.lines, parts))

    each = [
        _join(lines("events", number), lines("decisions", number), lines("rejections", number))
        for number in (partitions_of(archive) if partitions is None else partitions)
    ]
    if len(each) == 1:
        return each[0]
    return merge(*each, key=lambda entry: (entry.line.epoch, _TIE_BREAK.get(entry.line.kind, 0)))


def partitions_of(archive: Archive) -> list[int]:
    return sorted({part.partition for part in archive.parts.values()})


def _join(
    events: Iterable[Line], decisions: Iterable[Line], rejections: Iterable[Line]
) -> Iterator[HistoryEntry]:
    decided = (line for line in decisions if line.decided_at is not None and not line.resent)
    refused = (line.decided_at for line in rejections if line.decided_at is not None)
    decision, rejection = next(decided, None), next(refused, None)
    for line in events:
        offset, led_to = line.log_offset, []
        while decision is not None and (decision.decided_at or 0) <= offset:
            if decision.decided_at == offset:
                led_to.append(decision)
            else:
                yield _without_record(decision)
            decision = next(decided, None)
        while rejection is not None and rejection < offset:
            rejection = next(refused, None)
        yield HistoryEntry(line, led_to, rejection == offset)
    if decision is not None:
        yield from map(_without_record, chain([decision], decided))


def _without_record(decision: Line) -> HistoryEntry:
    """For a decision whose record has expired, or is not archived yet."""
    at = decision.decided_at or 0
    return HistoryEntry(
        Line(decision.log_partition, at, decision.time, decision.epoch, ABSENT), [decision], False
    )
