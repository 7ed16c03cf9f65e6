"""The Streamable HTTP endpoint: it authenticates clients, and gives each session its own server."""

import asyncio
import logging
import socket
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from ssl import SSLContext

import uvicorn
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.transport_security import RequestBodyLimitMiddleware
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message as AsgiMessage
from starlette.types import Receive, Scope, Send

from normstream.integrations.mcp.access import Access, client_token
from normstream.integrations.mcp.http_session import HttpSession
from normstream.integrations.mcp.messages import (
    INVALID_REQUEST,
    MAX_MESSAGE_BYTES,
    METHOD_NOT_FOUND,
    RequestId,
    error_reply,
    id_of,
    part,
    read_strictly,
    write,
)
from normstream.integrations.mcp.session import Caller
from normstream.integrations.mcp.upstream import Server
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.wire import describe
from normstream.streams.identity.errors import Forbidden, Unauthenticated
from normstream.streams.serving import at_stop_signal, url_of

PATH, AGENT_HEADER = "/mcp", "Normstream-Agent"
MAX_SESSIONS, MAX_SESSIONS_OF_HOLDER = 256, 32  # each may be a process
_STATUSES = {Unauthenticated: 401, Forbidden: 403}
logger = logging.getLogger("normstream")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: SSLContext | None = None


class _Refused(Exception):
    def __init__(
        self, status: int, text: str, code: int = INVALID_REQUEST, request: RequestId | None = None
    ) -> None:
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        body = write(error_reply(request, code, text))
        self.response = Response(body, status, headers, "application/json")


class Endpoint:
    """An ASGI application. `new_caller` and `new_server` are called for each session."""

    def __init__(
        self, access: Access, new_caller: Callable[[], Caller], new_server: Callable[[], Server]
    ) -> None:
        self._access, self._new_caller, self._new_server = access, new_caller, new_server
        self._sessions: dict[str, HttpSession] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            holder, token = await self._authenticate(Request(scope))
            # The body is read only once the sender is known.
            forward = partial(self._forward, holder, token)
            return await RequestBodyLimitMiddleware(forward, MAX_MESSAGE_BYTES)(
                scope, receive, send
            )
        except ClientDisconnect:
            return None
        except _Refused as refused:
            refusal = refused.response
        except ValidationError as error:
            refusal = _Refused(400, describe(error)).response
        except NormstreamError as error:
            status = 503 if isinstance(error, Unavailable) else _STATUSES.get(type(error), 502)
            refusal = _Refused(status, str(error)).response
        return await refusal(scope, receive, send)

    async def close(self) -> None:
        for session in self._sessions.values():
            session.ending.set()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _authenticate(self, request: Request) -> tuple[Hashable, str]:
        headers = request.headers
        if request.scope["path"].rstrip("/") != PATH:
            raise _Refused(404, f"the endpoint is {PATH}")
        if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
            raise _Refused(403, "a page of another origin may not use this endpoint")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        return await self._access.identify(token), token

    async def _forward(
        self, holder: Hashable, token: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        request = Request(scope, receive)
        body, named = await request.body(), request.headers.get(MCP_SESSION_ID_HEADER)
        try:
            message = part(read_strictly(body)) if request.method == "POST" else {}
        except ValueError as error:
            raise _Refused(400, str(error)) from None
        if named is not None:
            if (session := self._sessions.get(named)) is None or session.holder != holder:
                raise _Refused(404, "no such session is open")
            session.token = token
        elif message.get("method") != "initialize":
            # A client of a later revision takes this answer as its cue to shake hands.
            text = "begin a session with 'initialize'"
            raise _Refused(400, text, METHOD_NOT_FOUND, id_of(message))
        elif self._is_full(holder):
            raise _Refused(429, "too many sessions are open; end one first")
        else:
            session = await self._open(holder, token, request.headers.get(AGENT_HEADER))
        unread: list[AsgiMessage] = [{"type": "http.request", "body": body}]

        async def receive_again() -> AsgiMessage:
            return unread.pop() if unread else await receive()

        async def send_on(sent: AsgiMessage) -> None:
            if named is None and sent.get("status", 200) >= 400:
                session.ending.set()  # it never began
            await send(sent)

        await session.transport.handle_request(scope, receive_again, send_on)

    def _is_full(self, holder: Hashable) -> bool:
        own = sum(session.holder == holder for session in self._sessions.values())
        return own >= MAX_SESSIONS_OF_HOLDER or len(self._sessions) >= MAX_SESSIONS

    async def _open(self, holder: Hashable, token: str, agent: str | None) -> HttpSession:
        session = HttpSession(self._access, holder, token)
        self._sessions[session.id] = session

        async def run() -> None:
            client_token.set(token)
            try:
                caller = await self._access.caller(token, self._new_caller(), agent)
                await session.run(caller, self._new_server())
            except Exception as error:
                if session.ready.done():
                    logger.exception("a session failed")
                else:
                    session.ready.set_exception(error)
            finally:
                del self._sessions[session.id]

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)
        await session.ready
        return session


class _WebServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The sessions must end before their connections can, so `listen` takes the signals."""
        yield


async def listen(endpoint: Endpoint, address: Address) -> None:
    """Until SIGTERM or SIGINT."""
    config = uvicorn.Config(
        endpoint,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=2,
    )
    config.load()
    config.ssl = address.tls
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listening = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        why = error.strerror or error
        raise NormstreamError(f"can't listen on {address.host}:{address.port}: {why}") from None
    stopping = asyncio.Event()
    at_stop_signal(stopping.set)
    web = _WebServer(config)
    serving = asyncio.create_task(web.serve([listening]))
    serving.add_done_callback(lambda _: stopping.set())
    url = url_of(address.host, listening.getsockname()[1], is_tls=address.tls is not None) + PATH
    print(f"normstream: listening on {url}", file=sys.stderr, flush=True)
    await stopping.wait()
    web.should_exit = True
    await endpoint.close()
    await serving
