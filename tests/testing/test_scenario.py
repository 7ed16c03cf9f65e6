"""The harness with which users test a policy."""

from normstream.testing import Scenario

LEAK = {
    "name": "leak",
    "kind": "tool_result",
    "when": {"tenant": {"eq": "acme"}},
    "then": "block",
}


def test_a_result_belongs_to_its_own_call_where_two_tenants_use_one_id():
    with Scenario({"normstream": 1, "default": "allow", "rules": [LEAK]}) as run:
        calls = [run.call("clerk", "look_up", id="a", tenant=name) for name in ("acme", "bolt")]
        results = [run.result(call, "found") for call in calls]
    assert [(each.tenant, each.verdict) for each in results] == [
        ("acme", "block"),
        ("bolt", "allow"),
    ]
