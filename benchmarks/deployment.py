"""A broker, workers and a realistic policy, for the benchmarks that run on Kafka."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections import Counter
from contextlib import ExitStack, contextmanager
from math import inf
from pathlib import Path

from normstream.streams.kafka.records import hash_of
from normstream.streams.kafka.transport.batch_producer import BatchProducer
from normstream.streams.kafka.transport.connection import Brokers
from tests.support.cluster import Workers
from tests.support.kafka import Broker
from tests.support.shared import ROOT, read_lines
from tests.support.topics import RawTopics, eventually

PARTITIONS = 12
RELEASE, RELEASE_COMMIT = "0.2.0", "eae14a7"


def traces():
    corpora = ("agentdojo", "tau", "whowhen")
    return [line for corpus in corpora for line in read_lines(f"{corpus}.events.jsonl.gz")]


def policy_for(events):
    """100 rules on the tools that the events call, and loop, conflict and coalition."""
    tools = sorted({event["tool"] for event in events if event["kind"] == "tool_call"})
    rules = [
        {
            "name": f"r{n}",
            "tool": tools[n * len(tools) // 100],
            "then": "allow" if n % 5 else "block",
        }
        | ({"when": {"agent": {"ne": f"intruder-{n}"}}} if n % 2 else {})
        for n in range(100)
    ]
    norms = [
        {"name": "loops", "use": "loop", "then": "block"},
        {"name": "quarrels", "use": "conflict", "then": "escalate", "to": "supervisor"},
        {"name": "cliques", "use": "coalition", "then": "warn"},
    ]
    return {"normstream": 1, "default": "block", "rules": rules, "norms": norms}


@contextmanager
def broker():
    """The one at NORMSTREAM_TEST_KAFKA, or else a new one."""
    with ExitStack() as stack:
        address = os.environ.get("NORMSTREAM_TEST_KAFKA")
        if not address:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            address = stack.enter_context(Broker(folder)).address
        yield address


def release_environment(folder):
    """Unpacks the last release from this repository's history. Returns what makes Python run it."""
    packed = Path(folder, "source.tar")
    archive = ["git", "archive", "-o", packed, RELEASE_COMMIT, "normstream"]
    subprocess.run(archive, cwd=ROOT, check=True)
    shutil.unpack_archive(packed, folder)
    # The second keeps the current directory, which has today's source, off the path.
    return {"PYTHONPATH": folder, "PYTHONSAFEPATH": "1"}


@contextmanager
def workers(kafka, policy, *, release=False, **options):
    """With `release`, they run the last release's source."""
    with tempfile.TemporaryDirectory() as folder:
        if release:
            options["env"] = release_environment(folder)
        (path := Path(folder, "policy.json")).write_text(json.dumps(policy))
        options = {"partitions": PARTITIONS, "session": 6} | options
        with Workers(kafka, f"bench-{uuid.uuid4().hex[:12]}", path, **options) as started:
            yield started


def load(kafka, topic, events, *, replies=False, partitions=PARTITIONS, rate=inf):
    async def send():
        producer, started = BatchProducer(Brokers(kafka)), time.monotonic()
        await producer.connect()
        for number, event in enumerate(events):
            if (early := started + number / rate - time.monotonic()) > 0:
                await asyncio.sleep(early)
            key, data = event["conversation"], json.dumps(event).encode()
            headers = [("caller", b"0.bench.%d" % number)] if replies else []
            producer.put(topic, hash_of(key) % partitions, key.encode(), data, headers)
        assert not await producer.close(120)

    asyncio.run(send())


def cpu_to_decide(running, events, *, rate=inf, replies=False):
    """The workers' seconds, up to the last checkpoint. With no rate, it is all a backlog."""
    topics = RawTopics(running.kafka, running.prefix)

    def cpu():
        return sum(worker.metric("process_cpu_seconds_total") for worker in running.running)

    def checkpointed(at_least):
        def records():
            time.sleep(0.25)
            commits = topics.admin(lambda a: a.list_consumer_group_offsets(topics.names.progress))
            done = sum(each.offset for each in commits.values())
            return done if done >= at_least else 0

        return eventually(records, "the checkpoints", timeout=300)

    before, started = checkpointed(running.partitions), cpu()  # each has the policy
    paused = running.running if rate == inf else []
    for worker in paused:
        worker.send_signal(signal.SIGSTOP)
    options = {"replies": replies, "partitions": running.partitions, "rate": rate}
    load(running.kafka, topics.names.events, events, **options)
    for worker in paused:
        worker.send_signal(signal.SIGCONT)
    checkpointed(before + len(events))
    return cpu() - started


def verdicts_of(running):
    decisions = RawTopics(running.kafka, running.prefix).values("decisions")
    return Counter(decision["verdict"] for decision in decisions)
