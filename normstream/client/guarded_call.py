"""The life cycle of a guarded call: ask, confirm the arguments, run, report the result.

The decorator, the hooks, the MCP proxy and the executor are all built on it.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from time import perf_counter
from typing import Any, TypeVar

from normstream.client.errors import Blocked, error_for
from normstream.client.event_factory import EventFactory, readable
from normstream.client.masks import applying_mask, fits, masked_error
from normstream.client.requester import WaitStrategy, log_warnings, logger
from normstream.client.scope import Scope, current
from normstream.schemas.decision import INVALID, Decision, Masked, Outcome, refusal
from normstream.schemas.event import Event, Usage, replace_unchecked

T = TypeVar("T")
Entered = tuple[Scope, Event | None]
Reader = Callable[[T], tuple[Any, str | None]]  # finds the result and the error in an output
Writer = Callable[[T, Masked], T]  # makes the output that has a masked result or error
Rewrite = Callable[[dict[str, Any]], object]  # makes these the arguments that the tool gets
_CHANGED = "its arguments were changed while it waited, so this is not the call that was {}"
_running: ContextVar[Event | None] = ContextVar("normstream_running_call", default=None)


def as_result(output: Any) -> tuple[Any, None]:
    return output, None


class GuardedCall:
    """One attempt at one tool call.

    `arguments` returns what the tool would be given now, if anyone could change that. Under an
    observing gate, `event` is None if none could be formed.

    If the event is maskable, then once it is admitted `event.args` are what the tool must get.
    `rewrite` is called with them if they were masked, and `arguments` must return them after that.
    """

    _log = logger
    _result_id: str | None = None  # in place of the one that follows from the call

    def __init__(
        self,
        events: EventFactory,
        event: Event | None,
        max_wait: float,
        arguments: Callable[[], Any] | None = None,
        rewrite: Rewrite | None = None,
    ) -> None:
        self.event = self.submitted = event
        self.rewrite = rewrite
        self.result_decision: Decision | None = None  # set once the result is allowed
        self.arguments = arguments
        self.outcome: Outcome | None = None  # set once the call has ended
        self._events = events
        self._max_wait = max_wait
        self._decision: Decision | None = None
        self._started = perf_counter()
        self._usage: Usage | None = None

    @property
    def masked_args(self) -> dict[str, Any] | None:
        """What the tool must get in place of its own arguments, or None if nothing was masked."""
        event = self.event
        return None if event is self.submitted or event is None else event.args or {}

    async def admit(self, waiter: WaitStrategy, *, hold: bool = False) -> None:
        """Returns if this attempt may run. With `hold`, raises Held instead of waiting."""
        if (event := self.event) is not None:
            max_wait = 0 if hold else self._max_wait
            decision = await self._events.requester.admit(event, max_wait, waiter)
            self._release(event, decision)
            if decision.masked:
                await self._apply_mask(event, decision, waiter)

    async def claim(self, waiter: WaitStrategy) -> None:
        """Like `admit`, for a call that another process submitted."""
        if (event := self.event) is not None:
            decision = await self._events.requester.claim(event, waiter)
            if not decision.allowed:
                raise error_for(decision)
            self._release(event, decision)
            if decision.masked:
                await self._apply_mask(event, decision, waiter)

    async def confirm(self, waiter: WaitStrategy) -> None:
        """Ends the call and raises Blocked if its arguments are not the ones that were allowed."""
        if self._has_changed():
            await self._refuse_changed(waiter)

    async def run(
        self,
        waiter: WaitStrategy,
        body: Callable[[], Awaitable[T]],
        read: Reader[T] = as_result,
        passing: tuple[type[Exception], ...] = (),
        write: Writer[T] | None = None,
    ) -> T:
        """Runs an admitted call, and returns its output if that may reach the agent.

        Exceptions in `passing` are a framework's control flow, so they are not reported. Without
        `write`, a result or an error that needs a mask is blocked.
        """
        if self._has_changed():
            await self._refuse_changed(waiter)
        entered, failure, maskable = self.enter(), None, write is not None
        try:
            output = await body()
        except passing:
            raise
        except Exception as error:
            try:
                masked = await self.report(waiter, None, error, maskable=maskable)
            except Blocked as withheld:
                raise withheld from None  # the error's text may be what was stopped
            if "error" not in masked:
                raise
            failure = masked_error(error, masked["error"])
        finally:
            leave(entered)
        if failure is not None:
            raise failure  # out here, so that the original does not become its context
        masked = await self.report(waiter, *read(output), maskable=maskable)
        if masked and write is not None and self.result_decision is not None:
            with applying_mask(self.result_decision, ran=True):
                return write(output, masked)
        return output

    async def report(
        self,
        waiter: WaitStrategy,
        result: Any,
        error: BaseException | str | None = None,
        *,
        hold: bool = False,
        maskable: bool = False,
    ) -> Masked:
        """Returns if the result may reach the agent, with the fields that a mask replaces."""
        self.outcome = "ok" if error is None else "error"
        if (event := self.event) is None:
            return {}
        if self._usage is None:  # measured once, so that a repeated report is the same event
            self._usage = {"duration": int((perf_counter() - self._started) * 1e6) / 1e6}
        max_wait = 0 if hold else self._max_wait
        decision = await self._events.report(
            event, result, error, self._usage, max_wait, waiter, maskable, self._result_id
        )
        log_warnings(event, decision, self._log)
        self.result_decision = decision
        return decision.masked or {}

    def enter(self) -> Entered:
        """Until `leave`, code runs inside this call."""
        scope, outer_call = current.get(), _running.get()
        if (event := self.event) is not None:
            if (inside := self._inside(scope, event)) is not scope:
                current.set(inside)
            _running.set(event)
        return scope, outer_call

    async def _apply_mask(self, event: Event, decision: Decision, waiter: WaitStrategy) -> None:
        self.event = masked = replace_unchecked(event, **decision.masked or {})
        try:
            with applying_mask(decision):
                if self.rewrite is not None:
                    self.rewrite(masked.args or {})
        except Blocked as blocked:
            with suppress(Blocked):
                await self.report(waiter, None, blocked, hold=True)
            raise

    def _has_changed(self) -> bool:
        if self.event is None or self.arguments is None or self._events.requester.observing:
            return False
        arguments, allowed = self.arguments(), self.event.args or {}
        try:
            if arguments == allowed:  # the usual case, and far quicker
                return False
        except Exception:  # some values, such as arrays, can't be compared this way
            pass
        plain = readable(arguments) or {}
        return bool(plain != allowed) if self.masked_args is None else not fits(plain, allowed)

    async def _refuse_changed(self, waiter: WaitStrategy) -> None:
        event, decision = self.event, self._decision
        assert event is not None
        approved = decision is not None and decision.approval is not None
        reason = _CHANGED.format("approved" if approved else "allowed")
        with suppress(Blocked):
            await self.report(waiter, None, reason, hold=True)
        rule, policy = "approval" if approved else INVALID, decision.policy if decision else ""
        raise Blocked(refusal(event.id, event.conversation, rule, reason, policy))

    def _inside(self, scope: Scope, event: Event) -> Scope:
        """Calls that the tool makes belong to its conversation, but don't take its id."""
        return scope._replace(
            conversation=event.conversation, tenant=event.tenant, agent=event.agent, id=None
        )

    def _release(self, event: Event, decision: Decision) -> None:
        log_warnings(event, decision, self._log)
        self._decision, self._started = decision, perf_counter()


def leave(entered: Entered) -> None:
    scope, outer_call = entered
    if current.get() is not scope:
        current.set(scope)
    _running.set(outer_call)


def running_call() -> Event | None:
    """The tool call that this code runs inside, if any."""
    return _running.get()
