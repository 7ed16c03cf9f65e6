"""Workers' CPU for each event, from 1 to 64 partitions and from one worker to two.

Each deployment decides the public traces, with their conversations interleaved: from a
backlog, and then as they arrive at a steady rate, with a reply to each. Checkpoints are included.
"""

import json
from itertools import groupby, zip_longest

from benchmarks.deployment import broker, cpu_to_decide, policy_for, traces, verdicts_of, workers

LAYOUTS = ((1, 1), (16, 1), (64, 1), (16, 2))  # partitions and workers
AT_ONCE = 200  # conversations
RATE = 2000
LAPS = 4  # in the backlog, so that it lasts about as long as the time between checkpoints


def interleaved(events, lap):
    renamed = (event | {"conversation": f"{event['conversation']}-{lap}"} for event in events)
    talks = [list(talk) for _, talk in groupby(renamed, lambda event: event["conversation"])]
    groups = (talks[start : start + AT_ONCE] for start in range(0, len(talks), AT_ONCE))
    return [event for group in groups for row in zip_longest(*group) for event in row if event]


def measure() -> dict:
    events = traces()
    policy, costs, verdicts = policy_for(events), {}, []
    with broker() as kafka:
        for partitions, count in LAYOUTS:
            with workers(kafka, policy, partitions=partitions, count=count, session=120) as running:
                waiting = [event for lap in range(LAPS) for event in interleaved(events, lap)]
                backlog = cpu_to_decide(running, waiting)
                steady = cpu_to_decide(
                    running, interleaved(events, LAPS), rate=RATE * count, replies=True
                )
                verdicts.append(verdicts_of(running))
            costs[f"partitions: {partitions}, workers: {count}"] = {
                "backlog": round(backlog / len(waiting) * 1e6),
                f"{RATE} a second for each worker": round(steady / len(events) * 1e6),
            }
    first = verdicts[0]
    assert first.total() == (LAPS + 1) * len(events) and min(first["allow"], first["block"]) > 100
    assert all(each == first for each in verdicts), verdicts
    return {"events": first.total(), "verdicts": dict(first), "CPU µs an event": costs}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2, ensure_ascii=False))
