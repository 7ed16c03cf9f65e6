"""Permits: the successes of an earlier step that a later step may rely on, for one key.

A bucket holds `permits`, [time, event id] pairs with the oldest first; `taken`, the permits that
recent events used up, so that they can be given back; `calls`, which earned the latest permits;
and `refused`, the event that voided them. A permit that conversations share also names its tool,
if no executor reported the result.
"""

from math import inf
from typing import Any

from normstream.evaluators.norm import State
from normstream.evaluators.tally import Demand

# Past this, the oldest permits are dropped, which can only block more.
MAX_PERMITS = 100


def is_withdrawn(permit: list[Any], demand: Demand) -> bool:
    """Whether it rests on a caller's own report of a tool that an executor has since taken."""
    return len(permit) > 2 and permit[2] in demand.get("executed", ())


class Permits:
    def __init__(self, window: float | None, *, once: bool) -> None:
        self._window = window or inf
        self._once = once

    def suffice(self, demand: Demand, now: float, bucket: State) -> bool:
        return len(self._valid(demand, now, bucket)) >= (demand["needs"] if self._once else 1)

    def grant(self, demand: Demand, event: str, now: float, bucket: State) -> None:
        call, tool = demand["call"], demand.get("self_reported")
        if self._once:
            if call in bucket.get("calls", ()):
                return  # reported twice, but it happened once
            bucket["calls"] = [*bucket.get("calls", ()), call][-MAX_PERMITS:]
        earlier = self._valid(demand, now, bucket) if self._once else []
        bucket["permits"] = [*earlier, [now, event, tool] if tool else [now, event]][-MAX_PERMITS:]
        bucket.pop("refused", None)

    def ungrant(self, event: str, call: str, granted: float, bucket: State) -> None:
        # A clock correction may have moved `granted` forward, and left the permit's time alone.
        if made := [p for p in bucket.get("permits", ()) if p[1] == event and p[0] <= granted]:
            bucket["permits"].remove(made[-1])
            if call in bucket.get("calls", ()):
                bucket["calls"].remove(call)

    def void(self, event: str, bucket: State) -> None:
        bucket.clear()
        bucket["refused"] = event

    def take(self, demand: Demand, event: str, now: float, bucket: State) -> None:
        if self._once and (valid := self._valid(demand, now, bucket)):
            needed = demand["needs"]
            taken = [[now, event, permit] for permit in valid[:needed]]
            bucket["permits"] = valid[needed:]
            bucket["taken"] = [*bucket.get("taken", ()), *taken][-MAX_PERMITS:]

    def give_back(self, event: str, charged: float, bucket: State) -> None:
        taken = bucket.get("taken", ())
        if returned := [entry[2] for entry in taken if entry[:2] == [charged, event]]:
            bucket["taken"] = [entry for entry in taken if entry[:2] != [charged, event]]
            bucket["permits"] = sorted(bucket["permits"] + returned)[-MAX_PERMITS:]

    def _valid(self, demand: Demand, now: float, bucket: State) -> list[list[Any]]:
        return [
            permit
            for permit in bucket.get("permits", ())
            if permit[0] + self._window > now and not is_withdrawn(permit, demand)
        ]
