"""The state of one gated run, which the hooks on its agents and tools share."""

from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from normstream.client.errors import Blocked
from normstream.client.guarded_call import running_call
from normstream.integrations.call import Call
from normstream.integrations.hook import APPLICATION, Hook, caller


@dataclass
class Asked:
    """A function call, from when the gate is first asked until its result."""

    call: Call | None = None
    refusal: Blocked | None = None
    pausing: bool = False
    error: BaseException | None = None


@dataclass
class Run:
    hook: Hook
    conversation: str
    may_pause: bool
    allow_hosted: bool
    unchecked_input: Any  # the input, until it has been checked
    inside: str | None  # the id of the tool call that started this run
    resuming: Any = None  # the RunState, until its interruptions have been looked at
    is_auxiliary: bool = False  # started by another run's guardrail or callback
    # The calls, or None for the top level, whose own call of `Runner` is still to come.
    starting: set[str | None] = field(default_factory=set)
    runner: Any = None  # the GatedRunner, for the runs that tools start
    # By the call that an agent runs inside: its replies that have been allowed, whether the last
    # was an answer in words, and its RunConfig.
    allowed_replies: Counter[str | None] = field(default_factory=Counter)
    answered: dict[str | None, bool] = field(default_factory=dict)
    configs: dict[str | None, Any] = field(default_factory=dict)
    # Where replies are streamed, the numbers of those that nothing could stop.
    live: dict[str | None, set[int]] = field(default_factory=dict)
    # The replies that were masked, by that call and their number.
    masked: dict[tuple[str | None, int], Any] = field(default_factory=dict)
    agent_calls: set[str | None] = field(default_factory=set)  # calls of agents made `as_tool`
    asked: dict[tuple[str, str], Asked] = field(default_factory=dict)
    checked: set[str] = field(default_factory=set)  # calls whose agent has had its input checked
    tools: dict[tuple[str | None, str], list[Any]] = field(default_factory=dict)

    def caller(self) -> str:
        """Who gave the current agent its input, and gets its answer."""
        return APPLICATION if self.is_auxiliary and call_in_progress() == self.inside else caller()


# Unset under the SDK's own Runner, where the hooks do nothing.
active: ContextVar[Run | None] = ContextVar("normstream_openai_run", default=None)


def call_in_progress() -> str | None:
    call = running_call()
    return None if call is None else call.id
