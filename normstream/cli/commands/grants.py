"""`normstream grants`."""

import click

from normstream.cli.options.common import json_option
from normstream.cli.options.operator import note_option, operator_options
from normstream.cli.output.terminal import print_table, time_left
from normstream.client.operator import Operator
from normstream.engine.pending.grants import LISTED


@click.group()
def command() -> None:
    """List and revoke the approvals that stand for later calls."""


@command.command("list")
@click.argument("conversation", required=False)
@operator_options
@json_option
def list_live(operator: Operator, conversation: str | None, as_json: bool) -> None:
    """The grants in force, newest first."""
    grants = operator.grants(conversation)
    if as_json:
        for grant in grants:
            click.echo(grant.model_dump_json(exclude_none=True))
    elif not grants:
        click.echo("No grant is in force.")
    else:
        rows = [
            (
                grant.id,
                time_left(grant.expires),
                " of ".join(filter(None, (grant.conversation, grant.tenant))),
                grant.by,
                f"{grant.agent} {grant.tool} {grant.arguments or 'with any arguments'}",
            )
            for grant in grants
        ]
        print_table(("id", "left", "conversation", "by", "covers"), rows)
    if len(grants) >= LISTED:
        click.echo(f"Each partition lists only its newest {LISTED}; name a conversation.", err=True)


@command.command()
@click.argument("id")
@operator_options
@note_option
def revoke(operator: Operator, id: str, note: str) -> None:
    """End a grant, so that the calls that it covered are held again."""
    operator.revoke(id, note)
    click.echo("Revoked.")
