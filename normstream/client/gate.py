"""The gate: the policy enforcement point that agent runtimes call."""

import asyncio
import logging
import os
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from math import inf
from typing import Any, Literal, Self, Unpack, cast, overload

from pydantic import ValidationError

from normstream.client.decorators import F, guard, name_of
from normstream.client.event_factory import EventFactory, valid_usage
from normstream.client.guarded_agent import GuardedAgent
from normstream.client.guarded_tool import ContextSource, GuardedTool
from normstream.client.host_factory import BESIDE_POLICY, LogChoice, flags_of, open_host
from normstream.client.remote_result import result_of_call
from normstream.client.requester import Requester, awaiting, blocking, run_sync, wait_seconds
from normstream.client.revalidation import revalidated
from normstream.client.scope import Scope, ScopeManager, current
from normstream.schemas.decision import Decision, Purpose
from normstream.schemas.errors import InvalidRecord, NormstreamError, suggest
from normstream.schemas.event import USER, Event, Usage, replace_unchecked
from normstream.schemas.records import Run
from normstream.schemas.wire import describe
from normstream.streams.host import Request
from normstream.streams.http.address import TokenSource
from normstream.streams.policy_source import PolicySource
from normstream.streams.target import DEFAULT_PREFIX

Wait = bool | float  # for an approval: until it is settled, not at all, or so many seconds
logger = logging.getLogger("normstream")


class BaseGate:
    """What `Gate` and `AsyncGate` share: all that doesn't wait for a decision itself."""

    def __init__(
        self,
        policy: PolicySource | None = None,
        *,
        log: str | os.PathLike[str] | LogChoice | None = BESIDE_POLICY,
        kafka: str | None = None,
        prefix: str = DEFAULT_PREFIX,
        url: str | None = None,
        token: TokenSource | None = None,
        mode: Literal["enforce", "observe"] = "enforce",
        timeout: float | None = None,
        context: Mapping[str, Any] | None = None,
        tenant: str | None = None,
        reset_budgets: bool = False,
    ) -> None:
        if mode not in ("enforce", "observe"):
            raise NormstreamError(f"unknown mode {mode!r}; use 'enforce' or 'observe'")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 <= timeout < inf):
            raise NormstreamError(f"timeout is a number of seconds, not {timeout!r}")
        _check_fields(context=context, tenant=tenant or None)
        self._host = open_host(
            policy, log, kafka, prefix, url=url, token=token, reset_budgets=reset_budgets
        )
        flags = flags_of(self._host, kafka, prefix)
        self._requester = Requester(self._host, timeout, observing=mode == "observe", flags=flags)
        self._events = EventFactory(self._requester, context, tenant)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._host.close()

    @property
    def dropped(self) -> int:
        """How many records were sent without waiting for a reply, and never reached the log."""
        return self._host.dropped + self._requester.unsent

    def conversation(
        self,
        id: str,
        *,
        context: Mapping[str, Any] | None = None,
        tenant: str | None = None,
        agent: str | None = None,
    ) -> ScopeManager:
        """Guarded functions called in the `with` block belong to this conversation."""
        if not isinstance(id, str) or not id:
            raise NormstreamError(f"a conversation's id is a string that isn't empty, not {id!r}")
        context, tenant = self._usable(context=context, tenant=tenant)

        def enter(outer: Scope) -> Scope:
            same = outer.conversation in (None, id)
            same = same and (not tenant or outer.tenant in (None, tenant))
            # The tenant carries over, or an inner conversation would escape its halts and limits.
            scope = outer if same else Scope(tenant=outer.tenant, id=outer.id, usage=outer.usage)
            return scope.with_context(context)._replace(
                conversation=id, tenant=tenant or scope.tenant, agent=agent or scope.agent
            )

        return ScopeManager(enter, self._events.open_conversations)

    def call(
        self, id: str | None = None, *, context: Mapping[str, Any] | None = None
    ) -> ScopeManager:
        """Gives the guarded call in the `with` block a stable id, or context of its own."""
        context, _ = self._usable(context=context, tenant=None)
        return ScopeManager(
            lambda outer: outer.with_context(context)._replace(id=outer.id if id is None else id)
        )

    def _usable(
        self, context: Mapping[str, Any] | None, tenant: str | None
    ) -> tuple[Mapping[str, Any] | None, str | None]:
        """Raises InvalidRecord for bad values. An observing gate logs and drops them instead."""
        try:
            _check_fields(context=context, tenant=tenant or None)
        except InvalidRecord as error:
            if not self._requester.observing:
                raise
            logger.warning("left out of the events: %s", error)
            return None, None
        return context, tenant

    def _submit(self, event: Event, purpose: Purpose) -> tuple[Event, Decision | Request]:
        """Sends an event that the caller built. Returns it as it was sent, and the reply."""
        try:
            event = self._events.complete(revalidated(event), current.get())
        except InvalidRecord as error:
            return event, self._requester.failure(event.id, event.conversation, error)
        return event, self._requester.submit(event, purpose)

    def _reported(self, call: Event) -> Event:
        """A result takes its call's context, but not the arguments, which a tool may edit."""
        if isinstance(call, Event):
            call = replace_unchecked(call, args=None)
        return self._events.complete(revalidated(call), current.get())

    @overload
    def tool(self, name: F, /) -> F: ...

    @overload
    def tool(
        self,
        name: str | None = None,
        *,
        agent: str | None = None,
        wait: Wait = True,
        context: ContextSource | None = None,
        ignore: Collection[str] = (),
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        name: Any = None,
        *,
        agent: str | None = None,
        wait: Wait = True,
        context: ContextSource | None = None,
        ignore: Collection[str] = (),
    ) -> Any:
        """Guards a function, sync or async. It asks, runs or raises Blocked, and reports."""
        if callable(name):
            return self.tool()(name)

        def decorate(function: F) -> F:
            tool = GuardedTool(
                self._events, name or name_of(function), agent, wait_seconds(wait), context
            )
            return guard(function, tool.call, ignore)

        return decorate

    def wrap(
        self,
        function: F,
        agent: str | None = None,
        *,
        sender: str = USER,
        to: str | None = None,
        wait: Wait = True,
        on_run: Callable[[Run], object] | None = None,
        ignore: Collection[str] = (),
    ) -> F:
        """Guards an agent function: its input before it runs, and its output before it returns."""
        name = agent or name_of(function)
        guarded = GuardedAgent(self._events, name, sender, to or sender, wait_seconds(wait), on_run)
        return guard(function, guarded.call, ignore)

    @overload
    def enforce(self, agent: F, /) -> F: ...

    @overload
    def enforce(self, agent: str | None = None, **options: Any) -> Callable[[F], F]: ...

    def enforce(self, agent: Any = None, **options: Any) -> Any:
        """`wrap` as a decorator."""
        if callable(agent):
            return self.wrap(agent, **options)
        return lambda function: self.wrap(function, agent, **options)

    def record_usage(self, **usage: Unpack[Usage]) -> None:
        """Adds tokens or cost to the run under `enforce` that this is called from."""
        total = current.get().usage
        if total is None:
            raise NormstreamError("record_usage is for use inside a function under `enforce`")
        for name, amount in usage.items():
            if name not in Usage.__annotations__:
                raise TypeError(f"unknown usage {name!r}; {suggest(name, Usage.__annotations__)}")
            if amount is None:  # providers give None for what they didn't measure
                continue
            if name == "model":  # one run is one event, which is priced as one model
                if total.setdefault(name, cast(Any, amount)) != amount:
                    raise NormstreamError("a run's tokens are priced as one model's; record `cost`")
                continue
            exact = Decimal(str(total.get(name, 0))) + Decimal(str(amount))
            total[name] = float(exact) if not name.endswith("tokens") else int(exact)


def _check_fields(**fields: Any) -> None:
    """Validates values that the gate will add to events."""
    if any(value is not None for value in fields.values()):
        try:
            Event(conversation="-", kind="message", agent="-", **fields)
        except ValidationError as error:
            raise InvalidRecord(describe(error)) from None


class Gate(BaseGate):
    """Asks whether an agent's step may go ahead.

    Given a `policy`, it decides in this process. With `kafka`, workers decide, and with `url`,
    the decision service does. It is a context manager, and safe across threads and tasks.
    """

    def check(self, event: Event) -> Decision:
        """The first decision, `pending` included. If none can be had, a block that says why."""
        event, reply = self._submit(event, "check")
        if type(reply) is Decision:
            return reply
        return run_sync(self._requester.decision(event, reply, blocking))

    def wait(self, decision: Decision, timeout: float | None = None) -> Decision:
        """The final decision. After `timeout` seconds, the pending one again."""
        return run_sync(self._requester.final(decision, wait_seconds(timeout), blocking))

    def result(self, call: Decision, timeout: float = 60) -> Event:
        """Through the service, waits for an executor's result. Raises Blocked or TimeoutError."""
        return run_sync(result_of_call(self._requester, call, wait_seconds(timeout), blocking))

    def admit(self, event: Event, *, wait: Wait = True) -> Decision:
        """Raises Blocked unless the event may go ahead. One attempt at a call is admitted."""
        max_wait = wait_seconds(wait)
        event, reply = self._submit(event, "run")
        return run_sync(self._requester.admit(event, max_wait, blocking, submitted=reply))

    def report(
        self,
        call: Event,
        result: Any = None,
        *,
        error: BaseException | str | None = None,
        usage: Usage | None = None,
        wait: Wait = True,
        maskable: bool = False,
    ) -> Decision:
        """Reports how a call ended. Raises Blocked if that must not reach the agent."""
        call = self._reported(call)
        usage = valid_usage(call, usage)
        return run_sync(
            self._events.report(call, result, error, usage, wait_seconds(wait), blocking, maskable)
        )

    def close(self) -> None:
        self._host.close()


class AsyncGate(BaseGate):
    """`Gate` for asyncio. It has the same arguments and methods, and those below are awaited."""

    async def check(self, event: Event) -> Decision:
        return await self._requester.decision(*self._submit(event, "check"), awaiting)

    async def wait(self, decision: Decision, timeout: float | None = None) -> Decision:
        return await self._requester.final(decision, wait_seconds(timeout), awaiting)

    async def result(self, call: Decision, timeout: float = 60) -> Event:
        return await result_of_call(self._requester, call, wait_seconds(timeout), awaiting)

    async def admit(self, event: Event, *, wait: Wait = True) -> Decision:
        max_wait = wait_seconds(wait)
        event, reply = self._submit(event, "run")
        return await self._requester.admit(event, max_wait, awaiting, submitted=reply)

    async def report(
        self,
        call: Event,
        result: Any = None,
        *,
        error: BaseException | str | None = None,
        usage: Usage | None = None,
        wait: Wait = True,
        maskable: bool = False,
    ) -> Decision:
        call = self._reported(call)
        usage = valid_usage(call, usage)
        return await self._events.report(
            call, result, error, usage, wait_seconds(wait), awaiting, maskable
        )

    async def close(self) -> None:
        await asyncio.to_thread(self._host.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
