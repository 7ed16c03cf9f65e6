"""The console at 5,000 decisions a second: how quickly it replies, and what it holds in memory.

The public traces go round and round, under new ids, while a client asks for every view in turn.
On the embedded log a real gate decides them. On Kafka their decisions are put on the topic ready
made, so that the load doesn't depend on a worker's speed. At the end, a call that has waited all
along is approved. The process's memory and CPU time are read from /proc.
"""

import asyncio
import json
import multiprocessing
import os
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles

from benchmarks.deployment import PARTITIONS, broker, traces, workers
from normstream import Event, Gate
from normstream.schemas.json_values import encode
from normstream.streams.kafka.records import hash_of
from normstream.streams.kafka.transport.batch_producer import BatchProducer
from normstream.streams.kafka.transport.connection import Brokers
from tests.support.console import Console

RATE = 5000
BURST = 250
POLICY = {
    "normstream": 1,
    "default": "allow",
    "rules": [
        {"name": "held", "tool": "wait", "then": "approve"},
        {"name": "no-deletes", "tool": "delete_*", "then": "block"},
    ],
}
VIEWS = (
    "state",
    "inbox",
    "decisions",
    "decisions?verdict=block",
    "decisions?agent=nobody",
    "conversations",
    "timeline?conversation=waiting",
    "overview",
    "system",
)


def bursts(seconds, sent):
    """Lists of events, each with the seconds to wait before it."""
    events, started = traces(), time.monotonic()
    while (now := time.monotonic() - started) < seconds:
        numbers = (divmod(n, len(events)) for n in range(sent.value, sent.value + BURST))
        yield (
            max(sent.value / RATE - now, 0),
            [
                events[index] | {"conversation": f"{events[index]['conversation']}/{lap}"}
                for lap, index in numbers
            ],
        )
        sent.value += BURST


def decide(where, seconds, sent):
    with Gate(**where) as gate:
        for pause, events in bursts(seconds, sent):
            time.sleep(pause)
            for event in events:
                # A call with an id of its own waits for the disk, which can't keep this rate.
                gate.check(Event(**{k: v for k, v in event.items() if k not in ("id", "reply_to")}))
        os._exit(0)  # closing would be the gate's cost, in the console's time


def publish(where, seconds, sent):
    def record(event, number):
        blocked = event.get("tool", "").startswith("delete_")
        finding = {"rule": "no-deletes", "action": "block", "reason": "it deletes"}
        return {
            "event": event["id"],
            "conversation": event["conversation"],
            "verdict": "block" if blocked else "allow",
            "policy": "",
            "findings": [finding] if blocked else [],
            "input": event,
            "partition": 0,
            "offset": number,
            "decided_at": number,
            "time": time.time(),
        }

    async def send():
        outbox = BatchProducer(Brokers(where["kafka"]))
        await outbox.connect()
        for pause, events in bursts(seconds, sent):
            await asyncio.sleep(pause)
            for number, event in enumerate(events, 1000 + sent.value):
                key, data = event["conversation"], encode(record(event, number))
                topic = f"{where['prefix']}.decisions"
                outbox.put(topic, hash_of(key) % PARTITIONS, key.encode(), data, [])
        assert not await outbox.close(120)

    asyncio.run(send())


def megabytes(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def under_load(produce, where, seconds, env=None):
    with Gate(**where) as gate:
        held = gate.check(Event(conversation="waiting", kind="tool_call", agent="a", tool="wait"))
    context = multiprocessing.get_context("spawn")
    sent = context.Value("q", 0, lock=False)
    producer = context.Process(target=produce, args=(where, seconds, sent))
    with Console(where, env=env) as console:
        producer.start()
        while not sent.value and producer.is_alive():
            time.sleep(0.01)
        started, cpu = time.monotonic(), cpu_seconds(console)
        replies, ages, memory = [], [], []
        for view in cycle(VIEWS):
            asked = time.monotonic()
            if asked - started > seconds:
                break
            body = console.get(view)
            replies.append((time.monotonic() - asked) * 1000)
            if view == "decisions" and body["decisions"]:
                ages.append(time.time() - body["decisions"][0]["time"])
            memory.append(megabytes(console))
            time.sleep(0.1)
        cpu = cpu_seconds(console) - cpu
        asked = time.monotonic()
        answer = console.post("answer", approval=held.approval, approve=True)
        answered = time.monotonic() - asked
        producer.join()
    assert answer == (200, {"verdict": "allow"}), answer
    return {
        "decisions_a_second": round(sent.value / seconds),
        "reply_ms_median": round(median(replies), 1),
        "reply_ms_p99": round(quantiles(replies, n=100, method="inclusive")[98], 1),
        "newest_shown_age_s_median": round(median(ages), 2),
        "answer_ms": round(answered * 1000),
        "cpu_us_a_decision": round(cpu / sent.value * 1e6, 1),
        "memory_mb_by_quarter": [memory[(len(memory) - 1) * n // 4] for n in range(5)],
    }


def embedded(seconds):
    with tempfile.TemporaryDirectory() as folder:
        Gate(POLICY, log=(log := f"{folder}/log.db")).close()
        return under_load(decide, {"log": log}, seconds)


def on_kafka(seconds):
    with broker() as kafka, workers(kafka, POLICY, session=60) as running:
        where = {"kafka": kafka, "prefix": running.prefix}
        return under_load(publish, where, seconds, {"NORMSTREAM_KEY": running.key})


def measure(seconds=20) -> dict:
    return {"embedded": embedded(seconds), "kafka": on_kafka(seconds)}


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])), indent=2))
