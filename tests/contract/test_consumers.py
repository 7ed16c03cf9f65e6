import asyncio
import contextlib
import json

from normstream import AsyncGate, Decisions, Executor
from tests.support.consuming import take
from tests.support.processes import run_normstream


@contextlib.asynccontextmanager
async def running(*executors):
    tasks = [asyncio.create_task(executor.run()) for executor in executors]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for result in await asyncio.gather(*tasks, return_exceptions=True):
            assert isinstance(result, asyncio.CancelledError), result


async def test_a_supervisor_hears_its_own_escalations_from_now_on(deployment, gate, call):
    earlier = gate.check(call("discount"))
    # On Kafka a reply comes before its decision is published, so wait until that is in the past.
    history = Decisions(**deployment.where, start="earliest", conversation=earlier.conversation)
    async with history:
        await take(history, 1)
    async with Decisions(**deployment.where, to="supervisor") as decisions:
        gate.check(call("read"))
        escalated = gate.check(call("discount", {"percent": 40}))
        (record,) = await take(decisions, 1)
    assert (record.event, record.input.args) == (escalated.event, {"percent": 40})


async def test_a_group_goes_on_with_what_it_had_not_handled(deployment, gate, call, conversation):
    for id in "abcd":
        gate.check(call("read", id=id))
    seen = []
    for count in (3, 2):
        async with Decisions(
            **deployment.where, group=conversation, conversation=conversation
        ) as d:
            seen.append([record.event for record in await take(d, count)])
    assert seen == [["a", "b", "c"], ["c", "d"]]


async def test_executors_run_only_finally_allowed_intents_and_each_once(
    deployment, operator, call, conversation
):
    ran, executions = [], asyncio.Queue()

    def executor(group):
        # Other tests run this tool themselves.
        made = Executor(
            **deployment.where, group=group, on_execution=executions.put_nowait, exclusive=False
        )

        @made.tool("refund")
        async def refund(amount, marker=None):
            if marker == conversation:
                ran.append(amount)
            return 100 // amount

        return made

    async def ours(count):
        found = []
        async with asyncio.timeout(60):
            while len(found) < count:
                execution = await executions.get()
                if execution.call.conversation == conversation:
                    found.append((execution.call.id, execution.outcome, execution.ran))
        return found

    def intent(id, amount):
        return call("refund", {"amount": amount, "marker": conversation}, id=id)

    async with deployment.gate(AsyncGate) as gate:
        await gate.admit(intent("run by its publisher", 1))
        await gate.check(intent("claimed by one that crashed", 2))
        await gate.admit(intent("claimed by one that crashed", 2))
        await gate.check(intent("fails", 0))
        await gate.check(intent("plain", 5))
        denied = await gate.check(intent("denied", 800))
        held = await gate.check(intent("approved", 900))
    await asyncio.to_thread(operator.deny, denied.approval)
    await asyncio.to_thread(operator.approve, held.approval)
    async with running(executor(conversation)):
        assert await ours(4) == [
            ("claimed by one that crashed", "unknown", False),
            ("fails", "error", True),
            ("plain", "ok", True),
            ("approved", "ok", True),
        ]
    async with running(executor(f"{conversation}-redelivered")):
        assert [here for _, _, here in await ours(4)] == [False] * 4
    assert ran == [0, 5, 900]


def test_tail_filters_and_redacts(deployment, gate, call, conversation):
    gate.check(call("read"))
    gate.check(call("login\N{BLACK STAR}", {"password": "hunter2", "note": "\x1b[2J"}))
    words = ["tail", *deployment.flags, "--from-start", "-n", "1", "--conversation", conversation]
    text = run_normstream(*words, "--verdict", "block").stdout
    assert ("calls login★" in text, "hunter2" in text, "\x1b" in text) == (True, False, False)
    assert json.loads(run_normstream(*words, "--json").stdout)["input"]["tool"] == "read"
