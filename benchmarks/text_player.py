"""The timed half of `large_texts`. It imports only normstream, so that any release can run it.

Each line of stdin is a policy, the events of a turn and some texts. The answer is CPU seconds.
"""

import gc
import json
import sys
from functools import cache
from importlib.resources import files
from itertools import count
from time import process_time

from normstream import Event, Gate

_numbers = count()


@cache
def gate_for(written):
    """The policy is a mapping, or the name of one of the release's own starters."""
    policy = json.loads(written)
    if isinstance(policy, str):
        policy = str(files("normstream") / f"policy/starters/{policy}.yaml")
    gate = Gate(policy, log=None)
    gc.collect()  # or the 30 ms that the imports have earned fall on whichever text comes then
    return gate


def play(gate, events, texts):
    """One conversation, which takes the texts that it needs from the list."""
    who, call = {"conversation": f"c{next(_numbers)}", "agent": "support"}, None
    for kind, tool, args, argument in events:
        if kind == "tool_call":
            args = args | {argument: texts.pop()} if argument else args
            event = call = Event(kind=kind, tool=tool, args=args, **who)
        elif kind == "tool_result":
            event = Event(kind=kind, reply_to=call.id, content=texts.pop(), **who)
        else:
            event = Event(kind=kind, to="billing", content=texts.pop(), **who)
        gate.check(event)


def main():
    for line in sys.stdin:
        policy, events, texts = json.loads(line)
        gate = gate_for(json.dumps(policy))
        started = process_time()
        while texts:
            play(gate, events, texts)
        print(process_time() - started, flush=True)


if __name__ == "__main__":
    main()
