"""Multi-pattern matching: Hyperscan looks for many short expressions in one pass over a long text.

It reads a hundred expressions about as fast as RE2 reads one, and needs no warming up. But it
reports only where a match ends, and is slow to compile large expressions.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

# Each match costs a call into Python. With more than one in this many bytes, it is quicker to
# read the whole text with RE2.
_BYTES_PER_MATCH = 200
_FEW_MATCHES = 64


class PatternSet:
    """Groups of expressions, compiled on first use. Threads may share it."""

    def __init__(self, located: Sequence[Sequence[str]], detected: Sequence[str] = ()) -> None:
        """Each `detected` expression is one more group, which reports its first match only."""
        self._groups = [*located, *([each] for each in detected)]
        self._located = len(located)
        self._scratches: list[Any] = []  # the working memory of a scan, which needs one to itself

    @cached_property
    def _database(self) -> Any:
        import hyperscan  # here, since most programs never meet a long text

        ids = [index for index, group in enumerate(self._groups) for _ in group]
        flags = [0 if index < self._located else hyperscan.HS_FLAG_SINGLEMATCH for index in ids]
        database = hyperscan.Database()
        expressions = [each.encode() for group in self._groups for each in group]
        database.compile(expressions, ids=ids, flags=flags)
        return database

    def ends(self, data: bytes) -> dict[int, list[int]] | None:
        """By the index of each group that matches, where its matches end. None if too many do."""
        import hyperscan

        found: dict[int, list[int]] = defaultdict(list)
        room = _FEW_MATCHES + len(data) // _BYTES_PER_MATCH

        def note(index: int, _start: int, end: int, _flags: int, _context: object) -> bool:
            nonlocal room
            found[index].append(end)
            room -= 1
            return room < 0  # true stops the scan

        try:
            scratch = self._scratches.pop()
        except IndexError:
            scratch = self._database.scratch.clone()
        try:
            self._database.scan(data, note, scratch=scratch)
        except hyperscan.ScanTerminated:
            return None
        finally:
            self._scratches.append(scratch)
        return found
