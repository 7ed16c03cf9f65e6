"""Request models: the bodies and query parameters that the service reads."""

from hashlib import blake2b
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError
from yarl import URL

from normstream.schemas.decision import Decision
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import Event, Name, Usage
from normstream.schemas.records import Claim, Probe, Run, Watch
from normstream.schemas.wire import describe

ATTEMPT = r"^[A-Za-z0-9_-]{16,128}$"
MAX_BATCH = 256
DEFAULT_WAIT_SECONDS = 25  # shorter than the timeouts of common proxies
MAX_WAIT_SECONDS = 300
M = TypeVar("M", bound=BaseModel)
_MASKABLE: Any = Field(default=False, strict=True, description="As on an event.")
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class Body(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class Report(Body):
    """How an admitted call ended."""

    call: Event = Field(
        description="The call, with its `id`. Its `args` may be left out.",
        json_schema_extra={"required": ["id"]},
    )
    result: Any = None
    error: str | None = Field(default=None, description="Set if the call failed.")
    usage: Usage | None = None
    maskable: bool = _MASKABLE


class EventReference(Body):
    """Names an event. Other fields are ignored, so its decision will do."""

    model_config = ConfigDict(extra="ignore")

    conversation: Name
    event: Name
    tenant: Name | None = None


class Awaited(EventReference):
    """Names a pending event. Other fields are ignored, so its decision will do."""

    maskable: bool = _MASKABLE


class Batch(Body):
    """Events to decide in order, each on its own."""

    events: list[Event] = Field(max_length=MAX_BATCH)


class Decisions(Body):
    """One decision for each event, in the same order."""

    decisions: list[Decision]


class Observations(Body):
    """What has happened already, or will whatever the verdict."""

    records: list[Annotated[Event | Run, Field(discriminator="kind")]] = Field(max_length=MAX_BATCH)


class Dropped(Body):
    dropped: int = Field(description="How many of the records were refused or not appended.")


class WireRecord(RootModel[Annotated[Event | Claim | Watch | Probe, Field(discriminator="kind")]]):
    """A record that gets a reply."""


class Query(Body):
    wait: float | None = Field(default=None, ge=0, le=MAX_WAIT_SECONDS)
    attempt: str | None = Field(default=None, pattern=ATTEMPT)
    purpose: Literal["check", "run"] = "check"

    @property
    def seconds(self) -> float:
        """How long a long poll lasts."""
        return DEFAULT_WAIT_SECONDS if self.wait is None else self.wait

    def attempt_of(self, holder: str) -> str | None:
        """Letters alone, since the archive would redact a name that looks like a card or a key."""
        if self.attempt is None:
            return None
        return (
            blake2b(f"{holder} {self.attempt}".encode(), digest_size=9)
            .hexdigest()
            .translate(_LETTERS)
        )


NO_QUERY = Query()


def read(model: type[M], body: bytes) -> M:
    """Raises InvalidRecord."""
    try:
        parsed: M = model.__pydantic_validator__.validate_json(body, strict=True)
    except ValidationError as error:
        raise InvalidRecord(describe(error)) from None
    return parsed


def read_query(text: bytes, names: tuple[str, ...]) -> Query:
    """Raises InvalidRecord, also for a parameter that is not among `names`."""
    given = URL.build(query_string=text.decode("latin-1"), encoded=True).query
    if not set(given) <= set(names) or len(set(given)) != len(given):
        takes = f"only {' and '.join(names)}, once" if names else "no parameters"
        raise InvalidRecord(f"this path takes {takes}")
    try:
        return Query.model_validate(dict(given))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidRecord(f"the parameter '{fault['loc'][0]}': {fault['msg']}") from None
