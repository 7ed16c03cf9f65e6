"""The hook callbacks that ask the gate before the CLI acts."""

import re
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import claude_agent_sdk as sdk

from normstream.client.errors import Blocked, Held
from normstream.client.requester import awaiting
from normstream.client.scope import Scope, current
from normstream.integrations.cache import BoundedCache
from normstream.integrations.call import Call, log
from normstream.integrations.claude_agent.callbacks import Answer, Callbacks
from normstream.integrations.claude_protocol import (
    DELEGATING,
    content_of,
    masked_output,
    permission,
    replacement,
)
from normstream.integrations.hook import Hook, Intent, agent_name, caller, refusal_text

# Each event, and the method of Hooks that answers it.
EVENTS = {
    "UserPromptSubmit": "_on_prompt",
    "PreToolUse": "_before_tool",
    "PostToolUse": "_after_tool",
    "PostToolUseFailure": "_after_tool",
    "PostToolBatch": "_before_model",
    "PreSkillShellCommand": "_before_inline_command",
    "SubagentStart": "_on_subagent",
    "SubagentStop": "_on_report",
}
_NO_TIMEOUT = 2_000_000  # seconds, about the most that the CLI's timers hold; the gate has its own
_NOTIFYING_CALL = re.compile(r"<tool-use-id>([^<]*)</tool-use-id>")


class Hooks:
    """The callbacks of one CLI process. Once `stopped` is set, they all refuse."""

    def __init__(self, hook: Hook, agent: str | None) -> None:
        self.agent, self.caller = agent, caller()
        self.stopped: Blocked | None = None
        self.subagents: dict[str, str] = {}  # types, by the id of the call that gave each its work
        self.withheld: set[str] = set()  # ids of subagents whose last report was blocked
        self._hook, self._theirs = hook, Callbacks()
        self._scope: Scope | None = None
        self._types: dict[str, str] = {}  # of subagents, by their own ids
        self._unchecked: list[str] = []  # the user's prompts
        self._refused: dict[str, Blocked] = {}  # prompts that are still in the CLI's queue
        self._calls: dict[str, Call] = {}
        self._tools: BoundedCache[str] = BoundedCache(1_000)  # by the id of the call

    def added_to(self, options: sdk.ClaudeAgentOptions) -> sdk.ClaudeAgentOptions:
        hooks = {
            event: [self._theirs.wrapped(event, matcher) for matcher in matchers]
            for event, matchers in (options.hooks or {}).items()
        }
        for event, method in EVENTS.items():
            callback = self._in_scope(getattr(self, method))
            matcher = sdk.HookMatcher(hooks=[callback], timeout=_NO_TIMEOUT, on_failure="block")
            hooks.setdefault(event, []).append(matcher)
        permit = options.can_use_tool and self._in_scope(self._asking_again(options.can_use_tool))
        return replace(options, hooks=hooks, can_use_tool=permit)

    def expect(self, prompt: str) -> None:
        """Notes what the user says. The CLI also writes prompts itself."""
        self._unchecked.append(prompt)
        self._scope = scope if (scope := current.get()) != Scope() else None

    async def failed(self, id: str, error: str) -> None:
        """No hook is told of a call that the CLI's own permissions refuse."""
        if call := self._calls.pop(id, None):
            await call.report(awaiting, None, error)

    def _in_scope(self, callback: Any) -> Any:
        """Callbacks run in the context of `connect`, but belong to the prompt's conversation."""

        async def scoped(*args: Any) -> Any:
            if self._scope is not None:
                current.set(self._scope)
            return await callback(*args)

        return scoped

    async def _on_prompt(self, given: Answer, *_: Any) -> Answer:
        prompt, session = given["prompt"], given["session_id"]
        # Prompts can wait in the CLI's queue until after the turn that `stopped` ends.
        while self._unchecked:
            text = self._unchecked.pop(0)
            try:
                await self._hook.check_message(
                    awaiting, session, self.caller, self._name(given), text
                )
                self._refused.pop(text.strip(), None)
            except Blocked as blocked:
                self.stopped = self._refused[text.strip()] = blocked
        for text in [text for text in self._refused if text in prompt]:
            self.stopped = self._refused.pop(text)
        if any(f"<task-id>{id}</task-id>" in prompt for id in self.withheld):
            return {"decision": "block", "reason": "normstream withheld this subagent's report"}
        if self.stopped is None and "<task-notification>" in prompt:
            await self._on_notification(given)
        return {} if self.stopped is None else {"decision": "block", "reason": str(self.stopped)}

    async def _on_notification(self, given: Answer) -> None:
        """A background tool's output comes as a prompt. Subagents' reports are checked already."""
        prompt, session, agent = given["prompt"], given["session_id"], self._name(given)
        calls = _NOTIFYING_CALL.findall(prompt) or [""]
        tools = {self._tools.get(id) or "Monitor" for id in calls if id not in self.subagents}
        try:
            for tool in sorted(tools):
                await self._hook.check_output(awaiting, session, agent, tool, prompt)
        except Blocked as blocked:
            self.stopped = blocked

    async def _before_tool(self, given: Answer, *_: Any) -> Answer:
        id, tool = given["tool_use_id"], given["tool_name"]
        rewrite = await self._theirs.rewrite("PreToolUse", id)
        if self.stopped is not None:
            return permission("deny", refusal_text(self.stopped)) | self._stop_answer()
        args = rewrite.get("updatedInput", given["tool_input"])
        may_defer = "agent_id" not in given  # a subagent that defers just ends
        try:
            intent = Intent(given["session_id"], self._name(given), tool, args, id)
            if (masked := await self._admit(intent, hold=may_defer)) is not None:
                rewrite = {**rewrite, "hookEventName": "PreToolUse", "updatedInput": masked}
        except _Deferred as held:
            return permission("defer", str(held))
        except Blocked as blocked:
            return permission("deny", refusal_text(blocked))
        # No "allow" of the gate's own, which would skip the CLI's permission checks.
        return {"hookSpecificOutput": rewrite} if rewrite else {}

    async def _admit(self, intent: Intent, *, hold: bool) -> Answer | None:
        """Returns the arguments if they were masked."""
        call = self._hook.call(lambda: intent, maskable=True)
        try:
            await call.admit(awaiting, hold=hold)
        except Held as held:
            if hold:
                raise _Deferred(str(held)) from held
            raise
        masked = call.masked_args
        id, tool, args = str(intent.id), intent.tool, masked or intent.args
        if tool in DELEGATING:
            self.subagents[id] = args.get("subagent_type") or "general-purpose"
            await call.hand_off(awaiting, self.subagents[id], args.get("prompt", ""))
        elif tool == "SendMessage":
            if (to := args["to"]) in self._types:
                to = self.subagents[id] = self._types[to]
            await call.hand_off(awaiting, to, args.get("message", ""))
        self._calls[id] = call
        self._tools.put(id, tool)
        return masked

    def _asking_again(self, can_use_tool: Any) -> Any:
        """`can_use_tool` comes after the gate. If it changes the arguments, that is a new call."""

        async def permit(tool: str, args: Any, context: sdk.ToolPermissionContext) -> Any:
            asked = deepcopy(args)
            answer = await can_use_tool(tool, args, context)
            if not isinstance(answer, sdk.PermissionResultAllow):
                return answer
            final = deepcopy(args if answer.updated_input is None else answer.updated_input)
            if final and final != asked:  # the CLI takes an empty input for no change
                try:
                    final = await self._replace(context.tool_use_id, tool, final) or final
                except Blocked as blocked:
                    return sdk.PermissionResultDeny(message=refusal_text(blocked))
            return replace(answer, updated_input=final)

        return permit

    async def _replace(self, id: str, tool: str, args: Any) -> Answer | None:
        with self._hook.failing_closed():
            first = self._calls.pop(id)
            with suppress(Blocked):
                await first.report(awaiting, None, "can_use_tool changed its arguments")
            if (event := first.event) is not None:
                intent = Intent(event.conversation, event.agent, tool, args, id)
                return await self._admit(intent, hold=False)
        return None

    async def _after_tool(self, given: Answer, *_: Any) -> Answer:
        id, response = given["tool_use_id"], given.get("tool_response")
        rewrite = await self._theirs.rewrite("PostToolUse", id)
        try:
            if call := self._calls.pop(id, None):
                with self._hook.failing_closed():
                    content = content_of(given["tool_name"], response)
                    can_replace = "error" not in given and replacement(given, "") is not None
                    # A masked original would bring back what the application's rewrite took out.
                    maskable = can_replace and not rewrite
                    masked = await call.report(
                        awaiting, content, given.get("error"), maskable=maskable
                    )
                    if masked:
                        output = masked_output(given, masked["content"])
                        rewrite = {"hookEventName": "PostToolUse", "updatedToolOutput": output}
        except Blocked as blocked:
            output = None if "error" in given else replacement(given, refusal_text(blocked))
            if output is None:
                self.stopped = blocked
                return self._stop_answer()
            rewrite = {"hookEventName": "PostToolUse", "updatedToolOutput": output}
        return ({"hookSpecificOutput": rewrite} if rewrite else {}) | self._stop_answer()

    async def _before_model(self, *_: Any) -> Answer:
        """The CLI goes on after a failed tool, whatever that hook says, but it obeys this one."""
        return self._stop_answer()

    async def _before_inline_command(self, given: Answer, *_: Any) -> Answer:
        """No hook is shown the output of a skill's !`command`, so the model must run it itself."""
        if self._hook.observing:
            return {}
        log.warning("an inline shell command of /%s was not run", given["command_name"])
        tool, command = given["tool_name"], given["tool_input"]["command"]
        reason = f"normstream refused this inline command; use the {tool} tool to run: {command}"
        return {"decision": "block", "reason": reason}

    async def _on_subagent(self, given: Answer, *_: Any) -> Answer:
        self._types[given["agent_id"]] = given["agent_type"]
        return {}

    async def _on_report(self, given: Answer, *_: Any) -> Answer:
        try:
            if text := given.get("last_assistant_message"):
                session, parent = given["session_id"], self._name({})
                await self._hook.check_message(awaiting, session, self._name(given), parent, text)
            self.withheld.discard(given["agent_id"])
        except Blocked as blocked:
            self.stopped = blocked
            self.withheld.add(given["agent_id"])
        return self._stop_answer()

    def _stop_answer(self) -> Answer:
        return {} if self.stopped is None else {"continue_": False, "stopReason": str(self.stopped)}

    def _name(self, given: Answer) -> str:
        return agent_name(given.get("agent_type") if "agent_id" in given else self.agent)


class _Deferred(Exception):
    """The call is held, and the CLI can pause until it is answered."""
