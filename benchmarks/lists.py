"""CPU time and memory of a named list of email addresses, by its size, on an embedded log."""

import json
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random
from time import process_time

from benchmarks.timing import race
from normstream import Event, Gate, Operator

SIZES = (10, 100_000, 1_000_000)
POLICY = """
normstream: 1
default: allow
lists: {customers: {file: customers.csv, column: Email}}
rules:
  - {name: stranger, tool: mail, when: {args.to: {not_in: {list: customers}}}, then: block}
norms:
  - {name: known, use: flow, tool: invite, sinks: {invite: [to]}, allow: {list: customers}}
"""


def address(number):
    return f"customer{number}@example.com"


def timed(work):
    started = process_time()
    return work(), round(process_time() - started, 3)


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 10**6


def load(folder, size):
    with (folder / "customers.csv").open("w") as file:
        file.write("Id,Email\n")
        file.writelines(f"{n},{address(n)}\n" for n in range(size))
    (folder / "policy.yaml").write_text(POLICY)
    gate, loading = timed(lambda: Gate(folder / "policy.yaml"))
    with gate:
        more = map(address, range(size + 1))
        _, replacing = timed(lambda: Operator(gate, name="b").replace_list("customers", more))
    return {"load, s": loading, "replace, s": replacing, "peak while loading, MB": peak_megabytes()}


def use(folder, size):
    gate, opening = timed(lambda: Gate(folder / "policy.yaml"))
    figures = {"open again, s": opening}
    values = [address(n) for n in Random(0).choices(range(size), k=2000)]
    with gate:
        for label, tool in (("not_in", "mail"), ("flow", "invite")):

            def check(to, tool=tool):
                call = Event(
                    conversation="c", kind="tool_call", agent="a", tool=tool, args={"to": to}
                )
                assert gate.check(call).allowed

            figures[f"{label}: first check, s"] = timed(lambda check=check: check(values[0]))[1]
            figures |= race({f"{label}: check, µs": check}, values, rounds=3)
            figures[f"{label}: peak so far, MB"] = peak_megabytes()
    return figures


def measure():
    figures = {}
    # Each step has a process of its own, so that it finds nothing in memory.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                loaded, used = (
                    pool.submit(step, Path(folder), size).result() for step in (load, use)
                )
                figures[f"{size} entries"] = loaded | used
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2, ensure_ascii=False))
