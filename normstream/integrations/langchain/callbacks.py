"""Callback handlers that catch the calls and tokens which middleware does not see."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp

from normstream.client.errors import Blocked
from normstream.client.event_factory import readable
from normstream.client.guarded_call import running_call
from normstream.client.requester import blocking, run_sync
from normstream.integrations.call import Call
from normstream.integrations.hook import Hook, Intent
from normstream.integrations.langchain.embargo import Embargo
from normstream.integrations.langchain.messages import usage_of
from normstream.integrations.langchain.results import result_of
from normstream.integrations.requirements import hosted_refusal
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import Usage

# Anthropic defines these dated tools, but the application runs them, as ordinary tool calls.
_LOCAL_TYPE = re.compile(r"function|custom|object|(bash|computer|memory|text_editor|wait)_\d{8}")
# Where a tool has no type, one of these keys shows that it is a function of the application's.
_LOCAL_KEYS = {"name", "title", "function", "function_declarations", "toolSpec", "cachePoint"}
_HOSTED_SETTINGS = ("mcp_servers", "web_search_options")


def refuse_hosted(tools: Iterable[Any], settings: Mapping[str, Any]) -> None:
    """Raises if a request to a model lets the provider run a tool."""
    for name in _HOSTED_SETTINGS:
        if settings.get(name) not in (None, []):
            raise hosted_refusal(f"the tools of {name}")
    for tool in tools:
        if isinstance(tool, BaseTool):
            tool = (tool.extras or {}).get("provider_tool_definition")
        if not isinstance(tool, dict):
            continue
        keys = [key for key, value in tool.items() if value is not None]
        if "type" in keys and not _LOCAL_TYPE.fullmatch(str(tool["type"])):
            raise hosted_refusal(tool["type"])
        if "type" not in keys and _LOCAL_KEYS.isdisjoint(keys):
            raise hosted_refusal(", ".join(keys))


class Check(BaseCallbackHandler):
    """A handler whose errors stop the run."""

    raise_error = True


def add_checks(manager: Any, checks: list[Check]) -> None:
    """Puts `checks` first among a step's handlers, in place of those of an enclosing step."""
    for handlers in (manager.handlers, manager.inheritable_handlers):
        handlers[:] = [*checks, *(each for each in handlers if not isinstance(each, Check))]


class NoHostedTools(Check):
    """Sees the tools that were bound to a model by a node, or by later middleware."""

    run_inline = True

    def on_chat_model_start(self, serialized: Any, messages: Any, **about: Any) -> None:
        settings = about.get("invocation_params") or {}
        settings = {**(settings.get("model_kwargs") or {}), **settings}
        refuse_hosted(settings.get("tools") or (), settings)


class Meter(Check):
    """Notes each reply of a model, since a node need not return the replies that it paid for."""

    run_inline = True

    def __init__(self) -> None:
        self._models: dict[UUID, str | None] = {}
        self._replies: list[tuple[BaseMessage, str | None]] = []

    def on_chat_model_start(self, serialized: Any, messages: Any, **about: Any) -> None:
        self._models[about["run_id"]] = (about.get("metadata") or {}).get("ls_model_name")

    def on_llm_end(self, response: Any, *, run_id: UUID, **about: Any) -> None:
        if run_id in self._models and any(response.generations):
            self._replies.append((response.generations[0][0].message, self._models.pop(run_id)))

    def take(self, message: BaseMessage) -> Usage | None:
        """The usage of a message, which may be an edited copy of a reply."""
        used = getattr(message, "usage_metadata", None)
        for place, (reply, _) in enumerate(self._replies):
            if used and used == reply.usage_metadata:
                return usage_of(*self._replies.pop(place))
        return usage_of(message, None)

    def rest(self) -> list[Usage]:
        """The usage of the replies that were not taken."""
        return [usage for reply in self._replies if (usage := usage_of(*reply))]


class AsAllowed(Check):
    """Stops later middleware from changing an allowed call, or from running it twice."""

    run_inline = True

    def __init__(self, tool: str, args: Any) -> None:
        self._tool, self._args, self._ran = tool, readable(args), False

    def on_tool_start(self, serialized: Any, input_str: str, **about: Any) -> None:
        if self._ran and about["tool_call_id"] is None:
            return  # the tool itself is using another tool
        same = serialized["name"] == self._tool and readable(about["inputs"]) == self._args
        if self._ran or not same:
            raise NormstreamError(
                f"middleware after GateMiddleware {'repeated' if same else 'changed'} the call to "
                f"{self._tool} that the gate had allowed; put GateMiddleware last"
            )
        self._ran = True


class DirectCalls(Check):
    """Gates the tools that a node invokes itself. In an async run it is called in a thread."""

    def __init__(
        self, hook: Hook, embargo: Embargo, intent: Callable[[str, Any, str], Intent]
    ) -> None:
        self._hook, self._embargo, self._intent = hook, embargo, intent
        self._outer = running_call()
        self._calls: dict[UUID, Call] = {}

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **about: Any) -> None:
        if running_call() is not self._outer:
            return  # a gated tool node has asked already
        args = {"input": input_str} if about["inputs"] is None else about["inputs"]
        call = self._hook.call(lambda: self._intent(serialized["name"], args, str(run_id)))
        run_sync(call.admit(blocking))
        self._calls[run_id] = call
        self._embargo.total = not self._hook.observing

    def on_tool_end(self, output: Any, *, run_id: UUID, **about: Any) -> None:
        if call := self._calls.pop(run_id, None):
            outcome = (
                result_of(output, [], []) if isinstance(output, ToolMessage) else (output, None)
            )
            with self._withholding():
                run_sync(call.report(blocking, *outcome))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **about: Any) -> None:
        if (call := self._calls.pop(run_id, None)) and not isinstance(error, GraphBubbleUp):
            with self._withholding():
                run_sync(call.report(blocking, None, error))

    @contextmanager
    def _withholding(self) -> Iterator[None]:
        """The node may catch the error and go on, but watchers must still not get the result."""
        try:
            yield
        except Blocked as withheld:
            self._embargo.refusal = withheld
            raise
