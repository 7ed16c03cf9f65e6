"""HTTP server of the Slack bot, and the wiring of its parts."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge
from yarl import URL

from normstream.client.operator import Operator
from normstream.console.server import listening
from normstream.slack.announcer import Announcer
from normstream.slack.approvers import operator_for, read_key
from normstream.slack.channel import Channel
from normstream.slack.clicks import Clicks
from normstream.streams.serving import at_stop_signal
from normstream.streams.target import Target
from normstream.streams.telemetry.http_server import Monitor

PATH = "/slack/actions"

logger = logging.getLogger("normstream")


@dataclass(frozen=True)
class SlackSettings:
    channel: str
    api_url: str
    console: URL | None
    token: str = field(repr=False)
    signing_secret: str = field(repr=False)
    key: str = field(repr=False)


async def serve(
    target: Target, settings: SlackSettings, host: str, port: int, monitor: Monitor
) -> None:
    """Runs until Ctrl-C or SIGTERM."""
    keys = read_key(settings.key, target)
    async with AsyncExitStack() as stack:
        log = await asyncio.to_thread(target.open_host)
        stack.push_async_callback(asyncio.to_thread, log.close)
        channel = Channel(settings.channel, settings.token, settings.api_url)
        announcer = Announcer(target, Operator(log), channel, settings.console)
        operators = {member: operator_for(log, key) for member, key in keys.items()}
        clicks = Clicks(settings.signing_secret, channel.id, operators, announcer)
        stack.push_async_callback(clicks.finish)
        app = web.Application()
        app.router.add_post(PATH, clicks.handle)
        port = await stack.enter_async_context(listening(app, host, port, "the bot"))
        # On Kafka, each look for obstacles writes a record to the log.
        watch = announcer.obstacles.run(every=1.0 if target.log else 15.0)
        beat = _beat(monitor, announcer)
        work = asyncio.gather(announcer.run(), announcer.feed.run(), watch, beat)
        at_stop_signal(work.cancel)
        logger.info("taking clicks", extra={"port": port, "path": PATH})
        with suppress(asyncio.CancelledError):
            await work


def behind_gauge(registry: CollectorRegistry) -> Gauge:
    about = "1 while the channel's messages can't be kept up to date."
    return Gauge("normstream_slack_behind", about, registry=registry)


async def _beat(monitor: Monitor, announcer: Announcer) -> None:
    """Trouble with Slack's API leaves it ready, because clicks can still be taken."""
    behind = behind_gauge(monitor.registry)
    while True:
        behind.set(announcer.problem is not None)
        monitor.beat(announcer.feed.last_error)
        await asyncio.sleep(0.5)
