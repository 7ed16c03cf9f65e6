"""The TypeScript client beside the Python one: a check and a guarded call, through one service.

Figures are for one caller, who waits for each reply. `cpu_us` is the client's own CPU time, over
all its threads, and `median_ms` is how long the caller waits. `bare fetch` is a check without the
client, and shows how much of the cost is Node's own.
"""

import json
import tempfile
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

from normstream import Event, Gate
from tests.support.service import ServiceProcess, new_token
from tests.support.typescript import new_project, run

WARM_UP, CALLS, ROUNDS = 700, 300, 3
_PROGRAM = """
import { Gate } from "normstream";

const [warmUp, calls] = process.argv.slice(2).map(Number);
const gate = new Gate({ agent: "support" });
const args = { customer: "cus_9", amount: 75 };
const refund = gate.tool("refund", () => "refunded");
const headers = { authorization: `Bearer ${process.env.NORMSTREAM_TOKEN}` };
const contenders = {
  async "bare fetch"(conversation) {
    const event = { conversation, kind: "tool_call", agent: "support", tool: "refund", args };
    const request = { method: "POST", headers, body: JSON.stringify(event) };
    await (await fetch(`${process.env.NORMSTREAM_SERVICE}/v1/check`, request)).json();
  },
  async check(conversation) {
    const decision = await gate.check({ conversation, kind: "tool_call", tool: "refund", args });
    if (!decision.allowed) throw new Error(decision.reason);
  },
  "guarded call": (conversation) => refund(args, { conversation }),
};
const figures = {};
for (const work of Object.values(contenders)) {
  for (let n = 0; n < warmUp; n++) await work(`c${n % 100}`);
}
for (const [name, work] of Object.entries(contenders)) {
  const [before, waits] = [process.cpuUsage(), []];
  for (let n = 0; n < calls; n++) {
    const started = performance.now();
    await work(`c${n % 100}`);
    waits.push(performance.now() - started);
  }
  const { user, system } = process.cpuUsage(before);
  figures[name] = [(user + system) / calls, waits.sort((a, b) => a - b)[calls >> 1]];
}
console.log(JSON.stringify(figures));
"""


def _time(work):
    conversations = (f"c{n % 100}" for n in count())
    for _ in range(WARM_UP // 10):  # Python has no compiler to warm up
        work(next(conversations))
    before, waits = process_time(), []
    for _ in range(CALLS):
        started = perf_counter()
        work(next(conversations))
        waits.append(perf_counter() - started)
    return (process_time() - before) / CALLS * 1e6, median(waits) * 1e3


def _python(url, token):
    args = {"customer": "cus_9", "amount": 75}
    with Gate(url=url, token=token) as gate:
        refund = gate.tool("refund", agent="support")(lambda customer, amount: "refunded")

        def check(conversation):
            call = {"kind": "tool_call", "agent": "support", "tool": "refund", "args": args}
            assert gate.check(Event(conversation=conversation, **call)).allowed

        def guarded_call(conversation):
            with gate.conversation(conversation):
                refund(**args)

        return {"check": _time(check), "guarded call": _time(guarded_call)}


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        project = new_project(folder)
        (project / "measure.js").write_text(_PROGRAM)
        (folder / "policy.yaml").write_text("normstream: 1\ndefault: allow")
        with ServiceProcess(folder / "policy.yaml", "--log", folder / "log.db") as service:
            token = new_token({"log": folder / "log.db"}, agents=["support"])
            env = {"NORMSTREAM_SERVICE": service.url, "NORMSTREAM_TOKEN": token}
            node = ("node", "measure.js", str(WARM_UP), str(CALLS))
            samples = {"TypeScript": [], "Python": []}
            for _ in range(ROUNDS):
                samples["TypeScript"].append(json.loads(run(*node, cwd=project, env=env)))
                samples["Python"].append(_python(service.url, token))
    return {
        client: {
            what: {
                "cpu_us": round(median(each[what][0] for each in rounds)),
                "median_ms": round(median(each[what][1] for each in rounds), 2),
            }
            for what in rounds[0]
        }
        for client, rounds in samples.items()
    }
