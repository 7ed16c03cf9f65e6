"""Times archiving, verify, backtest and report, and reads their peak memory.

    python -m benchmarks.audit [EVENTS...]

The history is made up: 200 support conversations at a time, of 20 events each, decided under
examples/policy.yaml. One in ten holds a phone number. Rates are events a CPU second, in one
process; an event's decision and its ledger records are read too, and not counted. Only
`backtest_all_cores` is by the wall clock, and its peak is that of one of its processes.
"""

import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, count, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from normstream import audit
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

SIZES = (100_000, 1_000_000)
STEPS = ("verify", "backtest", "backtest_all_cores", "backtest_lower_cap", "report")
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
            writer.append(segment.files(), action="segment", **fields)
            segment = Segment(segment.places)
        spent += time.process_time() - started
    return spent


def time_audit(name, folder, size):
    clock = time.perf_counter if name == "backtest_all_cores" else time.process_time
    archive, anchor, started = folder / "archive", folder / "anchors", clock()
    if name == "verify":
        assert audit.verify(archive, anchor=anchor)
    elif name == "report":
        assert sum(audit.report(archive, folder / "out", anchor=anchor).events.values()) == size
    elif name in ("backtest", "backtest_all_cores"):
        tested = audit.backtest(POLICY, archive, processes=1 if name == "backtest" else None)
        assert tested.same == size and len(tested.verdicts) == 3
    else:
        norms = [
            norm | {"max": 700} if norm["use"] == "limit" else norm for norm in POLICY["norms"]
        ]
        tested = audit.backtest(POLICY | {"norms": norms}, archive, processes=1)
        assert tested.events == size and tested.changed
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return clock() - started, peak / (1e6 if sys.platform == "darwin" else 1e3)


def measure(sizes=SIZES) -> dict:
    figures = {}
    # A process for each, so that each has its own peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in sizes:
            with TemporaryDirectory() as scratch:
                folder = Path(scratch)
                seconds = pool.submit(write_archive, folder, size).result()
                stored = sum(file.stat().st_size for file in folder.glob("archive/**/*.*"))
                found = {"archive": {"events_per_second": round(size / seconds)}}
                found["archive"]["bytes_per_event"] = round(stored / size)
                for name in STEPS:
                    seconds, peak = pool.submit(time_audit, name, folder, size).result()
                    found[name] = {
                        "events_per_second": round(size / seconds),
                        "peak_mb": round(peak),
                    }
                figures[size] = found
    return figures


def main():
    for size in [int(size) for size in sys.argv[1:]] or SIZES:
        print(f"{size:,} events", flush=True)
        for name, figures in measure([size])[size].items():
            print(f"  {name:20}", *(f"{value:>10,} {unit}" for unit, value in figures.items()))


if __name__ == "__main__":
    main()
