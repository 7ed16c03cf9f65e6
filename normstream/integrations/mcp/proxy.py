"""A JSON-RPC router between one client and one server. It gates what a model does or reads."""

import asyncio
import sys
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from normstream.client.errors import Blocked
from normstream.integrations.mcp import content
from normstream.integrations.mcp.definitions import HANDSHAKES, LIST_CHANGED, Definitions
from normstream.integrations.mcp.messages import (
    CALL,
    CANCELLED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    Message,
    RequestId,
    error_reply,
    fault_in,
    id_of,
    part,
    read_leniently,
    read_strictly,
)
from normstream.integrations.mcp.session import Caller, Session
from normstream.integrations.mcp.tools import GatedTools
from normstream.integrations.mcp.upstream import Server
from normstream.schemas.definitions import TOOLS
from normstream.schemas.event import new_id


class _NoResponse(Exception):
    """The request was sent, and what became of it is unknown."""


@dataclass
class _Batch:
    missing: int = 1
    responses: list[Message] = field(default_factory=list)


@dataclass
class _Request:
    """A request from the client that has no response yet."""

    message: Message
    batch: _Batch | None
    gating: asyncio.Task[None] | None = None

    @property
    def method(self) -> str:
        return str(self.message["method"])


class Proxy:
    def __init__(self, caller: Caller, server: Server, tell_client: Callable[[Any], None]) -> None:
        self._server = server
        self._tell_client = tell_client
        self._session = Session(caller, self._ask_server, tell_client)
        self._definitions = Definitions(self._session)
        self._tools = GatedTools(self._session, self._definitions)
        # For the requests that go to the server unasked: what checks the response.
        self._checks: dict[str, Callable[[Message, Message], Awaitable[Message]]] = {
            **dict.fromkeys(content.CHECKED, partial(content.check_response, self._session)),
            **dict.fromkeys(HANDSHAKES, self._definitions.check_handshake),
            TOOLS: self._definitions.check_listing,
        }
        self._open: dict[RequestId, _Request] = {}
        # Gated requests go out under ids of our own, so no response can pass for another's.
        self._asked: dict[RequestId, asyncio.Future[Message]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not self._open

    async def from_client(self, line: bytes) -> None:
        try:
            value = read_strictly(line)
        except ValueError as error:
            named = [each for each in read_leniently(line) if "method" in each]
            request = id_of(named[0]) if len(named) == 1 else None
            return self._tell_client(error_reply(request, PARSE_ERROR, str(error)))
        if not isinstance(value, list) or not value:
            return await self._route(value, None)
        batch = _Batch()
        for message in value:
            await self._route(message, batch)
        return self._add(batch, None)

    def from_server(self, message: Message) -> None:
        request = id_of(message)
        if "method" in message:
            # With these, a client might take it for a response.
            message = {k: v for k, v in message.items() if k not in ("result", "error")}
            if message["method"] == LIST_CHANGED:
                self._definitions.list_changed()
            if str(message["method"]).startswith("notifications/tasks"):
                self._spawn(self._announce_task(message))
            elif content.needs_check(message):
                self._spawn(self._relay_request(message))
            else:
                self._tell_client(message)
        elif request is None:
            if message.get("id") is None and "result" not in message:
                self._tell_client(message)
        elif (asked := self._asked.get(request)) is not None:
            if not asked.done():
                asked.set_result(message)
        elif (opened := self._open.get(request)) is not None and opened.gating is None:
            if not content.needs_check(message):
                return self._respond(request, message)
            checked = partial(content.check_response, self._session, response=message)
            opened.gating = self._spawn(self._gate(request, checked, opened.message))
        return None

    def unanswered(self, request: RequestId | None, why: str) -> None:
        for key, asked in self._asked.items():
            if request in (None, key) and not asked.done():
                asked.set_exception(_NoResponse(why))
        for key, each in list(self._open.items()):
            if request in (None, key) and each.gating is None:
                self._respond(key, error_reply(key, INTERNAL_ERROR, why))

    async def drain(self) -> None:
        """Waits for the responses that need no person."""
        self._tools.stop_waiting()
        while any(each.method != "subscriptions/listen" for each in self._open.values()):
            self._changed.clear()
            await self._changed.wait()

    async def stop(self, why: str) -> None:
        """Answers what is still open. No call goes to the server after this."""
        for request, each in list(self._open.items()):
            self._respond(request, _no_response(request, each.method, why))
        self._definitions.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _route(self, message: Any, batch: _Batch | None) -> None:
        fault = fault_in(message)
        request = id_of(message) if isinstance(message, dict) and "method" in message else None
        if batch is not None and (fault or request is not None):
            batch.missing += 1
        if fault is None and request in self._open:
            fault, request = "this id belongs to a request that is still open", None
        if fault is not None:
            return self._add(batch, error_reply(request, INVALID_REQUEST, fault))
        method = message.get("method")
        if request is not None:
            opened = self._open[request] = _Request(message, batch)
            if method in (CALL, "tasks/result", "tasks/get"):
                gated = self._tools.call if method == CALL else self._tools.follow_task
                opened.gating = self._spawn(self._gate(request, gated, message))
                return None
            if method in self._checks:
                self._definitions.is_initialized |= method == "initialize"
                # It is sent from here, so that the client's next message can't overtake it.
                own_id, asked = self._expect_response()
                checked = partial(self._checked, asked)
                opened.gating = self._spawn(self._gate(request, checked, message))
                opened.gating.add_done_callback(lambda _: asked.cancel())
                message = message | {"id": own_id}
        elif method == CANCELLED:
            cancelled = id_of(message.get("params"), "requestId")
            if cancelled is not None and cancelled in self._open:
                gating = self._open[cancelled].gating
                self._respond(cancelled, None)
                if gating is not None:
                    gating.cancel()
                    return None
        return await self._server.send(message)

    async def _gate(
        self, request: RequestId, gated: Callable[[Message], Awaitable[Message]], message: Message
    ) -> None:
        try:
            response = await gated(message)
        except _NoResponse as error:
            response = _no_response(request, message["method"], str(error))
        except Exception as error:  # whatever went wrong, nothing unchecked goes on
            traceback.print_tb(error.__traceback__, file=sys.stderr)
            response = error_reply(request, INTERNAL_ERROR, f"failed ({type(error).__name__})")
        self._respond(request, response | {"id": request})

    async def _checked(self, asked: Awaitable[Message], request: Message) -> Message:
        return await self._checks[request["method"]](request, await asked)

    async def _ask_server(self, message: Message) -> Message:
        request, asked = self._expect_response()
        try:
            await self._server.send(message | {"id": request})
            return await asked
        finally:
            asked.cancel()

    def _expect_response(self) -> tuple[str, asyncio.Future[Message]]:
        """A new id, and its response. Cancelling that future cancels the request."""
        request = f"normstream-{new_id()}"
        asked = self._asked[request] = asyncio.Future[Message]()

        def forget(_: object) -> None:
            del self._asked[request]
            if asked.cancelled():
                note = {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": request}}
                self._spawn(self._server.send(note))

        asked.add_done_callback(forget)
        return request, asked

    async def _relay_request(self, message: Message) -> None:
        try:
            self._tell_client(await content.check_request(self._session, message, {}))
        except Blocked as blocked:
            if "id" in message:  # a notification is just dropped
                refusal = content.refusal(self._session, blocked)
                await self._server.send(refusal | {"id": message["id"]})

    async def _announce_task(self, message: Message) -> None:
        task = await self._tools.check_task(part(message, "params"))
        self._tell_client(message | {"params": task})

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _respond(self, request: RequestId, response: Message | None) -> None:
        if (opened := self._open.pop(request, None)) is not None:
            self._add(opened.batch, response)
            self._changed.set()

    def _add(self, batch: _Batch | None, response: Message | None) -> None:
        """The server is sent a batch's messages one by one, and the client gets one reply."""
        if batch is None:
            if response is not None:
                self._tell_client(response)
            return
        batch.missing -= 1
        if response is not None:
            batch.responses.append(response)
        if not batch.missing and batch.responses:
            self._tell_client(batch.responses)


def _no_response(request: RequestId, method: str, why: str) -> Message:
    unsure = "; whether the call ran is unknown" if method == CALL else ""
    return error_reply(request, INTERNAL_ERROR, why + unsure)
