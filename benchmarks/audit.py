"""Times archiving, verify, backtest and report, with the last release's backtest beside today's.

    python -m benchmarks.audit [EVENTS...]

The history is made up: 200 support conversations at a time, of 20 events each, in one partition,
decided under examples/policy.yaml, which has a shared limit. One in ten holds a phone number. An
event's decision and its ledger records are read too, and not counted. Each step runs in a new
process, and is timed after its imports. The CPU time is that of all its processes, and the peak is
that of the first. The smallest archive is also tested under the last release's support starter.
"""

import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.deployment import RELEASE, release_environment
from normstream.engine.engine import Engine
from normstream.engine.io import DecisionOutput, LogEntry
from normstream.policy.loader import load_policy
from normstream.schemas import records
from normstream.schemas.event import Event, serialize
from normstream.schemas.wire import encode_record
from normstream.sinks.archive.archiver import FLUSH_BYTES
from normstream.sinks.archive.line_encoder import LineEncoder
from normstream.sinks.archive.segment import Segment
from normstream.sinks.archive.stores import open_store
from normstream.sinks.archive.writer import Writer
from normstream.streams.embedded.sqlite_log import SqliteLog
from normstream.streams.feed import RawRecord
from normstream.streams.target import Target
from tests.support.shared import ROOT

SIZES = (25_000, 250_000)
# It runs under either release.
STEP = """
import json, resource, sys, time
from normstream import audit

def cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime

name, arguments, options = json.loads(sys.argv[1])
step = getattr(audit, name)
imports, started = cpu(), time.perf_counter()
found = step(*arguments, **options)
wall, spent = time.perf_counter() - started, cpu() - imports
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
peak /= 1e6 if sys.platform == "darwin" else 1e3
counts = {key: getattr(found, key, None) for key in ("events", "same", "changed")}
print(json.dumps({"wall": wall, "cpu": spent, "peak": peak, "ok": bool(found)} | counts))
"""
POLICY = load_policy(ROOT / "examples" / "policy.yaml").plain()
THINGS = ("kettle", "lamp", "jacket", "monitor", "bicycle", "blender", "tent", "keyboard")
FAULTS = ("arrived broken", "never came", "is the wrong size", "was charged twice", "is late")


def conversation(number, choose):
    phone = f" Call me on +1415555{number % 10_000:04}." if number % 10 == 0 else ""
    for turn in range(5):
        order, thing = choose.randrange(10**6), choose.choice(THINGS)
        asked = f"The {thing} in order {order} {choose.choice(FAULTS)}.{'' if turn else phone}"
        yield {"kind": "message", "agent": "user", "to": "support", "content": asked}
        tool, args = "orders.get", {"order": order}
        if turn == 4:
            tool = choose.choice(["stripe.refund"] * 9 + ["accounts.delete"])
            args = {"customer": f"cus_{choose.randrange(2000)}", "amount": choose.randrange(505)}
        call = {"id": f"call-{turn}", "kind": "tool_call", "tool": tool, "args": args}
        yield call
        result = {"order": order, "item": thing, "status": "shipped", "total": order % 400}
        yield {"kind": "tool_result", "reply_to": call["id"], "content": result}
        answer = f"Order {order} for the {thing} came to {order % 400} dollars, and has shipped."
        yield {"kind": "message", "to": "user", "content": answer}


def events():
    choose, numbers, going = random.Random(1), count(), {}
    for serial in count():
        slot = choose.randrange(200)
        while (fields := slot in going and next(going[slot][1], None)) in (False, None):
            going[slot] = (f"ticket-{(number := next(numbers))}", conversation(number, choose))
        names = {"id": f"e{serial}", "conversation": going[slot][0], "agent": "support"}
        yield Event(**names | fields)


def items(size, keyring):
    """What an embedded log would hold."""
    engine, offsets = Engine(), count()
    first = records.Control(number=1, change=records.SetPolicy(policy=POLICY))
    for number, presented in enumerate(chain([first], islice(events(), size))):
        now, queue = 1_767_258_000 + number / 50, [presented]
        for record in queue:
            signed = isinstance(record, records.Signed)
            data = encode_record(keyring.sign(record)) if signed else serialize(record)[1]
            yield RawRecord("events", 0, offset := next(offsets), now, data)
            for output in engine.apply(LogEntry(offset, now, record, data, authentic=True)):
                if isinstance(output, DecisionOutput):
                    yield RawRecord("decisions", 0, next(offsets), now, output.encode())
                elif isinstance(output, records.Signed):
                    queue.append(output)


def write_archive(folder, size):
    """CPU seconds to redact, compress, sign and store; reading the log is not in them."""
    SqliteLog(folder / "log.db", create=True).close()
    target = Target(folder / "log.db")
    writer = Writer(open_store(folder / "archive"), target, folder / "anchors")
    writer.open()
    encoder, segment, spent = LineEncoder(target.keyring()), Segment({}), 0.0
    source, batch = items(size, target.keyring()), True
    while batch:
        batch, started = list(islice(source, 1000)), time.process_time()
        for item in batch:
            segment.add((item.stream, 0), encoder.line(item))
        if segment.size >= FLUSH_BYTES or not batch:
            fields = {"places": segment.places, "policies": encoder.policies}
            writer.append(segment.files(), action="segment", redacted=True, **fields)
            segment = Segment(segment.places)
        spent += time.process_time() - started
    return spent


def run_step(name, *arguments, environment=None, **options):
    order = json.dumps([name, arguments, options], default=str)
    environment = os.environ | (environment or {})
    command = [sys.executable, "-c", STEP, order]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


def rates(step, size):
    return {
        "events_per_second": round(size / step["wall"]),
        "events_per_cpu_second": round(size / step["cpu"]),
        "peak_mb": round(step["peak"]),
    }


def compare_backtests(name, policy, archive, size, release):
    alone = run_step("backtest", policy, archive, processes=1)
    before = run_step("backtest", policy, archive, environment=release)
    spread = run_step("backtest", policy, archive)
    assert alone["events"] == before["events"] == spread["events"] == size
    assert (alone["same"], alone["changed"]) == (spread["same"], spread["changed"])
    figures = {f"{name}_{RELEASE}": rates(before, size)}
    for label, step in ((name, alone), (f"{name}_all_cores", spread)):
        figures[label] = rates(step, size) | {
            f"speed_beside_{RELEASE}": round(before["wall"] / step["wall"], 2),
            f"cpu_beside_{RELEASE}": round(step["cpu"] / before["cpu"], 2),
        }
    return figures


def measure_size(folder, size, with_starter):
    # In another process, since a child's peak memory starts at its parent's.
    with ProcessPoolExecutor(1) as pool:
        seconds = pool.submit(write_archive, folder, size).result()
    archive, anchor = folder / "archive", folder / "anchors"
    stored = sum(file.stat().st_size for file in archive.glob("**/*.*"))
    written = {"events_per_cpu_second": round(size / seconds), "bytes_per_event": stored // size}
    release = release_environment(str(folder))
    figures = {"archive": written} | compare_backtests("backtest", POLICY, archive, size, release)
    if with_starter:
        starter = folder / "normstream/policy/starters/support.yaml"
        figures |= compare_backtests("starter", starter, archive, size, release)
    norms = [norm | {"max": 700} if norm["use"] == "limit" else norm for norm in POLICY["norms"]]
    lower = run_step("backtest", POLICY | {"norms": norms}, archive)
    verified = run_step("verify", archive, anchor=anchor)
    reported = run_step("report", archive, folder / "out", anchor=anchor)
    assert lower["changed"] and verified["ok"] and sum(reported["events"].values()) == size
    steps = {"lower_cap_all_cores": lower, "verify": verified, "report": reported}
    return figures | {name: rates(step, size) for name, step in steps.items()}


def measure(sizes=SIZES) -> dict:
    figures = {}
    for size in sizes:
        with TemporaryDirectory() as folder:
            figures[size] = measure_size(Path(folder), size, size == min(sizes))
    return figures


if __name__ == "__main__":
    print(json.dumps(measure([int(size) for size in sys.argv[1:]] or SIZES), indent=2))
