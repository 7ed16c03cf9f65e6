"""Access control for clients on HTTP: turns a bearer token into the caller that it may be."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Protocol, cast

from cachetools import TTLCache

from normstream.client.event_factory import EventFactory
from normstream.client.requester import REPLY_TIMEOUT, Requester
from normstream.integrations.mcp.session import Caller
from normstream.schemas.errors import Unavailable
from normstream.schemas.records import Probe
from normstream.schemas.wire import encode_record
from normstream.streams.embedded.host import EmbeddedHost
from normstream.streams.host import Host
from normstream.streams.http.host import HttpHost
from normstream.streams.http.transport import Refusal
from normstream.streams.identity.authenticator import MAX_TOKEN_LENGTH, Authenticator
from normstream.streams.identity.errors import Unauthenticated
from normstream.streams.identity.jwt_settings import JwtSettings
from normstream.streams.identity.tokens import LEASE_SECONDS, hash_of
from normstream.streams.identity.vouching_host import VouchingHost
from normstream.streams.target import Target

# The gate on the service reads it at each request, so that every session shows its own token.
client_token: ContextVar[str] = ContextVar("normstream_client_token")


class Access(Protocol):
    async def identify(self, token: str) -> Hashable:
        """Who holds this token. Raises Unauthenticated or Unavailable."""

    async def caller(self, token: str, proxy: Caller, agent: str | None) -> Caller:
        """The proxy's own caller, as this token's holder. Raises Forbidden."""


@asynccontextmanager
async def open_access(
    host: Host, kafka: str | None, prefix: str, jwt: JwtSettings | None
) -> AsyncIterator[Access]:
    if isinstance(host, HttpHost):
        yield ServiceAccess(host)
        return
    log = host.path if isinstance(host, EmbeddedHost) else None
    async with Authenticator(Target(log, kafka, prefix), jwt) as authenticator:
        yield LogAccess(authenticator)


class LogAccess:
    """For a proxy that has the log, and so its tokens."""

    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator

    async def identify(self, token: str) -> Hashable:
        # A renewed JWT may go on with a session, unless it permits something else.
        holder = await self._authenticator.authenticate(token)
        return holder.id, holder.permissions.model_dump_json()

    async def caller(self, token: str, proxy: Caller, agent: str | None) -> Caller:
        holder = await self._authenticator.authenticate(token)
        agents = holder.permissions.agents
        is_named = len(agents) == 1 and not set(agents[0]) & set("*?")
        caller = replace(proxy, agent=agent or (agents[0] if is_named else proxy.agent))
        # The holder only makes calls. The results are the proxy's word, so they need no permission.
        call = holder.authorize(caller.event("tool_call", "tool"))
        shared = proxy.events.requester
        host = cast(Host, VouchingHost(shared.host, holder.identity))
        events = EventFactory(
            Requester(host, observing=shared.observing), call.context, call.tenant
        )
        return replace(caller, events=events, view=holder.view)


class ServiceAccess:
    """For a proxy that decides through the service, which then checks each client's own token."""

    def __init__(self, host: HttpHost) -> None:
        self._host = host
        self._valid: TTLCache[str, bool] = TTLCache(10_000, LEASE_SECONDS)

    async def identify(self, token: str) -> Hashable:
        if not (0 < len(token) <= MAX_TOKEN_LENGTH and token.isascii() and token.isprintable()):
            raise Unauthenticated("a token is needed; send `Authorization: Bearer TOKEN`")
        if (hashed := hash_of(token)) not in self._valid:
            client_token.set(token)
            asked = self._host.poll("/v1/records", encode_record(Probe(conversation="mcp")))
            try:
                await asyncio.wait_for(asyncio.wrap_future(asked), REPLY_TIMEOUT)
            except TimeoutError:
                raise Unavailable("the service did not reply") from None
            except Refusal as refusal:
                if refusal.status == 401:
                    raise Unauthenticated(refusal.detail) from None
                raise
            self._valid[hashed] = True
        return hashed

    async def caller(self, token: str, proxy: Caller, agent: str | None) -> Caller:
        caller = replace(proxy, agent=agent or proxy.agent)
        caller.event("tool_call", "tool")  # raises for a bad name
        return caller
