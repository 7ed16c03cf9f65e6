"""The decorator behind `gate.tool`: each call of the function is a guarded call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from normstream.client.decorators import Body, Replace
from normstream.client.errors import Held
from normstream.client.event_factory import EventFactory
from normstream.client.guarded_call import GuardedCall
from normstream.client.masks import with_mask
from normstream.client.requester import WaitStrategy
from normstream.client.scope import Scope, current
from normstream.schemas.decision import Masked
from normstream.schemas.event import Event

DEFAULT_AGENT = "agent"
ContextSource = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class GuardedTool:
    events: EventFactory
    name: str
    agent: str | None
    max_wait: float
    context: ContextSource | None

    async def call(
        self, arguments: dict[str, Any], body: Body, replace: Replace, waiter: WaitStrategy
    ) -> Any:
        scope, context = current.get(), self.context
        if context is not None:
            scope = scope.with_context(context(arguments) if callable(context) else context)
        fields = {"id": scope.id} if scope.id is not None else {}
        agent = self.agent or scope.agent or DEFAULT_AGENT
        event = self.events.event(
            scope,
            kind="tool_call",
            agent=agent,
            tool=self.name,
            args=arguments,
            maskable=True,
            **fields,
        )
        if event is None:
            return await body()

        def rewrite(masked: dict[str, Any]) -> None:
            nonlocal arguments
            replace(arguments := with_mask(arguments, masked))

        call = _FunctionCall(self.events, event, self.max_wait, lambda: arguments, rewrite)
        try:
            await call.admit(waiter)
        except Held as held:
            held.add_note(
                f"Once it is approved, make the same call inside `with gate.call({event.id!r}):`, "
                "in the same conversation; with any other id it asks afresh."
            )
            raise
        return await call.run(waiter, body, write=_masked_result)


def _masked_result(result: Any, masked: Masked) -> Any:
    return with_mask(result, masked["content"])


class _FunctionCall(GuardedCall):
    def _inside(self, scope: Scope, event: Event) -> Scope:
        """The caller's own scope carries on, without the id that named this call."""
        return scope if scope.id is None else scope._replace(id=None)
