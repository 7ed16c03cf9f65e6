"""Claude Code's hook protocol, which the Agent SDK speaks too: answers and tools' results."""

from typing import Any

from normstream.integrations.results import with_masked_content
from normstream.schemas.event import as_text

DELEGATING = ("Agent", "Task")


def permission(decision: str, reason: str, **others: Any) -> dict[str, Any]:
    """The answer to PreToolUse."""
    output = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output, **others}}


def replacement(given: dict[str, Any], text: str) -> Any:
    """The CLI keeps the original output unless the new one has the tool's own shape."""
    tool = given["tool_name"]
    if tool.startswith("mcp__"):
        return [{"type": "text", "text": text}]
    if tool == "Bash":
        return {"stdout": "", "stderr": text, "interrupted": False}
    if tool == "Read":
        path, lines = given["tool_input"]["file_path"], ("numLines", "startLine", "totalLines")
        return {
            "type": "text",
            "file": {"filePath": path, "content": text} | dict.fromkeys(lines, 1),
        }
    return None


def masked_output(given: dict[str, Any], content: Any) -> Any:
    """The output with this masked content, for a tool that has a `replacement`."""
    tool, response = given["tool_name"], given["tool_response"]
    if tool.startswith("mcp__"):
        masked = with_masked_content(response, content)
        return masked if isinstance(masked, list) else replacement(given, as_text(content))
    if tool == "Bash":
        return {"stdout": content, "stderr": "", "interrupted": False}
    if response.get("type") != "text":
        return replacement(given, content)
    return response | {"file": response["file"] | {"content": content}}


def content_of(tool: str, response: Any) -> Any:
    """A built-in tool's result as text, which is how the model reads it."""
    if tool.startswith("mcp__") or not isinstance(response, dict):
        return response
    if tool == "Bash":
        return "\n".join(filter(None, (response.get("stdout"), response.get("stderr"))))
    if tool == "Read" and response.get("type") == "text":
        return response["file"]["content"]
    return (
        response["content"] if tool in DELEGATING and "content" in response else as_text(response)
    )


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if block.get("type") == "text")
    return content or ""
