"""`normstream keys`."""

import os
from collections.abc import Sequence

import click

from normstream.cli.options.common import setting
from normstream.streams.signing import KEY_VARIABLE, Keyring, new_key
from normstream.streams.target import Target


@click.group()
def command() -> None:
    """Make the keys that sign answers and changes on Kafka. An embedded log makes its own."""


@command.command()
def new() -> None:
    """Print a new key for NORMSTREAM_KEY. Workers and operators hold it; agents never do."""
    click.echo(new_key())


@command.command()
@click.argument("name")
def approver(name: str) -> None:
    """Print a key, made from NORMSTREAM_KEY, that can only answer approvals as NAME."""
    click.echo(Keyring(os.environ.get(KEY_VARIABLE)).approver_key(name))


@command.command()
@click.argument("people", metavar="MEMBER=NAME...", nargs=-1, required=True)
@setting("--log", type=click.Path(dir_okay=False), help="Use this embedded log's key.")
def slack(people: Sequence[str], log: str | None) -> None:
    """Print a key for NORMSTREAM_SLACK_KEY, which can only answer approvals as these people.

    MEMBER is a person's member id in Slack, and NAME is what they answer as: U012AB3CD=ann.
    """
    from normstream.slack.approvers import make_key

    keyring = Target(log).keyring() if log else Keyring(os.environ.get(KEY_VARIABLE))
    click.echo(make_key(keyring, people))
