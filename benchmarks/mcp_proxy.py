"""What `normstream mcp` adds to a tool call over stdio. Run: python benchmarks/mcp_proxy.py"""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

POLICY = """
normstream: 1
default: block
rules: [{name: reads, tool: read, then: allow}]
norms: [{name: cap, use: limit, tool: read, max: 1000000}]
"""
# It answers at once, so that the proxy is all that differs.
SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    text = "word " * (request["params"]["arguments"]["bytes"] // 5)
    result = {"content": [{"type": "text", "text": text}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def round_trip(process, number, size, method):
    params = {"name": "read", "arguments": {"bytes": size, "page": number}}
    request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    started = perf_counter()
    process.stdin.write(json.dumps(request).encode() + b"\n")
    process.stdin.flush()
    line = process.stdout.readline()
    took = perf_counter() - started
    assert len(json.loads(line)["result"]["content"][0]["text"]) == size
    return took * 1e6


def measure(calls=500) -> dict:
    """Median microseconds for a round trip. The two ways take turns."""
    cases = {
        "call, 100 B result": (100, "tools/call"),
        "call, 100 kB result": (100_000, "tools/call"),
        "resource, 100 B": (100, "resources/read"),
        "other request, 100 B result": (100, "ping"),
    }
    with TemporaryDirectory() as folder, ExitStack() as stack:
        policy = Path(folder, "policy.yaml")
        policy.write_text(POLICY)
        server = [sys.executable, "-c", SERVER]
        proxy = [sys.executable, "-m", "normstream", "mcp", "--policy", policy, "--", *server]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        ways = [stack.enter_context(subprocess.Popen(each, **pipes)) for each in (server, proxy)]
        figures = {}
        for name, case in cases.items():
            times = [[round_trip(way, number, *case) for way in ways] for number in range(calls)]
            direct, proxied = (round(median(column)) for column in zip(*times, strict=True))
            figures[name] = {"direct_us": direct, "proxied_us": proxied}
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
