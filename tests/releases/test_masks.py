"""Release 0.2.0's own client, consumer and executor never get a value that needs a mask."""

import json
import subprocess
import sys

import pytest

from normstream import Event, Gate
from tests.releases.test_upgrade import release  # noqa: F401
from tests.support.cluster import Workers

pytestmark = pytest.mark.programs
POLICY = """
normstream: 1
default: allow
norms:
  - {name: hide, use: pattern, sets: email, then: mask}
  - {name: trial, use: pattern, must_not_match: Paris, then: mask, mode: observe}
"""
OLD = """
import asyncio, json, sys
import normstream
from normstream import Blocked, Decisions, Event, Executor, Gate

assert "release" in normstream.__file__
where, seen = json.loads(sys.argv[1]), {"ran": [], "read": []}
call = {"conversation": "c", "kind": "tool_call", "agent": "a", "tool": "post"}
with Gate(**where) as gate:
    for id, to in ("new", "ann@corp.io"), ("own", "ann@corp.io"), ("trial", "Paris"):
        decision = gate.check(Event(**call, id=id, args={"to": to}))
        seen[id] = [decision.verdict, decision.findings[0].rule]
    try:
        gate.tool("read")(lambda: "ann@corp.io")()
    except Blocked as blocked:
        seen["result"] = blocked.ran
    gate.check(Event(**call, id="last", args={"to": "last"}))

async def consume():
    executor = Executor(**where)
    executor.tool("post")(lambda to: seen["ran"].append(to))
    running = asyncio.create_task(executor.run())
    async with Decisions(**where, start="earliest", tool="post") as decisions:
        async for record in decisions:
            seen["read"].append([record.event, record.verdict, record.input.args["to"]])
            if record.event == "last":
                break
    while "last" not in seen["ran"]:
        await asyncio.sleep(0.05)
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)

asyncio.run(consume())
print(json.dumps(seen))
"""


def test_programs_of_the_release_get_a_block_or_nothing(release, kafka, prefix, tmp_path):  # noqa: F811
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    where = {"kafka": kafka, "prefix": prefix}
    call = {"conversation": "c", "kind": "tool_call", "agent": "a", "tool": "post"}
    with Workers(kafka, prefix, policy, partitions=1, session=20), Gate(**where) as gate:
        assert gate.check(Event(**call, id="new", args={"to": "ann@corp.io"}, maskable=True)).masked
        assert gate.check(Event(**call, id="clean", args={"to": "nobody"}, maskable=True))
        command = [sys.executable, "-c", OLD, json.dumps(where)]
        done = subprocess.run(command, cwd=release, stdout=subprocess.PIPE, check=True, timeout=90)
    assert json.loads(done.stdout) == {
        "new": ["block", "hide"],
        "own": ["block", "hide"],
        "trial": ["allow", "trial"],
        "result": True,
        "ran": ["nobody", "Paris", "last"],
        "read": [
            ["clean", "allow", "nobody"],
            ["new", "block", "[email]"],
            ["own", "block", "[email]"],
            ["trial", "allow", "Paris"],
            ["last", "allow", "last"],
        ],
    }
