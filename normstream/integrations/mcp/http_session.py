"""A session on Streamable HTTP: joins the SDK's transport to a proxy with a server of its own."""

import asyncio
import logging
import secrets
from collections.abc import Hashable

import anyio
from mcp.server.streamable_http import StreamableHTTPServerTransport
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp.types import jsonrpc_message_adapter
from pydantic import ValidationError

from normstream.integrations.mcp.access import Access
from normstream.integrations.mcp.messages import (
    CANCELLED,
    INTERNAL_ERROR,
    Message,
    RequestId,
    error_reply,
    id_of,
    part,
    write,
)
from normstream.integrations.mcp.proxy import Proxy
from normstream.integrations.mcp.session import Caller
from normstream.integrations.mcp.upstream import Server
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.streams.identity.errors import Unauthenticated
from normstream.streams.identity.tokens import LEASE_SECONDS

IDLE_SECONDS = 1800.0
_FLUSH_SECONDS = 1.0
logger = logging.getLogger("normstream")


class HttpSession:
    def __init__(self, access: Access, holder: Hashable, token: str) -> None:
        self.id = secrets.token_hex(16)
        self.holder, self.token = holder, token
        self.transport = StreamableHTTPServerTransport(self.id, idle_timeout=IDLE_SECONDS)
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.ending = asyncio.Event()
        self._access = access
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self._open: dict[RequestId, RequestId | None] = {}  # requests, with their progress tokens

    async def run(self, caller: Caller, server: Server) -> None:
        """Until the client, the server or the token's validity ends."""
        proxy = Proxy(caller, server, self._outbox.put_nowait)
        try:
            await server.start(proxy)
        except NormstreamError as error:
            return self.ready.set_exception(error)
        try:
            async with self.transport.connect() as (incoming, outgoing):

                async def receive() -> None:
                    with self.transport.idle_scope or anyio.CancelScope():
                        async for each in incoming:
                            if isinstance(each, SessionMessage):
                                await proxy.from_client(self._received(each))

                async def send() -> None:
                    while True:
                        if each := self._addressed(await self._outbox.get()):
                            await outgoing.send(each)
                        self._outbox.task_done()

                self.ready.set_result(None)
                ended, sending = asyncio.create_task(server.ended()), asyncio.create_task(send())
                work = (receive(), self._while_token_is_valid(), self.ending.wait())
                tasks = [ended, *map(asyncio.create_task, work)]
                await asyncio.wait([sending, *tasks], return_when=asyncio.FIRST_COMPLETED)
                why = f"the server {ended.result()}" if ended.done() else "the session has ended"
                for task in tasks:
                    task.cancel()
                await proxy.stop(why)
                flushed = asyncio.create_task(self._outbox.join())
                await asyncio.wait([flushed], timeout=_FLUSH_SECONDS)
                await asyncio.sleep(0.05)  # the transport has yet to write what it was handed
                for task in (sending, flushed):
                    task.cancel()
                await asyncio.gather(sending, *tasks, return_exceptions=True)
                await self.transport.terminate()
        finally:
            await server.close()

    async def _while_token_is_valid(self) -> None:
        """So that a call which waits for an approval does not outlive a revocation."""
        while True:
            await asyncio.sleep(LEASE_SECONDS)
            try:
                await self._access.identify(self.token)
            except Unauthenticated:
                return
            except Unavailable:  # then no request gets in either
                continue

    def _received(self, received: SessionMessage) -> bytes:
        line = write(received.message.model_dump(by_alias=True, exclude_unset=True))
        params = part(getattr(received.message, "params", None))
        if (method := getattr(received.message, "method", None)) == CANCELLED:
            # The request's stream stays open until it has a response.
            if (cancelled := id_of(params, "requestId")) in self._open:
                self._outbox.put_nowait(error_reply(cancelled, INTERNAL_ERROR, "cancelled"))
        elif method is not None and (request := getattr(received.message, "id", None)) is not None:
            self._open[request] = id_of(part(params, "_meta"), "progressToken")
        return line

    def _addressed(self, message: Message) -> SessionMessage | None:
        """Puts the server's own messages on a request's stream, as a client need open no other."""
        related = None
        if "method" not in message:
            self._open.pop(message.get("id", ""), None)
        elif (progress := id_of(message.get("params"), "progressToken")) is not None:
            related = next((key for key, each in self._open.items() if each == progress), None)
        else:
            related = next(reversed(self._open), None)
        try:
            parsed = jsonrpc_message_adapter.validate_json(write(message), by_name=False)
        except ValidationError:
            if "method" in message:
                logger.warning("left out a message from the server that is not JSON-RPC")
                return None
            refusal = error_reply(id_of(message), INTERNAL_ERROR, "the response is not JSON-RPC")
            parsed = jsonrpc_message_adapter.validate_python(refusal)
        return SessionMessage(parsed, ServerMessageMetadata(related_request_id=related))
