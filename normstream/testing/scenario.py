"""Test harness: runs scripted events against a policy in memory, on a simulated clock."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any, Self
from weakref import finalize

from normstream.client.decorators import as_coroutine
from normstream.client.operator import Operator
from normstream.client.requester import Requester, blocking, run_sync
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.pending.queue import NOTIFY
from normstream.schemas.decision import Decision
from normstream.schemas.event import Event
from normstream.schemas.identity import with_identity
from normstream.schemas.policy import GrantScope
from normstream.schemas.settings import parse_duration
from normstream.streams.embedded.host import EmbeddedHost
from normstream.streams.policy_source import PolicySource, open_policy

Answering = Callable[[dict[str, Any]], Any]
_START = 1_800_000_000.0


class Scenario:
    """`answers` stands in for a kind of question, such as "judge": it maps a payload to a value.

    Events belong to `conversation`, which may be changed, and get the ids e1, e2 and so on.
    The clock starts at `start`, or else at 2027-01-15 08:00 UTC.
    """

    def __init__(
        self,
        policy: PolicySource | CompiledPolicy,
        *,
        answers: Mapping[str, Answering] | None = None,
        conversation: str = "c1",
        start: datetime | None = None,
    ) -> None:
        self.conversation = conversation
        self.decisions: list[Decision] = []
        self.announcements: list[dict[str, Any]] = []  # what a webhook would have been sent
        given = {NOTIFY: self.announcements.append, **(answers or {})}
        if not isinstance(policy, CompiledPolicy):
            policy = open_policy(policy, given)
        self.policy = policy
        now = self._now = [_START if start is None else _seconds(start)]
        handlers = {kind: as_coroutine(answering) for kind, answering in given.items()}
        self._host = EmbeddedHost(policy, None, clock=lambda: now[0], handlers=handlers)
        self._requester = Requester(self._host)
        self._events: dict[tuple[str | None, str, str], Event] = {}
        self._numbers = count(1)
        self.operator = Operator(self._host, name="approver")
        self.close = finalize(self, self._host.close)

    def check(self, event: Event) -> Decision:
        """The event's `identity`, if it has one, counts as verified."""
        event = with_identity(event, event.identity)
        self._events[event.tenant, event.conversation, event.id] = event
        reply = self._requester.submit(event, "check")
        self.decisions.append(run_sync(self._requester.decision(event, reply, blocking)))
        return self.decisions[-1]

    def message(self, agent: str, content: Any, to: str | None = None, **fields: Any) -> Decision:
        """Decides a message from `agent`. `fields` are further fields of the event."""
        return self._step(kind="message", agent=agent, content=content, to=to, **fields)

    def call(
        self, agent: str, tool: str, args: Mapping[str, Any] | None = None, **fields: Any
    ) -> Decision:
        """Decides a tool call by `agent`. No tool runs."""
        return self._step(kind="tool_call", agent=agent, tool=tool, args=args, **fields)

    def result(
        self, call: Decision, content: Any = None, error: str | None = None, **fields: Any
    ) -> Decision:
        """The result of the call that got this decision."""
        made = self._events[call.tenant, call.conversation, call.event]
        shared = {"conversation", "agent", "tool", "context", "tenant", "identity"}
        known = made.model_dump(include=shared)
        return self._step(
            kind="tool_result", reply_to=made.id, content=content, error=error, **known | fields
        )

    def approve(
        self,
        held: Decision,
        by: str = "approver",
        *,
        grant: GrantScope | None = None,
        lasts: str | timedelta | None = None,
    ) -> Decision:
        """The decision after this person approves: still pending, if more must."""
        self.operator.approve(held.approval or "", by=by, grant=grant, lasts=lasts)
        return self.latest(held)

    def deny(self, held: Decision, by: str = "approver") -> Decision:
        """The decision after this person denies the request."""
        self.operator.deny(held.approval or "", by=by)
        return self.latest(held)

    def latest(self, held: Decision) -> Decision:
        """What has become of a pending decision."""
        return run_sync(self._requester.final(held, 0, blocking))

    def advance(self, time: str | float | timedelta | datetime) -> None:
        """Moves the clock on by a duration such as "5m", by seconds, or to a moment."""
        if not isinstance(time, datetime):
            self._now[0] += time if isinstance(time, int | float) else parse_duration(time)
        elif _seconds(time) >= self._now[0]:
            self._now[0] = _seconds(time)
        else:
            now = datetime.fromtimestamp(self._now[0], UTC)
            raise ValueError(f"the clock is at {now.isoformat()}, and can't go back")
        self._host.tick()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _step(self, **fields: Any) -> Decision:
        fields.setdefault("id", f"e{next(self._numbers)}")
        fields.setdefault("conversation", self.conversation)
        fields.setdefault("maskable", True)
        return self.check(Event(**fields))


def _seconds(moment: datetime) -> float:
    if moment.tzinfo is None:
        raise ValueError("give the time a zone, so that the test is the same on every machine")
    return moment.timestamp()
