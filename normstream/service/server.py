"""The service's life cycle: listen, report health, and drain at a signal."""

import asyncio
import gc
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from normstream.client.host_factory import flags_of
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.records import Probe
from normstream.service.application import Service
from normstream.service.http_server import REQUEST_SECONDS, HttpServer
from normstream.service.quotas import Quotas
from normstream.streams.embedded.host import EmbeddedHost
from normstream.streams.host import Host
from normstream.streams.identity.authenticator import Authenticator
from normstream.streams.identity.jwt_settings import JwtSettings
from normstream.streams.loop_thread import new_loop
from normstream.streams.serving import at_stop_signal, tls_context, url_of
from normstream.streams.target import Target
from normstream.streams.telemetry.http_server import Monitor
from normstream.streams.telemetry.policy_metrics import PolicyMetrics

DRAIN_SECONDS = 20.0  # longer than a reply from a worker may take
_SWEEP_SECONDS = 0.5
_PROBE_SECONDS = 10.0
_MAX_CONNECTIONS = 20_000
_SPARE_FILES = 512  # for the log, the brokers, and connections that are being turned away

logger = logging.getLogger("normstream")


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 0
    tls_cert: Path | None = None
    tls_key: Path | None = None
    token_concurrency: int = 1024
    token_rate: float | None = None
    jwt: JwtSettings | None = None


def serve(host: Host, target: Target, settings: Settings, monitor: Monitor) -> None:
    """Until SIGTERM or SIGINT."""

    async def run() -> None:
        stopping = asyncio.Event()
        at_stop_signal(stopping.set)
        try:
            async with listening(host, target, settings, monitor):
                # The engine's state is many small objects that are never garbage.
                gc.freeze()
                gc.set_threshold(20_000, 20, 1000)
                await stopping.wait()
        finally:
            host.close()  # the loop waits for its threads, and one may be waiting for the host

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(run())


@asynccontextmanager
async def listening(
    host: Host, target: Target, settings: Settings, monitor: Monitor
) -> AsyncIterator[str]:
    """Serves inside the block, and gives its URL."""
    tls = tls_context(settings.tls_cert, settings.tls_key)
    quotas = Quotas(settings.token_concurrency, settings.token_rate)
    async with Authenticator(target, settings.jwt) as authenticator:
        flags = flags_of(host, target.kafka, target.prefix)
        service = Service(host, target, authenticator, quotas, flags)
        monitor.registry.register(service.metrics)
        if isinstance(host, EmbeddedHost):  # on Kafka, the workers export these
            PolicyMetrics.watch(monitor.registry, host)
        server, health = HttpServer(service, _connection_limit()), _Health(host)
        try:
            listener = await asyncio.get_running_loop().create_server(
                server,
                settings.host,
                settings.port,
                backlog=1024,
                ssl=tls,
                ssl_handshake_timeout=REQUEST_SECONDS if tls else None,
            )
        except OSError as error:
            raise NormstreamError(
                f"can't listen on {settings.host}:{settings.port}: {error.strerror or error}; "
                "choose another --host or --port"
            ) from None

        async def keep_house() -> None:
            while True:
                monitor.beat("shutting down" if service.is_closing else health.problem)
                await asyncio.sleep(_SWEEP_SECONDS)
                server.sweep()
                quotas.forget_idle()
                await service.intents.close_idle()

        chores = [asyncio.create_task(keep_house()), asyncio.create_task(health.watch())]
        url = url_of(settings.host, listener.sockets[0].getsockname()[1], is_tls=tls is not None)
        logger.info("serving decisions", extra={"url": url})
        try:
            yield url
        finally:
            service.is_closing = True
            monitor.beat("shutting down")
            listener.close()
            await server.drain(DRAIN_SECONDS)
            for chore in chores:
                chore.cancel()
            await asyncio.gather(service.intents.close_idle(0), service.results.close())
            await service.guardrail.markers.close()
            logger.info("stopped")


class _Health:
    """Ready means that the log can be read, and that whoever decides has a policy."""

    def __init__(self, host: Host) -> None:
        self.problem: str | None = "starting"
        self._host = host

    async def watch(self) -> None:
        while True:
            self.problem = await self._diagnose()
            await asyncio.sleep(1.0 if self.problem else _PROBE_SECONDS)

    async def _diagnose(self) -> str | None:
        # One partition is enough: every instance would be equally unready for any other.
        probe = Probe(conversation="normstream-readiness")
        try:
            (status,) = await asyncio.to_thread(self._host.statuses, probe)
        except Unavailable as error:
            return str(error)
        return None if status.policy else "no policy has been published to this log"


def _connection_limit() -> int:
    """Raises the limit on open files as far as it needs to and may."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    wanted = _MAX_CONNECTIONS + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard % 2**64), hard))
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return max(files - _SPARE_FILES, files // 2)
    return _MAX_CONNECTIONS
