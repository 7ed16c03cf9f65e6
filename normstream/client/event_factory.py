"""An event factory: it builds events from Python values and the current scope."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import msgpack
from pydantic import ValidationError

from normstream.client.errors import Undecided, error_for
from normstream.client.pricing import priced
from normstream.client.requester import Requester, WaitStrategy
from normstream.client.scope import Scope
from normstream.schemas.decision import Decision
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import (
    DEFAULT_CONVERSATION,
    Event,
    Usage,
    replace_unchecked,
    trusted_event,
)
from normstream.schemas.json_values import decode, digest, encode_anything, to_plain
from normstream.schemas.wire import describe

_NO_CONVERSATION = (
    "this ran outside `gate.conversation(...)` while a conversation is open elsewhere; a new "
    "thread doesn't inherit one, so open it there too, or use contextvars.copy_context().run"
)
_MAX_ID_PREFIX = 490


class EventFactory:
    def __init__(
        self, requester: Requester, context: Mapping[str, Any] | None, tenant: str | None
    ) -> None:
        self.requester = requester
        self.open_conversations: set[int] = set()
        self._context = dict(context or {})
        self._tenant = tenant

    def tenant_of(self, scope: Scope) -> str | None:
        return scope.tenant or self._tenant or None

    def event(self, scope: Scope, **fields: Any) -> Event | None:
        """Raises Blocked if the values make no event; an observing gate gets None instead."""
        conversation = scope.conversation or DEFAULT_CONVERSATION
        if self._context or scope.context:
            fields["context"] = {**self._context, **scope.context}
        if tenant := self.tenant_of(scope):
            fields["tenant"] = tenant
        try:
            if scope.conversation is None and self.open_conversations:
                raise InvalidRecord(_NO_CONVERSATION)
            event = Event(conversation=conversation, **fields)
            return with_price(event) if "usage" in fields else event
        except (ValidationError, InvalidRecord) as error:
            cause = describe(error) if isinstance(error, ValidationError) else str(error)
        if cause.startswith("'args': in "):
            cause += "; to keep it from the policy, name it in `ignore`"
        decision = self.requester.failure(
            str(fields.get("id", "")), str(conversation), InvalidRecord(cause)
        )
        if not decision.allowed:
            raise error_for(decision)
        return None

    def complete(self, event: Event, scope: Scope) -> Event:
        """Adds the context and tenant of the gate and the scope to an event that a caller made."""
        if event.usage:
            event = with_price(event)
        if not (self._context or self._tenant or scope.context or scope.tenant):
            return event
        is_other_tenant = bool(event.tenant) and scope.tenant not in (None, event.tenant)
        if is_other_tenant or scope.conversation not in (None, event.conversation):
            scope = Scope(tenant=scope.tenant)  # or the event would escape its tenant's limits
        context = {**self._context, **scope.context, **(event.context or {})}
        tenant = event.tenant or self.tenant_of(scope)
        return replace_unchecked(event, context=to_plain(context) or None, tenant=tenant)

    async def report(
        self,
        call: Event,
        content: Any,
        error: BaseException | str | None,
        usage: Usage | None,
        max_wait: float,
        waiter: WaitStrategy,
        maskable: bool = False,
        id: str | None = None,
    ) -> Decision:
        """Returns if the result may reach the agent. By default its id follows from the call's."""
        result = result_of(call, content, error, usage, maskable=maskable)
        if id is not None:
            result = replace_unchecked(result, id=id)
        try:
            return await self.requester.admit(result, max_wait, waiter, ran=True)
        except Undecided as undecided:
            undecided.result = content
            raise


def result_of(
    call: Event,
    content: Any,
    error: BaseException | str | None,
    usage: Usage | None,
    *,
    maskable: bool = False,
) -> Event:
    """The event that says how a call ended. `usage` must be valid already."""
    made = call.__dict__
    fields: dict[str, Any] = {
        "id": derived_id(made["id"], "result"),
        "conversation": made["conversation"],
        "kind": "tool_result",
        "agent": made["agent"],
        "tool": made["tool"],
        "reply_to": made["id"],
        "usage": priced(usage) if usage else usage,
        "content": _valid_text(content) if type(content) is str else readable(content),
        "maskable": maskable is True,
    }
    if error is not None:
        named = error if isinstance(error, str) else f"{type(error).__name__}: {_text_of(error)}"
        fields["error"] = _valid_text(str.__str__(named)) or "failed"
    if made["context"] or made["tenant"]:
        fields.update(context=made["context"], tenant=made["tenant"])
    return trusted_event(fields)


def valid_usage(call: Event, usage: Usage | None) -> Usage | None:
    """Raises ValidationError, as building an event with it would."""
    return usage if usage is None else call.model_copy(update={"usage": usage}).usage


def with_price(event: Event) -> Event:
    usage = event.usage
    return replace_unchecked(event, usage=priced(usage)) if usage and "model" in usage else event


def readable(value: Any) -> Any:
    """Any value as JSON data. A result must be reported even if it has no JSON form."""
    try:
        return to_plain(value)
    except ValueError:
        with suppress(Exception):  # so that rules can still read its other fields
            return to_plain(decode(encode_anything(value)))
    return _text_of(value)


def _text_of(value: object) -> str:
    try:
        return _valid_text(str(value))
    except Exception:
        return f"<{type(value).__name__}>"


def derived_id(id: str, suffix: str) -> str:
    return f"{id if len(id) < _MAX_ID_PREFIX else digest(id.encode())}:{suffix}"


def _valid_text(text: str) -> str:
    try:
        if not text.isascii():
            # Unlike `str.encode`, this leaves the UTF-8 on the string, for when it is serialized.
            msgpack.encode(text)
    except UnicodeError:
        return text.encode(errors="replace").decode()
    return text
