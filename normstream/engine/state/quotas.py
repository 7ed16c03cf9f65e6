"""Fair-share quotas, so that no conversation, agent or tenant takes all of a bounded resource.

As the resource fills, whoever holds over a tenth of it is refused: a conversation first, then an
agent, then a tenant. What is left is for those who hold little.
"""

from collections.abc import Callable, Sequence

from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import Count

# By the first letter of a holder's name: its kind, and the fill from which its quota applies.
_KINDS = {"c": ("conversation", 0.5), "a": ("agent", 0.7), "t": ("tenant", 0.9)}
FIRST_FILL = min(fill for _, fill in _KINDS.values())
_MIN_SHARE = 10  # the smallest quota


def tenant_holder(tenant: str | None) -> str:
    return f"t{tenant or ''}"


def holders_of(conversation_key: str, tenant: str | None, agent: str) -> list[str]:
    return [f"c{conversation_key}", f"a{tenant or ''}{SEP}{agent}", tenant_holder(tenant)]


def share_of(capacity: int) -> int:
    return max(capacity // 10, _MIN_SHARE)


def over_quota(
    holders: Sequence[str], held_by: Callable[[str], int], used: int, capacity: int
) -> str | None:
    """The kind of holder that may not take one more, or None if all may."""
    for holder in holders:
        kind, fill = _KINDS[holder[0]]
        if used >= fill * capacity and held_by(holder) >= share_of(capacity):
            return kind
    return "partition" if used >= capacity else None


def state_full_for(state: State, holders: Sequence[str]) -> str | None:
    def held_by(holder: str) -> int:
        count = state.counts.get(holder)
        return count.entries if count else 0

    return over_quota(holders, held_by, state.count(), state.retention.max_entries)


def add_entries(state: State, holders: Sequence[str] | None, entries: int) -> None:
    for holder in holders or ():
        count = state.counts.get(holder) or Count(0.0, 0)
        count.entries += entries
        if count.entries > 0:
            state.counts.put(holder, count, state.now)
        else:
            state.counts.remove(holder)
