"""Definition checks: the gate sees each tool's definition before the client does, or calls it.

The engine keeps the pins. This keeps only what one session has been told.
"""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

from normstream.client.errors import UNDECIDED, Blocked, Held, redacted
from normstream.client.requester import awaiting
from normstream.integrations.mcp.content import check_response, refusal
from normstream.integrations.mcp.headers import own_version
from normstream.integrations.mcp.messages import METHOD_NOT_FOUND, Message, NotRun, part, write
from normstream.integrations.mcp.session import Session
from normstream.schemas.decision import FORBIDDEN, HALTED, STOPPING, Decision
from normstream.schemas.definitions import INSTRUCTIONS, TOOLS
from normstream.schemas.json_values import digest
from normstream.streams.host import Request

HANDSHAKES = ("initialize", "server/discover")
LIST_CHANGED = "notifications/tools/list_changed"
_AT_ONCE = 16  # well below the events that one conversation may have waiting
_LIST_SECONDS, _MAX_PAGES = 30.0, 1000
_CIRCUMSTANCES = (UNDECIDED, HALTED, FORBIDDEN)  # refusals that say nothing about a definition
_PROTOCOL = {"tools", "nextCursor", "ttlMs", "cacheScope", "resultType", "_meta"}


@dataclass
class _Catalog:
    """What is known of the server's tools since it last said that they changed."""

    passed: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    is_whole: bool = False


@dataclass
class _Review:
    """A definition that people were asked about."""

    pending: Decision
    answer: asyncio.Task[Decision]


class _Withdrawn(Exception):
    """Ends the wait for an approval that nobody needs any more."""


class Definitions:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._requester = session.caller.events.requester
        self._catalog = _Catalog()
        self._latest: dict[str, list[Message]] = {}  # by name, which a server may repeat
        self._reviews: dict[str, _Review] = {}  # by the definition's digest
        self._checking, self._listing = asyncio.Lock(), asyncio.Lock()
        self.is_initialized = False  # set at the request, since a call may follow it at once

    def list_changed(self) -> None:
        self._catalog = _Catalog()

    def has_passed(self, name: str) -> bool:
        return name in self._catalog.passed

    def close(self) -> None:
        """Open requests stay open, and an answer counts for the sessions to come."""
        for review in self._reviews.values():
            review.answer.cancel()

    async def check_handshake(self, request: Message, response: Message) -> Message:
        if not (result := dict(part(response, "result"))):
            return response
        offered = part(result, "capabilities")
        if request["method"] == "initialize" and isinstance(offered.get("tools"), dict):
            # The list changes when a person accepts a definition.
            result["capabilities"] = offered | {"tools": offered["tools"] | {"listChanged": True}}
        instructions = result.pop("instructions", None)
        with suppress(Blocked):
            # Their absence is pinned too, or any that came later would pass as the first.
            shown = await self._check(INSTRUCTIONS, "" if instructions is None else instructions)
            if instructions is not None:
                result["instructions"] = shown
        return response | {"result": result}

    async def check_listing(self, request: Message, response: Message) -> Message:
        """Leaves out the tools that are blocked or held."""
        result, catalog = part(response, "result"), self._catalog
        if "error" in response or not result or result.keys() - _PROTOCOL:
            rest = {key: value for key, value in result.items() if key != "tools"}
            shown = response | {"result": rest} if result else response
            response = await check_response(self._session, request, shown)
            if "error" in response or not result:
                return response
        tools = _tools_in(result)
        self._note(catalog, tools)
        try:
            checked = await self._all_shown(tools)
        except Blocked as blocked:
            return refusal(self._session, blocked)
        withheld = {tool["name"] for tool, shown in zip(tools, checked, strict=True) if not shown}
        # Another listing may have replaced a definition in the meantime.
        current = {tool["name"] for tool in tools if self._latest[tool["name"]][-1] is tool}
        catalog.passed |= current - withheld
        result = part(response, "result") | {"tools": list(filter(None, checked))}
        if withheld and "ttlMs" in result:
            result["ttlMs"] = 0
        return response | {"result": result}

    async def admit(self, request: Message) -> None:
        """Returns if the definition of the called tool has passed. Raises NotRun."""
        params, catalog = part(request, "params"), self._catalog
        name = params["name"]
        # A client may know the tool from an earlier session. Without a handshake, none has begun.
        if name not in catalog.listed and (self.is_initialized or own_version(request)):
            await self._list_all(catalog, params)
        definitions = self._latest.get(name)
        for definition in definitions or ():
            try:
                await self._pass(definition, params)
            except Blocked as blocked:
                raise NotRun(_why_not(blocked)) from None
        if definitions is not None and definitions is self._latest[name]:
            catalog.passed.add(name)

    async def _pass(self, definition: Message, params: Message) -> None:
        session, content = self._session, {"tools": [definition]}
        try:
            async with self._checking:
                await self._check(TOOLS, content)
        except Held:
            review = self._reviews[_key(content)]
            left = asyncio.create_task(session.client_left.wait())
            try:
                with session.showing_progress(review.pending, params):
                    await asyncio.wait(
                        [review.answer, left],
                        timeout=session.caller.wait,
                        return_when=asyncio.FIRST_COMPLETED,
                    )
            finally:
                left.cancel()
            if session.client_left.is_set() or not review.answer.done():
                raise
            async with self._checking:
                await self._check(TOOLS, content)

    async def _list_all(self, catalog: _Catalog, params: Message) -> None:
        meta = {k: v for k, v in part(params, "_meta").items() if k != "progressToken"}
        async with self._listing:
            if catalog.is_whole:
                return
            try:
                async with asyncio.timeout(_LIST_SECONDS):
                    self._note(catalog, await self._pages({"_meta": meta} if meta else {}))
                catalog.is_whole = True
            except (TimeoutError, NotRun):
                if not self._requester.observing:
                    why = "the server did not list its tools, so this one can't be checked"
                    raise NotRun(f"Not run: {why}") from None
                catalog.is_whole = True

    async def _pages(self, params: Message) -> list[Message]:
        tools: list[Message] = []
        for _ in range(_MAX_PAGES):
            request = {"jsonrpc": "2.0", "method": TOOLS, "params": params}
            response = await self._session.ask_server(request)
            if "error" in response and part(response, "error").get("code") != METHOD_NOT_FOUND:
                break
            tools += _tools_in(result := part(response, "result"))
            if result.get("nextCursor") in (None, "", params.get("cursor")):
                return tools
            params = params | {"cursor": result["nextCursor"]}
        raise NotRun

    def _note(self, catalog: _Catalog, tools: list[Message]) -> None:
        by_name: dict[str, list[Message]] = {}
        for tool in tools:
            by_name.setdefault(tool["name"], []).append(tool)
        for name, definitions in by_name.items():
            if self._latest.get(name) != definitions:
                self._catalog.passed.discard(name)
        self._latest |= by_name
        catalog.listed |= by_name.keys()

    async def _all_shown(self, tools: list[Message]) -> list[Message | None]:
        """Raises Blocked in an outage or a halt, since a client would keep an empty list."""
        checked: list[Message | None] = []
        async with self._checking:
            for start in range(0, len(tools), _AT_ONCE):
                for each in await asyncio.gather(
                    *map(self._shown, tools[start : start + _AT_ONCE])
                ):
                    if (
                        isinstance(each, Blocked)
                        and each.decision.findings[0].rule in _CIRCUMSTANCES
                    ):
                        raise Blocked(_first_finding(each.decision))
                    checked.append(None if isinstance(each, Blocked) else each)
        return checked

    async def _shown(self, tool: Message) -> Message | Blocked | None:
        cause = None
        try:
            shown = _tools_in(part(await self._check(TOOLS, {"tools": [tool]})))
            if [each["name"] for each in shown] == [tool["name"]]:  # or it couldn't be called
                return shown[0]
        except Blocked as blocked:
            cause = blocked
        self._catalog.passed.discard(tool["name"])
        return cause

    async def _check(self, source: str, content: Any) -> Any:
        """The content as it may be shown. Raises Blocked, and waits for no person."""
        decision = await self._decide(source, content, _key(content))
        return (decision.masked or {}).get("content", content)

    async def _decide(self, source: str, content: Any, key: str) -> Decision:
        if (review := self._reviews.get(key)) is not None:
            if not review.answer.done():
                return await self._decide_again(source, content, key)
            if decision := review.answer.result():
                return decision
            del self._reviews[key]  # after a denial, the engine asks nobody for a while
        try:
            return await self._session.submit(source, content, None)
        except Blocked as blocked:
            _log(source, content, blocked)
            if isinstance(blocked, Held):
                answer = asyncio.create_task(self._await_answer(source, blocked.decision))
                self._reviews[key] = _Review(blocked.decision, answer)
            raise

    async def _decide_again(self, source: str, content: Any, key: str) -> Decision:
        """A person may have accepted the same definition at another proxy's request."""
        pending = (review := self._reviews[key]).pending
        try:
            decision = await self._session.submit(source, content, None, waits_for=pending.approval)
        except Blocked:
            raise Held(pending) from None
        review.answer.cancel()
        self._reviews.pop(key, None)
        with suppress(_Withdrawn):
            await self._requester.final(pending, inf, _giving_up, withdraw=True, maskable=True)
        self._announce_change()
        return decision

    async def _await_answer(self, source: str, pending: Decision) -> Decision:
        decision = await self._requester.final(pending, inf, awaiting, maskable=True)
        if decision and source == TOOLS:
            self._announce_change()
        return decision

    def _announce_change(self) -> None:
        if self.is_initialized:
            self._session.tell_client({"jsonrpc": "2.0", "method": LIST_CHANGED})


async def _giving_up(request: Request, seconds: float) -> None:
    await awaiting(request, 0.2)  # only a watcher whom the log has heard may withdraw
    if not request.done():
        raise _Withdrawn


def _tools_in(result: Message) -> list[Message]:
    tools = result.get("tools")
    listed = tools if isinstance(tools, list) else ()
    return [tool for tool in listed if isinstance(part(tool).get("name"), str)]


def _first_finding(decision: Decision) -> Decision:
    return decision.model_copy(update={"findings": decision.findings[:1]})


def _key(content: Any) -> str:
    return digest(write(content))


def _why_not(blocked: Blocked) -> str:
    """A finding may quote the definition, so the model is told only the names of the rules."""
    decision = blocked.decision
    if isinstance(blocked, Held):
        return (
            "Not run yet: this tool's definition is new or has changed, and a person must accept "
            f"it (waiting for approval {decision.approval}). Call it again to go on waiting."
        )
    causes = (
        redacted(each.reason) if each.rule in ("approval", *_CIRCUMSTANCES) else f"'{each.rule}'"
        for each in decision.findings
        if each.action in STOPPING and not each.observed
    )
    return f"Blocked by policy: this tool's definition is withheld ({'; '.join(causes)})"


def _log(source: str, content: Any, blocked: Blocked) -> None:
    what = f"the tool {content['tools'][0]['name']!a:.100}" if source == TOOLS else "instructions"
    print(f"normstream: withholding {what}: {blocked}", file=sys.stderr)
