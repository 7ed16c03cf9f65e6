"""The event model: a message, the intent to call a tool, or a tool's result."""

import os
import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import count
from operator import itemgetter, not_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

import msgspec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from normstream.schemas.error_messages import reworded
from normstream.schemas.errors import InvalidRecord, TooLarge
from normstream.schemas.json_values import digest, digest_of, encode, to_plain

Kind = Literal["message", "tool_call", "tool_result"]
KINDS: tuple[Kind, ...] = ("message", "tool_call", "tool_result")
USER = "user"
DEFAULT_CONVERSATION = "default"  # of the events for which a gate was told none
MAX_EVENT_BYTES = 1_000_000
_CUT_MARK = re.compile(r" \[cut by normstream: [\d,]+ characters in all\]\Z")
_MASKABLE = b',"maskable":true}'
IDENTITY = "The sender's verified claims. The service fills them in, and no caller may."


def _finite(amount: float) -> float:
    if amount > sys.float_info.max:  # math.isfinite would overflow on a huge integer
        raise ValueError("it must be a finite number")
    return amount


# Control and invisible characters would let one name pass for another.
Name = Annotated[str, Field(max_length=512, pattern=r"^[^\p{Cc}\p{Cf}]+$")]
Amount = Annotated[int | float, Field(ge=0), AfterValidator(_finite)]
PlainObject = Annotated[dict[str, Any], BeforeValidator(to_plain)]


class _IdGenerator:
    """Unique ids without a system call for each."""

    def __init__(self) -> None:
        self._reseed()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reseed)

    def _reseed(self) -> None:
        self._prefix = os.urandom(8).hex()
        self._numbers = count(1)

    def new(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def new_for_event(self) -> str:
        return f"auto-{self._prefix}-{next(self._numbers)}"


_ids = _IdGenerator()
new_id, new_event_id = _ids.new, _ids.new_for_event
# A generated id is unlikely to be retried, so it is neither kept long nor flushed to disk.
is_generated = re.compile(r"auto-[0-9a-f]{16}-\d+(?::result)?").fullmatch


def _plain_content(content: object) -> Any:
    return content if type(content) is str else to_plain(content)


def _error_text(error: object) -> object:
    return "failed" if error is True else None if error in (False, "") else error


def _with_zone(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


@with_config(ConfigDict(extra="forbid"))
class Usage(TypedDict, total=False):
    """What producing the event took. `duration` is in seconds.

    `estimated_cost` is the list price of `model`'s tokens in US dollars, which a gate fills in.
    It counts where there is no `cost` and the policy has no price for the model.
    """

    tokens: Amount
    input_tokens: Amount
    output_tokens: Amount
    cost: Amount
    duration: Amount
    model: Name
    estimated_cost: Amount


class Event(BaseModel):
    """One step of one agent in one conversation."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    id: Name = Field(default_factory=new_event_id, description="Unique in its conversation.")
    conversation: Name
    kind: Kind
    agent: Name = Field(description="Who acts. A result carries the agent that made the call.")
    to: Name | None = Field(default=None, description="A message's recipient.")
    content: Annotated[Any, AfterValidator(_plain_content)] = None
    tool: Name | None = None
    args: PlainObject | None = None
    reply_to: Name | None = Field(default=None, description="A result names its call.")
    error: Annotated[str | None, BeforeValidator(_error_text)] = None
    cites: list[Name] | None = Field(default=None, description="Events a message reports on.")
    context: PlainObject | None = Field(default=None, description="Anything rules may read.")
    usage: Usage | None = None
    tenant: Name | None = None
    truncated: bool | None = Field(default=None, description="The result was cut to fit.")
    time: Annotated[datetime, AfterValidator(_with_zone)] | None = None
    traceparent: str | None = Field(default=None, max_length=128, description="W3C trace context.")
    # Only `maskable` may follow it, for `content_digest`.
    identity: PlainObject | None = Field(default=None, description=IDENTITY)
    # This field stays last, so that `without_maskable` finds it at the end of the bytes.
    maskable: bool = Field(
        default=False,
        strict=True,
        description="The caller will use the decision's `masked` in place of what it sent.",
        exclude_if=not_,
    )

    if not TYPE_CHECKING:  # type checkers keep the signature that the fields give

        def __init__(self, /, **fields: Any) -> None:
            try:
                self.__pydantic_validator__.validate_python(fields, self_instance=self)
            except ValidationError as error:
                raise reworded(error, KINDS, Event.model_fields) from None

        # Keeps pydantic from calling this when it parses JSON.
        __init__.__pydantic_base_init__ = True

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Validates `update`, unlike pydantic's method, so that the copy can be logged and read."""
        if update:
            needed = {"conversation": self.conversation, "kind": self.kind, "agent": self.agent}
            checked = Event(**{**needed, **update}).__dict__
            update = {field: checked[field] for field in update}
        return super().model_copy(update=update, deep=deep)


_DEFAULTS: dict[str, Any] = dict.fromkeys(Event.model_fields) | {"maskable": False}
# This struct omits fields that are None, twice as fast as a dict comprehension.
_OnTheWire = msgspec.defstruct(
    "_OnTheWire",
    [(name, Any, default) for name, default in _DEFAULTS.items()],
    omit_defaults=True,
    gc=False,
)
_values_of = itemgetter(*Event.model_fields)


_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[f"__{slot}__"].__set__
    for slot in ("dict", "pydantic_fields_set", "pydantic_extra", "pydantic_private")
)
M = TypeVar("M", bound=BaseModel)


def trusted(model: type[M], fields: dict[str, Any], given: set[str]) -> M:
    """Builds a model from all its fields, which must be valid, faster than pydantic can."""
    built = object.__new__(model)
    _set_fields(built, fields)
    _set_given(built, given)
    _set_extra(built, None)
    _set_private(built, None)
    return built


def trusted_event(fields: dict[str, Any]) -> Event:
    """An event from fields that are known to be valid. They must include its id."""
    return trusted(Event, _DEFAULTS | fields, set(fields))


def replace_unchecked(event: Event, **fields: Any) -> Event:
    """A copy with values that are known to be valid."""
    return trusted(Event, event.__dict__ | fields, event.__pydantic_fields_set__ | fields.keys())


def serialize(event: Event) -> tuple[Event, bytes]:
    """The event as it goes on a log, and its bytes. An oversized result is cut to fit."""
    if event.tool is None and event.kind == "tool_call":
        raise InvalidRecord("a tool_call needs a 'tool'")
    data = _encode(event)
    if len(data) > MAX_EVENT_BYTES and event.kind == "tool_result":
        event = _cut(event)
        data = _encode(event)
    if len(data) > MAX_EVENT_BYTES:
        raise TooLarge(too_large(len(data)))
    return event, data


def too_large(size: int) -> str:
    return f"the event is {size:,} bytes, over the limit of 1 MB; send a reference to the data"


def without_maskable(data: bytes) -> bytes:
    """An event's bytes without `maskable`, which describes its caller and not the event."""
    return data[: -len(_MASKABLE)] + b"}" if data.endswith(_MASKABLE) else data


def content_digest(event: Event, data: bytes) -> str:
    """A digest that tells a retry from a reused id. It ignores all that is about the request."""
    if event.time is not None or event.traceparent is not None:
        data = _encode(replace_unchecked(event, time=None, traceparent=None, identity=None))
    elif event.identity is not None:  # cutting it off is quicker than encoding the rest again
        data = without_maskable(data)[: -len(b',"identity":}') - len(encode(event.identity))] + b"}"
    return digest(without_maskable(data))


def call_digest(event: Event) -> str:
    """A digest of the agent, tool and arguments, which identifies a call across requests."""
    return digest_of([event.agent, event.tool, event.args or {}])


def as_text(content: object) -> str:
    if isinstance(content, str):
        return content
    return "" if content is None else encode(content).decode()


def _encode(event: Event) -> bytes:
    try:
        return encode(_OnTheWire(*_values_of(event.__dict__)))
    except UnicodeError:
        raise InvalidRecord("the event holds text that is not valid Unicode") from None


def _cut(event: Event) -> Event:
    error = event.error and _shorten(event.error, MAX_EVENT_BYTES // 20)
    event = replace_unchecked(event, error=error, truncated=True)
    max_bytes = MAX_EVENT_BYTES - len(_encode(replace_unchecked(event, content="")))
    return replace_unchecked(event, content=_shorten(as_text(event.content), max_bytes))


def _shorten(text: str, max_bytes: int) -> str:
    """The start of `text` and a mark, within `max_bytes` bytes of JSON."""
    if len(encode(text)) <= max_bytes:
        return text
    # A result that a gate has cut is cut again when the service adds its sender's identity.
    earlier = _CUT_MARK.search(text[-60:])
    mark = earlier[0] if earlier else f" [cut by normstream: {len(text):,} characters in all]"
    max_bytes = max(max_bytes - len(mark), 2)
    head = text[:max_bytes]
    while (size := len(encode(head))) > max_bytes:
        head = head[: len(head) * max_bytes // size]
    return head + mark
