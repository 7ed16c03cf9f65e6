"""One drill, from the first event to the checker's report."""

import asyncio
import logging
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

from drills import faults, shop, traffic
from drills.approval_checks import unclaimed_calls
from drills.checks import Checker
from drills.evidence import Evidence
from drills.stage import TIMEOUT
from tests.support.processes import run_normstream
from tests.support.topics import eventually

logger = logging.getLogger("drills")


def run(stage, *, count, events, rate, names=(), enough=None):
    """At least `events` at `rate` a second, and `count` faults, unless `enough` is set first."""
    started = time.monotonic()
    with stage:
        lanes = faults.plan(stage.seed, count, names)
        sent = _disturb(stage, lanes, events, rate, enough or Event())
        seconds = time.monotonic() - started
        listed = _wind_down(stage)
    logger.info("checking")
    evidence = Evidence().read(stage.cluster.address, stage.prefix, stage.partitions)
    where = {"archive": stage.archive, "anchor": stage.anchor}
    checker = Checker(evidence, stage.journal, seed=stage.seed, sent=sent, listed=listed, **where)
    return _report(stage, evidence, checker.problems()) | {"seconds under load": round(seconds)}


def _disturb(stage, lanes, events, rate, enough):
    started = time.monotonic()

    def follow(lane):
        chance = random.Random(f"{stage.seed}-{lane}")
        for due, fault in lanes[lane]:
            if enough.wait(max(started + due * events / rate - time.monotonic(), 0)):
                return
            stage.wait_out_lull()
            logger.info("%s", fault.name)
            began = time.time()
            try:
                fault.cause(stage, chance)
            except Exception as error:  # what has happened so far is still worth checking
                stage.journal.note("unmended", name=fault.name, error=repr(error)[:500])
            else:
                stage.journal.note("fault", name=fault.name, began=began, ended=time.time())

    def is_enough(sent):
        return all(each.done() for each in following) and (sent >= events or enough.is_set())

    with ThreadPoolExecutor(len(lanes) or 1) as pool:
        following = [pool.submit(follow, lane) for lane in lanes]
        try:
            return asyncio.run(traffic.send(stage, events, rate, is_enough))
        finally:
            enough.set()


def _wind_down(stage):
    """Lets all that is open come to its end. Returns the requests that are still listed."""
    logger.info("winding down")
    stage.settle()
    eventually(lambda: len(_approved_and_run(stage)) >= 3, "approved payments", TIMEOUT)
    # After one more transaction, the running publisher has aborted any that was left open.
    ended = len(stage.journal.read("aborted"))
    eventually(lambda: len(stage.journal.read("aborted")) > ended, "a transaction", TIMEOUT)
    for client in (*stage.agents, stage.publisher):
        client.stop()
    _wait_for_quiet(stage)
    for service in (stage.executor, stage.approver, *stage.servers):
        service.stop()
    _wait_for_quiet(stage)
    listed = stage.retry(stage.operator.approvals, "the requests for approval")[0]
    for service in (*stage.workers, stage.archiver):
        service.stop()
    where = ("--to", stage.archive, "--anchor", stage.anchor)
    last = run_normstream("archive", "run", *where, "--once", env=stage.env, timeout=3 * TIMEOUT)
    if last.returncode:
        raise RuntimeError(f"the last run of the archiver failed:\n{last.stderr[-2000:]}")
    return listed


def _approved_and_run(stage):
    """Without some, a short drill would say nothing about approvals."""
    answered = {note["job"] for note in stage.journal.read("voted") if note["approve"]}
    ran = (note for note in stage.journal.read("effect") if note["tool"] != shop.EXECUTED)
    return answered & {note["args"]["job"] for note in ran}


def _wait_for_quiet(stage):
    """Until nothing is listed, and only the probes that ask are added to the log."""

    def is_quiet():
        before = sum(status.offset for status in stage.settle())
        time.sleep(1)
        after = sum(status.offset for status in stage.settle())
        is_answering = stage.approver.process.running
        listed = is_answering and stage.retry(stage.operator.approvals, "the requests")[0]
        return after - before == stage.partitions and not listed

    with suppress(AssertionError):  # the checker says what is still open
        eventually(is_quiet, timeout=5 if stage.without else 60)


def _report(stage, evidence, problems):
    journal = stage.journal
    return {
        "seed": stage.seed,
        "kept": not any(problems.values()),
        "no recovery in time": journal.read("unmended"),
        "recovery that needed a lull": journal.read("lull"),
        "guarantees": {
            guarantee: {
                problem: {"count": len(examples), "first": examples[:3]}
                for problem, examples in found.items()
            }
            for guarantee, found in problems.items()
        },
        "faults": Counter(note["name"] for note in journal.read("fault")),
        "ended by themselves": Counter(note["name"] for note in journal.read("ended")),
        "events": len(evidence.events),
        "records": sum(map(len, evidence.gists.values())),
        "other records": {kind: len(each) for kind, each in evidence.others.items()},
        "decisions": evidence.counts,
        "transactions": {how: len(journal.read(how)) for how in ("committed", "aborted")},
        "odd records": len(evidence.odd),
        "decided again under a new policy": sum(
            len({each.policy for each in finals}) > 1 and finals[-1].repeat
            for finals in evidence.finals.values()
        ),
        "approved and never claimed": sum(1 for _ in unclaimed_calls(evidence)),
        "events through the service": sum(
            "identity" in each[0]["input"] for each in evidence.decisions.values()
        ),
        "side effects": Counter(note["tool"] for note in journal.read("effect")),
        "refusals heard": Counter(rule for n in journal.read("heard") for rule in n["rules"]),
    }
