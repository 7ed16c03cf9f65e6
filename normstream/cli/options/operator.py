"""Options that the operator's commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from normstream.cli.options.common import target_options
from normstream.client.operator import Operator
from normstream.streams.target import Target

_TARGET = "normstream.target"
note_option = click.option("--note", default="", help="Why, for the record.")
_name_option = click.option(
    "--by",
    "--as",
    "name",
    envvar="NORMSTREAM_NAME",
    show_envvar=True,
    help="Your name in the record. By default, your key's name or your login.",
)


def operator_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Opens the log that the options name, as the argument `operator`."""

    @wraps(command)
    def with_operator(target: Target, name: str | None, **others: Any) -> Any:
        click.get_current_context().meta[_TARGET] = target
        with Operator(
            log=target.log, kafka=target.kafka, prefix=target.prefix, name=name
        ) as opened:
            return command(operator=opened, **others)

    return target_options(_name_option(with_operator))


def current_target() -> Target:
    """The log that `operator_options` has opened."""
    target: Target = click.get_current_context().meta[_TARGET]
    return target


def scope_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the scope: a conversation, an agent, a tenant or --all. There is no default."""

    @click.argument("positional", metavar="[CONVERSATION]", required=False)
    @click.option("--conversation", help="The same as the argument.")
    @click.option("--agent", help="A name or glob, in any case; with a conversation, only there.")
    @click.option("--tenant", help="This tenant; with a conversation or an agent, only its own.")
    @click.option("--all", "everything", is_flag=True, help="Every agent and conversation.")
    @note_option
    @wraps(command)
    def with_scope(
        positional: str | None, conversation: str | None, everything: bool, **others: Any
    ) -> Any:
        if positional and conversation:
            raise click.UsageError("name one conversation")
        conversation = positional or conversation or None
        if everything == bool(conversation or others["agent"] or others["tenant"]):
            raise click.UsageError("name a conversation, an --agent or a --tenant, or give --all")
        return command(conversation=conversation, **others)

    return with_scope
