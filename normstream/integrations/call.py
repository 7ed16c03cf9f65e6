"""The life cycle of a tool call inside a framework, which may pause it and run it again."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from normstream.client.errors import AlreadyReleased, Blocked, Held
from normstream.client.event_factory import derived_id
from normstream.client.guarded_call import GuardedCall, Reader, Rewrite, Writer, as_result
from normstream.client.requester import WaitStrategy
from normstream.integrations.results import as_content
from normstream.schemas.decision import Decision, Masked
from normstream.schemas.event import Event
from normstream.schemas.json_values import digest_of
from normstream.schemas.records import Watch

if TYPE_CHECKING:
    from normstream.integrations.hook import Hook

T = TypeVar("T")
log = logging.getLogger("normstream.hooks")


class Call(GuardedCall):
    """A guarded call inside a framework, where a fault in the hook counts as a refusal."""

    _log = log

    def __init__(
        self, hook: "Hook", event: Event | None, args: Any, rewrite: Rewrite | None = None
    ) -> None:
        super().__init__(hook._events, event, hook._max_wait, lambda: self._args, self._rewrite)
        self._hook, self._args, self._on_mask = hook, args, rewrite

    def _rewrite(self, masked: dict[str, Any]) -> None:
        self._args = masked
        if self._on_mask is not None:
            self._on_mask(masked)

    async def admit(self, waiter: WaitStrategy, *, hold: bool = False) -> None:
        if (event := self.event) is None:
            return
        try:
            with self._hook.failing_closed():
                await self._admit(event, waiter, hold)
        except Blocked as blocked:
            # A run that pauses, or that is given a recorded result, has not been refused.
            if not (hold and isinstance(blocked, Held)) and self.cached_result() is None:
                self._hook._refused(event.conversation, event.agent, blocked)
            raise

    async def _admit(self, event: Event, waiter: WaitStrategy, hold: bool) -> None:
        try:
            await super().admit(waiter, hold=hold)
        except AlreadyReleased as released:
            if released.outcome != "unknown" or not await self._resumes(event, waiter):
                raise
            if released.decision.masked:
                await self._apply_mask(event, released.decision, waiter)
        # Some frameworks run the tool themselves, and never come to `run`.
        await self.confirm(waiter)

    async def hand_off(self, waiter: WaitStrategy, to: str, content: Any) -> None:
        """Checks what an admitted call is about to tell another agent. A refusal ends the call."""
        if (call := self.event) is None:
            return
        try:
            await self._hook.check_message(
                waiter, call.conversation, call.agent, to, content, id=call.id
            )
        except Blocked as blocked:
            with suppress(Blocked):
                await self.report(waiter, None, blocked)
            raise
        await self.confirm(waiter)

    async def report(
        self,
        waiter: WaitStrategy,
        result: Any,
        error: BaseException | str | None = None,
        *,
        hold: bool = False,
        maskable: bool = False,
    ) -> Masked:
        if (event := self.event) is None:
            return {}
        hook, masked = self._hook, Masked()
        with hook._counting_refusals(event.conversation, event.agent), hook.failing_closed():
            masked = await super().report(
                waiter, as_content(result), error, hold=hold, maskable=maskable
            )
        if error is None and (refusals := hook._refusals_in(event.conversation).get(event.agent)):
            refusals.succeeded(digest_of((event.tool, event.args)))
        return masked

    async def run(
        self,
        waiter: WaitStrategy,
        body: Callable[[], Awaitable[T]],
        read: Reader[T] = as_result,
        passing: tuple[type[Exception], ...] = (),
        write: Writer[T] | None = None,
    ) -> T:
        def read_or_block(output: T) -> tuple[Any, str | None]:
            with self._hook.failing_closed():
                return read(output)
            return None, "the hook could not read the result"  # under an observing gate

        return await super().run(waiter, body, read_or_block, passing, write)

    def cache_result(self, output: Any) -> None:
        """Caches what the model got, for a step that the framework runs again in this process."""
        if self.event is not None:
            self._hook._results.put(_key(self.event), output)

    def cached_result(self) -> Any:
        return self.event and self._hook._results.get(_key(self.event))

    async def suspend(self, waiter: WaitStrategy) -> None:
        """Records that the tool itself paused the run, so that it may be entered once more."""
        if self.event is not None and not self._hook.observing:
            number = await self._pauses(self.event, waiter) + 1
            await self._hook._mark(self.event, f"paused-{number}", waiter)

    async def _resumes(self, call: Event, waiter: WaitStrategy) -> bool:
        number = await self._pauses(call, waiter)
        return number > 0 and not (await self._hook._mark(call, f"resumed-{number}", waiter)).repeat

    async def _pauses(self, call: Event, waiter: WaitStrategy) -> int:
        for number in count():
            mark = derived_id(call.id, f"paused-{number + 1}")
            known = await self._hook._requester.ask(
                Watch(conversation=call.conversation, event=mark, tenant=call.tenant), waiter
            )
            if not (isinstance(known, Decision) and known.allowed):
                break
        return number


def _key(event: Event) -> tuple[str | None, str, str]:
    return event.tenant, event.conversation, event.id
