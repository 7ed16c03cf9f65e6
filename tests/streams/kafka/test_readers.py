"""Consumers and executors go on while one broker of a cluster restarts."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from confluent_kafka import KafkaError

from normstream import Decisions
from normstream.client import consumer
from normstream.schemas.errors import Unavailable
from normstream.streams.kafka import group_offsets
from normstream.streams.kafka.transport.consumer import read_topic
from tests.support.kafka import Cluster
from tests.support.kafka_proxy import kafka_proxy
from tests.support.topics import RawTopics

OFFSET_COMMIT = 8
LOADING = KafkaError.COORDINATOR_LOAD_IN_PROGRESS.to_bytes(2)
WARNING = "will try again to save"


@asynccontextmanager
async def reader_of_one_record(kafka, prefix, is_refused):
    """The coordinator says that it is loading for each commit of which `is_refused()` is true."""

    async def loading(api, _, frame):
        # The only partition's error code stands before three empty lists of tagged fields.
        return frame[:-5] + LOADING + frame[-3:] if api == OFFSET_COMMIT and is_refused() else frame

    topics = RawTopics(kafka, prefix)
    await asyncio.to_thread(topics.create, 1)
    await asyncio.to_thread(topics.publish, "decisions", {})
    async with (
        kafka_proxy(kafka, loading) as address,
        Decisions(kafka=address, prefix=prefix, group="g", start="earliest") as decisions,
        asyncio.timeout(60),
    ):
        yield decisions.batches()


async def test_a_commit_that_a_loading_coordinator_refuses_is_made_later(kafka, prefix, caplog):
    async with reader_of_one_record(kafka, prefix, lambda: WARNING not in caplog.text) as batches:
        while WARNING not in caplog.text:
            await anext(batches)
        await anext(batches)
        saved = await group_offsets.committed(kafka, prefix, "")
        assert list(saved.values()) == [{("decisions", 0): 1}]


async def test_commits_that_go_on_failing_end_the_reader(kafka, prefix, monkeypatch):
    monkeypatch.setattr(consumer, "_UNSAVED_SECONDS", 0.1)
    with pytest.raises(Unavailable, match="Coordinator load in progress"):
        async with reader_of_one_record(kafka, prefix, lambda: True) as batches:
            async for _ in batches:
                pass


async def test_a_failed_last_commit_does_not_hide_the_readers_own_error(kafka, prefix, caplog):
    with pytest.raises(KeyError):
        async with reader_of_one_record(kafka, prefix, lambda: True) as batches:
            while WARNING not in caplog.text:
                await anext(batches)
            raise KeyError


@pytest.mark.programs
async def test_just_after_a_broker_died_every_group_and_record_is_still_found(tmp_path, prefix):
    with Cluster(tmp_path, {"broker.session.timeout.ms": 9000}) as cluster:  # Kafka's default
        topics = RawTopics(cluster.address, prefix)
        await asyncio.to_thread(topics.create, 3)  # so that each broker leads one
        for partition in range(3):
            await asyncio.to_thread(topics.publish, "decisions", {}, partition=partition)
        cluster.brokers[2].kill()
        groups, records = await asyncio.gather(
            group_offsets.committed(cluster.address, prefix, ""),
            read_topic(topics.brokers, topics.names.decisions, 3),
        )
        assert groups == {}
        assert sorted(record.partition for record in records) == [0, 1, 2]
