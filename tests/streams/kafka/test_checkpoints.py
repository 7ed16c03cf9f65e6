import asyncio
import os
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from normstream.engine.engine import Engine
from normstream.engine.io import LogEntry
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import Event, serialize
from normstream.schemas.records import Control, SetPolicy
from normstream.streams.kafka.worker import checkpoint_store, checkpointer
from normstream.streams.kafka.worker.checkpoint_store import (
    CHUNK_BYTES,
    CheckpointStore,
    LogPosition,
    StateLost,
)
from normstream.streams.kafka.worker.ledger_task import LedgerTask
from normstream.streams.kafka.worker.metrics import Metrics
from normstream.streams.kafka.worker.partition_task import PartitionTask
from normstream.streams.policy_source import open_policy
from normstream.streams.spill_store import SpillStore


class Table(dict):
    async def write(self, records):
        for key, value in records.items():
            assert value is None or (key not in self and len(value) <= CHUNK_BYTES)
            self.pop(key, None) if value is None else self.update({key: value})

    def open(self):
        return CheckpointStore(dict(self), self.write)

    def state(self):
        found = self.open()
        latest = {key: data for key, _, data in found.rows(self)}
        return found.last.mark.next, {key: data for key, data in latest.items() if data}


async def save(writer, offset, *, base=False, **rows):
    pending = writer.begin(offset, base=base)
    await pending.add([(key, 0.0, data) for key, data in rows.items()])
    await writer.finish(pending, LogPosition(offset), clean=False)


async def test_changes_are_laid_over_the_base_and_a_new_base_deletes_the_old():
    writer = (table := Table()).open()
    await save(writer, 1, base=True, a=b"1", b=b"1")
    await save(writer, 2, a=None, c=b"2")
    assert table.state() == (2, {"b": b"1", "c": b"2"})
    await save(table.open(), 3, base=True, d=b"3")
    assert (table.state(), len(table)) == ((3, {"d": b"3"}), 2)


async def test_a_checkpoint_counts_only_when_it_and_those_before_it_are_complete():
    writer = (table := Table()).open()
    await save(writer, 1, base=True, a=b"1")
    await save(writer, 2, a=b"2")
    await save(writer, 3, a=b"3")
    await writer.begin(4, base=False).add([("a", 0.0, b"4")])
    assert table.state() == (3, {"a": b"3"})
    assert writer.needs_base
    del table[next(key for key in table if key.startswith("1-2/"))]
    assert table.state() == (1, {"a": b"1"})


async def test_an_owner_that_wakes_late_hides_nothing_newer_and_leaves_one_whole():
    sleeper = (table := Table()).open()
    await save(sleeper, 1, base=True, a=b"1")
    await save(table.open(), 9, base=True, a=b"9")
    await save(sleeper, 2, a=b"2")
    await save(sleeper, 3, base=True, a=b"3")
    assert table.state() == (9, {"a": b"9"})


async def test_one_row_may_be_larger_than_a_record():
    huge, table = os.urandom(3 * CHUNK_BYTES), Table()
    await save(table.open(), 1, base=True, a=huge)
    assert table.state() == (1, {"a": huge})


async def test_another_releases_checkpoint_must_be_earlier_and_clean(monkeypatch):
    await save((table := Table()).open(), 1, base=True, a=b"1")
    monkeypatch.setattr(checkpointer, "VERSION", checkpoint_store.VERSION + 1)
    with pytest.raises(StateLost, match="did not stop cleanly"):
        checkpointer.require_no_loss(table.open(), LogPosition(), 0, 1)
    monkeypatch.setattr(checkpoint_store, "VERSION", 0)
    with pytest.raises(NormstreamError, match="later release"):
        table.open()


async def test_an_events_topic_that_was_made_again_is_noticed():
    await save((table := Table()).open(), 5, base=True, a=b"1")
    with pytest.raises(StateLost, match="made again"):
        checkpointer.require_no_loss(table.open(), LogPosition(), 0, 4)
    start = LogPosition(5, 1000.0)
    partition = PartitionTask(
        0, Engine(), LedgerTask(0, ()), None, None, None, start=start, published=start, end=9
    )
    other = SimpleNamespace(
        partition=0, offset=4, timestamp=2_000_000, timestamp_type=1, value=b"", headers=()
    )
    with pytest.raises(StateLost, match="made again"):
        partition.process([other])


@pytest.mark.parametrize("memory", [10**9, 3000], ids=["in memory", "mostly shelved"])
async def test_a_base_taken_while_events_go_on_restores_the_same_state(monkeypatch, memory):
    monkeypatch.setattr("normstream.engine.engine.EVICT_EVERY", 0)
    monkeypatch.setattr(checkpoint_store, "CHUNK_BYTES", 500)
    monkeypatch.setattr(checkpointer, "RECORDS_BETWEEN", 40)
    norms = [{"name": "n", "use": "limit", "tool": "t", "max": 3, "window": "20s", "then": "block"}]
    policy = {"normstream": 1, "default": "allow", "norms": norms, "retention": {"horizon": "200s"}}
    engine, table, acknowledged = (
        Engine(tracked=True, spill=SpillStore(lambda: memory)),
        Table(),
        [],
    )
    partition = SimpleNamespace(
        number=0, engine=engine, ledger=LedgerTask(0, ()), next=1, is_rebuilding=False
    )
    control = Control(number=1, change=SetPolicy(policy=open_policy(policy).plain))
    engine.apply(LogEntry(0, 0.0, control, b"", authentic=True))

    def go_on(count):
        for at in range(partition.next, partition.next + count):
            event = Event(conversation=f"c{at % 7}", kind="tool_call", agent="a", tool="t")
            engine.apply(LogEntry(at, 10.0 * at, *serialize(event)))
        partition.next += count
        partition.position = LogPosition(partition.next)

    async def write(records):
        assert acknowledged or not any(key.endswith("manifest") for key in records)
        await table.write(records)
        states[partition.next] = sorted(Engine(0, engine_rows()).rows(whole=True))
        go_on(15 if len(states) < 20 else 0)

    def engine_rows():
        state = engine._state
        return [row for store in state._stores.values() for row in store.walk_rows()]

    async def flushed():
        acknowledged.append(True)

    go_on(400)
    states, publisher = {}, SimpleNamespace(flushed=flushed, metrics=Metrics(CollectorRegistry()))
    writer = CheckpointStore({}, write)
    await checkpointer.Checkpointer(
        partition, writer, publisher, 1, lambda *_: asyncio.sleep(0)
    ).finish()
    restored = Engine(0, table.open().rows(table))
    assert len(states) > 10
    assert (restored.offset + 1, restored.policy.hash) == (
        writer.last.mark.next,
        engine.policy.hash,
    )
    stored = [row for row in sorted(restored.rows(whole=True)) if row[0] not in ("m", "p")]
    assert stored == [row for row in states[restored.offset + 1] if row[0] != "m"]
