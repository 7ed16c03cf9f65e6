"""The clients, one to a process: `python -m drills.actors ROLE FOLDER SEED SLOT SKEW`.

They use the public API alone. A tool's side effect is a line in the journal.
"""

import asyncio
import logging
import os
import random
import signal
import sys
import time
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime

import confluent_kafka

from drills import publisher, shop
from drills.journal import Journal
from normstream import AsyncGate, Blocked, Event, Executor, NormstreamError, Operator

_JOBS_A_SECOND = 8
_AT_ONCE = 60
_AGAIN = "-again"
_THINKING = 4  # seconds before a request is answered, so that faults find some open
_RETRIED = 30  # jobs that a new agent takes up again, since it can't know which of them ran


def _log():
    return {"kafka": os.environ["NORMSTREAM_KAFKA"], "prefix": os.environ["NORMSTREAM_PREFIX"]}


def _effect(journal, tool):
    async def run(**args):
        journal.note("effect", tool=tool, args=args)
        await asyncio.sleep(0.05)  # so that a kill can fall between the effect and its report
        return "done"

    return run


async def _attempt(gate, journal, job):
    heard = None
    if job.tool == shop.EXECUTED:
        fields = job._asdict() | {"time": datetime.fromtimestamp(time.time(), UTC)}
        heard = await gate.check(Event(kind="tool_call", agent="clerk", **fields))
    else:
        wait = job.tool != shop.ABANDONED and 20
        tool = gate.tool(job.tool, agent="clerk", wait=wait)(_effect(journal, job.tool))
        try:
            with gate.conversation(job.conversation, tenant=job.tenant), gate.call(job.id):
                await tool(**job.args)
        except Blocked as blocked:
            heard = blocked.decision
    if heard is not None:
        rules = [finding.rule for finding in heard.findings]
        about = heard.model_dump(include={"conversation", "event", "verdict", "policy"})
        journal.note("heard", rules=rules, **about)
        is_denied = any(not each.approve for each in heard.signoffs or ())
        if is_denied and shop.needs_approval(job.args) and not job.id.endswith(_AGAIN):
            # As a model might: the same call, under a new id.
            await _attempt(gate, journal, job._replace(id=job.id + _AGAIN))


async def agent(journal, seed, slot):
    """Agents split the jobs between them, and race for some of each other's."""
    begun = [note["job"] for note in journal.read("begun")]
    number = max(max(begun, default=0) - _RETRIED, 0)
    chance, attempts = random.Random(f"{seed}-{slot}-{number}"), set()
    hosts = [{"url": url} for url in os.environ.get("DRILL_SERVERS", "").split()] or [_log()]
    async with AsyncExitStack() as stack:
        patient = [await stack.enter_async_context(AsyncGate(**host)) for host in hosts]
        # A hasty gate gives up on calls that are under way.
        hasty = [await stack.enter_async_context(AsyncGate(**hosts[0], timeout=0.004))]
        while True:
            await asyncio.sleep(chance.expovariate(2 * _JOBS_A_SECOND))
            if len(attempts) >= _AT_ONCE:
                continue
            number += 1
            if number % 2 == slot or chance.random() < 0.3:
                journal.note("begun", job=number)
                two = chance.choices(patient, k=2)
                gates = chance.choices([two[:1], two, hasty], [6, 3, 1])[0]
                job = shop.job(seed, number)
                for gate in two if shop.needs_approval(job.args) else gates:
                    task = asyncio.create_task(_attempt(gate, journal, job))
                    attempts.add(task)
                    task.add_done_callback(attempts.discard)


async def executor(journal, seed, slot):
    runner = Executor(**_log())
    runner.tool(shop.EXECUTED)(_effect(journal, shop.EXECUTED))
    await runner.run()


async def approver(journal, seed, slot):
    """Answers as both people, and sends each answer twice."""

    def answer(operator, request):
        job = request.event.args["job"]
        approve = job % 5 > 0
        for name in shop.APPROVERS * 2:
            with suppress(NormstreamError):
                (operator.approve if approve else operator.deny)(request.id, by=name)
                journal.note("voted", approval=request.id, job=job, by=name, approve=approve)

    with Operator(**_log()) as operator:
        while True:
            with suppress(NormstreamError):
                listed = await asyncio.to_thread(operator.approvals)
                due = [each for each in listed if each.asked.timestamp() + _THINKING < time.time()]
                await asyncio.gather(*(asyncio.to_thread(answer, operator, each) for each in due))
            await asyncio.sleep(1)


def _skew_clock(seconds):
    """The wall clock, and with it the times of this process's events and Kafka records."""
    true_time = time.time
    time.time = lambda: true_time() + seconds

    class Producer(confluent_kafka.Producer):
        def produce(self, *record, **options):
            super().produce(*record, **options, timestamp=int(time.time() * 1000))

    confluent_kafka.Producer = Producer  # before the gate's first use imports it


async def _until_stopped(work):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    with suppress(asyncio.CancelledError):
        await work


def main(role, folder, seed, slot, skew):
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(name)s %(message)s")
    if role == "publisher":  # its slot is the number of partitions
        return publisher.publish(Journal(folder), int(seed), int(slot))
    _skew_clock(int(skew))
    act = {"agent": agent, "executor": executor, "approver": approver}[role]
    return asyncio.run(_until_stopped(act(Journal(folder), int(seed), int(slot))))


if __name__ == "__main__":
    main(*sys.argv[1:])
