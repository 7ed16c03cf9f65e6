import json

import pytest

from normstream import Held, Operator
from normstream.client.operator import Refused


def test_a_grant_lets_a_tool_run_again_until_it_is_revoked(
    deployment, gate, conversation, request_for, meanwhile
):
    def approve():
        deployment.cli("approvals", "approve", request_for().id, "--grant", "call", "--for", "1h")

    build = gate.tool("build", agent="coder")(lambda target: f"built {target}")
    impatient = gate.tool("build", agent="coder", wait=False)(lambda target: "ran")
    meanwhile(approve)
    with gate.conversation(conversation):
        assert build("docs") == "built docs"
        assert impatient("docs") == "ran"
        assert '{"target":"docs"}' in deployment.cli("grants", "list", conversation).stdout
        grant = json.loads(deployment.cli("grants", "list", conversation, "--json").stdout)
        assert deployment.cli("grants", "revoke", grant["id"]).stdout == "Revoked.\n"
        with pytest.raises(Held):
            impatient("docs")


def test_an_approvers_own_key_makes_and_revokes_a_grant(deployment, gate, operator, call):
    key = operator._host.keyring().approver_key("bo")
    held = gate.check(call("build"))
    with Operator(**deployment.where, key=key) as bo:
        assert bo.approve(held.approval, grant="call") == "allow"
        assert gate.check(call("build")).allowed
        [grant] = bo.grants(held.conversation)
        bo.revoke(grant.id)
        with pytest.raises(Refused, match="no such grant"):
            bo.revoke(grant.id)
    assert gate.check(call("build")).verdict == "pending"
