"""`normstream slack`."""

import asyncio
import os
from typing import TYPE_CHECKING

import click

from normstream.cli.options.common import service_options, setting, target_options
from normstream.integrations.requirements import needing
from normstream.schemas.errors import NormstreamError
from normstream.streams.identity.jwt_settings import require_secure
from normstream.streams.signing import KEY_VARIABLE
from normstream.streams.target import Target

if TYPE_CHECKING:
    from normstream.streams.telemetry.http_server import Monitor

_SECRETS = {
    "SLACK_BOT_TOKEN": "the app's bot token, which starts with xoxb-",
    "SLACK_SIGNING_SECRET": "the app's signing secret",
    "NORMSTREAM_SLACK_KEY": "what `normstream keys slack` prints",
}


@click.command()
@target_options
@setting("--slack-channel", required=True, metavar="ID", help="Where to post, like C012AB3CD.")
@setting("--console-url", help="The console's address, for a link in each message.")
@setting("--host", default="127.0.0.1", help="The address to listen on for Slack's requests.")
@setting("--port", type=click.IntRange(0, 65535), default=8800, help="0 takes a free port.")
@setting("--slack-api-url", default="https://slack.com/api/", help="Where Slack's Web API is.")
@service_options
def command(
    target: Target,
    slack_channel: str,
    console_url: str | None,
    host: str,
    port: int,
    slack_api_url: str,
    monitor: "Monitor",
) -> None:
    """Announce requests for approval in Slack, and take clicks on them as answers.

    It reads SLACK_BOT_TOKEN, SLACK_SIGNING_SECRET and NORMSTREAM_SLACK_KEY.
    """
    from normstream.console.server import address_of

    with needing("slack", "the bot"):
        from normstream.slack.server import SlackSettings, serve

    if os.environ.get(KEY_VARIABLE):
        raise NormstreamError(f"the bot faces the internet, so start it without {KEY_VARIABLE}")
    try:
        require_secure(slack_api_url)
    except NormstreamError:
        raise NormstreamError(f"Slack's API needs https://, not {slack_api_url!r}") from None
    console = address_of(host, port, console_url) if console_url else None
    secrets = map(_secret, _SECRETS)
    settings = SlackSettings(slack_channel, slack_api_url.rstrip("/") + "/", console, *secrets)
    asyncio.run(serve(target, settings, host, port, monitor))


def _secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise NormstreamError(f"set {variable} to {_SECRETS[variable]}")
    return value
