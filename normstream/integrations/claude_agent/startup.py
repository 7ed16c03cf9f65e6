"""Start-up checks: a CLI is secured before its first prompt, or it is refused."""

from dataclasses import replace
from typing import Any

import claude_agent_sdk as sdk

from normstream.integrations.call import log
from normstream.integrations.claude_agent.hooks import EVENTS
from normstream.integrations.requirements import require
from normstream.schemas.errors import NormstreamError

# The CLI expands `@file` with no hook. Left as text, the model reads the file with a gated call.
_NO_MENTIONS = {"CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1"}
_REMOTE_FLAGS = {"background", "bg", "cloud", "desktop", "environment", "remote-control"}
_RESUMING_FLAGS = {"continue", "from-pr", "resume", "teleport"}
# These run beside the gate's hook, and whichever finishes last decides the arguments.
_REWRITING_EVENTS = ("PreToolUse", "PermissionRequest")
_EDITING_TOOLS = {"Edit", "MultiEdit", "NotebookEdit", "Write"}


class Startup:
    """An observing gate changes nothing about the CLI, and only warns of what it can't see."""

    def __init__(
        self, options: sdk.ClaudeAgentOptions, observing: bool, allow_settings_hooks: bool
    ) -> None:
        self._observing, self._allow_settings_hooks = observing, allow_settings_hooks
        flags = {_flag_name(flag) for flag in options.extra_args}
        self.resumes = bool(
            options.resume or options.continue_conversation or flags & _RESUMING_FLAGS
        )
        self.options = options if observing else replace(options, env=options.env | _NO_MENTIONS)
        if remote := flags & _REMOTE_FLAGS:
            self._refuse(f"with --{min(remote)}, the session is driven from outside this process")
        if options.permission_prompt_tool_name or "permission-prompt-tool" in flags:
            self._refuse(
                "a permission_prompt_tool_name can change a call's arguments after the gate has "
                "allowed them; use can_use_tool"
            )

    async def rehearse(self) -> None:
        """A resumed CLI makes its deferred call at once, so check a new one like it beforehand."""
        if not self.resumes or self._observing:
            return
        flags = self.options.extra_args.items()
        apart = _RESUMING_FLAGS | {"session-id", "fork-session", "mcp-config", "worktree"}
        options = sdk.ClaudeAgentOptions(
            cli_path=self.options.cli_path,
            cwd=self.options.cwd,
            env=self.options.env,
            user=self.options.user,
            settings=self.options.settings,
            setting_sources=self.options.setting_sources,
            skills=self.options.skills,
            plugins=self.options.plugins,
            extra_args={flag: value for flag, value in flags if _flag_name(flag) not in apart},
            strict_mcp_config=True,
        )
        async with sdk.ClaudeSDKClient(options) as client:
            await self._inspect(client)

    async def secure(self, client: sdk.ClaudeSDKClient) -> None:
        await self._inspect(client)
        if self._observing:
            return
        # The CLI reloads settings files as they change. These outrank whatever the files say.
        settings: dict[str, Any] = {"env": {"CLAUDE_CODE_SIMPLE": "0", **_NO_MENTIONS}}
        if not self._allow_settings_hooks:
            settings["disableAllHooks"] = True  # skills bring hooks too; callbacks are not affected
        await _ask(client, "apply_flag_settings", settings=settings)

    async def _inspect(self, client: sdk.ClaudeSDKClient) -> None:
        """Asks the CLI itself, since flags, variables, settings and wrappers all configure it."""
        listing = await _ask(client, "get_hooks_listing")
        if "bareMode" in listing:
            self._refuse(
                "Claude Code is in bare mode (--bare or CLAUDE_CODE_SIMPLE), which switches off "
                f"the gate's hooks; {listing['bareMode']['exitHint']}"
            )
        if missing := set(EVENTS) - {event["name"] for event in listing["eventCatalog"]}:
            self._refuse(f"this Claude Code has no {min(missing)} hook; use the SDK's own")
        for each in listing["hooks"]:
            if each.get("disabled") or self._observing:
                continue
            hook = f"the {each['event']} hook from {each['sourceLabel']}"
            advice = "make it a callback in options.hooks, or leave it out with setting_sources"
            if each["event"] in _REWRITING_EVENTS:
                self._refuse(f"{hook} can change a call that the gate has allowed; {advice}")
            elif not self._allow_settings_hooks:
                why = f"{hook} runs outside the gate; pass allow_settings_hooks=True, {advice}"
                if _may_protect(each):
                    self._refuse(why)
                log.warning("switched off: %s", why)

    def _refuse(self, why: str) -> None:
        if not self._observing:
            raise NormstreamError(why)
        log.warning("%s", why)


def _may_protect(hook: dict[str, Any]) -> bool:
    """Whether it could filter a prompt or a result, so that switching it off would be unsafe."""
    if hook["event"] == "PostToolUse":
        return not _EDITING_TOOLS.issuperset((hook.get("matcher") or "").split("|"))
    return hook["event"] in ("UserPromptSubmit", "UserPromptExpansion", "PostToolBatch")


def _flag_name(flag: str) -> str:
    return flag.partition("=")[0]


async def _ask(client: sdk.ClaudeSDKClient, subtype: str, **fields: Any) -> Any:
    """A request of the CLI's control protocol for which the SDK has no method."""
    require(client, "_query")
    require(client._query, "_send_control_request")
    try:
        return await client._query._send_control_request({"subtype": subtype, **fields})
    except Exception as error:  # the SDK raises the bare class
        raise NormstreamError(
            f"Claude Code refused {subtype}, so it can't be gated: {error}"
        ) from error
