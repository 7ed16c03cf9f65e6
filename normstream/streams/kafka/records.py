"""Record format on Kafka: each record's partition, key and headers, and its decoding."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import sha256
from operator import methodcaller
from typing import Any, get_args

import msgspec
from aiokafka.partitioner import murmur2
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME
from pydantic import ValidationError

from normstream.engine.io import DecisionOutput, LogEntry
from normstream.schemas import records
from normstream.schemas.decision import INVALID, Decision, Purpose, refusal
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import Event, serialize
from normstream.schemas.identity import UnverifiedIdentity
from normstream.schemas.json_values import encode
from normstream.schemas.records import Record, Signed, partition_of
from normstream.schemas.replies import Receipt, Response, Status, Waiting
from normstream.schemas.wire import encode_record, read_record
from normstream.streams.feed import RawRecord
from normstream.streams.kafka.topics import MAX_VALUE_BYTES

Headers = list[tuple[str, bytes]]
_MAX_HEADER = 200
# For a name that is not UTF-8, `Message.headers` sets an error but returns. A call from C always
# raises that error, while Python's optimised calls would let it surface somewhere later.
_read_headers = methodcaller("headers")
_PURPOSES: dict[bytes, Purpose] = {purpose.encode(): purpose for purpose in get_args(Purpose)}
_REPLIES: dict[bytes, Any] = {
    b"status": Status,
    b"receipt": Receipt,
    b"waiting": Waiting,
}


class Fetched(msgspec.Struct, gc=False):
    """A record as it came from Kafka. `timestamp` is in milliseconds."""

    partition: int
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None  # None if they can't be read


class _BadHeaders(RawRecord, gc=False):
    """Its purpose is unknown, so deciding it could run a call that was only being observed."""


def fetched_of(message: Any) -> Fetched:
    """Takes a confluent-kafka Message. Call it only once for each."""
    try:
        headers = _read_headers(message) or []
    except (UnicodeDecodeError, SystemError):  # a name is not UTF-8; a second call is unsafe
        headers = None
    kind, time = message.timestamp()
    return Fetched(
        message.partition(), message.offset(), time, kind, message.key(), message.value(), headers
    )


def key_of(record: Record) -> str | None:
    """What decides the record's partition; None if it names a partition, or any will do."""
    if isinstance(record, records.ToLedger):
        return record.tenant or ""
    if isinstance(record, records.Probe) and record.preview and record.preview.asks:
        return record.preview.tenant or ""
    key: str | None = getattr(record, "conversation", None)
    return key


def partition_for(record: Record, partitions: int, otherwise: int = 0) -> int:
    """The one partition whose engine may be given this record."""
    if (key := record.conversation if type(record) is Event else key_of(record)) is not None:
        return hash_of(key) % partitions
    match record:
        case records.Answer(question=id) | records.Vote(approval=id) | records.Revoke(grant=id):
            asker = partition_of(id)
            if asker is not None and asker < partitions:
                return asker
    return otherwise


@lru_cache(maxsize=1 << 16)
def hash_of(key: str) -> int:
    """The hash that Java's and aiokafka's default partitioners use."""
    hashed: int = murmur2(key.encode())
    return hashed & 0x7FFFFFFF


def headers_of(purpose: Purpose, caller: str | None, replay: str | None) -> Headers:
    headers = [] if caller is None else [("caller", caller.encode())]
    if purpose != "check":
        headers.append(("purpose", purpose.encode()))
    if replay is not None:
        headers.append(("replay", replay.encode()))
    return headers


def attestation_of(
    data: bytes, purpose: Purpose, caller: str | None, replay: str | None, signature: str = ""
) -> records.Attestation:
    digest = sha256(encode([purpose, caller, replay]) + data).hexdigest()
    return records.Attestation(attests=digest, signature=signature)


def item_of(fetched: Fetched) -> RawRecord:
    # Only the broker's timestamp is trusted. One that the publisher chose becomes 0.
    time = fetched.timestamp / 1000 if fetched.timestamp_type == TIMESTAMP_LOG_APPEND_TIME else 0.0
    kind = _BadHeaders if fetched.headers is None else RawRecord
    item = kind("events", fetched.partition, fetched.offset, time, fetched.value or b"")
    for name, value in fetched.headers or ():
        if name == "caller":
            item.caller = _label(value)
        elif name == "purpose":
            item.purpose = _PURPOSES.get(value, "check")
        elif name == "replay":
            item.replay = _label(value)
        elif name == "signature":
            item.signature = _label(value) or ""
    return item


def entry_of(item: RawRecord, verify: Callable[[Signed], bool]) -> LogEntry:
    """What an engine is given for an item of the events topic. Raises InvalidRecord.

    It is given to the engine of the item's partition only if that is `partition_for` the record.
    If not, the worker appends a copy there, and that copy is the one that counts.
    """
    if not item.time:
        raise InvalidRecord("the events topic must have message.timestamp.type=LogAppendTime")
    if type(item) is _BadHeaders:
        raise InvalidRecord("the name of one of the record's headers is not UTF-8")
    record, data = read_record(item.data, f"{item.partition}-{item.offset}")
    if len(data) > MAX_VALUE_BYTES:
        raise InvalidRecord(f"the record is {len(data):,} bytes, over {MAX_VALUE_BYTES:,}")
    if record.__dict__.get("identity") is not None:
        labels = item.purpose, item.caller, item.replay, item.signature
        if not verify(attestation_of(item.data, *labels)):
            raise UnverifiedIdentity
    authentic = type(record) is not Event and isinstance(record, Signed) and verify(record)
    return LogEntry(
        item.offset, item.time, record, data, item.purpose, item.caller, item.replay, authentic
    )


def is_misplaced(item: RawRecord, partitions: int) -> bool:
    try:
        record = entry_of(item, lambda _: True).record
    except InvalidRecord:
        return False
    return partition_for(record, partitions, item.partition) != item.partition


class _Names(msgspec.Struct):
    conversation: str
    id: str | None = None


def refusal_of(item: RawRecord, reason: str) -> DecisionOutput | None:
    """The block for an unreadable event, if it says which event it is.

    Its `input` has those names and nothing else, because consumers must be able to read it.
    """
    try:
        names = msgspec.json.decode(item.data, type=_Names)
        event, data = serialize(
            Event(
                id=names.id or f"{item.partition}-{item.offset}",
                conversation=names.conversation,
                kind="message",
                agent="unknown",
            )
        )
    except (msgspec.MsgspecError, ValidationError, RecursionError, UnicodeError):
        return None
    decision = refusal(event.id, event.conversation, INVALID, reason)
    entry = LogEntry(item.offset, item.time, event, data, item.purpose, item.caller, item.replay)
    return DecisionOutput(decision, entry, item.partition, item.offset, item.time, item.caller)


def encode_reply(response: Response | Waiting) -> tuple[bytes, Headers]:
    if isinstance(response, Decision):
        return encode(response.plain()), []
    return encode_record(response), [("kind", response.kind.encode())]


def reply_within(output: bytes) -> bytes:
    """Cuts the decision out of an encoded DecisionOutput, which saves encoding it twice.

    The text that it looks for can't occur inside a string, where its quotes would be escaped.
    """
    return output[: output.index(b',"input":')] + b"}"


def read_reply(data: bytes, headers: Sequence[tuple[str, bytes]]) -> Response | Waiting:
    """Raises ValidationError."""
    kind = _REPLIES.get(dict(headers).get("kind", b""), Decision) if headers else Decision
    reply: Response | Waiting = kind.model_validate_json(data)
    return reply


def _label(value: bytes | None) -> str | None:
    """Printable text, whatever was sent: labels become parts of the engine's keys."""
    if not value:
        return None
    text = value[:_MAX_HEADER].decode(errors="replace")
    return text if text.isprintable() else ascii(text)
