"""Self-clocked fair queueing: each sender gets an equal share of the bytes that are served."""

from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    """One sender's items keep their order. A small item overtakes other senders' backlogs."""

    def __init__(self) -> None:
        # An item's tag is how many bytes each busy sender will have had once it is served.
        self._heap: list[tuple[int, int, str, int, T]] = []
        self._last_tags: dict[str, int] = {}
        self._served = 0
        self._order = count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    @property
    def next_size(self) -> int:
        return self._heap[0][3]

    def backlog(self, sender: str) -> int:
        """About how many of this sender's bytes are waiting."""
        return self._last_tags.get(sender, self._served) - self._served

    def push(self, sender: str, size: int, item: T) -> None:
        tag = self._last_tags[sender] = self._last_tags.get(sender, self._served) + size
        heappush(self._heap, (tag, next(self._order), sender, size, item))

    def pop(self) -> T:
        self._served, _, sender, _, item = heappop(self._heap)
        if self._last_tags[sender] == self._served:
            del self._last_tags[sender]
        return item
