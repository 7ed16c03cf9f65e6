"""HTTP middleware: host and origin checks, authentication, and security headers."""

from collections.abc import Awaitable, Callable, Iterable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import ValidationError
from yarl import URL

from normstream.client.operator import Refused
from normstream.console.tokens import SignInNeeded, Visitor
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.streams.identity.errors import Forbidden
from normstream.streams.signing import KeyProblem
from normstream.text.sensitive.scanner import redact

VISITOR = web.RequestKey("visitor", Visitor)
HEALTH = ("/healthz", "/readyz")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "normstream",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Missing(NormstreamError):
    """Something that the console doesn't have, or no longer has."""


_STATUSES = {
    SignInNeeded: 401,
    Forbidden: 403,
    KeyProblem: 403,
    Missing: 404,
    Refused: 409,
    Unavailable: 503,
}


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def guard(identify: Callable[[str], Awaitable[Visitor]], addresses: Iterable[URL]) -> Middleware:
    """`addresses` are the console's public URLs. Ports are ignored, as tunnels change them."""
    origins = {address.origin() for address in addresses}
    hosts = {*_LOOPBACK, *(origin.raw_host for origin in origins)}

    async def admit(request: web.Request) -> None:
        if request.path in HEALTH:
            return  # health checks may use any host name
        here = _parsed(f"//{request.headers.get('Host', '')}")
        if here.raw_host not in hosts:
            raise Forbidden("the console doesn't answer to this host name; name it with --url")
        if not request.path.startswith("/api/"):
            return  # the page itself holds no data
        origin = _parsed(request.headers.get("Origin", ""))
        if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none") or (
            "Origin" in request.headers
            and origin not in origins
            and (origin.raw_host, origin.explicit_port) != (here.raw_host, here.explicit_port)
        ):
            raise Forbidden("this request comes from another site; behind a proxy, set --url")
        if request.path.startswith("/api/session/"):
            return  # signing in and out
        # The token is not a cookie, which a browser would send for other sites and ports too.
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        visitor = request[VISITOR] = await identify(token if scheme.lower() == "bearer" else "")
        if request.method not in ("GET", "HEAD") and visitor.approver is None:
            raise Forbidden("a viewer can only look; this needs an approver")

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            await admit(request)
            return await handler(request)
        except NormstreamError as error:
            status = next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 400)
            return web.json_response({"error": redact(str(error))}, status=status)
        except ValidationError as error:
            first = error.errors()[0]
            why = ": ".join([*map(str, first["loc"]), first["msg"]])
            return web.json_response({"error": redact(why)[:300]}, status=400)

    return guarded


def _parsed(text: str) -> URL:
    try:
        url = URL(text)
        return url if url.explicit_port != 0 and url.user is None else URL()
    except ValueError:
        return URL()
