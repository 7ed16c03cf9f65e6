"""The host and the feed."""

import asyncio
import gc
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from normstream import AsyncGate, Event, Gate
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.records import Probe
from normstream.streams.kafka.client import request_reply
from normstream.streams.target import Target
from tests.support.kafka_proxy import kafka_proxy
from tests.support.processes import free_port
from tests.support.topics import RawTopics, eventually


def look(conversation="c", **fields):
    return Event(conversation=conversation, kind="tool_call", agent="bot", tool="look", **fields)


def test_the_error_says_whether_the_broker_the_topics_or_a_worker_is_missing(kafka, prefix):
    with Gate(kafka=f"127.0.0.1:{free_port()}") as gate:
        assert "no broker answers" in gate.check(look()).reason
    topics = RawTopics(kafka, prefix)
    with Gate(kafka=kafka, prefix=prefix) as gate:
        assert f"{prefix}.events does not exist" in gate.check(look()).reason
        topics.create(1)
        assert "no worker is running" in gate.check(look(id="sent")).reason
    event, cancel = topics.records("events")  # the one that was never sent needs no cancel
    assert json.loads(cancel.value) == {"conversation": "c", "event": "sent", "kind": "cancel"}
    assert cancel.headers == event.headers


@pytest.mark.parametrize("where", [{"kafka": "host:port"}, {"kafka": "a:1", "prefix": "a b"}])
def test_a_bad_address_or_prefix_is_refused_at_once(where):
    with pytest.raises(NormstreamError, match=r"names no brokers|can't start a topic"):
        Gate(**where)


def test_a_full_queue_refuses_at_once_and_every_drop_is_counted(monkeypatch, caplog):
    monkeypatch.setattr(request_reply, "MAX_QUEUED_BYTES", 10_000)
    host = Target(kafka=f"127.0.0.1:{free_port()}").open_host()
    for _ in range(100):
        host.post(look(), b"{}", "observe")
    assert 80 < (refused := host.dropped) < 100
    with pytest.raises(Unavailable, match="too much is waiting"):
        host.send(look(), b"{}")
    host.close()
    assert host.dropped == 100
    assert f"{100 - refused} records may not have reached the log" in caplog.text


async def test_closing_may_spend_most_of_its_time_on_connecting(running, name):
    async def hold_up(_api, _version, frame):
        await answering.wait()
        return frame

    answering = asyncio.Event()
    async with kafka_proxy(running.kafka, hold_up) as address:
        gate = AsyncGate(kafka=address, prefix=running.prefix, mode="observe")
        await gate.check(look(name))
        asyncio.get_running_loop().call_later(5.2, answering.set)
        await gate.close()
    assert gate.dropped == 0
    assert await asyncio.to_thread(running.topics.values, "decisions", 1, conversation=name)


def test_what_is_posted_arrives_in_order_by_the_time_the_gate_is_closed(running, name):
    with Gate(kafka=running.kafka, prefix=running.prefix, mode="observe") as gate:
        for number in range(500):
            gate.check(look(name, id=str(number), args={"padding": "x" * 2000}))
    decisions = running.topics.values("decisions", 500, conversation=name)
    assert [d["event"] for d in decisions] == list(map(str, range(500)))


def test_replies_go_to_one_partition(running, name):
    with Gate(kafka=running.kafka, prefix=running.prefix) as gate:
        assert all(gate.check(look(f"{name}-{number}")) for number in range(12))
    replies = [r for r in running.topics.records("replies") if name.encode() in r.value]
    assert (len(replies), len({reply.partition for reply in replies})) == (12, 1)


def test_a_gate_works_on_both_sides_of_a_fork_and_loads_no_faust(running):
    script = """
import os, sys
from normstream import Event, Gate
gate = Gate(kafka=sys.argv[1], prefix=sys.argv[2], timeout=30)
def check():
    assert gate.check(Event(conversation="c", kind="tool_call", agent="a", tool="look"))
check()
for _ in range(2):
    child = os.fork()
    check()
    if not child:
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    check()
assert "faust" not in sys.modules
"""
    command = [sys.executable, "-c", script, running.kafka, running.prefix]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_gate_that_is_dropped_unclosed_ends_its_thread(running):
    before = set(threading.enumerate())
    assert Gate(kafka=running.kafka, prefix=running.prefix).check(look())
    gc.collect()
    eventually(lambda: set(threading.enumerate()) <= before, "its thread to end")


def test_closing_during_a_probe_ends_it_and_logs_nothing(kafka, prefix, caplog):
    topics = RawTopics(kafka, prefix)
    topics.create(4)
    host = Target(kafka=kafka, prefix=prefix).open_host()
    with ThreadPoolExecutor() as pool:
        probing = pool.submit(host.statuses, Probe())
        eventually(lambda: len(host._client.get()._requests) == 4)
        host.close()
        assert isinstance(probing.exception(60), Unavailable)
    gc.collect()
    assert not [record for record in caplog.records if record.name == "asyncio"]


def test_operators_who_race_all_have_their_changes_applied(running, name):
    def halt(number):
        with running.operator_with(running.key) as operator:
            operator.halt(f"{name}-{number}")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(halt, range(6)))
    assert not any(running.call(f"{name}-{number}", "look") for number in range(6))


def test_a_tick_expires_an_approval_on_a_quiet_partition(running, name):
    assert running.call(name, "hasty").verdict == "pending"
    final = running.topics.values("decisions", 2, conversation=name)[1]
    assert "nobody approved it in time" in str(final["findings"])
    assert running.topics.values("events", kind="tick")


async def test_a_feed_starts_where_it_is_told_and_a_group_where_it_committed(running, name):
    target = Target(kafka=running.kafka, prefix=running.prefix)

    async def decide(event):
        await asyncio.to_thread(running.gate.check, look(name, id=event))

    async def next_of(feed):
        while True:
            for item in await feed.read(30):
                if (decision := json.loads(item.data))["conversation"] == name:
                    return decision["event"], item

    await decide("before")
    await asyncio.to_thread(running.topics.values, "decisions", 1, conversation=name)
    alone = await target.open_feed(["decisions"], start="latest")
    member = await target.open_feed(["decisions"], group=name, start="latest")
    await decide("first")
    assert (await next_of(alone))[0] == "first"
    event, item = await next_of(member)
    assert event == "first"
    shard = ("decisions", item.partition)
    await member.commit({shard: item.offset + 1})
    await member.close()

    await decide("second")
    assert (await next_of(alone))[0] == "second"
    member = await target.open_feed(["decisions"], group=name, start="latest")
    assert (await next_of(member))[0] == "second"
    await member.close()
    await alone.seek({shard: item.offset})
    assert (await next_of(alone))[0] == "first"
    assert (await alone.bounds())[shard] == (0, item.offset + 2)
    await alone.close()
