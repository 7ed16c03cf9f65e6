"""What every framework's hook does: ask before a call, report after it, and check messages.

The methods are coroutines that take a way to pause, so one text serves sync and async runs.
"""

import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from threading import Lock
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar

from normstream.client.errors import AlreadyReleased, Blocked, error_for
from normstream.client.exchange import Pause, patience_of
from normstream.client.gate import BaseGate, Wait
from normstream.client.scope import Scope, current
from normstream.client.session import derived_id, readable
from normstream.client.tools import DEFAULT_AGENT
from normstream.schemas.decision import Decision
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import USER, Event, Usage, as_text
from normstream.schemas.plain import digest_of
from normstream.schemas.records import Watch

# Results under these names carry no content. As messages they would look like a loop.
MODEL_TURN = "normstream.model"
TOOL_PAUSE = "normstream.pause"
T = TypeVar("T")
log = logging.getLogger("normstream.hooks")
_running: ContextVar[Event | None] = ContextVar("normstream_running_call", default=None)


class Intent(NamedTuple):
    """A tool call as a framework describes it."""

    conversation: str | None
    agent: str | None
    tool: str
    args: Any
    id: str  # the model's, which some models use again on every turn
    position: Any = None  # tells such turns apart, and is the same when a step is resumed


class Recent(Generic[T]):
    """The latest values by key. Safe across threads."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[object, T] = OrderedDict()
        self._lock = Lock()

    def get(self, key: object) -> T | None:
        return self._values.get(key)

    def put(self, key: object, value: T) -> T:
        with self._lock:
            self._values[key] = value
            self._values.move_to_end(key)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value


class Hook:
    def __init__(self, gate: BaseGate, wait: Wait = True) -> None:
        if not isinstance(gate, BaseGate):
            raise TypeError(f"a hook needs a Gate or an AsyncGate, not {type(gate).__name__}")
        self._session = gate._session
        self._exchange = gate._exchange
        self._patience = patience_of(wait)
        self._results: Recent[Any] = Recent(256)

    @property
    def observing(self) -> bool:
        return self._exchange.observing

    async def run(
        self,
        pause: Pause,
        describe: Callable[[], Intent],
        body: Callable[[], Awaitable[T]],
        refused: Callable[[str], T],
        read: Callable[[T], tuple[Any, str | None]] = lambda output: (output, None),
    ) -> T:
        """A whole call, where the framework has no pause. `refused` makes its tool error."""
        try:
            call = self.call(describe)
            await call.admit(pause)
            return await call.run(pause, body, read)
        except Blocked as blocked:
            return refused(refusal_text(blocked))

    def call(self, describe: Callable[[], Intent]) -> "Call":
        """Raises Blocked if `describe` fails, or what it returns makes no event."""
        event = None
        with self.failing_closed():
            intent = describe()
            scope, agent = _scope(intent.conversation), agent_name(intent.agent)
            place = digest_of((agent, intent.tool, intent.args, intent.position))
            event = self._session.event(
                scope,
                id=derived_id(intent.id, place[:16]),
                kind="tool_call",
                agent=agent,
                tool=intent.tool,
                args=intent.args,
            )
        return Call(self, event)

    async def say(
        self,
        pause: Pause,
        conversation: str | None,
        agent: str | None,
        to: str | None,
        content: Any,
        *,
        usage: Usage | None = None,
        id: str | None = None,
    ) -> None:
        """Returns if the message may be delivered. Without `id`, it is a new one."""
        with self.failing_closed():
            agent, to = agent_name(agent), to and agent_name(to)
            content = as_text(readable(content))
            fields = {"id": derived_id(id, digest_of((agent, to, content))[:16])} if id else {}
            message = self._session.event(
                _scope(conversation),
                kind="message",
                agent=agent,
                to=to,
                content=content,
                usage=usage,
                **fields,
            )
            if message is not None:
                await self._admit(message, pause, hold=False)

    async def turn(
        self,
        pause: Pause,
        conversation: str | None,
        agent: str | None,
        to: str | None,
        text: Any,
        usage: Usage | None,
    ) -> None:
        """One reply of a model, which may have no words. Returns if the run may go on."""
        if text:
            return await self.say(pause, conversation, agent, to, text, usage=usage)
        with self.failing_closed():
            spent = self._note(_scope(conversation), agent_name(agent), MODEL_TURN, usage=usage)
            if spent is not None:
                await self._admit(spent, pause, hold=False)
        return None

    @contextmanager
    def failing_closed(self) -> Iterator[None]:
        """Turns a fault in the block into Blocked. An observing gate counts it and goes on."""
        try:
            yield
        except Blocked:
            raise
        except Exception as error:
            log.exception("the hook failed")
            cause = RuntimeError(f"the hook failed with {type(error).__name__}")
            decision = self._exchange.failure("", current.get().conversation or "", cause)
            if not decision.allowed:
                raise error_for(decision) from error

    def _note(self, scope: Scope, agent: str, tool: str, **fields: Any) -> Event | None:
        return self._session.event(
            scope, kind="tool_result", agent=agent, tool=tool, content="", **fields
        )

    async def _admit(self, event: Event, pause: Pause, *, hold: bool) -> Decision:
        decision = await self._exchange.admit(event, 0 if hold else self._patience, pause)
        if decision.findings and decision.reason and decision.approval is None:
            log.warning("%s", Blocked(decision).reason)
        return decision


class Call:
    """One tool call. Under an observing gate, `event` is None if none could be formed."""

    def __init__(self, hook: Hook, event: Event | None) -> None:
        self.event = event
        self._hook = hook
        self._started = perf_counter()

    async def admit(self, pause: Pause, *, hold: bool = False) -> None:
        """Returns if this attempt may run. With `hold`, raises Held rather than wait."""
        if self.event is None:
            return
        with self._hook.failing_closed():
            try:
                await self._hook._admit(self.event, pause, hold=hold)
            except AlreadyReleased as released:
                if released.outcome != "unknown" or not await self._resumes(self.event, pause):
                    raise
        self._started = perf_counter()

    async def hand_off(self, pause: Pause, to: str, content: Any) -> None:
        """Checks what an admitted call is about to tell another agent. A no ends the call."""
        if (call := self.event) is None:
            return
        try:
            await self._hook.say(pause, call.conversation, call.agent, to, content, id=call.id)
        except Blocked as blocked:
            with suppress(Blocked):
                await self.report(pause, None, blocked)
            raise

    async def report(
        self, pause: Pause, result: Any, error: BaseException | str | None = None
    ) -> None:
        """Returns if the result may reach the model."""
        if self.event is not None:
            hook, usage = self._hook, Usage(duration=round(perf_counter() - self._started, 6))
            with hook.failing_closed():
                result = _unwrapped(result)
                await hook._session.report(self.event, result, error, usage, hook._patience, pause)

    async def run(
        self,
        pause: Pause,
        body: Callable[[], Awaitable[T]],
        read: Callable[[T], tuple[Any, str | None]] = lambda output: (output, None),
        passing: tuple[type[Exception], ...] = (),
    ) -> T:
        """Runs an admitted call and reports the result and error that `read` finds in its output.

        Exceptions in `passing` are the framework's control flow, and no outcome.
        """
        entered = self.enter()
        try:
            output = await body()
        except passing:
            raise
        except Exception as error:
            try:
                await self.report(pause, None, error)
            except Blocked as withheld:
                raise withheld from None  # the error's text may be what was stopped
            raise
        finally:
            leave(entered)
        with self._hook.failing_closed():
            await self.report(pause, *read(output))
        return output

    def enter(self) -> tuple[Scope, Event | None]:
        """Until `leave`, agents and guarded functions are in this call's conversation."""
        outer = current.get(), _running.get()
        if (event := self.event) is not None:
            current.set(
                outer[0]._replace(conversation=event.conversation, agent=event.agent, id=None)
            )
            _running.set(event)
        return outer

    def keep(self, output: Any) -> None:
        """Keeps what the model got, for a step that the framework runs again in this process."""
        if self.event is not None:
            self._hook._results.put((self.event.conversation, self.event.id), output)

    def kept(self) -> Any:
        return self.event and self._hook._results.get((self.event.conversation, self.event.id))

    async def suspend(self, pause: Pause) -> None:
        """Records that the tool itself paused the run, so that it may be entered once more."""
        if self.event is not None and not self._hook.observing:
            number = await self._pauses(self.event, pause) + 1
            await self._mark(self.event, f"paused-{number}", pause)

    async def _resumes(self, call: Event, pause: Pause) -> bool:
        number = await self._pauses(call, pause)
        return number > 0 and not (await self._mark(call, f"resumed-{number}", pause)).repeat

    async def _pauses(self, call: Event, pause: Pause) -> int:
        for number in count():
            mark = derived_id(call.id, f"paused-{number + 1}")
            known = await self._hook._exchange.ask(
                Watch(conversation=call.conversation, event=mark), pause
            )
            if not (isinstance(known, Decision) and known.allowed):
                break
        return number

    async def _mark(self, call: Event, name: str, pause: Pause) -> Decision:
        scope = _scope(call.conversation)
        mark = self._hook._note(scope, call.agent, TOOL_PAUSE, id=derived_id(call.id, name))
        assert mark is not None  # only an observing gate forms no event, and it needs no marks
        return await self._hook._admit(mark, pause, hold=False)


def leave(entered: tuple[Scope, Event | None]) -> None:
    current.set(entered[0])
    _running.set(entered[1])


def running_call() -> Event | None:
    """The tool call that this code runs inside, if any."""
    return _running.get()


def caller() -> str:
    """Who gave the present agent its work. What a parent agent writes is not the user's word."""
    call = _running.get()
    return USER if call is None else call.agent


def named_conversation() -> str | None:
    """The conversation of `gate.conversation(...)` or of the calling agent, which comes first."""
    return current.get().conversation


def agent_name(name: str | None) -> str:
    return " ".join((name or "").split()) or current.get().agent or DEFAULT_AGENT


def tokens(sent: int | None, received: int | None) -> Usage | None:
    return Usage(input_tokens=sent or 0, output_tokens=received or 0) if sent or received else None


def refusal_text(blocked: Blocked) -> str:
    """What the model reads in place of a result."""
    if blocked.ran or isinstance(blocked, AlreadyReleased):
        return f"normstream: {blocked}"
    return f"normstream refused this call: {blocked}"


def hosted_refusal(tool: object) -> NormstreamError:
    return NormstreamError(
        f"the provider runs {tool} itself, so no gate can stop it; "
        "remove it, or pass allow_hosted=True"
    )


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Goes round a framework's imports."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"this hook needs the extra '{extra}': pip install 'normstream[{extra}]' ({error})"
        ) from error


def _unwrapped(result: Any) -> Any:
    """Blocks of text as their text, so that one policy serves every framework."""
    blocks = result if isinstance(result, list) else [result]
    if blocks and all(
        isinstance(each, dict) and each.get("type") == "text" and isinstance(each.get("text"), str)
        for each in blocks
    ):
        return "\n".join(block["text"] for block in blocks)
    return result


def _scope(conversation: str | None) -> Scope:
    scope = current.get()
    return scope if scope.conversation else scope._replace(conversation=conversation)
