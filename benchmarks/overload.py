"""Overload: a worker given twice what it can decide, and floods from one conversation.

`python -m benchmarks.overload NAME...` measures only the named parts.
"""

import asyncio
import json
import signal
import sys
import time
from collections import Counter
from functools import partial
from itertools import count
from statistics import median

from benchmarks.deployment import PARTITIONS, broker, load, workers
from normstream import AsyncGate, Event, Gate
from normstream.streams.kafka.records import hash_of

SECONDS = 20
FLOOD = 100_000
COUNTED = {"name": "calls", "use": "limit", "max": 10**9}
SHARED = {
    "name": "cap",
    "use": "limit",
    "tool": "pay",
    "max": 10**9,
    "per": "tenant",
    "window": "1h",
}
# So that the worker is the slow part, and the load costs the machine little.
SLOW = {"name": "slow", "use": "tests.support.own_norms:Slow", "seconds": 0.004}


def _policy(*norms):
    return {"normstream": 1, "default": "allow", "norms": list(norms)}


def _call(conversation, tool="look"):
    return {"conversation": conversation, "kind": "tool_call", "agent": "bot", "tool": tool}


def _conversation_on(partition, start="c"):
    return next(name for n in count() if hash_of(name := f"{start}{n}") % PARTITIONS == partition)


def _summary(seconds):
    waits = {"first_ms": seconds[0], "median_ms": median(seconds), "most_ms": max(seconds)}
    return {"calls": len(seconds)} | {name: round(1000 * wait) for name, wait in waits.items()}


async def _offer(gate, rate, seconds, conversation=lambda number: f"c{number % 100}"):
    """Whether each call was allowed, and how long its caller waited."""

    async def timed(number):
        started = time.monotonic()
        decision = await gate.check(Event(**_call(conversation(number))))
        return decision.allowed, time.monotonic() - started

    calls, started = [], time.monotonic()
    for number in range(round(rate * seconds)):
        await asyncio.sleep(started + number / rate - time.monotonic())
        calls.append(asyncio.create_task(timed(number)))
    return calls


def _fates(outcomes):
    return Counter(
        "allowed" if allowed else "refused_at_once" if waited < 0.1 else "timed_out"
        for allowed, waited in outcomes
    )


async def _overload(kafka, running):
    async with AsyncGate(kafka=kafka, prefix=running.prefix) as gate:
        await gate.check(Event(**_call("warm")))
        started = time.monotonic()
        trial = await asyncio.gather(*await _offer(gate, 1500, 0.5))
        capacity = len(trial) / (time.monotonic() - started)
        memory = running.running[0].metric("process_resident_memory_bytes")
        calls = await _offer(gate, 2 * capacity, SECONDS)
        ended = time.monotonic()
        grown = running.running[0].metric("process_resident_memory_bytes") - memory
        for attempt in count():
            asked = time.monotonic()
            if await gate.check(Event(**_call(f"after{attempt}"))) and time.monotonic() < asked + 1:
                break
            await asyncio.sleep(0.2)
        recovery, outcomes = time.monotonic() - ended, await asyncio.gather(*calls)
    return {
        "capacity_a_second": round(capacity),
        **_fates(outcomes),
        "worker_grew_mb": round(grown / 2**20),
        "recovered_in_seconds": round(recovery, 1),
    }


def _twice_the_capacity(kafka):
    with workers(kafka, _policy(COUNTED, SLOW)) as running:
        return asyncio.run(_overload(kafka, running))


def _beside_a_backlog(kafka, *, on_ledger):
    """Calls from another partition of the same worker, with and without a shared limit."""
    ledger = hash_of("") % PARTITIONS
    busy = _conversation_on((ledger + (not on_ledger)) % PARTITIONS)
    calm, waits = _conversation_on((ledger + 2) % PARTITIONS), {"pay": [], "look": []}
    with (
        workers(kafka, _policy(COUNTED, SHARED), session=60) as running,
        Gate(kafka=kafka, prefix=running.prefix, timeout=120) as gate,
    ):
        assert gate.check(Event(**_call(calm, "pay")))
        worker = running.running[0]
        worker.send_signal(signal.SIGSTOP)  # so that the whole flood is waiting when it goes on
        load(kafka, f"{running.prefix}.events", [_call(busy)] * FLOOD)
        worker.send_signal(signal.SIGCONT)
        while worker.metric("normstream_decisions_total") < FLOOD:
            for tool, seconds in waits.items():
                started = time.monotonic()
                assert gate.check(Event(**_call(calm, tool)))
                seconds.append(time.monotonic() - started)
    return {"shared_limit": _summary(waits["pay"]), "no_shared_limit": _summary(waits["look"])}


async def _flood_and_neighbour(kafka, prefix):
    neighbour, waits, allowed = _conversation_on(hash_of("busy") % PARTITIONS), [], 0
    async with AsyncGate(kafka=kafka, prefix=prefix) as gate:
        await gate.check(Event(**_call(neighbour)))
        flooding = asyncio.create_task(_offer(gate, 1000, SECONDS / 2, lambda _: "busy"))
        while not flooding.done():
            started = time.monotonic()
            allowed += (await gate.check(Event(**_call(neighbour)))).allowed
            waits.append(time.monotonic() - started)
            await asyncio.sleep(0.1)
        flood = _fates(await asyncio.gather(*flooding.result()))
    return {"flood": flood, "neighbour": {"allowed": allowed} | _summary(waits)}


def _on_a_flooded_partition(kafka):
    """One conversation offers a gate about four times what its worker can decide."""
    with workers(kafka, _policy(COUNTED, SLOW), session=60) as running:
        return asyncio.run(_flood_and_neighbour(kafka, running.prefix))


PARTS = {
    "twice_the_capacity": _twice_the_capacity,
    "backlog_on_the_ledger": partial(_beside_a_backlog, on_ledger=True),
    "backlog_elsewhere": partial(_beside_a_backlog, on_ledger=False),
    "flooded_partition": _on_a_flooded_partition,
}


def measure(names=PARTS) -> dict:
    with broker() as kafka:
        return {name: PARTS[name](kafka) for name in names}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1:] or PARTS), indent=2))
