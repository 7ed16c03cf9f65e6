"""What a power cut leaves of an embedded log, and who waits for the disk."""

import asyncio
import errno
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from normstream import AsyncGate, Event, Gate, NormstreamError, Operator
from normstream.streams.embedded import group_commit as flushing

POLICY = {
    "normstream": 1,
    "default": "allow",
    "rules": [{"name": "wires", "tool": "wire", "then": "approve"}],
    "norms": [{"name": "cap", "use": "limit", "tool": "pay", "max": 50, "per": ["agent"]}],
}


class Disk:
    """Keeps the write-ahead log as it was when the last successful flush began."""

    def __init__(self, folder):
        self.log, self.flushes, self.error = folder / "log.db", 0, None
        self.is_ready = threading.Event()
        self.is_ready.set()
        Gate(POLICY, log=self.log).close()
        self._main, self._wal, self._sync = self.log.read_bytes(), b"", flushing._sync

    def sync(self, descriptor):
        if not os.path.samestat(os.fstat(descriptor), Path(f"{self.log}-wal").stat()):
            return
        written = Path(f"{self.log}-wal").read_bytes()
        assert self.is_ready.wait(30)
        if self.error:
            raise self.error
        self._sync(descriptor)
        self._wal, self.flushes = written, self.flushes + 1

    def after_a_power_cut(self):
        shutil.rmtree(folder := self.log.parent / "cut", ignore_errors=True)
        folder.mkdir()
        (folder / "log.db").write_bytes(self._main)
        (folder / "log.db-wal").write_bytes(self._wal)
        return Gate(log=folder / "log.db")


@pytest.fixture
def disk(tmp_path, monkeypatch):
    made = Disk(tmp_path)
    monkeypatch.setattr(flushing, "_sync", made.sync)
    yield made
    made.is_ready.set()


def call(tool, **fields):
    return Event(conversation="c", kind="tool_call", agent="a", tool=tool, **fields)


def charged(gate):
    return sum(budget.used for budget in Operator(gate).status(budgets=True)[0].budgets)


def wait_until(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.005)


def test_a_charge_and_an_own_id_are_on_disk_before_the_tool_runs(disk):
    def look():
        with disk.after_a_power_cut() as later:
            return charged(later), later.check(call("mail", id="m1", args={})).outcome

    with Gate(log=disk.log) as gate, gate.conversation("c", agent="a"):
        assert gate.tool("pay")(look)() == (1, None)
        with gate.call("m1"):
            assert gate.tool("mail")(look)() == (1, "unknown")


def test_other_events_wait_for_no_flush(disk):
    with Gate(log=disk.log) as gate, gate.conversation("c"):
        gate.tool("read")(lambda: "text")()
        assert gate.check(Event(conversation="c", kind="message", agent="a", content="hello"))
        assert disk.flushes == 0


@pytest.mark.parametrize("per", ["conversation", "agent"])
def test_a_call_that_adds_nothing_waits_only_for_charges_that_are_not_on_disk(disk, per):
    budget = {"name": "cost", "use": "limit", "sum": "usage.cost", "max": 5, "per": [per]}
    spend = {"conversation": "c", "kind": "message", "agent": "a", "usage": {"cost": 2}}
    policy = POLICY | {"norms": [budget]}
    with Gate(policy, log=disk.log, reset_budgets=True) as gate, gate.conversation("c", agent="a"):
        read = gate.tool("read")(lambda: "text")
        read()  # what the log held when it was opened may not be on disk
        before = disk.flushes
        read(), read()
        assert disk.flushes == before
        with Gate(log=disk.log) as other:
            assert other.check(Event(**spend))
            read(), read()
        assert disk.flushes == before + 1
        with disk.after_a_power_cut() as later:
            assert charged(later) == 2


def test_a_running_call_that_reserves_its_usual_cost_is_on_disk(disk):
    budget = {"name": "cost", "use": "limit", "tool": "ask", "sum": "usage.cost", "max": 5}
    with Gate(POLICY | {"norms": [budget]}, log=disk.log, reset_budgets=True) as gate:
        gate.admit(first := call("ask"))
        gate.report(first, "yes", usage={"cost": 1})
        assert all(gate.admit(call("ask")) for _ in range(4))
        with disk.after_a_power_cut() as later:
            assert "calls that are running" in later.check(call("ask")).reason


def test_an_approval_from_another_gate_is_used_once_whatever_happens(disk):
    with Gate(log=disk.log) as gate, Operator(log=disk.log) as other, ThreadPoolExecutor() as pool:
        admitted = pool.submit(gate.admit, wire := call("wire"))
        wait_until(other.approvals)
        other.approve(other.approvals()[0].id)
        assert admitted.result(30)
        with disk.after_a_power_cut() as later:
            assert later.check(wire).outcome == "unknown"


def test_operators_changes_and_denials_are_on_disk_when_they_return(disk):
    with Gate(log=disk.log) as gate:
        Operator(gate).deny(gate.check(call("wire")).approval)
        with disk.after_a_power_cut() as later:
            assert Operator(later).approvals() == []
        Operator(gate).halt("rogue")
        with disk.after_a_power_cut() as later:
            assert len(Operator(later).halts()) == 1


@pytest.mark.parametrize("gates", [1, 8])
def test_threads_and_gates_share_a_flush_and_hold_nobody_else_up(disk, gates, monkeypatch):
    monkeypatch.setattr(flushing, "_TURN_SECONDS", 60)
    opened, in_line, try_lock = (
        [Gate(log=disk.log) for _ in range(gates)],
        set(),
        flushing._try_lock,
    )
    monkeypatch.setattr(
        flushing, "_try_lock", lambda turns: in_line.add(threading.get_ident()) or try_lock(turns)
    )
    disk.is_ready.clear()
    with ThreadPoolExecutor(8) as pool:
        paying = [pool.submit(opened[number % gates].check, call("pay")) for number in range(8)]
        wait_until(lambda: charged(opened[0]) == 8 and len(in_line) == gates)
        assert opened[0].check(call("read"))
        assert not any(each.done() for each in paying)
        disk.is_ready.set()
        assert all(each.result(30) for each in paying)
    assert disk.flushes <= 2
    with disk.after_a_power_cut() as later:
        assert charged(later) == 8
    for gate in opened:
        gate.close()


async def test_the_event_loop_runs_on_while_tasks_share_a_flush(disk):
    disk.is_ready.clear()
    async with AsyncGate(log=disk.log) as gate:
        paying = asyncio.gather(*(gate.check(call("pay")) for _ in range(20)))
        await asyncio.sleep(0.01)
        assert (charged(gate), paying.done()) == (20, False)
        disk.is_ready.set()
        assert all(await paying)
    assert disk.flushes <= 2


def test_a_process_that_is_stuck_in_its_flush_stops_no_other(disk, monkeypatch):
    import fcntl

    monkeypatch.setattr(flushing, "_TURN_SECONDS", 0.05)
    with Path(f"{disk.log}-flush").open("w") as turns, Gate(log=disk.log) as gate:
        fcntl.flock(turns, fcntl.LOCK_EX)
        assert gate.check(call("pay"))
    assert disk.flushes == 1


def test_a_failed_flush_is_no_allow_and_no_charge(disk):
    disk.error = OSError(errno.EIO, "Input/output error")
    with Gate(log=disk.log) as gate:
        refused = gate.check(call("pay", id="p1"))
        assert not refused and "could not be flushed to disk" in refused.reason
        assert charged(gate) == 0
        with pytest.raises(NormstreamError, match="could not be flushed"):
            Operator(gate).halt("rogue")
        disk.error = None
        assert gate.admit(call("pay", id="p1"))
