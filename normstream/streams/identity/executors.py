"""Registration of executors: the control changes that say which tools only an executor runs."""

from collections.abc import Collection, Iterable

from normstream.schemas.records import Control, SetExecutor
from normstream.streams.host import Host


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
