"""What `normstream mcp` adds to a request over stdio, beside the last release.

    python -m benchmarks.mcp_proxy

Each proxy has a log on disk, and its own copy of a server that answers at once. A charged call is
flushed to disk before the server gets it, which the last release did not do; nor did it check
resources. Each release runs its own support starter. The results are passages of the docs.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.deployment import RELEASE, release_environment
from tests.support.shared import ROOT

POLICY = """
normstream: 1
default: block
rules: [{name: reads, tool: [kb.search, charged], then: allow}]
norms: [{name: cap, use: limit, tool: charged, max: 1000000}]
"""
SERVER = """
import json, pathlib, sys
docs = "".join(path.read_text("utf-8") for path in sorted(pathlib.Path(sys.argv[1]).rglob("*.md")))
for line in sys.stdin:
    request = json.loads(line)
    size, start = request["params"]["arguments"]["size"], request["params"]["arguments"]["start"]
    text = docs[start % (len(docs) - size) :][:size]
    result = {"content": [{"type": "text", "text": text}]} if size else {}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
SMALL, LARGE = 100, 100_000
# The method, the tool, the characters in the result, and the number of requests.
CASES = {
    "call, 100 B result": ("tools/call", "kb.search", SMALL, 1000),
    "call, 100 KB result": ("tools/call", "kb.search", LARGE, 200),
    "charged call, 100 B result": ("tools/call", "charged", SMALL, 500),
    "charged call, 100 KB result": ("tools/call", "charged", LARGE, 200),
    "resource, 100 B": ("resources/read", "page", SMALL, 1000),
    "ping": ("ping", "", 0, 1000),
}
STARTER_CASES = {
    "support starter, 100 B result": ("tools/call", "kb.search", SMALL, 500),
    "support starter, 100 KB result": ("tools/call", "kb.search", LARGE, 40),
}


def round_trip(process, number, method, tool, size):
    params = {"name": tool, "arguments": {"size": size, "start": number * 7919}}
    request = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
    started = perf_counter()
    process.stdin.write(request.encode() + b"\n")
    process.stdin.flush()
    line = process.stdout.readline()
    took = perf_counter() - started
    result = json.loads(line)["result"]
    assert "isError" not in result, result
    assert sum(len(block["text"]) for block in result.get("content", ())) == size
    return took * 1e6


def compare(cases, policies, release, average):
    """The direct way and the two proxies take turns."""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        server = [sys.executable, "-c", SERVER, ROOT / "docs"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1 << 20}
        ways = [stack.enter_context(subprocess.Popen(server, **pipes))]
        for policy, environment in zip(policies, ({}, release), strict=True):
            options = ["--policy", policy, "--log", Path(folder, f"{len(ways)}.db")]
            proxy = [sys.executable, "-m", "normstream", "mcp", *options, "--agent", "support"]
            started = subprocess.Popen(
                [*proxy, "--", *server], env=os.environ | environment, cwd=ROOT, **pipes
            )
            ways.append(stack.enter_context(started))
        figures, first = {}, 0
        for name, (*case, count) in cases.items():
            numbers, first = range(first, first + count), first + count
            times = [[round_trip(way, number, *case) for way in ways] for number in numbers]
            direct, today, before = map(average, zip(*times, strict=True))
            figures[name] = {
                "direct_us": round(direct),
                "added_us": round(today - direct),
                f"added_by_{RELEASE}_us": round(before - direct),
                "ratio": round((today - direct) / (before - direct), 2),
            }
    return figures


def measure(average=median) -> dict:
    """Microseconds by the wall clock."""
    with TemporaryDirectory() as folder:
        release = release_environment(folder)
        (policy := Path(folder, "policy.yaml")).write_text(POLICY)
        starters = [
            Path(root, "normstream/policy/starters/support.yaml") for root in (ROOT, folder)
        ]
        small = compare(CASES, [policy, policy], release, average)
        return small | compare(STARTER_CASES, starters, release, average)


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
