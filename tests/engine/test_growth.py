"""An event's work doesn't grow with the halts and grants that have no bearing on it."""

from unittest.mock import patch

from normstream.engine import halts
from normstream.engine.state.store import Store
from normstream.testing import Scenario


def test_an_agent_is_compared_with_each_halt_once():
    with (
        Scenario({"default": "allow"}) as scenario,
        patch.object(halts, "names_agent", wraps=halts.names_agent) as compare,
    ):
        for number in range(20):
            scenario.operator.halt(agent=f"squad{number}-*")
        assert all(scenario.call("clerk", "pay").allowed for _ in range(20))
        assert compare.call_count == 20
        scenario.operator.halt(agent="cl*")
        assert scenario.call("clerk", "pay").verdict == "block"


def test_a_denial_reads_no_grant_for_another_call():
    rule = {"name": "ask", "then": "approve", "approval": {"grant": "call"}}

    def reads(grants):
        with Scenario({"default": "allow", "rules": [rule]}) as scenario:
            for number in range(grants):
                scenario.approve(scenario.call("bot", "pay", {"to": number}), grant="call")
            held = scenario.call("bot", "pay", {"to": "eve"})
            with patch.object(Store, "get", autospec=True, side_effect=Store.get) as get:
                assert scenario.deny(held).verdict == "block"
        # Only the grants count, since a background thread may read the other stores meanwhile.
        return sum(each.args[0].prefix == "g" for each in get.call_args_list)

    assert reads(20) == reads(2)
