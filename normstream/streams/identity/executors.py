"""An executor's start: registering the tools that only it runs, and finding its backlog."""

import asyncio
import time
from collections.abc import Collection, Iterable

from normstream.schemas.policy import Retention
from normstream.schemas.records import Control, SetExecutor, SetPolicy
from normstream.schemas.settings import parse_duration
from normstream.streams.embedded.clock import STEP_SECONDS, steady_time
from normstream.streams.feed import Positions
from normstream.streams.host import Host
from normstream.streams.target import Target


def executed_tools(controls: Iterable[Control]) -> dict[str, bool]:
    """Each tool that an executor runs, and whether its callers need a verified identity."""
    tools: dict[str, bool] = {}
    for change in (control.change for control in controls):
        if not isinstance(change, SetExecutor):
            continue
        for tool in change.tools:
            if change.release:
                tools.pop(tool, None)
            else:
                tools[tool] = change.require_identity or tools.get(tool, False)
    return tools


def register(host: Host, tools: Collection[str], require_identity: bool, by: str) -> None:
    """Blocks until every partition knows. A restart with the same tools writes nothing."""
    known = executed_tools(host.controls())
    if new := sorted(t for t in tools if t not in known or known[t] < require_identity):
        host.control(SetExecutor(tools=new, require_identity=require_identity), by)


async def oldest_runnable(host: Host, target: Target) -> Positions:
    """Where the decisions start whose allow may not have expired."""
    changes = (control.change for control in await asyncio.to_thread(host.controls))
    policies = (change.policy for change in changes if isinstance(change, SetPolicy))
    given = (policy.get("retention", {}).get("allow_lasts") for policy in policies)
    lasts = max([Retention().allow_lasts, *map(parse_duration, filter(None, given))])
    now = min(time.time(), steady_time())
    return await target.positions_at(max(now - lasts - STEP_SECONDS, 0))
