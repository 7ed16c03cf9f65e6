"""Masking: carries what the policy replaced in events back into a program's own call or result."""

from typing import Any

from normstream.client.errors import Blocked
from normstream.client.masks import unapplied_mask
from normstream.integrations.coding_agents.admission import Admitted
from normstream.integrations.coding_agents.tools import Fields
from normstream.schemas.decision import Decision
from normstream.schemas.event import as_text


def masked_input(given: Fields, admitted: list[Admitted]) -> Fields | None:
    """The tool's input with the masks in place, or None if there are none. Raises Blocked."""
    rewritten = dict(given)
    for event, decision in admitted:
        if not (masked := decision.masked):
            continue
        if event.args == given and len(admitted) == 1:  # as for an MCP tool
            return masked["args"]
        before = event.args or {"content": event.content}
        after: dict[str, Any] = masked.get("args") or {"content": masked.get("content")}
        for name, value in before.items():
            if (new := after.get(name)) == value:
                continue
            # The neutral arguments are copies of the program's own, so their values lead back.
            # A masked path would name another file.
            sources = [key for key, each in given.items() if each == value and name != "path"]
            if not sources or any(rewritten[key] not in (value, new) for key in sources):
                raise _cannot_apply(decision)
            rewritten |= dict.fromkeys(sources, new)
    return None if rewritten == given else rewritten


def masked_output(admitted: list[Admitted]) -> str | None:
    """The text to show in place of the result, or None if nothing was masked. Raises Blocked."""
    texts: set[str] = set()
    for event, decision in admitted:
        if masked := decision.masked:
            content = as_text(masked.get("content", event.content))
            error = masked.get("error", event.error) or ""
            texts.add(content if error in content else f"{content}\n{error}")
            if len(texts) > 1:  # one result of several calls, which were masked differently
                raise _cannot_apply(decision)
    return texts.pop() if texts else None


def _cannot_apply(decision: Decision) -> Blocked:
    return Blocked(unapplied_mask(decision, ", and that can't be done here"))
