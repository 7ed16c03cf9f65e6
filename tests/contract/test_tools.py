import asyncio
import dataclasses
import datetime
import decimal
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from normstream import AlreadyReleased, AsyncGate, Blocked, Decisions
from tests.support.consuming import take
from tests.support.leaks import without_ids


async def logged(deployment, conversation, count):
    async with Decisions(**deployment.where, start="earliest", conversation=conversation) as found:
        return await take(found, count)


def test_a_blocked_tool_does_not_run(gate, conversation):
    ran = []

    @gate.tool("refund", agent="support", wait=False)
    def refund(customer, amount=10):
        ran.append(amount)
        return "done"

    with gate.conversation(conversation):
        assert refund("cus_9", 75) == refund(customer="cus_9") == "done"
        with pytest.raises(Blocked, match="cannot be told"):
            refund("cus_9", "75")
        with pytest.raises(TypeError):
            refund("cus_9", 1, amount=2)
    assert ran == [75, 10]


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_async_tools_work_on_either_gate(deployment, gate, conversation, kind):
    async with deployment.gate(AsyncGate) as async_gate:
        guard = gate if kind == "sync" else async_gate

        @guard.tool
        async def read_rarely():
            await asyncio.sleep(0)
            return "page"

        async with guard.conversation(conversation):
            results = await asyncio.gather(
                *(read_rarely() for _ in range(4)), return_exceptions=True
            )
    assert sorted(type(result).__name__ for result in results) == ["Blocked"] * 2 + ["str"] * 2


async def test_rich_arguments_results_and_errors_reach_the_log(deployment, gate, conversation):
    @dataclasses.dataclass
    class Line:
        price: decimal.Decimal

    class Customer(pydantic.BaseModel):
        name: str

    class Shop:
        @gate.tool("read", ignore=["connection"])
        def read(self, connection, *lines, fail=False, **more):
            if fail:
                raise KeyError("no such order")
            return "x" * 3_000_000

    extras = {"day": datetime.date(2027, 1, 2), "blob": b"hi", "who": Customer(name="Ann")}
    with gate.conversation(conversation):
        assert len(Shop().read(object(), Line(decimal.Decimal("1.5")), **extras)) == 3_000_000
        with pytest.raises(KeyError):
            Shop().read(None, fail=True)
        with pytest.raises(Blocked, match="no JSON form"):
            Shop().read(None, object())
    first, cut, _, failed = (record.input for record in await logged(deployment, conversation, 4))
    expected = {"day": "2027-01-02", "blob": "hi", "who": {"name": "Ann"}, "fail": False}
    assert first.args == {"lines": [{"price": 1.5}], **expected}
    assert (cut.reply_to, cut.truncated) == (first.id, True)
    assert cut.content.endswith("3,000,000 characters in all]")
    assert failed.error == "KeyError: 'no such order'"


def test_a_blocked_result_or_error_does_not_reach_the_agent(gate, conversation):
    @gate.tool("read_record")
    def read(fail):
        if fail:
            raise ValueError("bad record 123-45-6789")
        return {"ssn": "123-45-6789"}

    for fail in (False, True):
        with gate.conversation(conversation), pytest.raises(Blocked) as raised:
            read(fail)
        assert raised.value.ran
        assert "6789" not in without_ids(repr(raised.value))
        assert raised.value.__cause__ is None


def test_an_id_releases_one_attempt(gate, conversation, call):
    ran = []

    @gate.tool("read", agent="support")
    def read():
        ran.append(1)

    def attempt(id):
        with gate.conversation(conversation), gate.call(id):
            try:
                read()
            except AlreadyReleased as released:
                return released.outcome
        return "ran"

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(attempt, ["once"] * 8)).count("ran") == 1
    assert (attempt("once"), ran) == ("ok", [1])
    gate.admit(call("read", {}, id="crashed"))
    assert (attempt("crashed"), ran) == ("unknown", [1])


def test_a_thread_that_lost_its_conversation_is_refused(gate, conversation):
    read = gate.tool("read")(lambda: "page")
    with gate.conversation(conversation), ThreadPoolExecutor(1) as pool:
        assert "doesn't inherit" in str(pool.submit(read).exception())


async def test_an_observing_gate_stops_nothing_and_records_what_it_would(deployment, conversation):
    with deployment.gate(mode="observe") as gate, gate.conversation(conversation):
        wipe = gate.tool("wipe")(lambda what=None: "wiped")
        assert wipe() == wipe(object()) == "wiped"
        assert gate.dropped == 1
    record, _ = await logged(deployment, conversation, 2)
    assert (record.verdict, record.would_be, record.purpose) == ("allow", "block", "observe")


def test_enforce_checks_input_and_output_and_records_each_run(gate, conversation):
    runs, heard = [], []

    @gate.enforce(agent="writer", on_run=runs.append)
    def write(prompt):
        heard.append(prompt)
        gate.record_usage(cost=0.1)
        gate.record_usage(cost=0.2, tokens=5)
        return "it is 123-45-6789" if prompt == "leak" else prompt.upper()

    with gate.conversation(conversation):
        assert write("hello") == "HELLO"
        for prompt in ("leak", "mine is 123-45-6789"):
            with pytest.raises(Blocked):
                write(prompt)
        with pytest.raises(AttributeError):
            write(None)
    assert heard == ["hello", "leak", None]
    assert [run.outcome for run in runs] == ["passed", "blocked", "blocked", "error"]
    assert (runs[0].version, runs[0].cost) == ("2.1", 0.3)
    assert runs[0].input_hash != runs[0].output_hash
    assert [finding.rule for finding in runs[2].violations] == ["no-ssn"]


async def test_wrap_awaits_an_async_agent_before_judging_it(gate, conversation):
    async def agent(prompt):
        gate.record_usage(cost=2)
        return "fine"

    with gate.conversation(conversation), pytest.raises(Blocked) as raised:
        await gate.wrap(agent, "writer")("hello")
    assert raised.value.decision.findings[0].rule == "costly"
