"""`normstream executors`."""

import click

from normstream.cli.options.operator import operator_options
from normstream.cli.output.terminal import say
from normstream.client.operator import Operator


@click.group()
def command() -> None:
    """List or release the tools whose results count only from an executor."""


@command.command("list")
@operator_options
def list_(operator: Operator) -> None:
    """Show the tools that executors have registered."""
    tools = operator.executed_tools()
    for tool, needs_identity in sorted(tools.items()):
        say(f"{tool}  {'verified callers only' if needs_identity else 'anyone'}")
    if not tools:
        click.echo("No executor has registered a tool.")


@command.command()
@click.argument("tools", metavar="TOOL...", nargs=-1, required=True)
@operator_options
def release(operator: Operator, tools: tuple[str, ...]) -> None:
    """Let callers run and report these tools again. Stop their executors first."""
    operator.release_tools(*tools)
    say(f"Released {', '.join(tools)}.")
