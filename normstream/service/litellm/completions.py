"""The output guardrail: decides a model's reply and tool calls before the client has any."""

from contextlib import suppress

from normstream.importers.openai import chat_calls
from normstream.importers.transcript import Part
from normstream.importers.values import Json, as_object
from normstream.schemas.decision import Decision
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import USER, Event, as_text
from normstream.schemas.json_values import decode_strictly
from normstream.service.litellm.conversation import Conversation
from normstream.service.litellm.payloads import GuardrailReply, GuardrailRequest, Refused


async def release(
    body: GuardrailRequest, conversation: Conversation, *, maskable: bool
) -> GuardrailReply:
    """Raises Refused. LiteLLM can't drop or change one call, so all go out or none does."""
    calls = [_read_call(raw, body.options.free_text) for raw in body.tool_calls or ()]
    texts, agent, sent = list(body.texts or ()), conversation.caller.agent, []

    async def admit(event: Event) -> Decision:
        sent.append(event.id)
        decision = await conversation.admit(event)
        if not decision.allowed:
            reason = conversation.reason(decision)
            is_held = decision.verdict == "pending"
            raise Refused(f"nobody approved this in time: {reason}" if is_held else reason)
        return decision

    try:
        for at, text in enumerate(texts):
            if text:
                said = {"agent": agent, "to": USER, "content": text, "maskable": maskable}
                decision = await admit(conversation.event(body.model, kind="message", **said))
                texts[at] = as_text((decision.masked or {}).get("content", text))
        for call in calls:
            asked = {"id": await conversation.next_id(call), "tool": call.tool, "args": call.args}
            await admit(conversation.event(body.model, kind="tool_call", agent=agent, **asked))
    except BaseException:
        # None of them will run, so give back their charges and close their requests for approval.
        for id in sent:
            with suppress(Unavailable):
                conversation.cancel(id)
        raise
    if texts == (body.texts or []):
        return GuardrailReply(action="NONE")
    return GuardrailReply(action="GUARDRAIL_INTERVENED", texts=texts)


def _read_call(raw: Json, free_text: list[str]) -> Part:
    """Clients repair broken arguments in their own ways, so the policy could misread the call."""
    [call] = chat_calls({"tool_calls": [raw]})
    if call.kind != "tool_call":
        raise Refused(call.content)
    text = as_object(raw.get("function")).get("arguments")
    if call.tool in free_text and text:
        call.args = {"content": text}  # as LiteLLM shows this call in later histories
    elif isinstance(text, str) and text.strip():
        try:
            args = decode_strictly(text)
        except (ValueError, RecursionError) as error:
            raise Refused(f"the model's arguments for a tool are not valid JSON: {error}") from None
        if not isinstance(args, dict):
            raise Refused("the model's arguments for a tool are not a JSON object")
    return call
