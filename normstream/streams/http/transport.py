"""HTTP transport: one POST to the service, and what its failure says about the request's fate."""

from collections.abc import Callable
from ipaddress import ip_address
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from normstream.schemas.errors import Unavailable
from normstream.schemas.json_values import decode

_CONNECT_SECONDS = 5.0
_KEEP_ALIVE_SECONDS = 50.0  # shorter than the idle timeouts of common load balancers
_MAX_CONNECTIONS = 256  # for requests that are soon answered; well within a token's quota
_MAX_REPLY_BYTES = 16 << 20


class Unreachable(Unavailable):
    """No answer came from the service itself. `may_have_arrived` is about the request."""

    def __init__(self, cause: str, *, may_have_arrived: bool) -> None:
        super().__init__(cause)
        self.may_have_arrived = may_have_arrived


class Refusal(Unavailable):
    """The service's own word on why it has no reply."""

    def __init__(self, url: str, status: int, detail: str) -> None:
        super().__init__(f"the service at {url} answered {status}: {detail}")
        self.status, self.detail = status, detail


class Transport:
    """Belongs to one event loop."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._brief, self._lasting = (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=limit, keepalive_timeout=_KEEP_ALIVE_SECONDS),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                proxy=_proxy_for(URL(url)),
                skip_auto_headers=["Accept-Encoding"],
            )
            for limit in (_MAX_CONNECTIONS, 0)
        )

    async def post(
        self,
        path: str,
        body: bytes,
        authorization: str,
        on_waiting: Callable[[float], object] | None = None,
        *,
        lasting: bool = False,
    ) -> dict[str, Any]:
        """Returns the reply, after any `waiting` lines. Raises Unreachable or Refusal.

        A `lasting` request takes no connection from the limited pool.
        """
        headers = {"Authorization": authorization, "Content-Type": "application/json"}
        try:
            async with (self._lasting if lasting else self._brief).post(
                self._url + path, data=body, headers=headers, allow_redirects=False
            ) as response:
                reply = await _last_line(response, on_waiting)
        except aiohttp.ClientSSLError as error:
            raise Unavailable(f"no TLS connection to {self._url}: {error.os_error}") from None
        except (aiohttp.ClientError, OSError) as error:
            is_unsent = isinstance(
                error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            )
            cause = f"the service at {self._url} can't be reached: {error or type(error).__name__}"
            raise Unreachable(cause, may_have_arrived=not is_unsent) from None
        if reply is not None and type(reply.get("status")) is int and "detail" in reply:
            raise Refusal(self._url, reply["status"], str(reply["detail"])[:1000])
        if reply is not None and response.status == 200:
            return reply
        cause = f"{self._url} answered {response.status}, and not as a decision service does"
        if response.status in (502, 503, 504):  # a proxy's word for an instance that is gone
            raise Unreachable(cause, may_have_arrived=True)
        raise Unavailable(cause)

    async def close(self) -> None:
        await self._brief.close()
        await self._lasting.close()


async def _last_line(
    response: aiohttp.ClientResponse, on_waiting: Callable[[float], object] | None
) -> dict[str, Any] | None:
    last = None
    try:
        while line := await response.content.readline(max_line_length=_MAX_REPLY_BYTES):
            last = decode(line)
            if last.get("kind") == "waiting" and on_waiting is not None:
                on_waiting(float(last["seconds"]))
    except (ValueError, AttributeError, LookupError, TypeError, aiohttp.http.HttpProcessingError):
        return None
    return last


def _proxy_for(url: URL) -> str | None:
    """From the usual variables. aiohttp's own reading of them costs a thread for each request."""
    host = url.host or ""
    try:
        is_loopback = ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    return None if is_loopback or proxy_bypass(host) else getproxies().get(url.scheme)
