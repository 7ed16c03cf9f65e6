"""A server that does what each request says, and tells of every line that it was sent."""

import json
import os
import signal
import sys
import time

signal.signal(signal.SIGTERM, signal.SIG_IGN)
calls = []
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    script = params.get("arguments") or params
    if request.get("method") == "tools/call":
        calls.append(params)
    if "exit" in script:
        sys.exit(script["exit"])
    for before in script.get("first", []):
        print(before if isinstance(before, str) else json.dumps(before), flush=True)
    if "id" in request and "method" in request:
        answer = script.get("answer", {"result": {"content": []}})
        if request["method"] == "puppet/calls":
            answer = {"result": {"_meta": {"calls": calls, "pid": os.getpid()}}}  # past the policy
            calls = []
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
if "linger" in sys.argv:
    time.sleep(120)
