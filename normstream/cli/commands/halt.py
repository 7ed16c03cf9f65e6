"""`normstream halt`."""

import asyncio

import click

from normstream.cli.options.operator import current_target, operator_options, scope_options
from normstream.cli.output.terminal import say
from normstream.client.operator import Operator
from normstream.console.decision_feed import latest_rows
from normstream.console.recent_agents import RecentAgents
from normstream.schemas.errors import NormstreamError
from normstream.schemas.records import scope_text


@click.command()
@operator_options
@scope_options
def command(
    operator: Operator, conversation: str | None, agent: str | None, tenant: str | None, note: str
) -> None:
    """Block a conversation's events, an agent's, a tenant's or all, until `normstream resume`."""
    operator.halt(conversation, agent=agent, tenant=tenant, note=note)
    say(f"Halted {scope_text(conversation, agent, tenant)}.")
    if warning := _warning(conversation, agent, tenant):
        say(f"Warning: {warning}", err=True)


def _warning(conversation: str | None, agent: str | None, tenant: str | None) -> str | None:
    try:
        rows = asyncio.run(latest_rows(current_target()))
    except NormstreamError as error:  # the halt is in force all the same
        return f"What it covers was not checked: {error}."
    rows = [row for row in rows if conversation in (None, row.head.conversation)]
    if conversation and not rows:
        return (
            f"No recent decision names the conversation {conversation}, so this may stop nothing."
        )
    return RecentAgents(rows).warning(agent, tenant)
