"""OpenTelemetry GenAI importer: each version of the conventions, and frameworks' additions."""

from typing import Any

from normstream.importers.content import result_content
from normstream.importers.span_values import parts_of, tool_call
from normstream.importers.spans import Span, SpanContent, indexed
from normstream.importers.transcript import result_part
from normstream.importers.values import (
    Json,
    as_list,
    as_object,
    first,
    first_text,
    parsed,
    total,
    usage,
)

_MODEL = ("chat", "text_completion", "generate_content", "call_llm", "completion", "responses")
_ADK = "gcp.vertex.agent."
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gen_ai.tool.arguments"),
    *("gen_ai.tool.input", "tool_arguments", f"{_ADK}tool_call_args", "traceloop.entity.input"),
)
_RESULTS = (
    *("gen_ai.tool.call.result", "gen_ai.tool.result", "gen_ai.tool.output", "gen_ai.output"),
    *("tool_response", f"{_ADK}tool_response", "traceloop.entity.output"),
)
_MESSAGE_EVENTS = {f"gen_ai.{r}.message": r for r in ("system", "user", "assistant", "tool")}


def read_span(span: Span) -> SpanContent:
    # Content that is too long for attributes goes in events, under the same names.
    fields = {key: value for _, event in span.events for key, value in event.items()}
    fields |= span.attributes
    content = SpanContent(
        agent=first_text(fields, "gen_ai.agent.name", "agent_name"),
        session=first_text(fields, "gen_ai.conversation.id", f"{_ADK}session_id", "session.id"),
    )
    operation = first_text(
        fields, "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind"
    )
    verb, _, subject = span.name.partition(" ")
    tool = first_text(fields, "gen_ai.tool.name", "traceloop.entity.name") or subject or span.name
    if operation in ("execute_tool", "tool") or (
        operation is None and ("gen_ai.tool.name" in fields or verb == "execute_tool")
    ):
        if not tool.startswith("(merged"):  # Google's ADK sums up parallel calls in one more span
            content.kind = "tool"
            _read_tool(span, fields, tool, content)
        return content
    if operation in ("invoke_agent", "agent") or (operation is None and verb == "invoke_agent"):
        content.kind = "agent"
        content.agent = (
            content.agent or first_text(fields, "traceloop.entity.name") or subject or None
        )
    elif operation in _MODEL or (operation is None and _names_a_model(fields)):
        content.kind = "model"
    else:
        return content
    content.inputs = parts_of(_inputs(span, fields), "user")
    content.outputs = parts_of(_outputs(span, fields), "assistant")
    counts = {
        key.partition(".usage.")[2].replace(".", "_"): value
        for key, value in fields.items()
        if ".usage." in key
    }
    content.usage = usage(
        first_text(fields, "gen_ai.response.model", "gen_ai.request.model"),
        (counts.get("cache_read_input_tokens"), counts.get("cache_creation_input_tokens")),
        input_tokens=first(counts, "input_tokens", "prompt_tokens"),
        output_tokens=first(counts, "output_tokens", "completion_tokens"),
        tokens=counts.get("total_tokens"),
        cost=counts.get("cost") or total(counts.get("input_cost"), counts.get("output_cost")),
    )
    return content


def _names_a_model(fields: Json) -> bool:
    keys = (
        "gen_ai.request.model",
        "gen_ai.input.messages",
        "gen_ai.prompt",
        "gen_ai.prompt.0.role",
    )
    return any(key in fields for key in (*keys, f"{_ADK}llm_request"))


def _read_tool(span: Span, fields: Json, tool: str, content: SpanContent) -> None:
    args, result = parsed(first(fields, *_ARGUMENTS)), first(fields, *_RESULTS)
    for name, event in span.events:
        if name == "gen_ai.tool.message" and args is None:
            args = event.get("content")
        elif name == "gen_ai.choice" and result is None:
            result = event.get("message")
    call_id = first_text(fields, "gen_ai.tool.call.id")
    failed = span.error or as_object(parsed(result)).get("isError") is True
    content.inputs = [tool_call(tool, args, call_id)]
    content.outputs = [result_part(result_content(result), call_id, tool, failed)]


def _events(span: Span, fields: Json) -> list[tuple[str, Json]]:
    """The span's events, including those that Logfire packs into one attribute."""
    packed = map(as_object, as_list(parsed(fields.get("events"))))
    return [*span.events, *((first_text(event, "event.name") or "", event) for event in packed)]


def _body(event: Json) -> Json:
    return event | as_object(parsed(event.get("gen_ai.event.content")))


def _blocks(content: Any) -> Any:
    """Content that is a list of blocks in a string, as that list. Other JSON stays text."""
    blocks = parsed(content)
    marks = {"type", "text", "toolUse", "toolResult"}
    fits = isinstance(blocks, list) and blocks and all(marks & set(as_object(b)) for b in blocks)
    return blocks if fits else content


def _message(fields: Json, role: str) -> Json:
    calls = [
        {key.removeprefix("function."): value for key, value in call.items()}
        for call in indexed(fields, "tool_calls")
    ]
    if "function_call.name" in fields:
        calls.append({key.removeprefix("function_call."): value for key, value in fields.items()})
    content = _blocks(fields.get("content"))
    return {"role": role, "tool_calls": calls} | fields | {"content": content}


def _inputs(span: Span, fields: Json) -> Any:
    if (messages := fields.get("gen_ai.input.messages")) is not None:
        return messages
    return (
        [_message(each, "user") for each in indexed(fields, "gen_ai.prompt")]
        or [
            _message(_body(event), _MESSAGE_EVENTS[name])
            for name, event in _events(span, fields)
            if name in _MESSAGE_EVENTS
        ]
        or as_object(parsed(fields.get(f"{_ADK}llm_request"))).get("contents")
        or as_object(parsed(fields.get("gen_ai.prompt"))).get("messages")
        or fields.get("gen_ai.prompt")
    )


def _outputs(span: Span, fields: Json) -> Any:
    if (messages := fields.get("gen_ai.output.messages")) is not None:
        return messages
    choices = [_body(event) for name, event in _events(span, fields) if name == "gen_ai.choice"]
    if choices:
        message = choices[0].get("message")
        inner = as_object(parsed(message)) or {"content": message}
        return [_message({"tool_calls": choices[0].get("tool_calls")} | inner, "assistant")]
    asked = [as_object(call) for call in as_list(parsed(fields.get("gen_ai.output")))]
    if asked and all("tool.name" in call for call in asked):
        calls = [{"name": call["tool.name"], "args": call.get("tool.args")} for call in asked]
        return [{"role": "assistant", "tool_calls": calls}]
    return (
        [_message(each, "assistant") for each in indexed(fields, "gen_ai.completion")]
        or as_object(parsed(fields.get(f"{_ADK}llm_response"))).get("content")
        or first(fields, "gen_ai.completion", "gen_ai.output")
    )
