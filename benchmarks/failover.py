"""The longest that a partition doesn't answer, when one of two workers is stopped or killed.

The workers hold 100,000 conversations of the public traces' first three events. The last
release's workers then do the same.
"""

import json
import signal
import time
from itertools import groupby, islice

from benchmarks.deployment import RELEASE, broker, load, policy_for, traces, workers
from normstream import Operator
from tests.support.topics import eventually

CONVERSATIONS = 100_000


def conversations(events):
    openings = [list(islice(each, 3)) for _, each in groupby(events, lambda e: e["conversation"])]
    for number in range(CONVERSATIONS):
        for event in openings[number % len(openings)]:
            yield event | {"conversation": f"c{number}"}


def deciding(worker):
    return worker.metric("normstream_partitions", state="deciding")


def failovers(kafka, events, *, release):
    results = {}
    with workers(kafka, policy_for(events), count=2, release=release) as pair:
        load(kafka, f"{pair.prefix}.events", made := list(conversations(events)))
        eventually(
            lambda: (
                time.sleep(1)
                or sum(w.metric("normstream_decisions_total") for w in pair.running) >= len(made)
            ),
            timeout=900,
        )
        with Operator(kafka=kafka, prefix=pair.prefix) as operator:
            for name, number in (("stopped", signal.SIGTERM), ("killed", signal.SIGKILL)):
                if len(pair.running) < 2:
                    pair.start()
                operator.status()
                (leaving, staying), longest = pair.running, 0.0
                partitions = deciding(leaving) + deciding(staying)
                leaving.send_signal(number)
                # A worker that is stopping answers a little longer, so one probe is not enough.
                while deciding(staying) < partitions:
                    started = time.monotonic()
                    operator.status()  # a record through each partition
                    longest = max(longest, time.monotonic() - started)
                    time.sleep(0.02)
                results[name] = round(longest, 2)
                leaving.wait()
    return results


def measure() -> dict:
    events = traces()
    with broker() as kafka:
        now, before = (failovers(kafka, events, release=release) for release in (False, True))
    shares = {name: round(now[name] / before[name], 2) for name in now}
    return now | {RELEASE: before, f"as a share of {RELEASE}'s": shares}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
