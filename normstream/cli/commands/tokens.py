"""`normstream tokens`."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click
from pydantic import ValidationError

from normstream.cli.options.common import by_option, json_option, pairs, target_options
from normstream.cli.output.terminal import say
from normstream.schemas.error_messages import in_words
from normstream.schemas.event import USER
from normstream.schemas.json_values import decode
from normstream.schemas.settings import parse_duration
from normstream.streams.identity.permissions import Permissions
from normstream.streams.identity.tokens import Token, TokenStore
from normstream.streams.target import Target

T = TypeVar("T")


@click.group()
def command() -> None:
    """Make, list and revoke the bearer tokens with which callers reach `normstream serve`."""


@command.command()
@click.option("--agent", "agents", multiple=True, metavar="GLOB", help="Agents it may speak for.")
@click.option("--user", is_flag=True, help="It may speak as `user`, which no glob covers.")
@click.option("--tenant", help="The tenant of all its events. By default it may name none.")
@click.option("--any-tenant", is_flag=True, help="It may name any tenant, as a gateway does.")
@click.option("--subject", help="Who holds it: `identity.subject`. By default, its agents.")
@click.option("--team", help="One team's tokens share conversations. By default, its subject.")
@click.option("--any-conversation", is_flag=True, help="It may join other teams' conversations.")
@click.option("--context", multiple=True, metavar="KEY=VALUE", help="Fixed context of its events.")
@click.option("--only-context", is_flag=True, help="It may add no context of its own.")
@click.option("--claim", multiple=True, metavar="NAME=VALUE", help="Read as `identity.NAME`.")
@click.option("--reports", multiple=True, metavar="GLOB", help="It reports only these tools.")
@click.option("--no-reports", is_flag=True, help="It may report no tool's result.")
@click.option("--executes", multiple=True, metavar="GLOB", help="It is these tools' executor.")
@click.option("--expires", default="90d", show_default=True, help="Such as 12h or 30d, or `never`.")
@by_option
@target_options
def new(target: Target, expires: str, by: str, **options: Any) -> None:
    """Print a new token. It works at once, and is not shown again."""
    permissions = _permissions(**options)
    try:
        lifetime = None if expires == "never" else parse_duration(expires)
        _shown_time(time.time() + (lifetime or 0))
    except (ValueError, OverflowError, OSError):
        raise click.UsageError(f"--expires takes 12h, 30d or `never`, not {expires!r}") from None
    is_new_log = target.log is not None and not Path(target.log).expanduser().exists()
    secret, token = _run(target, lambda s: s.issue(permissions, by, lifetime), create=True)
    if is_new_log:
        say(f"Made a new log at {target.log}.", err=True)
    click.echo(f"Made the token {token.id}; it expires {_shown_time(token.expires)}.", err=True)
    click.echo(secret)


@command.command("list")
@click.option("--all", "everything", is_flag=True, help="Include expired and revoked tokens.")
@json_option
@target_options
def list_(target: Target, everything: bool, as_json: bool) -> None:
    """Show the tokens and what each may do, without their secrets."""

    async def states(store: TokenStore) -> list[tuple[Token, str]]:
        return [(token, _state(token, store)) for token in store.tokens.values()]

    shown = [each for each in _run(target, states) if everything or each[1] == "active"]
    if not (shown or as_json):
        click.echo("There are no tokens in use.")
    for token, state in shown:
        if as_json:
            times = {"issued": _iso(token.issued), "expires": token.expires and _iso(token.expires)}
            about = {"id": token.id, "state": state, "by": token.by, **times}
            click.echo(json.dumps(about | token.permissions.model_dump()))
        else:
            say(_line(token, state))


@command.command()
@click.argument("token", metavar="ID")
@by_option
@target_options
def revoke(target: Target, token: str, by: str) -> None:
    """End a token, given its id or the token itself. When this returns, no service accepts it."""
    click.echo(f"Revoked the token {_run(target, lambda store: store.revoke(token, by)).id}.")


def _run(target: Target, work: Callable[[TokenStore], Awaitable[T]], *, create: bool = False) -> T:
    async def run() -> T:
        async with TokenStore(target, create=create) as store:
            return await work(store)

    return asyncio.run(run())


def _permissions(
    agents: tuple[str, ...],
    user: bool,
    subject: str | None,
    team: str | None,
    context: tuple[str, ...],
    claim: tuple[str, ...],
    reports: tuple[str, ...],
    no_reports: bool,
    executes: tuple[str, ...],
    **others: Any,
) -> Permissions:
    if bool(agents or user) == bool(executes):
        raise click.UsageError("give --agent or --user for a caller, or --executes for an executor")
    if reports and no_reports:
        raise click.UsageError("give --reports or --no-reports, and not both")
    if others["tenant"] is not None and others["any_tenant"]:
        raise click.UsageError("give --tenant or --any-tenant, and not both")
    if subject is None:
        subject = ",".join(sorted(set(agents))) or ("executor" if executes else USER)
    try:
        return Permissions(
            subject=subject,
            team=subject if team is None else team,
            agents=[agent for agent in agents if agent != USER],
            user=user or USER in agents,
            context=_values("--context", context),
            claims=_values("--claim", claim),
            reports=[] if no_reports or executes else list(reports or ["*"]),
            executes=list(executes),
            **others,
        )
    except ValidationError as error:
        raise click.UsageError(in_words(error.errors()[-1], (), Permissions.model_fields)) from None


def _values(flag: str, given: tuple[str, ...]) -> dict[str, Any]:
    """A value is JSON if it parses as that, and otherwise text."""
    values: dict[str, Any] = pairs(flag, given)
    for name, text in values.items():
        with suppress(ValueError):
            values[name] = decode(text.encode())
    return values


def _state(token: Token, store: TokenStore) -> str:
    if token.hash in store.revoked:
        return "revoked"
    return "expired" if token.expires is not None and token.expires <= time.time() else "active"


def _line(token: Token, state: str) -> str:
    permissions = token.permissions
    given = permissions.model_dump(exclude_defaults=True, exclude={"subject"})
    if permissions.team == permissions.subject:
        del given["team"]
    details = " ".join(f"{name}={json.dumps(value)}" for name, value in given.items())
    expires = _shown_time(token.expires)
    return f"{token.id}  {state}  expires {expires}  {permissions.subject}  {details}"


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _shown_time(seconds: float | None) -> str:
    return "never" if seconds is None else _iso(seconds)
