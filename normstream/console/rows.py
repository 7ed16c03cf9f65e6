"""Compact decision records: the raw bytes, plus the few fields that filters need."""

import logging
from typing import Any

import msgspec
from msgspec import Struct

from normstream.engine.aggregation import FOLLOW_UP_AGENT
from normstream.schemas.decision import Action, Purpose, Verdict
from normstream.schemas.event import Kind
from normstream.streams.feed import RawRecord

_OVERHEAD = 700  # Python's memory overhead for one row, in bytes

logger = logging.getLogger("normstream")


class FindingHead(Struct, gc=False):
    rule: str
    action: Action
    observed: bool = False


class EventHead(Struct, gc=False):
    kind: Kind
    agent: str
    tool: str | None = None
    tenant: str | None = None


class Head(Struct, gc=False):
    """The part of a DecisionRecord that is counted and filtered, under the same names."""

    conversation: str
    verdict: Verdict
    input: EventHead
    offset: int
    decided_at: int
    findings: tuple[FindingHead, ...] = ()
    rule: str | None = None
    would_be: Verdict | None = None
    approval: str | None = None
    replay: str | None = None
    event: str = ""
    policy: str = ""
    purpose: Purpose = "check"
    repeat: bool = False


class Row(Struct, gc=False):
    head: Head
    data: bytes
    partition: int
    time: float
    size: int
    number: int = 0  # in order of arrival
    shown: dict[bool, dict[str, Any]] | None = None  # cached JSON, with and without personal data
    searched: tuple[str, bool] | None = None  # the last search, and whether it found this row
    halted_by: str | None = None  # a rule in observe mode that would have halted its conversation

    @property
    def place(self) -> str:
        """Unlike `number`, it is the same in every replica of the console."""
        return f"{self.partition}-{self.head.offset}-{self.head.decided_at}"

    @property
    def is_notable(self) -> bool:
        return self.head.verdict != "allow" or bool(self.head.findings or self.halted_by)

    @property
    def is_settlement(self) -> bool:
        """It ends a request for approval, so its event has had a decision before."""
        return self.head.approval is not None and self.head.verdict != "pending"

    @property
    def is_follow_up(self) -> bool:
        """It carries findings across conversations, and is about no agent's event."""
        return self.head.input.agent == FOLLOW_UP_AGENT

    @property
    def would_be(self) -> Verdict | None:
        """The verdict without observe mode, if that is another. Each event has it only once."""
        head = self.head
        verdict = "block" if self.halted_by else head.would_be
        return None if verdict == head.verdict or head.repeat or self.is_settlement else verdict

    @property
    def is_held(self) -> bool:
        return self.head.verdict == "pending" and self.head.approval is not None


_read_head = msgspec.json.Decoder(Head).decode


def rows_of(items: list[RawRecord]) -> list[Row]:
    rows = []
    for item in items:
        try:
            head = _read_head(item.data)
        except (ValueError, RecursionError, msgspec.MsgspecError):
            logger.warning("skipped what is no decision at %d:%d", item.partition, item.offset)
        else:
            rows.append(Row(head, item.data, item.partition, item.time, len(item.data) + _OVERHEAD))
    return rows
