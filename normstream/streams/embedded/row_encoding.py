"""Compact encodings of the embedded log's rows. They are part of its format."""

import zlib
from datetime import UTC, datetime

import msgspec
from isal import isal_zlib

from normstream.engine.io import DecisionOutput
from normstream.schemas.event import without_maskable
from normstream.schemas.json_values import encode

_COMPRESS_FROM = 256  # bytes; compressing the many shorter rows would take too long
# JSON holds neither byte.
_DEFLATED, _NULL = b"\x00", b"\x01"
_WINDOW_BITS = -12  # raw deflate
# Deflate's preset dictionary: the field names that fill most short rows. Never change it.
_DICTIONARY = (
    b'{"total":"","spans":[[]],"recent":[[]],"who":"":{"agents":{"":{"tick":1,"worked":2,"said":0,'
    b'"heard":0,"asked":0,"prompted":0,"steps":[{"key":"","ids":["auto-"],"digest":0,"sketch":[],'
    b'"repeats":0,"tick":1,"until":,"failed":false,"outcomes":[]}],"errors":[],"active":,"learned":2,'
    b'"results":[]}},"tick":2},"":{}},false]","allow",null,null,'
)


class _Names(msgspec.Struct):
    id: msgspec.Raw
    conversation: msgspec.Raw


_names_of = msgspec.json.Decoder(_Names).decode


def brief_decision(output: DecisionOutput) -> bytes:
    """A decision without what its event's row, which must be the one before, already says."""
    fields = output.decision.plain()
    del fields["event"], fields["conversation"]
    return encode(fields)


def whole_decision(
    brief: bytes, time: float, offset: int, event: bytes, purpose: str, replay: str | None
) -> bytes:
    """The bytes of `DecisionOutput.encode`. The last four arguments are from the event's row."""
    names = _names_of(event)
    head = {"event": names.id, "conversation": names.conversation}
    tail = {
        "input": msgspec.Raw(without_maskable(event)),
        "partition": 0,
        "offset": offset,
        "decided_at": offset,
        "time": datetime.fromtimestamp(time, UTC),
        "purpose": purpose,
    }
    if replay is not None:
        tail["replay"] = replay
    return b",".join((encode(head)[:-1], brief[1:-1], encode(tail)[1:]))


def pack_state(data: bytes) -> bytes:
    """One row of the engine's state, which is JSON."""
    if (
        len(data) < 2 * _COMPRESS_FROM
        and len(short := data.replace(b",null", _NULL)) < _COMPRESS_FROM
    ):
        return short
    deflater = isal_zlib.compressobj(1, wbits=_WINDOW_BITS, memLevel=1, zdict=_DICTIONARY)
    return _DEFLATED + deflater.compress(data) + deflater.flush()


def unpack_state(data: bytes) -> bytes:
    """It leaves a format 1 row as it is."""
    if data[:1] != _DEFLATED:
        return data.replace(_NULL, b",null")
    # The standard module's inflater is the quicker to set up.
    return zlib.decompressobj(-zlib.MAX_WBITS, _DICTIONARY).decompress(data[1:])
