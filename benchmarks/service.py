"""The decision service beside OPA: the same 100 rules, each decision logged, load from wrk.

Figures are the server's CPU time for one request, over all its threads. OPA writes its log to a
file and never syncs it. A call with an `id` is on disk before normstream allows it, so that case is
shown apart.
"""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import urllib3

from tests.support.processes import Process, free_port, port_is_free
from tests.support.service import ServiceProcess, new_token
from tests.support.tools import require

RULES = 100
SECONDS, ROUNDS = 1, 5
# One request in ten is for a customer whom a rule denies. Each is made afresh, for its id.
_SCRIPT = """
wrk.method, wrk.headers["Authorization"] = "POST", "Bearer %s"
local n, run = 0, "%s"
request = function()
  n = n + 1
  local customer = n %% 10 == 0 and (n / 10) %% %d or 1000 + n %% 1000
  return wrk.format(nil, nil, nil, string.format([[%s]], %s))
end
"""
_CALL = (
    '"conversation":"c%d","kind":"tool_call","agent":"support","tool":"refund",'
    '"args":{"customer":"cus_%d","amount":75}'
)


def _policy():
    rules = [
        {"name": f"r{n}", "tool": "refund", "when": {"args.customer": f"cus_{n}"}, "then": "block"}
        for n in range(RULES)
    ]
    return json.dumps({"normstream": 1, "default": "allow", "rules": rules})


def _rego():
    """In the form that OPA's rule index takes."""
    rule = 'deny if {{\n  input.tool == "refund"\n  input.args.customer == "cus_{}"\n}}\n'
    rules = "".join(map(rule.format, range(RULES)))
    return f"package gate\ndefault deny := false\n{rules}"


def _cpu_seconds(pid):
    """From the scheduler's clocks, which are finer than the ticks in /proc/PID/stat."""
    return time.clock_gettime((~pid << 3) | 2)  # the clock id that clock_getcpuclockid gives


def _load(folder, process, url, token, body, values, connections):
    script = folder / "load.lua"
    script.write_text(_SCRIPT % (token, os.urandom(4).hex(), RULES, body, values))
    command = [require("wrk"), "-t1", f"-c{connections}", f"-d{SECONDS}s", "-s", script, url]
    before = _cpu_seconds(process.pid)
    output = subprocess.run([*command, "--latency"], capture_output=True, text=True, check=True)
    spent = _cpu_seconds(process.pid) - before
    if "Non-2xx" in output.stdout or "Socket errors" in output.stdout:
        raise RuntimeError(output.stdout)
    number, unit = re.search(r"50%\s+([\d.]+)(\w+)", output.stdout).groups()
    requests = int(re.search(r"(\d+) requests in", output.stdout)[1])
    return spent / requests * 1e6, float(number) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]


def _require_agreement(ours, theirs, token):
    for customer in (7, 1007):
        call = json.loads("{" + _CALL % (0, customer) + "}")
        headers = {"Authorization": f"Bearer {token}"}
        verdict = urllib3.request("POST", ours, json=call, headers=headers).json()["verdict"]
        denied = urllib3.request("POST", theirs, json={"input": call}).json()["result"]
        assert (verdict == "block") == denied == (customer < RULES)


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        (folder / "policy.json").write_text(_policy())
        (folder / "gate.rego").write_text(_rego())
        # At the level `error`, OPA logs decisions but not each request as well.
        logging = ("--set=decision_logs.console=true", "--log-level=error")
        serving = ("run", "--server", "--skip-version-check", f"--addr=127.0.0.1:{port}")
        with (
            ServiceProcess(folder / "policy.json", "--log", folder / "log.db") as service,
            Process(require("opa"), *serving, *logging, folder / "gate.rego") as opa,
        ):
            opa.wait_until(lambda: not port_is_free(port), "listening")
            token = new_token({"log": folder / "log.db"}, agents=["support"])
            ours, theirs = f"{service.url}/v1/check", f"http://127.0.0.1:{port}/v1/data/gate/deny"
            _require_agreement(ours, theirs, token)
            opa.wait_for('"decision_id"')
            plain, named = "n % 1000, customer", "run, n, n % 1000, customer"
            contenders = {
                "OPA": (opa, theirs, token, '{"input":{' + _CALL + "}}", plain),
                "normstream": (service.process, ours, token, "{" + _CALL + "}", plain),
                "normstream, with ids, synced": (
                    *(service.process, ours, token),
                    *('{"id":"%s-%d",' + _CALL + "}", named),
                ),
            }
            figures = {}
            for connections in (1, 32):
                samples = {name: [] for name in contenders}
                for _ in range(ROUNDS):
                    for name, contender in contenders.items():
                        samples[name].append(_load(folder, *contender, connections))
                figures[f"{connections} connections"] = {
                    name: {
                        "cpu_us": round(median(cpu for cpu, _ in runs), 1),
                        "median_ms": round(median(latency for _, latency in runs), 2),
                    }
                    for name, runs in samples.items()
                }
    return figures
