"""The producer's start, bursts and unordered mode, against a real broker."""

import asyncio
import time

import pytest

from normstream.streams.kafka.transport.batch_producer import BatchProducer, _PartitionBuffer
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.kafka.transport.consumer import read_topic
from tests.support.kafka_proxy import kafka_proxy
from tests.support.topics import RawTopics

PRODUCE = 0


@pytest.mark.parametrize("options", [{"interval": 0.01}, {"ordered": False}], ids=str)
async def test_waiting_for_a_slow_broker_takes_no_processor_and_loses_nothing(
    kafka, prefix, options
):
    async def hold_up(api, _, frame):
        if api == PRODUCE:
            await answering.wait()
        return frame

    topics, answering = RawTopics(kafka, prefix), asyncio.Event()
    await asyncio.to_thread(topics.create, 1)
    first, *rest = values = [b"%d" % number for number in range(21)]
    async with kafka_proxy(kafka, hold_up) as address:
        await (producer := BatchProducer(Brokers(address), **options)).connect()
        answering.set()
        producer.put(topics.names.events, 0, None, first, [])
        await asyncio.wait_for(producer.flushed(), 60)
        answering.clear()
        for value in rest:
            producer.put(topics.names.events, 0, None, value, [])
            await asyncio.sleep(0.003)
        started = time.process_time()
        await asyncio.sleep(0.3)
        spent = time.process_time() - started
        flushed = producer.flushed()
        assert not flushed.done()
        answering.set()
        await asyncio.wait_for(flushed, 60)
        assert await producer.close(0) == []
    assert spent < 0.03
    stored = await read_topic(topics.brokers, topics.names.events, 1)
    assert [record.value for record in stored] == values


async def test_a_first_record_does_not_wait_for_the_timer_that_fetches_a_producer_id(
    kafka, prefix, capfd
):
    class Logging(Brokers):
        async def config(self):
            return await super().config() | {"debug": "eos", "log_level": 7}

    topics = RawTopics(kafka, prefix)
    await asyncio.to_thread(topics.create, 1)
    await (producer := BatchProducer(Logging(kafka))).connect(topics.names.events)
    logged = capfd.readouterr().err
    await producer.close(0)
    assert "Acquiring ProducerId" in logged


def test_a_record_counts_as_acknowledged_only_when_the_older_ones_are():
    buffer = _PartitionBuffer("replies", 0)
    buffer.records += [(None, value, []) for value in (b"a", b"b", b"c")]
    buffer.on_delivery(1, None, None)
    assert (buffer.acknowledged, len(buffer.records)) == (0, 3)
    buffer.on_delivery(0, None, None)
    assert (buffer.acknowledged, list(buffer.records)) == (2, [(None, b"c", [])])
