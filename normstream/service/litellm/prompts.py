"""The input guardrail: decides the prompts and results that a request would show the model."""

from collections.abc import MutableMapping

from normstream.schemas.decision import HALTED, Decision
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import Event, as_text
from normstream.service.litellm.conversation import Conversation
from normstream.service.litellm.history import Entry, History
from normstream.service.litellm.payloads import Refused

# The entries that were allowed, each with its masked text if it has one.
Allowed = MutableMapping[tuple[str, ...], str | None]
_UNASKED = "no allowed call was waiting for this result"
_NO_CALL = "the call that this answers is not in the request; send the whole history"


async def screen(
    history: History, conversation: Conversation, allowed: Allowed, holder: str
) -> None:
    """Gives each entry the replacement that it needs, or raises Refused."""
    scope = holder, conversation.caller.tenant or "", conversation.name
    unsettled = []
    for entry in history.entries:
        try:
            entry.replacement = allowed[*scope, entry.id]
        except KeyError:
            unsettled.append(entry)
    recalled = await conversation.recall([entry.id for entry in unsettled])
    for entry, decision in zip(unsettled, recalled, strict=True):
        try:
            if decision is None:
                decision = await conversation.decide(await _event(entry, conversation))
        except InvalidRecord as error:
            _withhold(entry, history, str(error))
            continue
        if decision.verdict == "pending" and history.is_current(entry):
            decision = await conversation.final(decision)
            if decision.verdict == "pending":
                raise Refused("this waits for a person's approval; send the request again later")
        if decision.allowed:
            if "content" in (masked := decision.masked or {}):
                entry.replacement = as_text(masked["content"])
            allowed[*scope, entry.id] = entry.replacement
        elif _halts(decision) and history.is_current(entry):
            raise Refused(conversation.reason(decision))
        else:
            _withhold(entry, history, conversation.reason(decision) or "it waits for approval")


async def _event(entry: Entry, conversation: Conversation) -> Event:
    part, agent = entry.part, conversation.caller.agent
    fields = {"id": entry.id, "kind": part.kind, "content": part.content, "maskable": True}
    if part.kind == "message":
        return conversation.event(None, **fields, agent=part.agent, to=agent)
    if part.call is None:
        raise InvalidRecord(_NO_CALL)
    call = await conversation.open_id(part.call)
    # As an error, a made-up result is still screened and tainted, but nothing can rest on it.
    error = part.error if call else _UNASKED
    return conversation.event(
        None, **fields, agent=agent, tool=part.call.tool, reply_to=call, error=error
    )


def _withhold(entry: Entry, history: History, reason: str) -> None:
    """Clients keep a blocked message in their history, and it must not block what follows."""
    if history.is_question(entry):
        raise Refused(reason)
    entry.replacement, entry.is_withheld = f"[withheld by policy: {reason}]", True


def _halts(decision: Decision) -> bool:
    return any(
        not each.observed and (each.action == "halt" or each.rule == HALTED)
        for each in decision.findings
    )
