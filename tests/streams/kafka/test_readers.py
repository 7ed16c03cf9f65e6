"""Consumers and executors go on while one broker of a cluster restarts."""

import asyncio

import pytest
from confluent_kafka import KafkaError

from normstream import Decisions
from normstream.streams.kafka import group_offsets
from tests.support.kafka import Cluster
from tests.support.kafka_proxy import kafka_proxy
from tests.support.topics import RawTopics

OFFSET_COMMIT = 8
LOADING = KafkaError.COORDINATOR_LOAD_IN_PROGRESS.to_bytes(2)


async def test_a_commit_that_a_loading_coordinator_refuses_is_made_later(kafka, prefix, caplog):
    accepted = []

    async def loading(api, _, frame):
        if api != OFFSET_COMMIT:
            return frame
        if "Coordinator load in progress" in caplog.text:
            accepted.append(frame)
            return frame
        # The only partition's error code stands before three empty lists of tagged fields.
        return frame[:-5] + LOADING + frame[-3:]

    topics = RawTopics(kafka, prefix)
    await asyncio.to_thread(topics.create, 1)
    await asyncio.to_thread(topics.publish, "decisions", {})
    async with (
        kafka_proxy(kafka, loading) as address,
        Decisions(kafka=address, prefix=prefix, group="g", start="earliest") as decisions,
        asyncio.timeout(60),
    ):
        async for _ in decisions.batches():
            if accepted:
                break
    saved = await group_offsets.committed(kafka, prefix, "")
    assert list(saved.values()) == [{("decisions", 0): 1}]


@pytest.mark.programs
async def test_an_executor_finds_the_earlier_groups_just_after_a_broker_died(tmp_path, prefix):
    with Cluster(tmp_path, {"broker.session.timeout.ms": 9000}) as cluster:  # Kafka's default
        await asyncio.to_thread(RawTopics(cluster.address, prefix).create, 1)
        cluster.brokers[2].kill()
        assert await group_offsets.committed(cluster.address, prefix, "") == {}
