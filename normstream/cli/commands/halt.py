"""`normstream halt`."""

import click

from normstream.cli.options.operator import operator_options, scope_options
from normstream.cli.output.terminal import printable
from normstream.client.operator import Operator
from normstream.schemas.records import scope_text


@click.command()
@operator_options
@scope_options
def command(
    operator: Operator, conversation: str | None, agent: str | None, tenant: str | None, note: str
) -> None:
    """Block a conversation's events, an agent's, a tenant's or all, until `normstream resume`."""
    operator.halt(conversation, agent=agent, tenant=tenant, note=note)
    click.echo(printable(f"Halted {scope_text(conversation, agent, tenant)}."))
