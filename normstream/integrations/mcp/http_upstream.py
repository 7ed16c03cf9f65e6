"""The streamable HTTP transport to a server at a URL."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from normstream.integrations.mcp.framing import LineSplitter
from normstream.integrations.mcp.headers import VERSION, MessageHeaders, own_version
from normstream.integrations.mcp.messages import (
    CANCELLED,
    INTERNAL_ERROR,
    MAX_MESSAGE_BYTES,
    TOO_LONG,
    Message,
    RequestId,
    error_reply,
    id_of,
    part,
    read_leniently,
    write,
)
from normstream.integrations.mcp.upstream import Listener

_SESSION = "Mcp-Session-Id"
_TIMEOUT = 30.0  # seconds for a connection, or for a message that later ones depend on
_FAILURES = (aiohttp.ClientError, TimeoutError, ValueError)


@dataclass
class _Stream:
    """The server's answer to one request. With no request, what the server sends unasked."""

    request: Message
    answered: bool = False
    last_event: str | None = None
    retry_delay: float = 1.0


class RemoteServer:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url = URL(url)
        self._headers = {"Accept": "application/json, text/event-stream", **headers}
        self._message_headers = MessageHeaders()
        self._tasks: dict[asyncio.Task[None], Message] = {}
        self._session_lost = asyncio.Event()

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # a call may stay open for long
            timeout=aiohttp.ClientTimeout(sock_connect=_TIMEOUT),
            trust_env=True,
        )

    async def send(self, message: Message) -> None:
        method = message.get("method")
        if method == CANCELLED:
            cancelled = id_of(message.get("params"), "requestId")
            for task, request in self._tasks.items():
                if cancelled is not None and id_of(request) == cancelled and own_version(request):
                    task.cancel()  # without a session, closing the connection cancels it
                    return
        task = self._spawn(self._post(message), message)
        if method in (None, "initialize") or "id" not in message:
            await asyncio.wait([task], timeout=_TIMEOUT)
        if method == "notifications/initialized":
            self._spawn(self._follow(_Stream({}, retry_delay=0)), {})

    async def ended(self) -> str:
        await self._session_lost.wait()
        return "ended the session"

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if _SESSION in self._headers:
            with suppress(*_FAILURES):
                async with asyncio.timeout(2):
                    (await self._open("DELETE", {})).release()
        await self._http.close()

    def _spawn(self, work: Any, message: Message) -> asyncio.Task[None]:
        task: asyncio.Task[None] = asyncio.create_task(work)
        self._tasks[task] = message
        task.add_done_callback(self._tasks.pop)
        return task

    async def _open(
        self, verb: str, headers: dict[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """A redirect is followed once, and only on the same host: headers may hold secrets."""
        for _ in range(2):
            response = await self._http.request(
                verb, self._url, data=body, headers=self._headers | headers, allow_redirects=False
            )
            target = self._url.join(URL(response.headers.get("Location", "")))
            if response.status not in (307, 308) or target.origin() != self._url.origin():
                break
            response.release()
            self._url = target
        return response

    async def _post(self, message: Message) -> None:
        request = id_of(message) if "method" in message else None
        stream = _Stream(message if request is not None else {})
        headers = {"Content-Type": "application/json", **self._message_headers.headers(message)}
        why = "the server's answer ended without a response"
        try:
            async with await self._open("POST", headers, write(message)) as response:
                if session := response.headers.get(_SESSION):
                    self._headers[_SESSION] = session
                if response.status >= 300:
                    return await self._refused(request, response)
                await self._receive(response, stream)
        except aiohttp.ClientConnectorError as error:
            return self._fail(request, f"cannot reach {self._url.host}: {error.os_error}")
        except _FAILURES as error:
            why = f"the connection to the server failed: {error}"
        if request is not None and stream.last_event is not None and not stream.answered:
            await self._follow(stream)
        if request is not None and not stream.answered:
            self._listener.unanswered(request, why)
        return None

    async def _refused(self, request: RequestId | None, response: aiohttp.ClientResponse) -> None:
        why = f"the server answered HTTP {response.status} {response.reason}"
        said = [each for each in read_leniently(await _body(response)) if "error" in each]
        if response.status == 404 and _SESSION in response.request_info.headers:
            self._session_lost.set()
        if request is not None and response.status >= 500:  # it may have run all the same
            self._listener.unanswered(request, why)
        elif request is not None and said:
            self._listener.from_server(said[0] | {"id": request})
        else:
            self._fail(request, why + ("; give a --header" if response.status == 401 else ""))

    def _fail(self, request: RequestId | None, why: str) -> None:
        """For a message that the server certainly did not act on."""
        if request is None:
            print(f"normstream: {why}", file=sys.stderr)
        else:
            self._listener.from_server(error_reply(request, INTERNAL_ERROR, why))

    async def _follow(self, stream: _Stream) -> None:
        """Opens a stream again each time that it ends, while the server has one to give."""
        failures = 0
        while not stream.answered and failures < 3:
            await asyncio.sleep(stream.retry_delay)
            stream.retry_delay = stream.retry_delay or 1.0
            headers = {} if stream.last_event is None else {"Last-Event-ID": stream.last_event}
            try:
                async with await self._open("GET", headers) as response:
                    if response.status != 200 or response.content_type != "text/event-stream":
                        return
                    failures = 0
                    await self._receive(response, stream)
            except _FAILURES:
                failures += 1

    async def _receive(self, response: aiohttp.ClientResponse, stream: _Stream) -> None:
        if response.content_type != "text/event-stream":
            return self._deliver(await _body(response), stream)
        data: list[bytes] = []
        size = 0
        async for line in _lines(response):
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                data.append(value)
                if (size := size + len(value)) > MAX_MESSAGE_BYTES:
                    raise ValueError(TOO_LONG)
            elif name == b"id":
                stream.last_event = value.decode(errors="replace")
            elif name == b"retry" and value.isdigit():
                stream.retry_delay = min(int(value) / 1000, _TIMEOUT)
            elif not line:
                self._deliver(b"\n".join(data), stream)
                data, size = [], 0
                if stream.answered:
                    break
        return None

    def _deliver(self, data: bytes, stream: _Stream) -> None:
        for message in read_leniently(data):
            if stream.request and "method" not in message:
                stream.answered = True
                message["id"], result = stream.request["id"], part(message, "result")
                if stream.request["method"] == "tools/list":
                    self._message_headers.learn(result)
                elif stream.request["method"] == "initialize" and "protocolVersion" in result:
                    self._headers[VERSION] = str(result["protocolVersion"])
            self._listener.from_server(message)


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise ValueError(TOO_LONG)
    return bytes(body)


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own lines are limited to far less than a result may be."""
    lines: list[bytes | None] = []
    splitter = LineSplitter(lines.append)
    async for chunk in response.content.iter_any():
        splitter.feed(chunk)
        for line in lines:
            if line is None:
                raise ValueError(TOO_LONG)
            yield line[:-1].removesuffix(b"\r")
        lines.clear()
