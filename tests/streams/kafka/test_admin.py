"""The admin client's requests to a group's coordinator, while the coordinator is out of reach."""

import asyncio
import sys

import pytest

from tests.support.kafka_proxy import kafka_proxy
from tests.support.processes import Process
from tests.support.topics import RawTopics

pytestmark = pytest.mark.programs

OFFSET_COMMIT, DESCRIBE_GROUPS, API_VERSIONS = 8, 15, 18
ASK = """
import asyncio, sys
from normstream.streams.kafka.transport import admin as module, connection

async def ask(address, topic):
    module.REQUEST_SECONDS = connection.REQUEST_SECONDS = 1
    brokers = connection.Brokers(address)
    admin, answers = module.Admin(await brokers.config(), brokers.aiokafka_options()), 0
    while answers < 2:
        try:
            print("answer:", await {call}, flush=True)
            answers += 1
        except connection.FAILURES:
            print("failed after", answers, flush=True)

asyncio.run(ask(*sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("asked", "call", "answer"),
    [
        (OFFSET_COMMIT, "admin.commit(topic, {(topic, 0): module.Commit(1, '')})", None),
        (DESCRIBE_GROUPS, "admin.member_count(topic)", 0),
    ],
    ids=["commit", "member_count"],
)
async def test_a_request_times_out_and_the_coordinators_return_does_not_abort_the_process(
    kafka, prefix, asked, call, answer
):
    """The network is cut after the first answer, and mended once the second request has failed."""
    was_cut, is_mended = asyncio.Event(), asyncio.Event()

    async def cut(api, _, frame):
        if api == asked and "answer:" in asking.output and not was_cut.is_set():
            was_cut.set()
            raise ConnectionResetError
        if api == API_VERSIONS and was_cut.is_set():  # a new connection's first request
            await is_mended.wait()
        return frame

    topics = RawTopics(kafka, prefix)
    await asyncio.to_thread(topics.create, 1)
    async with kafka_proxy(kafka, cut) as address:
        command = (sys.executable, "-c", ASK.format(call=call), address, topics.names.events)
        with Process(*command) as asking:
            await asyncio.to_thread(asking.wait_for, "failed after 1")
            is_mended.set()
            assert await asyncio.to_thread(asking.wait, 60) == 0, asking.output
            assert asking.output.count(f"answer: {answer}") == 2
