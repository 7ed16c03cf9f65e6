"""Target: the address of a log, which is a SQLite file or a Kafka cluster."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from normstream.schemas.errors import NormstreamError
from normstream.streams.feed import Feed, Positions, Start, Stream

if TYPE_CHECKING:
    from normstream.streams.host import Host
    from normstream.streams.signing import Keyring

DEFAULT_PREFIX = "normstream"


@dataclass(frozen=True)
class Target:
    log: str | os.PathLike[str] | None = None
    kafka: str | None = None
    prefix: str = DEFAULT_PREFIX

    def __post_init__(self) -> None:
        if (self.log is None) == (self.kafka is None):
            raise NormstreamError("name one log: a SQLite file with `log`, or brokers with `kafka`")

    def keyring(self, key: str | None = None) -> "Keyring":
        """An embedded log has its own. On Kafka it is `key`, or else NORMSTREAM_KEY."""
        from normstream.streams.embedded.sqlite_log import SqliteLog
        from normstream.streams.signing import KEY_VARIABLE, Keyring

        if self.log is None:
            return Keyring(key or os.environ.get(KEY_VARIABLE), self.prefix)
        log = SqliteLog(self.log, create=False)
        try:
            return Keyring(log.meta("key"))
        finally:
            log.close()

    def open_host(self, key: str | None = None) -> "Host":
        """Joins the log as it is, without a policy of its own."""
        if self.kafka is None:
            from normstream.streams.embedded.host import EmbeddedHost

            return EmbeddedHost(None, self.log)
        from normstream.streams.kafka.client.host import KafkaHost

        return KafkaHost(self.kafka, self.prefix, lambda: self.keyring(key))

    async def open_feed(
        self,
        streams: Sequence[Stream],
        *,
        group: str | None = None,
        start: Start | Positions = "earliest",
    ) -> Feed:
        if self.log is not None:
            from normstream.streams.embedded.sqlite_feed import SqliteFeed

            return SqliteFeed(self.log, streams, group, start)
        from normstream.streams.kafka.feed import open_feed

        return await open_feed(self.kafka or "", self.prefix, streams, group, start)

    async def committed(self, named: str) -> dict[str, Positions]:
        """How far each group whose name starts with `named` has read the decisions."""
        if self.log is not None:
            from normstream.streams.embedded import sqlite_feed

            return await asyncio.to_thread(sqlite_feed.committed, self.log, named)
        from normstream.streams.kafka import group_offsets

        return await group_offsets.committed(self.kafka or "", self.prefix, named)

    async def positions_at(self, time: float, stream: Stream = "decisions") -> Positions:
        """Where the stream's records since that time start."""
        if self.log is not None:
            from normstream.streams.embedded import sqlite_feed

            return await asyncio.to_thread(sqlite_feed.positions_at, self.log, time, stream)
        from normstream.streams.kafka import group_offsets

        return await group_offsets.positions_at(self.kafka or "", self.prefix, time, stream)
