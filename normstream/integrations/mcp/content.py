"""Content checks for what a server says outside a tool call: resources, prompts and requests."""

from typing import Any

from normstream.client.errors import Blocked, Held
from normstream.client.masks import applying_mask
from normstream.integrations.mcp.messages import INTERNAL_ERROR, Message, error_reply, part
from normstream.integrations.mcp.results import outcome_of, with_outcome
from normstream.integrations.mcp.session import Session
from normstream.schemas.decision import Decision
from normstream.schemas.definitions import TOOLS

READ, PROMPT = "resources/read", "prompts/get"
CHECKED = (
    READ,
    PROMPT,
    "resources/list",
    "resources/templates/list",
    "prompts/list",
    "completion/complete",
)
_ASKED_BY_SERVER = ("sampling/createMessage", "elicitation/create")
# One name for all other methods. A server that chose the name could forge any tool's result.
_OTHER = "server/other"
# Housekeeping, and text that is for a person's eyes. These pass unchecked.
_NOT_FOR_MODELS = (
    "notifications/cancelled",
    "notifications/elicitation/complete",
    "notifications/message",
    "notifications/progress",
    "notifications/resources/updated",
    "notifications/subscriptions/acknowledged",
)
# These go back to the server or tell a cache what to do. A model is not shown them.
_OPAQUE = ("nextCursor", "ttlMs", "cacheScope", "requestState", "inputRequests", "_meta")


def needs_check(message: Message) -> bool:
    """Whether a server's request, notification or response may hold something for a model."""
    if "method" in message and message["method"] in _NOT_FOR_MODELS:
        return False
    said = (message[key] for key in ("params", "result", "error") if key in message)
    return any(each.keys() - {"_meta", "resultType"} if part(each) else each for each in said)


async def check_response(session: Session, request: Message, response: Message) -> Message:
    """The response, its masked form, or an error in its place."""
    method, params, result = request["method"], part(request, "params"), response.get("result")
    readable = response | {"result": _as_tool_result(result)} if part(result) else response
    named: Message = {key: params[key] for key in ("uri", "name", "arguments") if key in params}
    if method not in (*CHECKED, TOOLS):
        method, named = _OTHER, named | {"method": method}
    try:
        decision = await _decide(session, method, *outcome_of(readable), named, params)
        if decision.masked:
            with applying_mask(decision):
                response = with_outcome(readable, decision.masked)
                if isinstance(result, dict) and result:
                    response["result"] = _restored(result, response["result"], params)
        return await check_input_requests(session, response, params)
    except Blocked as blocked:
        return refusal(session, blocked)


async def check_request(session: Session, request: Message, origin: Message) -> Message:
    """A server's request or notification, masked if need be. Raises Blocked."""
    given = request.get("params")
    params = given if isinstance(given, dict) else {"params": given}
    said = {key: value for key, value in params.items() if key != "_meta"}
    method, named = request["method"], {}
    if method not in _ASKED_BY_SERVER:
        method, named = _OTHER, {"method": method}
    decision = await _decide(session, method, said, None, named, origin)
    if not decision.masked:
        return request
    with applying_mask(decision):
        meta = {key: params[key] for key in params.keys() - said.keys()}
        return request | {"params": meta | decision.masked["content"]}


async def check_input_requests(session: Session, response: Message, params: Message) -> Message:
    """Since the revision of 2026-07-28, such requests come inside a result. Raises Blocked."""
    result = part(response, "result")
    if not (requests := part(result, "inputRequests")):
        return response
    checked = {
        key: await check_request(session, request, params)
        if "method" in part(request) and needs_check(request)
        else request
        for key, request in requests.items()
    }
    return response | {"result": result | {"inputRequests": checked}}


def refusal(session: Session, blocked: Blocked) -> Message:
    return error_reply(None, INTERNAL_ERROR, session.explain(blocked))


async def _decide(
    session: Session, method: str, content: Any, error: str | None, args: Message, params: Message
) -> Decision:
    try:
        return await session.submit(method, content, error, **args)
    except Held as held:
        return await session.approved(held, params)


def _as_tool_result(result: Any) -> Message:
    """The same text in the form of a tool's result, so that rules read both alike."""
    rest = {key: value for key, value in result.items() if key not in _OPAQUE}
    if "content" in rest:
        return rest
    if isinstance(contents := rest.get("contents"), list):
        del rest["contents"]
        rest["content"] = [{"type": "resource", "resource": each} for each in contents]
    elif isinstance(messages := rest.get("messages"), list):
        del rest["messages"]
        rest["content"] = [part(each).get("content", each) for each in messages]
        if "description" in rest:
            rest["content"].insert(0, {"type": "text", "text": str(rest.pop("description") or "")})
    return rest


def _restored(result: Message, masked: Message, params: Message) -> Message:
    """The reverse of `_as_tool_result`. A mask may have merged the blocks into one text."""
    new = masked | {key: result[key] for key in _OPAQUE if key in result}
    if "content" in result or "content" not in new:
        return new
    blocks = new.pop("content")
    if isinstance(result.get("contents"), list):
        uri = params.get("uri")
        texts = [each.get("resource") or {"uri": uri, "text": each["text"]} for each in blocks]
        return new | {"contents": texts}
    messages, is_described = result["messages"], "description" in result
    if len(blocks) != len(messages) + is_described:
        return new | {"messages": [{"role": "user", "content": each} for each in blocks]}
    if is_described:
        new["description"] = blocks.pop(0)["text"]
    pairs = zip(messages, blocks, strict=True)
    return new | {"messages": [message | {"content": block} for message, block in pairs]}
