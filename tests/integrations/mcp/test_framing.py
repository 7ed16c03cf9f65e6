import json

import pytest

from normstream.integrations.mcp import framing
from normstream.integrations.mcp.messages import write, write_utf8


@pytest.mark.parametrize("size", [1, 2, 3, 5, 7, 100])
def test_lines_are_the_same_however_they_arrive(size, monkeypatch):
    monkeypatch.setattr(framing, "MAX_MESSAGE_BYTES", 4)
    data, lines = b"a\n\nfour\nfive!\nfar too long\nb\r\nlast", []
    splitter = framing.LineSplitter(lines.append)
    for start in range(0, len(data), size):
        splitter.feed(data[start : start + size])
    splitter.end_line()
    assert lines == [b"a\n", b"\n", b"four\n", None, None, b"b\r\n", b"last"]


@pytest.mark.parametrize("writer", [write, write_utf8])
@pytest.mark.parametrize("text", ["é©…\\\x85\u2028\u2029\n\r\x0b\x0c\x1c", "half \ud83d"])
def test_a_message_is_one_line_for_any_reader(writer, text):
    (line,) = writer({"text": text}).decode().splitlines()
    assert json.loads(line) == {"text": text}
