"""Values and functions that real programs pass, and what a newcomer reads when they are wrong."""

import ipaddress
from collections import deque
from decimal import Decimal
from functools import partial

import numpy
import pytest
from pydantic import SecretStr, ValidationError

from normstream import AlreadyReleased, Blocked, Event, Gate, Held, NormstreamError, Operator
from normstream.client.event_factory import result_of
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import serialize
from normstream.schemas.wire import read_record

POLICY = {
    "normstream": 1,
    "default": "allow",
    "results": {"order": {"tool": "order"}},
    "rules": [
        {"name": "big", "tool": "refund", "when": {"args.amount": {"gt": 500}}, "then": "block"},
        {"name": "ask", "tool": "wire", "then": "approve"},
        {"name": "old", "tool": "legacy", "then": "warn"},
        {"name": "unpaid", "tool": "ship", "when": {"results.order.paid": False}, "then": "block"},
        {
            "name": "leak",
            "kind": ["message", "tool_result"],
            "agent": "spy",
            "when": {"content": {"contains": "secret"}},
            "then": "block",
        },
    ],
}


@pytest.fixture
def gate():
    with Gate(POLICY, log=None) as opened:
        yield opened


def call(tool="refund", **fields):
    return Event(conversation="c", kind="tool_call", agent="a", tool=tool, **fields)


def test_nothing_that_a_log_could_not_give_back_gets_into_it(tmp_path):
    with pytest.raises(InvalidRecord, match="'tenant' must be a string, not int"):
        Gate(POLICY, log=tmp_path / "log.db", tenant=7)
    with Gate(POLICY, log=tmp_path / "log.db") as gate:
        with pytest.raises(InvalidRecord, match="'tenant' must be a string"):
            gate.conversation("c", tenant=7)
        with pytest.raises(InvalidRecord, match="'context': in 'db'"):
            gate.call(context={"db": object()})
    with pytest.raises(ValidationError, match="'to' must be a string"):
        call().model_copy(update={"to": 7})


def test_an_observing_gate_does_without_what_is_invalid(caplog):
    with Gate(POLICY, log=None, mode="observe") as gate, gate.conversation("c", tenant=7):
        assert gate.check(call(args={"amount": 900})).would_be == "block"
    assert "'tenant' must be a string" in caplog.text


def test_a_nan_passes_no_bound_however_it_got_into_the_event(gate):
    assert not gate.check(call().model_copy(update={"args": {"amount": float("nan")}}))
    changed = call(args={"amount": 1})
    changed.args["amount"] = float("nan")
    assert not gate.check(changed)


@pytest.mark.parametrize("amount", ["1" + "0" * 400, "Infinity", "NaN", "-1"])
def test_impossible_usage_is_an_invalid_record(amount):
    data = f'{{"conversation":"c","kind":"message","agent":"a","usage":{{"cost":{amount}}}}}'
    with pytest.raises(InvalidRecord, match=r"usage\.cost"):
        read_record(data.encode(), "e")


def test_a_bad_event_says_what_to_write_and_quotes_no_content():
    with pytest.raises(ValidationError) as raised:
        Event(conversation="", kind="toolcall", agnet="a", args={"key": SecretStr("hunter2")})
    said = str(raised.value)
    assert "did you mean 'tool_call'" in said and "did you mean 'agent'" in said
    assert "'conversation' is empty" in said and "in 'key', the type SecretStr" in said
    assert "hunter2" not in said and "pydantic.dev" not in said


def test_arrays_addresses_and_queues_have_a_json_form():
    args = {"a": numpy.arange(2), "b": numpy.bool_(True), "c": deque([1]), "d": {1: 2}.keys()}
    assert call(args=args).args == {"a": [0, 1], "b": True, "c": [1], "d": [1]}
    assert call(args={"host": ipaddress.ip_address("::1")}).args == {"host": "::1"}


@pytest.mark.parametrize("value", [SecretStr("hunter2"), Decimal("NaN"), 10**5000], ids=type)
def test_an_unusable_argument_is_named(gate, value):
    with pytest.raises(Blocked, match=r"in 'key', .*`ignore`"):
        gate.tool("read")(lambda path, key: pytest.fail("it ran"))("/", value)


def test_one_odd_part_of_a_result_leaves_the_rest_readable(gate):
    gate.tool("order")(lambda: {"paid": True, "row": object()})()
    assert gate.tool("ship")(lambda: "shipped")() == "shipped"


def test_an_error_that_cannot_be_shown_is_reported_and_raised(gate):
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    @gate.tool
    def fail():
        raise Mute

    with gate.call("once"):
        with pytest.raises(Mute):
            fail()
        with pytest.raises(AlreadyReleased, match="outcome: error"):
            fail()


def test_a_partial_function_has_the_name_that_rules_know(gate):
    def refund(amount, customer):
        pytest.fail("it ran")

    with pytest.raises(Blocked, match="over 500"):
        gate.tool(partial(refund, customer="cus_9"))(900)


def test_a_misspelled_ignore_does_not_put_the_secret_in_the_log(gate):
    with pytest.raises(TypeError, match="did you mean 'password'"):
        gate.tool("login", ignore=["pasword"])(lambda password: None)
    assert gate.wrap(lambda text, db: text, "bot", ignore="db")("hi", object()) == "hi"


@pytest.mark.parametrize("lazily", [iter, partial(map, str), lambda words: (w for w in words)])
def test_a_lazy_result_is_read_before_it_is_returned(gate, lazily):
    for guarded in (gate.tool("read", agent="spy"), gate.enforce("spy")):
        with pytest.raises(Blocked, match="leak"):
            guarded(lambda question: lazily(["secret"]))("tell me")


async def test_what_an_async_function_leaves_for_later_is_not_passed_unread(gate):
    async def stream():
        yield "secret"

    async def secret():
        return "secret"

    @gate.tool(agent="spy")
    async def read(kind):
        return stream() if kind == "stream" else secret()

    with pytest.raises(TypeError, match="can't be withheld"):
        await read("stream")
    with pytest.raises(Blocked, match="leak"):
        await read("coroutine")


def test_an_id_outlasts_inner_blocks_that_name_none(gate):
    ran = []
    pay = gate.tool("pay")(lambda: ran.append(1))
    with gate.conversation("outer"), gate.call("once"), gate.conversation("inner"):
        with gate.call(context={"env": "live"}):
            pay()
        with gate.call(context={"env": "live"}), pytest.raises(AlreadyReleased):
            pay()
    assert ran == [1]


def test_the_caller_of_a_tool_is_told_of_a_warning(gate, caplog):
    gate.tool("legacy")(lambda: None)()
    assert "call to legacy in default: the rule 'old' warns" in caplog.text


def test_a_held_call_says_how_to_answer_and_to_resume(tmp_path, caplog):
    with Gate(POLICY, log=tmp_path / "log.db") as gate, pytest.raises(Held) as raised:
        gate.tool("wire", wait=0.01)(lambda: None)()
    held = raised.value.decision
    assert f"approvals approve {held.approval} --log {tmp_path / 'log.db'}" in caplog.text
    assert f"gate.call({held.event!r})" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda gate: gate.check({"kind": "message"}), "expected an Event"),
        (lambda gate: gate.tool("pay", wait="5m")(print), "number of seconds"),
        (lambda gate: Gate(POLICY, log=None, timeout="5s"), "number of seconds"),
        (lambda gate: Gate(POLICY, log=":memory:"), "log=None"),
        (lambda gate: gate.wrap(lambda: gate.record_usage(token=1), "a")(), "'tokens'"),
        (lambda gate: Operator("gate.db"), r"Operator\(log='gate.db'\)"),
        (lambda gate: Operator(gate).halt(""), "'conversation' is empty"),
        (lambda gate: Operator(gate).approve(gate.check(call("wire"))), "request's id"),
    ],
)
def test_a_mistake_is_named(gate, mistake, said):
    with pytest.raises((NormstreamError, TypeError), match=said):
        mistake(gate)


def test_methods_of_every_kind_are_guarded(gate):
    class Shop:
        @gate.tool("refund")
        def own(self, amount):
            return amount

        @gate.tool("refund")
        @staticmethod
        def static(amount):
            return amount

        @gate.tool("refund")
        @classmethod
        def shared(cls, amount):
            return amount

    for method in (Shop().own, Shop().static, Shop.shared):
        assert method(5) == 5
        with pytest.raises(Blocked, match="over 500"):
            method(900)


@pytest.mark.parametrize(
    "beside", [1.5, None, float("nan"), Decimal("2.5"), (1, 2), {"z": [], "b": True}, b"raw", 2**70]
)
def test_a_long_text_changes_nothing_about_the_values_beside_it(beside):
    given = {"text": "é" * 5000, "beside": [beside]}
    short, long = call(args=given | {"text": ""}).args, call(args=given).args
    given["beside"].clear()
    assert repr(long | {"text": ""}) == repr(short)


@pytest.mark.parametrize("text", ["", "x" * 5000])
def test_the_deepest_value_is_taken_and_one_level_more_is_refused(text):
    value = [text]
    for _ in range(62):
        value = {"in": value}
    assert call(args=value).args == value
    with pytest.raises(ValidationError, match="nested more than 64"):
        call(args={"in": value})


@pytest.mark.parametrize("content", ["plain", "é", "lone \ud800", {"b": (1,), "a": b"x"}, object()])
def test_a_result_made_without_validation_is_a_valid_event(content):
    made = result_of(call(context={"user": "ann"}), content, KeyError("\ud800"), {"duration": 1})
    assert made == Event(**made.model_dump(exclude_unset=True))
    assert read_record(serialize(made)[1], "")[0] == made


def test_a_report_with_a_negative_cost_is_refused(gate):
    gate.admit(made := call(args={"amount": 1}))
    with pytest.raises(ValidationError, match="usage"):
        gate.report(made, "done", usage={"cost": -1})
