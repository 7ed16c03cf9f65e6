"""Step: one event, with its context, as rules and norms see it."""

from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from normstream.evaluators.named_list import NamedList
from normstream.schemas.event import Event, as_text, replace_unchecked
from normstream.text.decoding import parse_json

RECORDED_TIME = "#recorded"  # in the memo of a replayed event that has a time
_UNPARSED = object()
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Unevaluable(Exception):
    """A check lacks what it needs. That counts against the event, with this as the reason."""


class Unanswered(BaseException):
    """Exits a check that needs an answer first. Not an Exception, so no norm swallows it."""

    def __init__(self, kind: str, payload: dict[str, Any], timeout: float) -> None:
        self.kind = kind
        self.payload = payload
        self.timeout = timeout


class Call(NamedTuple):
    """The call that a result reports on."""

    id: str
    tool: str
    # None unless a norm's `reads_args_of` asked for them when the call was made.
    args: dict[str, Any] | None


class Step:
    """An event with its surroundings. Nothing in it may be changed except `memo`."""

    __slots__ = (
        "_data",
        "answers",
        "call",
        "event",
        "executed",
        "kind",
        "lists",
        "lookup",
        "memo",
        "now",
        "role",
        "tool",
    )

    def __init__(
        self, event: Event, now: float, role: str | None = None, call: Call | None = None
    ) -> None:
        self.event = event
        self.kind = event.kind  # a model's fields are several times slower to read
        self.now = now  # log time, in seconds since the epoch
        self.role = role
        self.call = call
        self.tool = event.tool if call is None else call.tool  # a result need not name its tool
        self.memo: dict[str, Any] = {}  # work that `check` leaves for `commit`, or norms share
        self.answers: Mapping[str, tuple[Any, str | None]] = _NOTHING  # key: (value, error)
        self.lists: Mapping[str, NamedList] = _NOTHING  # the named lists that are loaded
        self.executed: Collection[str] = _NOTHING  # the tools that only an executor reports
        self.lookup: Callable[[str, Step], Any] | None = None
        self._data: Any = _UNPARSED

    @property
    def moment(self) -> float:
        """The time that calendars go by: log time, or in a replay the time that was recorded."""
        recorded: float = self.memo.get(RECORDED_TIME, self.now)
        return recorded

    def with_fields(self, fields: Mapping[str, Any]) -> "Step":
        """The same surroundings, with other values in the event."""
        step = Step(replace_unchecked(self.event, **fields), self.now, self.role, self.call)
        step.lookup, step.lists, step.executed = self.lookup, self.lists, self.executed
        if RECORDED_TIME in self.memo:
            step.memo[RECORDED_TIME] = self.memo[RECORDED_TIME]
        return step

    @property
    def text(self) -> str:
        """The content as text; empty when there is none."""
        content = self.event.content
        return content if type(content) is str else as_text(content)  # the usual case needs no call

    @property
    def data(self) -> Any:
        """The content as a JSON value, also when it came as JSON in a string."""
        if self._data is _UNPARSED:
            self._data = parse_json(self.event.content)
        return self._data
