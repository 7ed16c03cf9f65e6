"""Consumer group offsets: where groups have committed, their backlog, and offsets by time."""

from collections.abc import Iterable
from time import monotonic

from confluent_kafka.admin import OffsetSpec

from normstream.streams.feed import Positions, Stream
from normstream.streams.kafka.topics import Topics
from normstream.streams.kafka.transport.admin import Commit, partitions_of
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.kafka.transport.consumer import PartitionConsumer

_PEEK_SECONDS = 2.0


async def committed(addresses: str, prefix: str, named: str) -> dict[str, Positions]:
    """Of the groups of readers whose names start with `named`."""
    topics = Topics(prefix)
    readers = topics.name("readers.")
    async with Brokers(addresses).admin() as admin:
        if not (groups := [g for g in await admin.groups() if g.startswith(readers + named)]):
            return {}
        partitions = partitions_of(await topics.require(admin, topics.decisions))
        return {
            group.removeprefix(readers): {
                ("decisions", partition): commit.offset
                for (_, partition), commit in (await admin.committed(group, partitions)).items()
            }
            for group in groups
        }


async def positions_at(
    addresses: str, prefix: str, time: float, stream: Stream = "decisions"
) -> Positions:
    topics = Topics(prefix)
    async with Brokers(addresses).admin() as admin:
        partitions = partitions_of(await topics.require(admin, topics.name(stream)))
        ends = await admin.end_offsets(partitions)  # first, so that nothing slips in between
        found = await admin.offsets(partitions, OffsetSpec.for_timestamp(int(time * 1000)))
    return {(stream, p[1]): found[p] if found[p] >= 0 else ends[p] for p in partitions}


async def backlog_of(
    addresses: str, prefix: str, group: str, streams: Iterable[Stream]
) -> tuple[int, float | None]:
    """How many records lie past the commits of `PREFIX.group`, and the time of the oldest."""
    brokers, topics = Brokers(addresses), Topics(prefix)
    records, times = 0, []
    async with brokers.admin() as admin:
        counts = await topics.require(admin, *map(topics.name, streams))
        commits = await admin.committed(topics.name(group), partitions_of(counts))
        for topic, count in counts.items():
            starts = {}
            watermarks = await admin.watermarks([(topic, number) for number in range(count)])
            for partition, (first, end) in watermarks.items():
                if (start := max(first, commits.get(partition, Commit(0)).offset)) < end:
                    starts[partition[1]] = start
                    records += end - start
            times += await _times_at(brokers, topic, starts) if starts else []
    return records, min(times, default=None)


async def _times_at(brokers: Brokers, topic: str, offsets: dict[int, int]) -> list[float]:
    consumer = await PartitionConsumer.connect(brokers, topic, skips_gaps=True)
    times, deadline = [], monotonic() + _PEEK_SECONDS
    try:
        for partition, offset in offsets.items():
            consumer.open(partition, offset)
        while consumer.queues and monotonic() < deadline:
            await consumer.fetch()
            for queue in list(consumer.queues.values()):
                if (first := consumer.take(queue, 1)) or queue.is_at_end:
                    times += [record.timestamp / 1000 for record in first]
                    consumer.shut(queue.partition)
    finally:
        await consumer.close()
    return times
