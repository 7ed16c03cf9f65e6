"""Wire codec: encodes and decodes records."""

from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from normstream.schemas.error_messages import in_words
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import (
    KINDS,
    MAX_EVENT_BYTES,
    Event,
    replace_unchecked,
    serialize,
    too_large,
)
from normstream.schemas.json_values import encode_sorted
from normstream.schemas.records import Cancel, Claim, Message, Record

# Only a policy, or a result that has yet to be truncated, can be longer than an event.
MAX_RECORD_BYTES = 64 * MAX_EVENT_BYTES
_KEPT = 250  # characters kept at each end of a long error message


def encode_record(record: Message) -> bytes:
    return encode_sorted(record.model_dump(mode="json"))


def read_event(data: bytes, fallback_id: str) -> tuple[Event, bytes]:
    """Parses one event, and returns it with its canonical bytes. Raises InvalidRecord."""
    return _with_id_and_bytes(_parse(Event.__pydantic_validator__, data), fallback_id)


def read_record(data: bytes, fallback_id: str) -> tuple[Record, bytes]:
    """Like `read_event`, for anything that a log may hold."""
    record: Record = _parse(_records().validator, data)
    return _with_id_and_bytes(record, fallback_id) if isinstance(record, Event) else (record, data)


def cancel_of(record: Record) -> Cancel | None:
    """What to send on giving up. A result has already happened, so it is never cancelled."""
    if isinstance(record, Claim):
        return Cancel(conversation=record.conversation, event=record.event, tenant=record.tenant)
    if isinstance(record, Event) and record.kind != "tool_result":
        return Cancel(conversation=record.conversation, event=record.id, tenant=record.tenant)
    return None


def describe(error: ValidationError) -> str:
    """What is wrong with an event, without quoting its content."""
    faults = (in_words(each, KINDS, Event.model_fields) for each in error.errors()[:3])
    # The messages quote field names, which a sender could make too long to log.
    return "; ".join(
        fault if len(fault) <= 2 * _KEPT else f"{fault[:_KEPT]}...{fault[-_KEPT:]}"
        for fault in faults
    )


@cache
def _records() -> TypeAdapter[Record]:
    return TypeAdapter(Annotated[Record, Field(discriminator="kind")])


def _parse(validator: Any, data: bytes) -> Any:
    if len(data) > MAX_RECORD_BYTES:
        raise InvalidRecord(too_large(len(data)))
    try:
        return validator.validate_json(data)
    except ValidationError as error:
        raise InvalidRecord(describe(error)) from None


def _with_id_and_bytes(event: Event, fallback_id: str) -> tuple[Event, bytes]:
    # A random id would differ each time the log is read.
    if "id" not in event.__pydantic_fields_set__:
        event = replace_unchecked(event, id=fallback_id)
    return serialize(event)
