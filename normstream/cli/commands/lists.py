"""`normstream lists`."""

from pathlib import Path

import click

from normstream.cli.options.operator import operator_options
from normstream.cli.output.terminal import say
from normstream.client.operator import Operator
from normstream.schemas.errors import counted


@click.group()
def command() -> None:
    """Show or replace the named lists in force. Nothing needs a restart."""


@command.command()
@click.argument("list_name", metavar="NAME")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--column",
    help="A CSV column's heading, or its number if there is no header. By default, the policy's.",
)
@operator_options
def replace(operator: Operator, list_name: str, file: Path, column: str | None) -> None:
    """Put the entries of FILE in force as the list NAME, on every partition."""
    chosen = int(column) if column and column.isdecimal() else column
    now = operator.replace_list(list_name, file, column=chosen)
    say(f"The list {list_name} is in force, with {counted(now.entries, 'entry', 'entries')}.")


@command.command()
@operator_options
def show(operator: Operator) -> None:
    """Print each list's size and version. Exits 1 if one that the policy names is not loaded."""
    lists = operator.lists()
    for name, each in lists.items():
        if each is None or not each.loaded:
            say(f"{name}: NOT LOADED, so whatever depends on it fails closed")
        else:
            since = f"since {each.since:%Y-%m-%d %H:%M:%S} UTC, by {each.by}"
            size = counted(each.entries, "entry", "entries")
            say(f"{name}: {size}, version {each.digest[:16]}, {since}")
    if not lists:
        say("The policy in force has no lists.")
    click.get_current_context().exit(int(not all(each and each.loaded for each in lists.values())))
