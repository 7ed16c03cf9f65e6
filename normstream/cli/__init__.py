"""The command line. A command's module is imported only when it runs."""

from importlib import import_module
from typing import Any

import click

_COMMANDS = {
    "demo": "Watch scripted agents meet a policy. Needs no keys and no broker.",
    "init": "Write a starter policy.",
    "check": "Load policies, summarise them and report mistakes.",
    "test": "Run a policy's test cases.",
    "explain": "Say why each rule does or doesn't match an event.",
    "schema": "Print a JSON Schema, or a description of the topics or of the service.",
    "replay": "Decide recorded events under a policy.",
    "serve": "Decide events over HTTP, for any language.",
    "worker": "Decide the events on Kafka.",
    "topics": "Plan or verify the Kafka topics.",
    "keys": "Make signing keys.",
    "tokens": "Make, list and revoke the service's tokens.",
    "executors": "List or release the tools that only executors run.",
    "tail": "Follow decisions as they are made.",
    "approvals": "List and answer the calls that are held for a person.",
    "grants": "List and revoke the approvals that stand for later calls.",
    "halt": "Stop a conversation, an agent or everything.",
    "resume": "Lift a halt.",
    "policy": "Publish, show or roll back the policy in force.",
    "lists": "Show or replace the named lists in force.",
    "log": "Show what holds an embedded log back, and prune it.",
    "archive": "Write the log to S3 or a folder.",
    "audit": "Verify, backtest, search or report on an archive.",
    "console": "Serve the web console.",
    "slack": "Announce requests in Slack, and take clicks as answers.",
    "mcp": "Gate an MCP server's tools.",
    "hook": "Guard a coding agent: Claude Code, Codex, Gemini CLI or Cursor.",
}


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"normstream.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from normstream.schemas.errors import NormstreamError

        try:
            return super().invoke(ctx)
        except NormstreamError as error:
            from normstream.cli.output.terminal import printable

            lines = str(error).splitlines()
            raise _BadInput("\n".join(map(printable, lines))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="normstream")
def main() -> None:
    """Keep multi-agent AI systems within their rules."""
