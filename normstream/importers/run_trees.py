"""Run trees: what LangSmith's runs and Langfuse's observations share."""

from typing import Any

from normstream.importers.langchain import with_role
from normstream.importers.messages import is_message
from normstream.importers.span_values import parts_of, request_of, response_of, tool_call
from normstream.importers.spans import Span, SpanContent
from normstream.importers.transcript import result_part
from normstream.importers.values import Json, as_list, as_object, first, first_text, parsed


def read_run(span: Span, kind: str, given: Any, result: Any, metadata: Json) -> SpanContent:
    """`kind` is `llm`, `tool`, `retriever` or `agent`. Any other run counts only as a root."""
    given, result = parsed(given), parsed(result)
    if set(as_object(result)) == {"output"}:  # how LangSmith stores what is not an object
        result = result["output"]
    content = SpanContent(agent=_label(metadata, "lc_agent_name"))
    content.session = _label(metadata, "session_id", "thread_id", "conversation_id")
    if kind in ("tool", "retriever"):
        content.kind = "tool"
        call_id, error = _label(metadata, "tool_call_id"), span.error
        if (message := as_object(with_role(result))).get("role") == "tool":
            result, call_id = message.get("content"), first_text(message, "tool_call_id")
            error = error or ("failed" if message.get("status") == "error" else None)
        content.inputs = [tool_call(span.name, given, call_id)]
        content.outputs = [result_part(result, call_id, span.name, error)]
    elif kind in ("llm", "agent") or span.parent is None:
        content.kind = "model" if kind == "llm" else "agent"
        if kind == "agent":
            content.agent = content.agent or span.name or None
        prompt, answer = _messages(request_of(given)), _messages(_answer(result))
        if kind != "llm" and "messages" in as_object(result) and isinstance(answer, list):
            # A graph returns its whole history, which ends with the answer.
            prompt, answer = answer[:-1] or prompt, answer[-1:]
        content.inputs, content.outputs = parts_of(prompt, "user"), parts_of(answer, "assistant")
    return content


def answer_usage(result: Any) -> Json:
    """The token counts in a model's answer, for a run that has none of its own."""
    message, fields = as_object(with_role(_answer(result))), as_object(result)
    return as_object(message.get("usage_metadata") or first(fields, "usage_metadata", "usage"))


def _label(metadata: Json, *keys: str) -> str | None:
    """Langfuse's SDK sends each value of the metadata as JSON."""
    return (first_text(metadata, *keys) or "").strip('"') or None


def _answer(result: Any) -> Any:
    fields = as_object(result)
    if generations := as_list(fields.get("generations")):
        generation = as_object(next(iter(as_list(generations[0])), None))
        return first(generation, "message", "text")
    return result if is_message(result) else fields.get("messages") or response_of(result)


def _messages(value: Any) -> Any:
    """A list of messages with roles. Anything else stays as it is."""
    items = as_list(value)
    if len(items) == 1 and isinstance(items[0], list) and not is_message(with_role(items[0])):
        items = items[0]  # LangChain logs a batch of one prompt
    messages = [each for each in map(with_role, items) if not _is_tool_definition(each)]
    return messages if any(map(is_message, messages)) else value


def _is_tool_definition(message: Any) -> bool:
    """Langfuse appends the tools on offer to a prompt, as messages."""
    fields = as_object(message)
    is_tools = fields.get("role") == "tool" and "tool_call_id" not in fields
    return is_tools and isinstance(fields.get("content"), dict)
