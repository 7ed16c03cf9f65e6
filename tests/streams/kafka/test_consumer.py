"""The consumer, the producer and the scheduler's offsets, against a broker."""

import asyncio
import os

import pytest
from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import GroupLoadInProgressError, NotCoordinatorForGroupError
from aiokafka.protocol.commit import OffsetFetchRequest

from normstream.streams.kafka.transport import consumer as consumer_module
from normstream.streams.kafka.transport.batch_producer import BatchProducer
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.kafka.transport.consumer import consumer_config, read_topic
from normstream.streams.kafka.worker.checkpoint_store import LogPosition
from normstream.streams.kafka.worker.scheduler import PartitionScheduler
from tests.support.kafka import Cluster
from tests.support.processes import free_port
from tests.support.topics import RawTopics


@pytest.fixture
def topics(kafka, prefix):
    topics = RawTopics(kafka, prefix)
    topics.create(2)
    return topics


@pytest.fixture
async def scheduler(topics):
    async with topics.brokers.admin() as admin:
        config = await consumer_config(topics.brokers)
        yield (scheduler := PartitionScheduler(config, admin, topics.names))
        await scheduler.close()


async def publish(topics, partition, values, **settings):
    producer = await asyncio.to_thread(topics.producer, **{"linger.ms": 20} | settings)
    for value in values:
        producer.produce(topics.names.events, value, partition=partition)
    assert producer.flush(60) == 0


async def read(consumer, partition, count):
    values = []
    async with asyncio.timeout(60):
        while len(values) < count:
            await consumer.fetch()
            values += [record.value for record in consumer.take(consumer.queues[partition], 700)]
    return values


async def test_a_full_queue_stops_growing_and_loses_nothing_while_others_flow(
    topics, scheduler, monkeypatch
):
    monkeypatch.setattr(consumer_module, "BUFFER_BYTES", 1 << 20)
    await publish(topics, 0, flood := [os.urandom(1000) for _ in range(4000)])
    consumer = scheduler.fetcher
    full, _ = consumer.open(0, 0), consumer.open(1, 0)
    while not full.is_paused:
        await consumer.fetch()
    for value in (b"a", b"b", os.urandom(3_000_000)):
        await publish(topics, 1, [value])
        assert await read(consumer, 1, 1) == [value]
    assert 512 << 10 <= full.size < 514 << 10
    assert await read(consumer, 0, len(flood)) == flood


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_it_starts_in_the_middle_of_a_batch(topics, scheduler, codec):
    values = [b"%d" % n * 50 for n in range(100)]
    await publish(topics, 0, values, **{"compression.type": codec})
    scheduler.fetcher.open(0, 42)
    assert await read(scheduler.fetcher, 0, 58) == values[42:]


async def test_a_partition_that_is_opened_again_gives_nothing_from_its_old_position(
    topics, scheduler
):
    await publish(topics, 0, values := [b"%d" % n for n in range(20_000)])
    for start in (15_000, 3, 9000, 0, 9000):
        scheduler.fetcher.open(0, start)
        assert (await read(scheduler.fetcher, 0, 1))[0] == values[start]


async def test_an_offset_that_is_not_on_the_log_is_reported(scheduler):
    scheduler.fetcher.open(0, 7)
    await asyncio.wait_for(scheduler.wait(), 60)
    queue, size = next(scheduler.turns())
    assert queue.is_gone and not size


async def test_a_commit_is_read_back_with_its_metadata(scheduler):
    await scheduler.commit(0, LogPosition(5, 0.0, 2))
    assert await scheduler.survey(0) == (0, 0, LogPosition(5, 0.0, 2))
    assert await scheduler.survey(1) == (0, 0, LogPosition())


@pytest.mark.parametrize(
    ("metadata", "published"),
    [("2", LogPosition(5, 0.0, 2)), ("", LogPosition()), ("2 by hand", LogPosition())],
)
async def test_another_clients_metadata_is_read_exactly(topics, scheduler, metadata, published):
    events = TopicPartition(topics.names.events, 0)
    options = {"group_id": topics.names.progress, "enable_auto_commit": False}
    async with AIOKafkaConsumer(bootstrap_servers=topics.brokers.addresses, **options) as old:
        old.assign([events])
        await old.commit({events: OffsetAndMetadata(5, metadata)})
    for _ in range(5):
        assert (await scheduler.survey(0))[2] == published


@pytest.mark.parametrize("error", [GroupLoadInProgressError, NotCoordinatorForGroupError])
async def test_a_coordinator_that_is_loading_or_has_moved_is_asked_again(
    scheduler, monkeypatch, error
):
    await scheduler.commit(0, LogPosition(5, 0.0, 2))
    send, refusals = AIOKafkaAdminClient._send_request, [error.errno] * 3

    async def refusing(client, request, node=None):
        response = await send(client, request, node)
        if isinstance(request, OffsetFetchRequest) and refusals:
            response.topics, response.error_code = [], refusals.pop()
        return response

    monkeypatch.setattr(AIOKafkaAdminClient, "_send_request", refusing)
    assert await scheduler.survey(0) == (0, 0, LogPosition(5, 0.0, 2))
    assert not refusals


async def test_one_dead_address_among_several_is_passed_over(topics, kafka):
    for _ in range(8):
        async with Brokers(f"127.0.0.1:{free_port()},{kafka}").admin() as admin:
            assert topics.names.events in await topics.names.counts(admin)


async def test_a_dead_broker_that_is_still_listed_holds_up_no_request(tmp_path, prefix):
    with Cluster(tmp_path, {"broker.session.timeout.ms": 600_000}) as cluster:
        topics = RawTopics(cluster.address, prefix)
        await asyncio.to_thread(topics.create, 1)
        cluster.brokers[2].kill()
        async with topics.brokers.admin() as admin:
            assert await admin.broker_count() == 3
            for _ in range(15):
                assert topics.names.events in await topics.names.counts(admin)


@pytest.mark.parametrize("interval", [0, 0.01])
async def test_records_that_a_broker_refuses_arrive_in_order_once_it_takes_them(
    topics, prefix, interval
):
    name, values = f"{prefix}.small", [b"x" * 5000, b"after"]
    async with topics.brokers.admin() as admin:
        await admin.create_topic(name, 1, 1, {"max.message.bytes": "1000"})
        await admin.end_offsets([(name, 0)])
    producer = BatchProducer(topics.brokers, interval=interval)
    await producer.connect()
    for value in values:
        producer.put(name, 0, None, value, [])
    async with asyncio.timeout(60):
        while producer.last_error is None:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert "too large" in producer.last_error
    larger = ConfigResource(ConfigResourceType.TOPIC, name, {"max.message.bytes": "100000"})
    await asyncio.to_thread(topics.admin, lambda admin: admin.alter_configs([larger]))
    assert await producer.close(60) == []
    assert [record.value for record in await read_topic(topics.brokers, name, 1)] == values
