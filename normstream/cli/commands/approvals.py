"""`normstream approvals`."""

import json
from typing import Any, get_args

import click

from normstream.cli.options.common import json_option
from normstream.cli.options.operator import note_option, operator_options
from normstream.cli.output.events import event_text, finding_lines
from normstream.cli.output.terminal import print_table, printable, terminal, time_left
from normstream.client.operator import Operator, Refused
from normstream.schemas.event import Event
from normstream.schemas.json_values import encode
from normstream.schemas.policy import GrantScope
from normstream.schemas.records import Approval, Requirement
from normstream.schemas.settings import show_duration
from normstream.text.sensitive.scanner import redact

# An approver must see the account or the number that a call is about, so only secrets are hidden.
_HIDDEN = ("secrets",)
_OUTCOMES = {
    "allow": "Approved, and the event is allowed.",
    "pending": "Approved. The event needs more answers; see `normstream approvals list`.",
    "block": "Approved, but the event is blocked by the policy, a limit or a halt now in force.",
}


@click.group()
def command() -> None:
    """List and answer the events that are held for a person."""


@command.command("list")
@operator_options
@json_option
def list_open(operator: Operator, as_json: bool) -> None:
    """The open requests, oldest first."""
    approvals = operator.approvals()
    if as_json:
        for approval in approvals:
            click.echo(encode(_shown(approval)))
        return
    if not approvals:
        click.echo("Nothing is waiting for approval.")
        return
    rows = []
    for approval in approvals:
        event = approval.event
        rules = ", ".join(needed.rule for needed in approval.requirements)
        request = f"{event.agent} {event_text(event, 80, _HIDDEN)}"
        rows.append((approval.id, time_left(approval.expires), event.conversation, rules, request))
    print_table(("id", "left", "conversation", "rule", "request"), rows)


@command.command()
@click.argument("id")
@operator_options
@json_option
def show(operator: Operator, id: str, as_json: bool) -> None:
    """One request in full: the event, why it is held, and who must answer."""
    approval = next((each for each in operator.approvals() if each.id == id), None)
    if approval is None:
        raise Refused(f"no request {id} is open; it may have been answered or have expired")
    if as_json:
        click.echo(encode(_shown(approval)))
        return
    console = terminal()
    lines = [
        *json.dumps(_shown(approval.event), indent=2, ensure_ascii=False).split("\n"),
        *(line.plain for line in finding_lines(approval.findings, approval.event)),
        *map(_requirement_line, approval.requirements),
        *(f"approved by {each.by}: {each.note}".removesuffix(": ") for each in approval.signoffs),
        f"expires in {time_left(approval.expires)}",
    ]
    console.print("\n".join(map(printable, lines)), soft_wrap=True)


@command.command()
@click.argument("id")
@operator_options
@note_option
@click.option(
    "--grant",
    type=click.Choice(get_args(GrantScope)),
    help="Also approve the same call, or the same tool, for the rest of the conversation.",
)
@click.option("--for", "lasts", metavar="DURATION", help="End the grant sooner, such as 30m.")
def approve(
    operator: Operator, id: str, note: str, grant: GrantScope | None, lasts: str | None
) -> None:
    """Let this event go ahead, if the policy now in force still would."""
    click.echo(_OUTCOMES[operator.approve(id, note, grant=grant, lasts=lasts)])
    if grant:
        click.echo(f"Your answer stands for the same {grant}; see `normstream grants list`.")


@command.command()
@click.argument("id")
@operator_options
@note_option
def deny(operator: Operator, id: str, note: str) -> None:
    """Block the event. The agent is told the note."""
    operator.deny(id, note)
    click.echo("Denied, and the event is blocked.")


def _requirement_line(needed: Requirement) -> str:
    line = f"{needed.rule} needs {needed.quorum} of: {', '.join(needed.by or ['anyone'])}"
    if needed.grant and needed.grant_lasts:
        line += f"; it permits --grant {needed.grant} for {show_duration(needed.grant_lasts)}"
    return line


def _shown(record: Approval | Event) -> Any:
    return redact(record.model_dump(mode="json", exclude_none=True), sets=_HIDDEN, record=True)
