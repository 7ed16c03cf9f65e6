"""The endpoint that LiteLLM calls before each request to a model, and after each response."""

import asyncio

from cachetools import TTLCache
from pydantic import TypeAdapter, ValidationError

from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import Name, new_id
from normstream.service.bodies import read
from normstream.service.litellm import completions, prompts
from normstream.service.litellm.caller import Caller
from normstream.service.litellm.conversation import Conversation
from normstream.service.litellm.correlation import Markers, marker_of
from normstream.service.litellm.history import History
from normstream.service.litellm.payloads import (
    GuardrailReply,
    GuardrailRequest,
    Refused,
)
from normstream.service.session import Session
from normstream.streams.identity.errors import Forbidden
from normstream.streams.target import Target

PATH = b"/beta/litellm_basic_guardrail_api"
# LiteLLM drops a changed text from a stream without a word, and does not say what is a stream.
# Its configuration says so in a header, which its clients can't set.
MASK_HEADER = b"x-normstream-mask-replies"
_ALLOWED_BYTES = 64 << 20
_ENTRY_BYTES = 500
_ALLOWED_SECONDS = 3600.0
_LARGE_BYTES = 64_000
_UNSEEN = (
    "the request behind this response was not seen; the guardrail's mode must be both pre_call "
    "and post_call, and the request must hold some text"
)
_NAMES = TypeAdapter(list[Name])


class Guardrail:
    """What an instance remembers between LiteLLM's calls. The log holds all of it too."""

    def __init__(self, target: Target) -> None:
        self.markers = Markers(target)
        self.allowed: prompts.Allowed = TTLCache(
            _ALLOWED_BYTES, _ALLOWED_SECONDS, getsizeof=lambda text: _ENTRY_BYTES + len(text or "")
        )


async def guard(session: Session) -> None:
    body = read(GuardrailRequest, session.exchange.body)
    session.attempt = new_id()  # so that it can cancel what it was allowed
    try:
        caller = Caller.of(body, session.holder)
        _check_names(caller)
        decide = _on_request if body.input_type == "request" else _on_response
        reply = await decide(session, body, caller)
    except (Refused, Forbidden, InvalidRecord) as error:
        # LiteLLM would turn a status into a 500 without the cause, which its clients retry.
        reply = GuardrailReply(action="BLOCKED", blocked_reason=str(error))
    session.exchange.respond(reply.model_dump_json(exclude_unset=True).encode())


async def _on_request(session: Session, body: GuardrailRequest, caller: Caller) -> GuardrailReply:
    if len(session.exchange.body) > _LARGE_BYTES:  # so that other callers don't wait for it
        history = await asyncio.to_thread(History, body)
    else:
        history = History(body)
    conversation = _open(session, body, caller, caller.conversation(history.opening))
    guardrail = session.service.guardrail
    await prompts.screen(history, conversation, guardrail.allowed, session.holder.id)
    if caller.session is None:
        await conversation.recall([marker := marker_of(body)])
        guardrail.markers.add(session.holder.permissions.team, marker, conversation.name)
    return history.reply()


async def _on_response(session: Session, body: GuardrailRequest, caller: Caller) -> GuardrailReply:
    name = caller.conversation(marker := marker_of(body))
    if caller.session is None:
        found = await session.service.guardrail.markers.search(
            session.holder.permissions.team, marker
        )
        if found is not None and found.startswith(caller.prefix):
            name = found
        elif body.tool_calls:  # a text, such as a transcription, can be decided by itself
            raise Refused(_UNSEEN)
    maskable = session.exchange.headers.get(MASK_HEADER) == b"true"
    return await completions.release(body, _open(session, body, caller, name), maskable=maskable)


def _open(session: Session, body: GuardrailRequest, caller: Caller, name: str) -> Conversation:
    return Conversation(session, caller, name, body.options.wait)


def _check_names(caller: Caller) -> None:
    try:
        _NAMES.validate_python([caller.agent, caller.conversation(""), caller.tenant or "none"])
    except ValidationError:
        raise Refused("the key's alias or team is too long, or holds a control character") from None
