"""OpenInference importer: the span conventions that Phoenix and Arize use."""

from normstream.importers.span_values import parts_of, request_of, response_of, tool_call
from normstream.importers.spans import Span, SpanContent, indexed
from normstream.importers.transcript import result_part
from normstream.importers.values import (
    Json,
    as_object,
    first_text,
    parsed,
    total,
    usage,
)

_KINDS = ("LLM", "TOOL", "RETRIEVER", "AGENT", "CHAIN")


def read_span(span: Span) -> SpanContent | None:
    """None if the span doesn't follow these conventions."""
    fields = span.attributes
    kind = (first_text(fields, "openinference.span.kind") or "").upper()
    if kind not in _KINDS:
        return None
    content = SpanContent(
        agent=first_text(fields, "agent.name"), session=first_text(fields, "session.id")
    )
    given, result = fields.get("input.value"), fields.get("output.value")
    request = request_of(given, fields.get("llm.prompts"))
    if kind == "LLM":
        content.kind = "model"
        content.inputs = parts_of(_messages(fields, "input") or request, "user")
        content.outputs = parts_of(_messages(fields, "output") or response_of(result), "assistant")
        cache = "llm.token_count.prompt_details.cache_"
        content.usage = usage(
            fields.get("llm.model_name"),
            (fields.get(f"{cache}read"), fields.get(f"{cache}write")),
            input_tokens=fields.get("llm.token_count.prompt"),
            output_tokens=fields.get("llm.token_count.completion"),
            tokens=fields.get("llm.token_count.total"),
            cost=fields.get("llm.cost.total")
            or total(fields.get("llm.cost.prompt"), fields.get("llm.cost.completion")),
        )
    elif kind in ("TOOL", "RETRIEVER"):
        content.kind = "tool"
        tool, call_id = first_text(fields, "tool.name") or span.name, first_text(fields, "tool.id")
        if documents := indexed(fields, "retrieval.documents"):
            result = [document.get("document.content") for document in documents]
        if (wrapped := as_object(parsed(result))).get("type") == "tool":  # LangChain's message
            wrapped = as_object(wrapped.get("data")) or wrapped
            result, call_id = wrapped.get("content"), first_text(wrapped, "tool_call_id")
        content.inputs = [tool_call(tool, parsed(given), call_id)]
        content.outputs = [result_part(result, call_id, tool, span.error)]
    elif kind == "AGENT" or span.parent is None:
        content.kind = "agent"
        if kind == "AGENT":
            content.agent = (
                content.agent or first_text(fields, "graph.node.id") or span.name or None
            )
        content.inputs = parts_of(request, "user")
        content.outputs = parts_of(result, "assistant")
    return content


def _messages(fields: Json, side: str) -> list[Json]:
    return [
        {
            "role": flat.get("message.role") or ("user" if side == "input" else "assistant"),
            "name": flat.get("message.name"),
            "content": flat.get("message.content") or _blocks(flat),
            "tool_call_id": flat.get("message.tool_call_id"),
            "tool_calls": _calls(flat),
        }
        for flat in indexed(fields, f"llm.{side}_messages")
    ]


def _blocks(message: Json) -> list[Json] | None:
    """Calls may stand among the contents as well as in `tool_calls`, where they are read."""
    return [
        {"type": block.get("message_content.type"), "text": block.get("message_content.text")}
        for block in indexed(message, "message.contents")
        if block.get("message_content.type") != "tool_use"
    ] or None


def _calls(message: Json) -> list[Json]:
    if (name := message.get("message.function_call_name")) is not None:
        return [{"name": name, "arguments": message.get("message.function_call_arguments_json")}]
    return [
        {
            key.rpartition(".")[2]: value
            for key, value in call.items()
            if key != "tool_call.function"
        }
        for call in indexed(message, "message.tool_calls")
    ]
