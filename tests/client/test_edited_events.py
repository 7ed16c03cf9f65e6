"""An event is frozen, but a caller can still edit its dicts and lists."""

from decimal import Decimal

import pytest

from normstream import AsyncGate, Blocked, Event, Gate
from normstream.schemas.decision import INVALID

KEY = "AKIA" + "Q3ZK7T2M4X6B5N2W"
POLICY = {
    "normstream": 1,
    "default": "allow",
    "rules": [
        {"name": "big", "tool": "refund", "when": {"args.amount": {"gt": 500}}, "then": "block"},
        {"name": "risky", "tool": "wire", "when": {"context.risk": {"gt": 0.5}}, "then": "block"},
    ],
    "norms": [{"name": "secrets", "use": "pattern"}],
}


@pytest.fixture
def gate():
    with Gate(POLICY, log=None) as opened:
        yield opened


def call(tool="post", **fields):
    return Event(conversation="c", kind="tool_call", agent="a", tool=tool, **fields)


@pytest.mark.parametrize(
    "value", [{KEY}, KEY.encode(), [{"deep": frozenset({KEY})}]], ids=["set", "bytes", "nested"]
)
@pytest.mark.parametrize("field", ["args", "content"])
async def test_a_secret_that_is_added_later_is_found(gate, field, value):
    def edited():
        kind = "tool_call" if field == "args" else "message"
        event = call(**{field: {"text": "hello"}}).model_copy(update={"kind": kind})
        getattr(event, field)["more"] = value
        return event

    assert gate.check(edited()).findings[0].rule == "secrets"
    with pytest.raises(Blocked, match="API key"):
        gate.admit(edited())
    async with AsyncGate(POLICY, log=None) as awaited:
        assert (await awaited.check(edited())).findings[0].rule == "secrets"
        with pytest.raises(Blocked, match="API key"):
            await awaited.admit(edited())


@pytest.mark.parametrize(("amount", "verdict"), [("500", "allow"), ("500.01", "block")])
def test_a_decimal_that_is_added_later_is_a_number(gate, amount, verdict):
    event = call("refund", args={})
    event.args["amount"] = Decimal(amount)
    assert gate.check(event).verdict == verdict


def test_a_nan_in_the_context_passes_no_bound(gate):
    event = call("wire", context={"risk": 0.1})
    event.context["risk"] = float("nan")
    assert not gate.check(event)


@pytest.mark.parametrize(
    ("field", "key", "value"),
    [("args", "db", object()), ("usage", "cost", -5), ("cites", 0, 7), ("context", "db", object())],
    ids=["args", "usage", "cites", "context"],
)
def test_an_edit_that_makes_no_event_is_blocked(gate, field, key, value):
    event = call(args={}, usage={"cost": 1}, cites=["e"], context={})
    getattr(event, field)[key] = value
    decision = gate.check(event)
    assert (decision.verdict, decision.findings[0].rule) == ("block", INVALID)
    assert repr(field) in decision.reason
    with pytest.raises(Blocked, match=field):
        gate.admit(event)
    with Gate(POLICY, log=None, mode="observe") as observing:
        assert observing.check(event) and observing.dropped == 1


def test_a_result_is_checked_whatever_the_tool_did_to_its_arguments(gate):
    gate.admit(event := call(args={"text": "hello"}))
    event.args["connection"] = object()
    with pytest.raises(Blocked, match="API key"):
        gate.report(event, KEY)
