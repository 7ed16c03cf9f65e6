"""Inputs and outputs of the engine, and the routing of its outputs by type."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from msgspec import Raw, Struct

from normstream.schemas.decision import Decision, Purpose
from normstream.schemas.event import Event, without_maskable
from normstream.schemas.json_values import encode
from normstream.schemas.records import (
    Answer,
    Approval,
    Question,
    Record,
    Rejection,
    Release,
    Reserve,
)
from normstream.schemas.replies import Response, Waiting


class LogEntry(Struct, gc=False):
    """A record in its place on a log."""

    offset: int
    time: float  # when it was appended, in seconds since the epoch
    record: Record
    data: bytes  # the record, serialized
    purpose: Purpose = "check"
    caller: str | None = None  # the id of the request that waits for a reply
    replay: str | None = None  # the id of a replay, whose state is kept apart from live state
    authentic: bool = False  # the host has verified the signature


def with_attempt(caller: str, attempt: str | None) -> str:
    """A caller's id that also names the attempt that its request is a part of."""
    return caller if attempt is None else f"{caller}#{attempt}"


def covers(canceller: str | None, caller: str | None) -> bool:
    """Whether a cancel is in this caller's name. One that names an attempt covers its parts."""
    attempt = (canceller or "").partition("#")[2]
    its_own = (caller or "").partition("#")[2]
    return canceller == caller or (bool(attempt) and f"{its_own}#".startswith(f"{attempt}#"))


class DecisionOutput(Struct, gc=False):
    """A decision for consumers. It is also the reply to `caller`, if there is one."""

    decision: Decision
    entry: LogEntry  # of the event
    partition: int
    decided_at: int
    time: float
    caller: str | None
    durable: bool = False  # its record must be on disk before the caller acts on it
    follows: str | None = None  # for findings that came after an event was decided: its id
    masked_input: bytes | None = None  # what consumers get in place of the event on the log

    @property
    def event(self) -> Event:
        return self.entry.record  # type: ignore[return-value]

    def encode(self) -> bytes:
        """The JSON of a DecisionRecord."""
        entry = self.entry
        fields = self.decision.plain()
        if self.masked_input is not None:
            fields.pop("masked", None)  # `input` has it, and twice might not fit in a record
        fields["input"] = Raw(without_maskable(self.masked_input or entry.data))
        fields["partition"] = self.partition
        fields["offset"] = entry.offset
        fields["decided_at"] = self.decided_at
        fields["time"] = datetime.fromtimestamp(self.time, UTC)
        fields["purpose"] = entry.purpose
        if entry.replay is not None:
            fields["replay"] = entry.replay
        return encode(fields)


class Reply(Struct, gc=False):
    caller: str
    response: Response | Waiting
    durable: bool = False  # as in DecisionOutput


class ApprovalClosed(Struct):
    id: str


# Records that the host signs and appends. An Answer goes to the partition that asked, and the
# others to the partition of their tenant's ledger. Sending one twice is harmless.
Outgoing = Reserve | Release | Answer
# An Approval comes out when it opens, and again whenever it gains a signoff.
Output = DecisionOutput | Reply | Question | Approval | ApprovalClosed | Outgoing | Rejection


def _ignore(output: object) -> None:
    pass


def route(
    outputs: Iterable[Output],
    *,
    on_decision: Callable[[DecisionOutput], object] = _ignore,
    on_reply: Callable[[Reply], object] = _ignore,
    on_question: Callable[[Question], object] = _ignore,
    on_approval: Callable[[Approval | ApprovalClosed], object] = _ignore,
    on_rejection: Callable[[Rejection], object] = _ignore,
    on_outgoing: Callable[[Outgoing], object] = _ignore,
) -> None:
    """Passes each output, in order, to the host's handler for its type."""
    for output in outputs:
        if isinstance(output, DecisionOutput):
            on_decision(output)
        elif isinstance(output, Reply):
            on_reply(output)
        elif isinstance(output, Question):
            on_question(output)
        elif isinstance(output, Approval | ApprovalClosed):
            on_approval(output)
        elif isinstance(output, Rejection):
            on_rejection(output)
        else:
            on_outgoing(output)
