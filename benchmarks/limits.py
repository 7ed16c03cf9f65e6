"""The engine at its edges: endless conversations that come and go, and one that never ends."""

import json
import resource
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from time import process_time

from benchmarks.deployment import traces
from normstream import Event
from normstream.streams.embedded.runner import STATE_MEMORY
from tests.support.folding import Fold, call

CONVERSATIONS = 200_000  # several times what fits in memory
LIVE = 50_000  # conversations in two hours
EVENTS_IN_ONE = 40_000
REAL_EVENTS = 100_000
_KINDS = (
    "loop",
    "conflict",
    "coalition",
    "deadlock",
    "delegation",
    "proportionality",
    "directives",
)
STATEFUL = [
    *({"name": kind, "use": kind, "then": "warn"} for kind in _KINDS),
    {"name": "payees", "use": "flow", "sinks": {"send_money": "recipient"}, "then": "warn"},
    {"name": "order", "use": "sequence", "tool": "update_*", "after": "get_*", "then": "warn"},
    {"name": "calls", "use": "limit", "max": 10**9, "window": "1h"},
]


def _peak_megabytes():
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def _disk_megabytes(fold):
    pages = fold.spill.run("PRAGMA page_count")[0][0] if fold.spill.is_used else 0
    return round(pages * 4096 / 2**20)


def coming_and_going(**policy):
    """After each fifth. A conversation is one call, and one in ten has a message."""
    fold, found = Fold(room=STATE_MEMORY, norms=STATEFUL, **policy), {}
    fifth, started = CONVERSATIONS // 5, process_time()
    for number in range(1, CONVERSATIONS + 1):
        fold.time += 7200 / LIVE
        name, order = f"ticket-{number}", f"order {number}"
        if number % 10 == 0:
            fold.apply(Event(conversation=name, kind="message", agent="user", content=order))
        fold.apply(call("lookup", "get_order", name, order=number))
        if number % 5000 == 0:
            fold.engine.rows()  # as a checkpoint would
        if number % fifth == 0:
            micros, started = round((process_time() - started) / fifth * 1e6), process_time()
            sizes = {"peak_mb": _peak_megabytes(), "disk_mb": _disk_megabytes(fold)}
            found[number] = sizes | {"microseconds": micros}
    return found


def forgotten_after_two_hours():
    return coming_and_going(retention={"horizon": "2h"})


def one_conversation():
    """CPU microseconds an event, and the largest row, in each pass over the public traces."""
    events, fold, passes = traces(), Fold(room=STATE_MEMORY, norms=STATEFUL), {}
    for done in range(0, EVENTS_IN_ONE, len(events)):
        made = [_renamed(event, done) for event in events]
        started = process_time()
        for event in made:
            fold.time += 0.1
            fold.apply(event)
        micros = (process_time() - started) / len(made) * 1e6
        largest = max(len(data or b"") for _, _, data in fold.engine.rows())
        passes[done + len(made)] = {"microseconds": round(micros), "largest_row_kb": largest >> 10}
    return passes


def _renamed(event, done):
    start = f"{done}/{event['conversation']}/"
    ids = {field: start + event[field] for field in ("id", "reply_to") if field in event}
    return Event(**event | ids | {"conversation": "one"})


def real_conversations():
    """The public traces over and over, under new names."""
    events, fold = traces(), Fold(room=STATE_MEMORY, norms=STATEFUL)
    for number, event in enumerate(islice(cycle(events), REAL_EVENTS)):
        name = f"{number // len(events)}/{event['conversation']}"
        fold.time += 0.1
        fold.apply(Event.model_validate_json(json.dumps(event | {"conversation": name})), name)
        if number % 5000 == 0:
            fold.engine.rows()
    return {"peak_mb": _peak_megabytes(), "disk_mb": _disk_megabytes(fold)}


def _in_a_new_process(part):
    """So that its peak is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return part.__name__, pool.submit(part).result()


def measure() -> dict:
    parts = (coming_and_going, forgotten_after_two_hours, one_conversation, real_conversations)
    with ThreadPoolExecutor(2) as pool:  # none is timed by the wall clock
        return dict(pool.map(_in_a_new_process, parts))


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
