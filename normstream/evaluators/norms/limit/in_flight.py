"""In-flight reservations: the expected usage of running calls, whose cost isn't known yet.

A bucket holds `running`, each tool's [start time, call] pairs with the oldest first, and `costs`,
what each tool's latest calls used.
"""

from decimal import Decimal
from functools import reduce

from normstream.evaluators.common.amounts import ZERO, add
from normstream.evaluators.common.sliding_window import move_all
from normstream.evaluators.norm import State
from normstream.evaluators.tally import Move

_RESULT_TIMEOUT = 3600.0  # seconds after which a call without a result reserves nothing
_MAX_RUNNING, _MAX_TOOLS, _COSTS_KEPT = 1000, 200, 5


def expected(tool: str, now: float, bucket: State) -> Decimal:
    """What the running calls and one more of `tool` will use. With none running, nothing."""
    costs = bucket.get("costs", {})
    if tool not in costs:
        return ZERO
    total = ZERO
    for name, calls in sorted(bucket.get("running", {}).items()):
        if name in costs:
            running = sum(now < started + _RESULT_TIMEOUT for started, _ in calls)
            total = add(total, _typical(costs[name], running))
    return total and add(total, _typical(costs[tool], 1))


def reserves(tool: str, bucket: State) -> bool:
    """Whether a running call of this tool counts for anything."""
    return tool in bucket.get("costs", ())


def start(tool: str, call: str, now: float, bucket: State) -> None:
    running = bucket.setdefault("running", {})
    calls = running.get(tool, [])
    while calls and (len(calls) >= _MAX_RUNNING or now >= calls[0][0] + _RESULT_TIMEOUT):
        del calls[0]
    if tool not in running and len(running) >= _MAX_TOOLS:
        del running[min(running, key=lambda name: (running[name][-1][0], name))]
    running[tool] = [*calls, [now, call]]


def end(tool: str, call: str, cost: Decimal, bucket: State) -> None:
    running = bucket.get("running", {})
    if calls := [each for each in running.pop(tool, ()) if each[1] != call]:
        running[tool] = calls
    if not running:
        bucket.pop("running", None)
    if cost:
        costs = bucket.setdefault("costs", {})
        costs[tool] = [*costs.get(tool, ()), str(cost)][-_COSTS_KEPT:]
        if len(costs) > _MAX_TOOLS:
            del costs[min(costs, key=lambda name: (Decimal(costs[name][-1]), name))]


def correct_times(move: Move, bucket: State) -> None:
    for calls in bucket.get("running", {}).values():
        move_all(calls, move)


def _typical(costs: list[str], calls: int) -> Decimal:
    """The median, counted once for each call. One outlier doesn't stop all parallel work."""
    median = sorted(map(Decimal, costs))[len(costs) // 2]
    return reduce(add, [median] * calls, ZERO)
