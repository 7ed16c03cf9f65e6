"""What the person on call is told: where evidence is, who halted, and what an approval faces."""

import time


def test_a_shared_limit_names_the_conversations_that_used_it(gate, operator, call, conversation):
    args, places = {"customer": conversation, "amount": 45}, [f"{conversation}-{n}" for n in "abc"]
    *_, last = (gate.check(call("spend", args, id="e1", conversation=each)) for each in places)
    (finding,) = last.findings
    assert (finding.evidence, finding.conversations) == (["e1", "e1"], places[:2])
    budgets = (budget for status in operator.status(budgets=True) for budget in status.budgets)
    assert [each.conversations for each in budgets if each.key == conversation] == [places[:2]]


def test_a_halted_agent_is_a_glob_of_any_case(gate, operator, call):
    for typed in ("Billing", "bill*"):
        operator.halt(agent=typed)
        assert [gate.check(call("read", agent=a)).allowed for a in ("billing", "b")] == [
            False,
            True,
        ]
        operator.resume(agent=typed)
        assert gate.check(call("read", agent="billing"))


def test_a_halt_keeps_every_order_and_its_resume(gate, operator, call, conversation):
    def histories():
        return [each for each in operator.halt_histories() if each.conversation == conversation]

    gate.check(call("wipe"))
    operator.halt(conversation, note="looks like fraud")
    operator.halt(conversation, note="me too", by="bo")
    assert "by ann: looks like fraud; by bo: me too" in gate.check(call("read")).reason
    (halted,) = histories()
    assert [order.by for order in halted.orders] == ["'never-wipe'", "ann", "bo"]
    assert (halted.resumed, abs(halted.orders[1].time - time.time()) < 300) == (None, True)
    operator.resume(conversation, note="false alarm", by="cy")
    (over,) = histories()
    assert (over.orders, over.resumed.by, over.resumed.note) == (halted.orders, "cy", "false alarm")
