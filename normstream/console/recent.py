"""Bounded in-memory cache of recent decisions and conversations.

Held, notable and ordinary conversations have separate memory budgets, so a flood of allowed calls
evicts neither the blocks nor the conversation behind an approval request.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable

from cachetools import LRUCache

from normstream.console.rows import Row
from normstream.streams.feed import Positions

MEMORY = 96 << 20  # bytes
MAX_STEPS = 1000  # of one conversation
_EMPTY_SIZE = 800  # bytes for a conversation with no steps
Key = tuple[str | None, str, str | None]  # a conversation's replay, id and tenant


def key_of(row: Row) -> Key:
    return row.head.replay, row.head.conversation, row.head.input.tenant


def _size_of(rows: Iterable[Row]) -> int:
    return sum(row.size for row in rows)


class Conversation:
    def __init__(self, whole: bool) -> None:
        self.steps: dict[int, Row] = {}  # by the event's offset: its latest decision
        self.whole = whole  # the log has no earlier steps of this conversation
        self.cut = False  # its first steps were evicted
        self.searched: Positions | None = None  # how far back the log was searched for it
        self.tier: _Tier | None = None
        self.size, self.time = _EMPTY_SIZE, 0.0
        self.held = self.notable = self.version = 0

    def add(self, row: Row, budget: int) -> None:
        if (earlier := self.steps.get(row.head.offset)) is not None:
            if earlier.head.decided_at > row.head.decided_at:
                return
            self._count(earlier, -1)
        self.steps[row.head.offset] = row
        self.time = max(self.time, row.time)
        self._count(row, 1)
        while len(self.steps) > MAX_STEPS or (self.size > budget and len(self.steps) > 1):
            self._count(self.steps.pop(next(iter(self.steps))), -1)
            self.cut = True

    def _count(self, row: Row, sign: int) -> None:
        self.size += sign * row.size
        if row.is_notable:
            self.notable += sign
            self.held += sign * row.is_held


class _Tier:
    """An LRU of conversations. `free` is the number of bytes left in its budget."""

    def __init__(self, budget: int) -> None:
        self.free = budget
        self.conversations: OrderedDict[Key, Conversation] = OrderedDict()


class _RingBuffer:
    def __init__(self, budget: int) -> None:
        self.free = budget
        self.rows: deque[Row] = deque()

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.free -= row.size
        while self.free < 0:
            self.free += self.rows.popleft().size


class Recent:
    """Not thread-safe. The collections that it returns are copies, safe for another thread."""

    def __init__(self, memory: int = MEMORY) -> None:
        sixth = memory // 6
        self.whole = True  # no conversation in the log has been skipped or evicted
        self.number = 0  # rises with every change
        self._all, self._notable = _RingBuffer(sixth), _RingBuffer(sixth)
        self._tiers = (_Tier(sixth), _Tier(sixth), _Tier(3 * sixth // 2))  # held, notable, others
        # By the place of the event: the decisions that opened and closed its requests.
        self._requests: LRUCache[str, list[Row]] = LRUCache(sixth // 2, _size_of)
        self.conversation_budget = sixth // 2
        self._conversations: dict[Key, Conversation] = {}

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            row.number = self.number = self.number + 1
            self._all.add(row)
            if row.is_notable:
                self._notable.add(row)
            if row.head.approval is not None:
                self.add_to_request(row)
            key = key_of(row)
            conversation = self._detach(key)
            conversation.add(row, self.conversation_budget)
            self._insert(key, conversation)

    def add_to_request(self, row: Row) -> None:
        place = f"{row.partition}-{row.head.offset}"
        rows = {each.head.decided_at: each for each in (*self._requests.get(place, ()), row)}
        if not row.head.repeat and _size_of(rows.values()) <= self._requests.maxsize:
            self._requests[place] = [rows[at] for at in sorted(rows)]

    def request(self, approval: str) -> list[Row]:
        """The decisions on the event of a request, oldest first. Its id starts with that place."""
        rows = self._requests.get(approval.rpartition("-")[0], [])
        return rows if any(row.head.approval == approval for row in rows) else []

    def step(self, key: Key, event: str) -> Row | None:
        known = self._conversations.get(key)
        steps = known.steps.values() if known else ()
        return next((row for row in steps if row.head.event == event), None)

    def add_earlier(self, key: Key, rows: list[Row], searched: Positions, whole: bool) -> None:
        """Merges in the rows that a search of the log found for one conversation."""
        known, merged = self._detach(key), Conversation(whole)
        for row in sorted([*rows, *known.steps.values()], key=lambda row: row.head.offset):
            merged.add(row, self.conversation_budget)
        merged.searched, merged.cut = searched, merged.cut or known.cut
        self.number += 1
        self._conversations[key] = merged
        self._insert(key, merged)

    def conversation(self, key: Key) -> Conversation | None:
        return self._conversations.get(key)

    def conversations(self) -> dict[Key, Conversation]:
        return self._conversations.copy()

    def rows(self) -> list[Row]:
        """Oldest first."""
        rows = list(self._all.rows)
        first = rows[0].number if rows else self.number + 1
        return [row for row in self._notable.rows if row.number < first] + rows

    def _detach(self, key: Key) -> Conversation:
        conversation = self._conversations.get(key)
        if conversation is None:
            conversation = self._conversations[key] = Conversation(self.whole)
        elif (tier := conversation.tier) is not None:
            del tier.conversations[key]
            tier.free += conversation.size
        return conversation

    def _insert(self, key: Key, conversation: Conversation) -> None:
        """Adds the conversation to its tier, and evicts the least recently changed ones."""
        rank = 0 if conversation.held else 1 if conversation.notable else 2
        tier = conversation.tier = self._tiers[rank]
        conversation.version = self.number
        tier.conversations[key] = conversation
        tier.free -= conversation.size
        while tier.free < 0:
            oldest, dropped = tier.conversations.popitem(last=False)
            del self._conversations[oldest]
            tier.free += dropped.size
            self.whole = False
