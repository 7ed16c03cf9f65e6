"""The base of every framework's hook: ask before a call, report after it, and check messages.

The methods are coroutines that take a wait strategy, so the same code serves sync and async runs.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, cast

from normstream.client.errors import AlreadyReleased, Blocked, error_for
from normstream.client.event_factory import derived_id, readable
from normstream.client.gate import BaseGate, Wait
from normstream.client.guarded_call import Reader, Rewrite, Writer, as_result, running_call
from normstream.client.guarded_tool import DEFAULT_AGENT
from normstream.client.pricing import priced
from normstream.client.requester import WaitStrategy, log_warnings, wait_seconds
from normstream.client.scope import Scope, current
from normstream.integrations.cache import BoundedCache
from normstream.integrations.call import Call, log
from normstream.integrations.refusals import Refusals
from normstream.schemas.decision import Decision
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import DEFAULT_CONVERSATION, USER, Event, Kind, Usage, as_text
from normstream.schemas.json_values import digest_of
from normstream.schemas.records import Probe, Upcoming, Watch
from normstream.schemas.replies import Status

# Results under these names carry no content. As messages they would look like a loop.
MODEL_TURN = "normstream.model"
TOOL_PAUSE = "normstream.pause"
APPLICATION = "application"  # the sender of what the program, not the user, tells an agent
T = TypeVar("T")


class Intent(NamedTuple):
    """A tool call as a framework describes it."""

    conversation: str | None
    agent: str | None
    tool: str
    args: Any  # the very object that the tool will be given, so that a change to it is seen
    id: str | None  # given by the model; some models reuse one id on every turn
    position: Any = None  # tells such turns apart, and is the same when a step is resumed


class Hook:
    def __init__(self, gate: BaseGate, wait: Wait = True) -> None:
        if not isinstance(gate, BaseGate):
            raise TypeError(f"a hook needs a Gate or an AsyncGate, not {type(gate).__name__}")
        self._events = gate._events
        self._requester = gate._requester
        self._max_wait = wait_seconds(wait)
        self._results: BoundedCache[Any] = BoundedCache(256)
        self._names_used: BoundedCache[list[str]] = BoundedCache(10_000)
        # By conversation, then by agent.
        self._refusals: BoundedCache[dict[str, Refusals]] = BoundedCache(10_000)

    @property
    def tenant(self) -> str | None:
        """The current tenant. Anything cached for a conversation is keyed by it too."""
        return self._events.tenant_of(current.get())

    @property
    def observing(self) -> bool:
        return self._requester.observing

    async def run(
        self,
        waiter: WaitStrategy,
        describe: Callable[[], Intent],
        body: Callable[[], Awaitable[T]],
        refused: Callable[[str], T],
        read: Reader[T] = as_result,
        *,
        rewrite: Rewrite | None = None,
        write: Writer[T] | None = None,
    ) -> T:
        """A whole call, where the framework has no pause. `refused` makes its tool error.

        `rewrite` and `write` apply masks, as in `GuardedCall`.
        """
        try:
            call = self.call(describe, rewrite)
            call.arguments = lambda: describe().args
            await call.admit(waiter)
            return await call.run(waiter, body, read, write=write)
        except Blocked as blocked:
            return refused(refusal_text(blocked))

    def call(
        self,
        describe: Callable[[], Intent],
        rewrite: Rewrite | None = None,
        *,
        maskable: bool = False,
    ) -> Call:
        """Raises Blocked if `describe` fails, or what it returns makes no event.

        Give `rewrite`, or set `maskable` and take the arguments from the admitted call's event.
        With neither, a call that needs a mask is blocked.
        """
        event = intent = None
        with self.failing_closed():
            intent = describe()
        if intent is None:
            return Call(self, None, None)
        with self._counting_refusals(intent.conversation, intent.agent), self.failing_closed():
            scope, agent = _scope(intent.conversation), agent_name(intent.agent)
            place = digest_of((agent, intent.tool, intent.args, intent.position))
            event = self._events.event(
                scope,
                kind="tool_call",
                agent=agent,
                tool=intent.tool,
                args=intent.args,
                maskable=maskable or rewrite is not None,
                **({"id": derived_id(intent.id, place[:16])} if intent.id else {}),
            )
        return Call(self, event, intent.args, rewrite)

    async def check_message(
        self,
        waiter: WaitStrategy,
        conversation: str | None,
        agent: str | None,
        to: str | None,
        content: Any,
        *,
        usage: Usage | None = None,
        id: str | None = None,
        maskable: bool = False,
    ) -> str | None:
        """Returns if the message may be delivered. Without `id`, it is a new one.

        With `maskable`, it may return a masked text, which must be delivered in its place.
        """
        with self._counting_refusals(conversation, agent), self.failing_closed():
            agent, to = agent_name(agent), to and agent_name(to)
            content = as_text(readable(content))
            fields = {"id": derived_id(id, digest_of((agent, to, content))[:16])} if id else {}
            message = self._events.event(
                _scope(conversation),
                kind="message",
                agent=agent,
                to=to,
                content=content,
                usage=usage,
                maskable=maskable,
                **fields,
            )
            if message is not None:
                decision = await self._admit(message, waiter)
                if agent == USER and not decision.repeat:  # new work, so a fresh start
                    self._refusals_in(conversation).clear()
                return decision.masked["content"] if decision.masked else None
        return None

    async def check_turn(
        self,
        waiter: WaitStrategy,
        conversation: str | None,
        agent: str | None,
        to: str | None,
        text: Any,
        usage: Usage | None,
        *,
        maskable: bool = False,
    ) -> str | None:
        """One reply of a model, which may have no words. Returns as `check_message` does.

        This is also where a run ends after several turns of refusals with no progress.
        """
        agent, masked = agent_name(agent), None
        if text:
            masked = await self.check_message(
                waiter, conversation, agent, to, text, usage=usage, maskable=maskable
            )
        else:
            with self.failing_closed():
                spent = self._result_event(_scope(conversation), agent, MODEL_TURN, usage=usage)
                if spent is not None:
                    await self._admit(spent, waiter)
        if refusals := self._refusals_in(conversation).get(agent):
            refusals.next_turn(agent)
        return masked

    async def check_usage(
        self, waiter: WaitStrategy, conversation: str | None, agent: str | None, usage: Usage | None
    ) -> None:
        """A turn with no words to check."""
        await self.check_turn(waiter, conversation, agent, None, "", usage)

    async def check_output(
        self,
        waiter: WaitStrategy,
        conversation: str | None,
        agent: str | None,
        tool: str,
        content: Any,
    ) -> None:
        """Checks output that reaches a model with no call before it, as a result of `tool`."""
        with self.failing_closed():
            result = self._result_event(
                _scope(conversation), agent_name(agent), tool, readable(content)
            )
            if result is not None:
                await self._admit(result, waiter)

    async def could_stop(
        self,
        waiter: WaitStrategy,
        conversation: str | None,
        kind: Kind,
        agent: str | None,
        to: str | None = None,
        tool: str | None = None,
    ) -> bool:
        """Whether the present policy or a halt could stop such an event. True if nobody can say."""
        agent, to = agent and agent_name(agent), to and agent_name(to)
        try:
            probe = Probe(
                conversation=self.conversation_key(conversation)[1],
                upcoming=Upcoming(kind=kind, tenant=self.tenant, agent=agent, to=to, tool=tool),
            )
            status = await self._requester.ask(probe, waiter)
        except (NormstreamError, ValueError):
            return True
        return not isinstance(status, Status) or status.could_stop is not False

    async def was_allowed(self, waiter: WaitStrategy, repeat: Decision) -> bool:
        """Whether the first event with this decision's id was allowed."""
        watch = Watch(conversation=repeat.conversation, event=repeat.event, tenant=self.tenant)
        with self.failing_closed():
            first = await self._requester.ask(watch, waiter)
        return isinstance(first, Decision) and first.allowed

    async def names_used(self, waiter: WaitStrategy, *names: str) -> list[str]:
        """Which of one tool's names the policy in force uses."""

        async def status(**asking: Any) -> Status:
            probe = Probe(conversation=self.conversation_key(None)[1], **asking)
            return cast(Status, await self._requester.ask(probe, waiter))

        key = (await status()).policy, names
        if (used := self._names_used.get(key)) is None:
            used = self._names_used.put(key, (await status(tool_names=names)).tool_names or [])
        return used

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
            decision = self._requester.failure("", current.get().conversation or "", cause)
            if not decision.allowed:
                raise error_for(decision) from error

    def _refusals_in(self, conversation: str | None) -> dict[str, Refusals]:
        return self._refusals.get(self.conversation_key(conversation)) or {}

    def conversation_key(self, conversation: str | None) -> tuple[str | None, str]:
        """The tenant and the conversation that an event would get now."""
        return self.tenant, _scope(conversation).conversation or DEFAULT_CONVERSATION

    def _refused(self, conversation: str | None, agent: str | None, blocked: Blocked) -> None:
        agents = self._refusals.put(
            self.conversation_key(conversation), self._refusals_in(conversation)
        )
        # A fresh exception, since the traceback would keep the run's frames alive.
        agents.setdefault(agent_name(agent), Refusals()).latest = Blocked(blocked.decision)

    @contextmanager
    def _counting_refusals(self, conversation: str | None, agent: str | None) -> Iterator[None]:
        try:
            yield
        except Blocked as blocked:
            self._refused(conversation, agent, blocked)
            raise

    def _result_event(
        self, scope: Scope, agent: str, tool: str, content: Any = "", **fields: Any
    ) -> Event | None:
        return self._events.event(
            scope, kind="tool_result", agent=agent, tool=tool, content=content, **fields
        )

    async def _mark(self, call: Event, name: str, waiter: WaitStrategy) -> Decision:
        scope = _scope(call.conversation)
        mark = self._result_event(scope, call.agent, TOOL_PAUSE, id=derived_id(call.id, name))
        assert mark is not None  # only an observing gate forms no event, and it needs no marks
        return await self._admit(mark, waiter)

    async def _admit(self, event: Event, waiter: WaitStrategy) -> Decision:
        decision = await self._requester.admit(event, self._max_wait, waiter)
        log_warnings(event, decision, log)
        return decision


def caller() -> str:
    """Who gave the present agent its work. What a parent agent writes is not the user's word."""
    call = running_call()
    return USER if call is None else call.agent


def named_conversation() -> str | None:
    """The conversation of `gate.conversation(...)` or of the calling agent, which comes first."""
    return current.get().conversation


def agent_name(name: str | None) -> str:
    return " ".join((name or "").split()) or current.get().agent or DEFAULT_AGENT


def tokens(
    sent: int | None,
    received: int | None,
    model: str | None = None,
    *,
    cache_read: int | None = None,
    cache_write: int | None = None,
) -> Usage | None:
    """The usage of one reply, with its list price. `sent` includes the cached tokens."""
    if not (sent or received):
        return None
    usage = Usage(input_tokens=sent or 0, output_tokens=received or 0)
    if model:
        usage["model"] = model
    return priced(usage, cache_read or 0, cache_write or 0)


def refusal_text(blocked: Blocked) -> str:
    """What the model reads in place of a result."""
    if blocked.ran or isinstance(blocked, AlreadyReleased):
        return f"normstream: {blocked}"
    return f"normstream refused this call: {blocked}"


def _scope(conversation: str | None) -> Scope:
    scope = current.get()
    return scope if scope.conversation else scope._replace(conversation=conversation)
