"""Feed: the interface for reading a log in order, used by consumers, console and archiver."""

from typing import Literal, Protocol

from msgspec import Struct

from normstream.schemas.decision import Purpose

# events: all that the engine was given. decisions: DecisionRecords. rejections: Rejections.
Stream = Literal["events", "decisions", "rejections"]
Shard = tuple[Stream, int]  # a stream's partition
Positions = dict[Shard, int]  # the next offset to read
Start = Literal["earliest", "latest"]
ARCHIVER = "archive"  # the group behind which the embedded log is pruned
USERS_GROUPS = "decisions."  # prefix of users' groups, so that none can be the archiver's


class RawRecord(Struct, gc=False):
    """Offsets rise within a shard, and may skip. The last four fields are set on events."""

    stream: Stream
    partition: int
    offset: int
    time: float
    data: bytes
    purpose: Purpose = "check"
    caller: str | None = None
    replay: str | None = None
    signature: str = ""  # on Kafka, of a record with an identity


class Feed(Protocol):
    """Used from one event loop. Delivery is at least once. It raises Unavailable.

    With a group, it starts where that group last committed, and the group's members share the
    shards. With none, or before the first commit, it starts at the start that it was given.
    """

    async def read(self, timeout: float) -> list[RawRecord]:
        """A bounded batch, as soon as there is one; empty after `timeout` seconds."""

    async def seek(self, positions: Positions) -> None: ...

    async def commit(self, positions: Positions) -> None: ...

    async def bounds(self) -> dict[Shard, tuple[int, int]]:
        """Each shard's first offset still kept, and the offset after its last."""

    async def close(self) -> None: ...
