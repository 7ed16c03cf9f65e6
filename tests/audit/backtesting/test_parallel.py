import asyncio
import gc
import json
import logging
import random
import subprocess
import sys

import pytest
from click.testing import CliRunner

from normstream import NormstreamError
from normstream.audit import backtest
from normstream.audit.backtesting import child, parallel
from normstream.cli import main
from normstream.evaluators.norm import Norm
from normstream.schemas.json_values import encode
from normstream.schemas.records import Cancel
from tests.support.archives import DAY, REFUNDS, policy

BIG, CAP = REFUNDS["rules"][0], REFUNDS["norms"][0]
THRICE = {"name": "thrice", "use": "limit", "tool": "refund", "max": 3, "then": "block"}
HUGE = {"name": "huge", "tool": "refund", "when": {"args.amount": {"gt": 640}}, "then": "halt"}
IBAN = "GB29NWBK60161331926819"


def busy_day(log):
    """Interleaved conversations that share limits, with votes, timeouts, cancels and halts."""
    choose, held = random.Random(3), []
    for number in range(400):
        about = {
            "conversation": f"c{number // 40 + choose.randrange(12)}",
            "tenant": choose.choice([None, None, "acme"]),
        }
        customer, roll = f"cus_{choose.randrange(12)}", choose.random()
        if roll < 0.6:
            decision = log.refund(choose.randrange(10, 660), customer, purpose="run", **about)
            if decision.verdict == "pending":
                held.append(decision.approval)
            elif roll < 0.1:
                log.post(Cancel(event=decision.event, **about))
        elif roll < 0.8 and held:
            answer = log.operator.approve if roll < 0.75 else log.operator.deny
            answer(held.pop(choose.randrange(len(held))))
        else:
            log.say(f"Pay {IBAN}" if roll > 0.98 else "Hello", **about)
        if number % 130 == 129:
            log.now, held = log.now + DAY / 2, []
        if number in (200, 210):
            (log.operator.halt if number == 200 else log.operator.resume)(agent="ann")
    return log.write()


# A program of its own, since only one with a single thread is forked.
FORKING = """
import sys
from normstream.audit import backtest
from normstream.audit.backtesting import child, journal, runner
from normstream.schemas.json_values import encode

if sys.platform == "linux":
    del child._spawn
runner._EVICT_EVERY, journal._MOST_UNAPPLIED = 7, 2
print("printed once")
print(encode(backtest(*sys.argv[1:], processes=3)).decode())
"""


def test_several_processes_give_the_result_of_one(open_log, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(child, "can_fork", lambda: False)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    archive = busy_day(open_log())
    (tmp_path / "banned.txt").write_text("cus_7\n")
    banned = {"name": "banned", "when": {"args.customer": {"in": {"list": "b"}}}, "then": "block"}
    new = policy(rules=[HUGE, banned, BIG], norms=[CAP | {"max": 1300}, THRICE])
    (file := tmp_path / "new.json").write_text(json.dumps(new | {"lists": {"b": "banned.txt"}}))
    alone = backtest(file, archive, processes=1)
    assert {"cap", "thrice", "huge", "banned"} <= {change.rule for change in alone.changes}
    assert 0 < alone.counterfactual < alone.events
    caplog.clear()
    with caplog.at_level(logging.WARNING):
        assert encode(backtest(file, archive, processes=3)) == encode(alone)
    assert not caplog.records
    forked = subprocess.run([sys.executable, "-c", FORKING, file, archive], capture_output=True)
    assert (forked.stdout.splitlines(), forked.stderr) == ([b"printed once", encode(alone)], b"")


# Its forked shard is sent a SIGTERM. Then it backtests in a pool's worker, which may not fork.
SIGNALLED = """
import asyncio, multiprocessing, os, signal, sys
from normstream.audit import backtest
from normstream.audit.backtesting import child, parallel

def terminated(*order, run_shard=parallel.run_shard):
    os.kill(os.getpid(), signal.SIGTERM)
    return run_shard(*order)

async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print, "told to stop")
    print(backtest(*sys.argv[1:], processes=2).same)
    await asyncio.sleep(0.01)

if sys.platform == "linux":
    parallel.run_shard = terminated
asyncio.run(main())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(child.can_fork))
"""


def test_a_signal_to_a_shard_does_not_reach_the_caller(open_log, tmp_path):
    log = open_log()
    log.refund(300)
    (file := tmp_path / "same.json").write_text(json.dumps(REFUNDS))
    ran = subprocess.run([sys.executable, "-c", SIGNALLED, file, log.write()], capture_output=True)
    assert ran.stdout.split() == [b"1", b"False"]
    assert (b"ended with status -15" in ran.stderr) == (sys.platform == "linux")


def test_backtests_that_overlap_leave_the_garbage_collector_as_it_was():
    usual, first, second = gc.get_threshold(), parallel._less_gc(), parallel._less_gc()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
    assert gc.get_threshold() == usual


def test_a_backtest_that_runs_models_in_an_event_loop_says_what_to_do(open_log):
    archive = open_log().write()

    async def main():
        with pytest.raises(NormstreamError, match="to_thread"):
            backtest(REFUNDS, archive, run_models=True)
        return await asyncio.to_thread(backtest, REFUNDS, archive, run_models=True)

    assert asyncio.run(main()).events == 0


def test_a_bound_on_all_conversations_together_is_applied_in_one_process(open_log, caplog):
    log = open_log()
    for number in range(16):
        log.refund(600, f"cus_{number}", conversation=f"c{number}")
    tested = backtest(REFUNDS | {"retention": {"max_waiting": 12}}, log.write(), processes=2)
    assert tested == backtest(
        REFUNDS | {"retention": {"max_waiting": 12}}, log.archive, processes=1
    )
    assert tested.changed + tested.unknown and "max_waiting may be reached" in caplog.text


def test_a_norm_that_another_process_cannot_import_runs_in_this_one(open_log, monkeypatch, caplog):
    class Quiet(Norm):
        def check(self, step, state):
            return None

    monkeypatch.setattr(child, "can_fork", lambda: False)
    monkeypatch.setattr(sys.modules["__main__"], "Quiet", Quiet, raising=False)
    log = open_log()
    for number in range(6):
        log.refund(300, conversation=f"c{number}")
    new = policy(norms=[CAP, {"name": "quiet", "use": "__main__:Quiet"}])
    assert backtest(new, log.write(), processes=2).same == 6
    assert "starts again in one process" in caplog.text and "Quiet" in caplog.text


def test_only_a_large_archive_gets_a_process_for_each_core(open_log, monkeypatch, tmp_path):
    log, counts = open_log(), []
    for _ in range(9):
        log.say("hello")
    monkeypatch.setattr(parallel, "_run_shards", lambda *order: counts.append(order[-1]))
    monkeypatch.setattr(parallel.os, "sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr(parallel.os, "cpu_count", lambda: 4)
    monkeypatch.setattr(parallel, "_CPU_QUOTA", quota := tmp_path / "cpu.max")
    assert backtest(REFUNDS, log.write()).same == 9
    monkeypatch.setattr(parallel, "_RECORDS_PER_FORK", 1)
    monkeypatch.setattr(parallel, "_RECORDS_PER_SPAWN", 1)
    for text in ("max 100000", "150000 100000"):
        quota.write_text(text)
        backtest(REFUNDS, log.archive)
    assert counts == [4, 2]


def test_the_number_of_processes_is_checked():
    with pytest.raises(NormstreamError, match="processes is a whole number"):
        backtest(REFUNDS, "nowhere", processes=0)
    result = CliRunner().invoke(main, ["audit", "backtest", "p", "a", "--processes", "0"])
    assert result.exit_code == 2 and "--processes" in result.output
