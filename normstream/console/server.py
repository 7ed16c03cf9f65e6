"""HTTP server of the console."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web
from yarl import URL

from normstream.console.api import Api
from normstream.console.decision_feed import DecisionFeed
from normstream.console.middleware import HEALTH, add_headers, guard
from normstream.console.oidc_settings import OidcSettings
from normstream.console.operator_calls import OperatorCalls
from normstream.console.recent import Recent
from normstream.console.tokens import Access
from normstream.schemas.errors import NormstreamError
from normstream.streams.loop_thread import new_loop
from normstream.streams.serving import at_stop_signal
from normstream.streams.target import Target

_STATIC = Path(__file__).with_name("static")
# The system's MIME table is not used, because some systems serve scripts as plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_TYPES |= {".svg": "image/svg+xml"}
_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


def address_of(host: str, port: int, url: str | None = None) -> URL:
    """What people open: `url`, or else where the console listens."""
    try:
        address = URL(url or URL.build(scheme="http", host=_EVERYWHERE.get(host, host), port=port))
        if address.scheme not in ("http", "https") or not address.host:
            raise ValueError("write it like https://normstream.example.com")
    except ValueError as error:
        raise NormstreamError(f"{url or host!r} is not an address: {error}") from None
    return address.with_path(address.path.rstrip("/") + "/")


def link(address: URL, token: str) -> str:
    """Browsers send no fragment to any server, so no proxy logs the token."""
    return f"{address}#token={token}"


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, what: str) -> AsyncIterator[int]:
    """Yields the port, which the system chooses if `port` is 0."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise NormstreamError(
                f"{what} can't listen on {host}:{port} ({error.strerror}); choose another "
                "--host or --port"
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serving(
    target: Target, access: Access | OidcSettings, host: str, port: int, url: str | None = None
) -> AsyncIterator[tuple[URL, asyncio.Future[tuple[None, None]]]]:
    """Yields the address and the background task, which ends only if it fails."""
    addresses = [address_of(host, port), address_of(host, port, url)]
    async with AsyncExitStack() as stack:
        if isinstance(access, Access):
            identify, sign_in = access.identify, [web.get("/api/session/provider", _no_provider)]
        else:
            from normstream.console.single_sign_on import SingleSignOn  # Authlib is slow to import

            sessions = await stack.enter_async_context(SingleSignOn(access, target, addresses[1]))
            identify, sign_in = sessions.identify, sessions.routes()
        calls = OperatorCalls(target)
        stack.push_async_callback(calls.close)
        feed = DecisionFeed(target, Recent(), on_approval=calls.approvals.expect_change)
        where = Path(target.log).name if target.log else f"{target.prefix} on Kafka"
        app = web.Application(middlewares=[guard(identify, addresses)], client_max_size=64 << 10)
        app.on_response_prepare.append(add_headers)
        app.add_routes([*Api(feed, calls, where).routes(), *sign_in, *_pages(feed)])
        port = await stack.enter_async_context(listening(app, host, port, "the console"))
        work = asyncio.gather(feed.run(), calls.keep_up())
        try:
            yield address_of(host, port, url), work
        finally:
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work


def serve(
    target: Target,
    access: Access | OidcSettings,
    host: str,
    port: int,
    url: str | None,
    ready: Callable[[URL], None],
) -> None:
    """Runs until Ctrl-C or SIGTERM."""

    async def run() -> None:
        async with serving(target, access, host, port, url) as (address, work):
            at_stop_signal(work.cancel)
            ready(address)
            await asyncio.wait([work])

    with suppress(KeyboardInterrupt), asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(run())


async def _no_provider(request: web.Request) -> web.Response:
    return web.json_response({"provider": None})


def _pages(feed: DecisionFeed) -> list[web.RouteDef]:
    files = {
        f.name: (f.read_bytes(), _TYPES[f.suffix]) for f in _STATIC.iterdir() if f.suffix in _TYPES
    }

    async def page(request: web.Request) -> web.Response:
        found = files.get(request.match_info.get("name", "index.html"))
        if found is None:
            raise web.HTTPNotFound
        return web.Response(body=found[0], content_type=found[1], charset="utf-8")

    async def health(request: web.Request) -> web.Response:
        if request.path == "/readyz" and (feed.last_error or not feed.is_started):
            return web.Response(status=503, text="not ready\n")
        return web.Response(text="ok\n")

    return [
        web.get("/", page),
        web.get("/static/{name}", page),
        *(web.get(path, health) for path in HEALTH),
    ]
