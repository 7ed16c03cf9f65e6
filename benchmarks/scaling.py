"""Workers' CPU for each event, from 1 to 64 partitions and from one worker to two.

Each deployment decides the public traces twice, with their conversations interleaved: from a
backlog, and then as they arrive at a steady rate, with a reply to each. Checkpoints are included.
"""

import json
from itertools import groupby, zip_longest

from benchmarks.deployment import broker, cpu_to_decide, policy_for, traces, verdicts_of, workers

LAYOUTS = ((1, 1), (4, 1), (16, 1), (64, 1), (16, 2))  # partitions and workers
AT_ONCE = 200  # conversations
RATE = 2000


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
                backlog = cpu_to_decide(running, interleaved(events, 0))
                steady = cpu_to_decide(
                    running, interleaved(events, 1), rate=RATE * count, replies=True
                )
                verdicts.append(verdicts_of(running))
            costs[f"partitions: {partitions}, workers: {count}"] = {
                "backlog": round(backlog / len(events) * 1e6),
                f"{RATE} a second for each worker": round(steady / len(events) * 1e6),
            }
    first = verdicts[0]
    assert first.total() == 2 * len(events) and min(first["allow"], first["block"]) > 100
    assert all(each == first for each in verdicts), verdicts
    return {"events": first.total(), "verdicts": dict(first), "CPU µs an event": costs}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2, ensure_ascii=False))
