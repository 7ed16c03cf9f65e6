"""`normstream console`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from normstream.cli.options.common import (
    duration,
    log_level_option,
    setting,
    target_options,
    was_typed,
)
from normstream.cli.options.sign_in import Names, oidc_options
from normstream.integrations.requirements import needing
from normstream.streams.signing import login
from normstream.streams.target import Target

if TYPE_CHECKING:
    from yarl import URL

    from normstream.console.oidc_settings import OidcSettings
    from normstream.console.tokens import Access


port_option = setting(
    "--port", type=click.IntRange(0, 65535), default=8700, help="0 takes a free port."
)


@click.command()
@target_options
@setting("--host", default="127.0.0.1", help="The address to listen on.")
@port_option
@setting("--url", help="The address that people open, when that is a proxy's or another name.")
@setting(
    "--approver",
    type=Names(),
    multiple=True,
    help="Someone who may answer, halt and resume; repeat it. By default, your login.",
)
@setting("--links/--no-links", default=True, help="Print links that work until the console stops.")
@click.option(
    "--issue-links",
    "lifetime",
    callback=duration,
    metavar="DURATION",
    help="Don't serve; print links that work for this long, such as 30d, across restarts.",
)
@oidc_options
@log_level_option
def command(
    target: Target,
    host: str,
    port: int,
    url: str | None,
    approver: Sequence[str],
    links: bool,
    lifetime: float | None,
    oidc: "OidcSettings | None",
    log_level: str,
) -> None:
    """Serve the web console: approvals, live decisions, conversations and an overview."""
    from normstream.console.server import address_of, serve
    from normstream.console.tokens import Access
    from normstream.streams.telemetry.log_format import log_as_json

    if oidc and (lifetime is not None or was_typed("approver")):
        raise click.UsageError("with --oidc-issuer there are no links; use --approver-group")
    if oidc:
        with needing("sign-in", "--oidc-issuer"):
            import normstream.console.single_sign_on  # noqa: F401
    access = oidc or open_access(target, approver)
    if lifetime is not None and isinstance(access, Access):
        print_links(access, address_of(host, port, url), lifetime)
        return

    def ready(address: "URL") -> None:
        click.echo(f"The console is running on {address.host_port_subcomponent}. Ctrl-C stops it.")
        if not isinstance(access, Access):
            click.echo(f"People sign in at {address}, which is the provider's redirect URI too.")
        elif links:
            print_links(access, address)
        else:
            click.echo("For links to it, run this command with --issue-links 30d.")

    log_as_json(log_level)
    serve(target, access, host, port, url, ready)


def open_access(target: Target, approvers: Sequence[str]) -> "Access":
    """Without a signing key, as may happen on Kafka, the console has no approvers."""
    from normstream.console.tokens import Access
    from normstream.streams.signing import KEY_VARIABLE

    keyring = target.keyring() if target.log or os.environ.get(KEY_VARIABLE) else None
    if keyring and not approvers:
        approvers = [keyring.approver or login("--approver NAME")]
    return Access(keyring, approvers, target.prefix)


def print_links(access: "Access", address: "URL", lifetime: float | None = None) -> None:
    from normstream.console.server import link

    for name in access.approvers:
        click.echo(f"  Approver {name}: {link(address, access.token(name, lifetime))}")
    click.echo(f"  Viewer: {link(address, access.token(None, lifetime))}")
    if not access.approvers:
        click.echo("Nobody can answer or halt here, because NORMSTREAM_KEY is not set.")
