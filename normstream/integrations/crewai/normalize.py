"""Normalisation of a CrewAI tool call: the name, arguments and outcome that a policy sees."""

from contextlib import suppress
from inspect import signature
from typing import Any

from crewai.tools import BaseTool
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.tools.mcp_native_tool import MCPNativeTool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import detect_tool_failure
from crewai.utilities.string_utils import sanitize_tool_name

from normstream.integrations.requirements import require
from normstream.integrations.results import as_shown

require(CrewStructuredTool, "_original_tool")
require(BaseTool, "_run")
require(BaseAgentTool, "_get_coworker")

_BUILT_IN = ("crewai.tools.agent_tools.", "crewai.tools.memory_tools", "crewai.skills.")
_FAILURES = (
    "Error executing tool",
    "Tool execution blocked by hook",
    "I encountered an error while trying to use the tool",
)


def declared(tool: Any) -> Any:
    """The tool that the application made, from the copy that CrewAI runs."""
    return (tool._original_tool if isinstance(tool, CrewStructuredTool) else None) or tool


def name_of(tool: Any) -> str:
    """Models are given every name in snake case. Only CrewAI's own tools are known by that."""
    if isinstance(tool, MCPNativeTool):
        return f"{tool.server_name}_{tool.original_tool_name}"
    is_built_in = type(tool).__module__.startswith(_BUILT_IN)
    return str(sanitize_tool_name(tool.name) if is_built_in else tool.name)


def arguments_of(tool: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Adds what the tool's schema makes of the input: an alias can replace a field's value."""
    if tool is None or tool.args_schema is None:
        return dict(given)
    with suppress(Exception):  # CrewAI fails in the same way, and does not run the tool
        validated = tool.args_schema.model_validate(given)
        return dict(_overlaid(given, validated.model_dump(exclude_unset=True)))
    return dict(given)


def named(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Positional arguments under their names."""
    if not args:
        return kwargs
    bound = signature(function).bind_partial(*args).arguments
    return {**bound, **kwargs}


def coworker_of(tool: Any, args: dict[str, Any]) -> tuple[str, Any]:
    """The role and the agent that CrewAI will pick for the name that the model wrote."""
    name = tool._get_coworker(args.get("coworker"), co_worker=args.get("co_worker")) or ""
    key = tool.sanitize_agent_name
    agent = next((agent for agent in tool.agents if key(agent.role) == key(name)), None)
    return (agent.role if agent else name or "nobody"), agent


def outcome_of(tool: Any, result: Any) -> tuple[Any, str | None]:
    """The content and the error."""
    if failure := detect_tool_failure(result):
        return None, failure.message
    if isinstance(result, str) and result.lstrip().startswith(_FAILURES):
        return result, result  # it is content too, since a fetched page can begin this way
    return as_shown(result, text_for_model(tool, result)), None


def text_for_model(tool: Any, result: Any) -> str:
    is_tool = isinstance(tool, BaseTool | CrewStructuredTool)
    return str(tool.format_output_for_agent(result) if is_tool else result)


def _overlaid(given: Any, validated: Any) -> Any:
    """Values of richer types, such as SecretStr, stay as the model wrote them."""
    if validated == given:
        return given
    if isinstance(validated, dict):
        given = given if isinstance(given, dict) else {}
        return given | {key: _overlaid(given.get(key), each) for key, each in validated.items()}
    if isinstance(validated, list):
        fits = isinstance(given, list) and len(given) == len(validated)
        return [_overlaid(given[n] if fits else None, each) for n, each in enumerate(validated)]
    return validated if given is None or type(validated) in (str, int, float, bool) else given
