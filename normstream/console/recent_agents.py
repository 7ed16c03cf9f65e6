"""Index of the agents seen lately and of their gates' mode, which tells whether a halt works."""

import time
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from normstream.console.rows import Row
from normstream.engine.halts import names_agent

_MAX_AGENTS = 5000
_MIXED = 300.0  # seconds for which an agent that also has an enforcing gate counts as observed
_FORGOTTEN = 86400.0  # seconds after which a silent agent's mode no longer matters
_NAMED = 5


class _LastSeen(NamedTuple):
    time: float
    observed_at: float  # when it last came through a gate in observe mode; 0 if never


class RecentAgents:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        # By agent and tenant, oldest first.
        self._seen: dict[tuple[str, str | None], _LastSeen] = {}
        self.add(rows)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            head = row.head
            if head.replay is None and not row.is_follow_up:
                earlier = self._seen.pop(key := (head.input.agent, head.input.tenant), None)
                observed_at = earlier.observed_at if earlier else 0.0
                self._seen[key] = _LastSeen(
                    row.time, row.time if head.purpose == "observe" else observed_at
                )
        while len(self._seen) > _MAX_AGENTS:
            del self._seen[next(iter(self._seen))]

    def agents(self, pattern: str | None = None, tenant: str | None = None) -> list[str]:
        return sorted({agent for agent, _ in self._covered(pattern, tenant)})

    def tenants(self) -> list[str]:
        return sorted({tenant for _, tenant in self._seen if tenant})

    def observed(self, pattern: str | None = None, tenant: str | None = None) -> list[str]:
        """The agents whose gates only observe, so that nothing stops them."""
        since = time.time() - _FORGOTTEN
        covered = self._covered(pattern, tenant)
        return sorted(
            {a for a, seen in covered if seen.observed_at > max(seen.time - _MIXED, since)}
        )

    def unmatched(self, agent: str | None, tenant: str | None) -> str | None:
        """Says so if a halt with these names covers nobody who was seen."""
        if not (agent or tenant) or self._covered(agent, tenant):
            return None
        kind, typed, known = "agent", agent, self.agents(None, tenant)
        if tenant and tenant not in self.tenants():
            kind, typed, known = "tenant", tenant, self.tenants()
        close = get_close_matches((typed or "").lower(), known, n=1)
        hint = f"; did you mean {close[0]}?" if close else "."
        return f"No recent decision names the {kind} {typed}, so this may stop nothing{hint}"

    def warning(self, agent: str | None, tenant: str | None) -> str | None:
        """Why a halt with these names may not stop what it is meant to."""
        if not (observed := self.observed(agent, tenant)):
            return self.unmatched(agent, tenant)
        more = f" and {len(observed) - _NAMED} more" if len(observed) > _NAMED else ""
        names = ", ".join(observed[:_NAMED]) + more
        return f"This does not stop {names}: their gates only observe, so their calls still run."

    def _covered(self, pattern: str | None, tenant: str | None) -> list[tuple[str, _LastSeen]]:
        return [
            (agent, seen)
            for (agent, its), seen in self._seen.items()
            if tenant in (None, its) and (pattern is None or names_agent(pattern, agent))
        ]
