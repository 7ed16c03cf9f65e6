"""Line framing, for stdio and for server-sent events."""

from collections.abc import Callable

from normstream.integrations.mcp.messages import MAX_MESSAGE_BYTES


class LineSplitter:
    """Calls `on_line` with each line, or with None for one over the limit, which is dropped.

    Unlike a StreamReader, it doesn't copy a line that arrives whole, or wait for the loop's turn.
    """

    def __init__(self, on_line: Callable[[bytes | None], None]) -> None:
        self._on_line = on_line
        self._pieces: list[bytes] = []
        self._size = 0  # of the unfinished line, with what has been dropped of it

    def feed(self, data: bytes) -> None:
        start = 0
        while end := data.find(b"\n", start) + 1:
            self._add(data[start:end])
            self.end_line()
            start = end
        if start < len(data):
            self._add(data[start:])

    def end_line(self) -> None:
        """Also call it when the input ends, since the last line may have no newline."""
        line, self._pieces, self._size = b"".join(self._pieces), [], 0
        if line:
            self._on_line(line)

    def _add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= MAX_MESSAGE_BYTES + piece.endswith(b"\n"):
            self._pieces.append(piece)
        elif self._size - len(piece) <= MAX_MESSAGE_BYTES:
            self._pieces.clear()
            self._on_line(None)
