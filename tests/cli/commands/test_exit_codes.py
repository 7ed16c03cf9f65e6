import json

import pytest

from tests.support.policy_files import run, write

POLICY = """
    normstream: 1
    default: block
    rules:
      - {name: reads, tool: read, then: allow}
      - {name: ask, tool: pay, then: approve}
"""


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize("command", ["explain", "replay"])
@pytest.mark.parametrize(("tool", "codes"), [("read", "000"), ("pay", "001"), ("wipe", "011")])
def test_a_script_can_ask_for_a_verdict_as_the_exit_code(tmp_path, mode, command, tool, codes):
    policy = write(tmp_path, f"{POLICY}    mode: {mode}\n")
    event = {"conversation": "c", "kind": "tool_call", "agent": "a", "tool": tool}
    events = write(tmp_path, json.dumps(event), "events.jsonl")
    asked = [(), ("--fail-on", "block"), ("--fail-on", "pending")]
    assert "".join(str(run(command, policy, events, *each).exit_code) for each in asked) == codes
