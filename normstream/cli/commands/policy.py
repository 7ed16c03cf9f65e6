"""`normstream policy`."""

from pathlib import Path

import click
import yaml

from normstream.cli.options.operator import operator_options
from normstream.cli.output.terminal import say
from normstream.client.operator import Operator, Refused
from normstream.schemas.json_values import encode

_reset_option = click.option(
    "--reset-budgets", is_flag=True, help="Go ahead though a limit would forget its charges."
)


@click.group()
def command() -> None:
    """Publish, show or roll back the policy in force. Nothing needs a restart."""


@command.command()
@click.argument("file", type=click.Path(path_type=Path))
@operator_options
@_reset_option
def publish(operator: Operator, file: Path, reset_budgets: bool) -> None:
    """Put FILE, with its includes, in force on every partition."""
    click.echo(f"Policy {operator.publish(file, reset_budgets=reset_budgets)} is in force.")


@command.command()
@click.argument("hash", required=False)
@operator_options
@_reset_option
def rollback(operator: Operator, hash: str | None, reset_budgets: bool) -> None:
    """Go back to the policy before this one, or to the one with this HASH."""
    click.echo(f"Policy {operator.rollback(hash, reset_budgets=reset_budgets)} is in force.")


@command.command()
@click.argument("hash", required=False)
@operator_options
@click.option("--json", "as_json", is_flag=True, help="The policy alone, as JSON.")
def show(operator: Operator, hash: str | None, as_json: bool) -> None:
    """Print the policy in force, or the one with this HASH, under a list of all published."""
    in_force = {status.policy for status in operator.status()}
    published = operator.policies()
    wanted = [p for p in published if (p.hash.startswith(hash) if hash else p.hash in in_force)]
    if not wanted:
        raise Refused(
            f"no published policy has the hash {hash}" if hash else "no policy is in force"
        )
    if as_json:
        click.echo(encode(wanted[-1].policy))
        return
    for each in published:
        mark = ", shown below" if each is wanted[-1] else ""
        mark += ", in force" if each.hash in in_force else ""
        say(f"# {each.hash}: change {each.number}, by {each.by}{mark}")
    click.echo(yaml.safe_dump(wanted[-1].policy, sort_keys=False), nl=False)
