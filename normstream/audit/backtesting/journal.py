"""Total-order broadcast: how the shards of a backtest keep their copies of shared state equal.

Conversations are independent, except for the ledger and for what is known about its buckets. Each
shard has a copy of those. It writes its changes to the journal, and applies all in one order.

Every shard reads the whole history and counts the same *turns*. Before it reads its copy, a shard
waits until the others have finished all earlier turns. So it sees what a single process would.
"""

import mmap
import os
import pickle
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from heapq import heappop, heappush
from itertools import count
from pathlib import Path
from typing import Any

END = 1 << 62  # a turn after all others
_PROGRESS = "progress"  # the file with each shard's turn
_TURN_BYTES = 128  # a cache line each, or every write would take it from the other cores
_LENGTH = struct.Struct("I")
_MOST_UNAPPLIED = 10_000
_READ_BYTES = 1 << 16
_SPIN_SECONDS, _PAUSE_SECONDS = 0.002, 0.0002

# The turn, what orders the changes of one turn, the writer's own count, and the change.
Item = tuple[int, str, int, Any]


def create_files(folder: Path, shards: int) -> None:
    (folder / _PROGRESS).write_bytes(bytes(_TURN_BYTES * shards))
    for index in range(shards):
        (folder / str(index)).touch()


class Peers(ExitStack):
    """One shard's view of the others, through the files of a private folder.

    `check` is called from time to time, and raises if another shard has failed.
    """

    def __init__(self, folder: Path, index: int, check: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        with (folder / _PROGRESS).open("r+b") as file:
            shared = self.enter_context(mmap.mmap(file.fileno(), 0))
        self.turns = self.enter_context(memoryview(shared).cast("q")[:: _TURN_BYTES // 8])
        self.index, self.count, self.check = index, len(self.turns), check
        self._own = self.enter_context((folder / str(index)).open("ab"))
        others = (folder / str(other) for other in range(self.count) if other != index)
        self._inputs = [(self.enter_context(path.open("rb", 0)), bytearray()) for path in others]

    def send(self, item: Item) -> None:
        data = pickle.dumps(item)
        self._own.write(_LENGTH.pack(len(data)) + data)
        self._own.flush()

    def receive(self, turn: int, meanwhile: Callable[[], bool]) -> Iterator[Item]:
        """What is new, once every shard has reached this turn."""
        if min(self.turns) < turn:
            self._wait_for(turn, meanwhile)
        for file, unread in self._inputs:
            while data := file.read(_READ_BYTES):
                unread += data
            while len(unread) >= _LENGTH.size:
                end = _LENGTH.size + _LENGTH.unpack_from(unread)[0]
                if end > len(unread):  # it is being written, so it belongs to a later turn
                    break
                yield pickle.loads(unread[_LENGTH.size : end])
                del unread[:end]

    def _wait_for(self, turn: int, meanwhile: Callable[[], bool]) -> None:
        """Most waits are shorter than the shortest sleep, so at first it only gives way."""
        sleep_from = time.perf_counter() + _SPIN_SECONDS
        while min(self.turns) < turn:
            if meanwhile():
                continue
            if sys.platform != "win32" and time.perf_counter() < sleep_from:
                os.sched_yield()
            else:
                self.check()
                time.sleep(_PAUSE_SECONDS)


class Journal:
    """`apply` makes a change to this shard's copy. With no `peers`, it is the only shard.

    `meanwhile` does a little other work during a wait, or returns False if there is none.
    """

    def __init__(
        self, apply: Callable[[Any], Any], peers: Peers | None, meanwhile: Callable[[], bool]
    ) -> None:
        self._apply, self._peers, self._meanwhile = apply, peers, meanwhile
        self._turns: memoryview | list[int] = peers.turns if peers else [0]
        self._index = peers.index if peers else 0
        self._unapplied: list[Item] = []
        self._numbers = count()

    def begin(self, turn: int) -> None:
        """This shard will write nothing more for earlier turns."""
        self._turns[self._index] = turn

    def write(self, change: Any, order: str = "") -> None:
        """If several shards may write in this turn, each must give an `order` of its own."""
        item = self._turns[self._index], order, next(self._numbers), change
        heappush(self._unapplied, item)
        if self._peers is not None:
            self._peers.send(item)

    def catch_up(self) -> Any:
        """Applies every change so far, in a turn in which no other shard writes.

        Returns what `apply` made of the last one.
        """
        turn = self._turns[self._index]
        return self._apply_before(turn + 1, turn)

    def settle(self) -> None:
        """Applies the changes of the turns that all have finished, so that they don't pile up.

        A shard may run far ahead, as it must when long conversations follow one another. It waits
        for the others only if it holds too many changes.
        """
        is_full = len(self._unapplied) > _MOST_UNAPPLIED
        turn = self._turns[self._index] if is_full else min(self._turns)
        self._apply_before(turn, turn)
        if self._peers is not None:
            self._peers.check()

    def _apply_before(self, end: int, awaited: int) -> Any:
        unapplied, result = self._unapplied, None
        for item in self._peers.receive(awaited, self._meanwhile) if self._peers else ():
            heappush(unapplied, item)
        while unapplied and unapplied[0][0] < end:
            result = self._apply(heappop(unapplied)[3])
        return result
