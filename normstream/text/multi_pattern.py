"""Multi-pattern matching: Hyperscan looks for many short expressions in one pass over a long text.

It reads a hundred expressions about as fast as RE2 reads one, and needs no warming up. But it
reports only where a match ends, and is slow to compile large expressions.
"""

from collections.abc import Sequence
from time import monotonic
from typing import Any

# Each match costs a call into Python. With more than one in this many bytes, it is quicker to
# read the whole text with RE2.
_BYTES_PER_MATCH = 200
_FEW_MATCHES = 64
# Each match also waits for the GIL, for 5 ms if another thread is busy. Past this time, it is
# again quicker to read the whole text.
_PATIENCE, _PATIENCE_PER_BYTE = 0.01, 2e-8  # seconds


class PatternSet:
    """Groups of expressions, in the syntax that RE2 and Hyperscan share. Threads may share it."""

    def __init__(self, located: Sequence[Sequence[str]], detected: Sequence[str] = ()) -> None:
        """Each `detected` expression is one more group, which reports its first match only."""
        import hyperscan  # here, since most programs never meet a long text

        groups = [*located, *([each] for each in detected)]
        ids = [index for index, group in enumerate(groups) for _ in group]
        flags = [0 if index < len(located) else hyperscan.HS_FLAG_SINGLEMATCH for index in ids]
        self._database = hyperscan.Database()
        expressions = [each.encode() for group in groups for each in group]
        self._database.compile(expressions, ids=ids, flags=flags)
        self._stopped = hyperscan.ScanTerminated
        self._scratches: list[Any] = []  # the working memory of a scan, which needs one to itself

    def ends(self, data: bytes) -> dict[int, list[int]] | None:
        """By the index of each group that matches, where its matches end.

        None if listing them takes too long. That can differ from run to run, so the caller's
        result must be the same either way.
        """
        found: dict[int, list[int]] = {}
        room = _FEW_MATCHES + len(data) // _BYTES_PER_MATCH
        deadline = monotonic() + _PATIENCE + len(data) * _PATIENCE_PER_BYTE

        def note(index: int, _start: int, end: int, _flags: int, _context: object) -> bool:
            nonlocal room
            found.setdefault(index, []).append(end)
            room -= 1
            return room < 0 or monotonic() > deadline  # true stops the scan

        try:
            scratch = self._scratches.pop()
        except IndexError:
            scratch = self._database.scratch.clone()
        try:
            # Hyperscan takes a vertical tab for white space, and RE2 does not.
            self._database.scan(data.replace(b"\v", b"\a"), note, scratch=scratch)
        except self._stopped:
            return None
        finally:
            self._scratches.append(scratch)
        return found
