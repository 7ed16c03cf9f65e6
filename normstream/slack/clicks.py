"""Request handler for Slack's interactions: it verifies a click, and casts that person's vote."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import parse_qs

from aiohttp import web
from pydantic import BaseModel, Field, Json, ValidationError
from slack_sdk.signature import SignatureVerifier

from normstream.client.operator import Operator
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.slack.announcer import Announcer
from normstream.slack.blocks import Choice, Notice

_CHECK_SECONDS = 5.0

logger = logging.getLogger("normstream")


class _Named(BaseModel):
    id: str


class _Action(BaseModel):
    value: Json[Choice]


class _Message(BaseModel):
    ts: str
    blocks: list[dict[str, Any]]


class _Click(BaseModel):
    """The parts of a `block_actions` payload that are used."""

    type: Literal["block_actions"]
    user: _Named
    channel: _Named
    message: _Message
    actions: list[_Action] = Field(min_length=1, max_length=1)


class Clicks:
    """`operators` are by Slack's member id, and each answers under one person's name."""

    def __init__(
        self, secret: str, channel: str, operators: Mapping[str, Operator], announcer: Announcer
    ) -> None:
        self._verifier = SignatureVerifier(secret)
        self._channel, self._operators, self._announcer = channel, operators, announcer
        self._answering: set[asyncio.Task[None]] = set()

    async def handle(self, request: web.Request) -> web.Response:
        body = await request.read()
        if not self._verifier.is_valid_request(body, request.headers):
            logger.warning("refused a request that is old, or not signed with SLACK_SIGNING_SECRET")
            raise web.HTTPUnauthorized(text="this request is old, or Slack did not sign it\n")
        try:
            click = _Click.model_validate_json(parse_qs(body.decode()).get("payload", [""])[0])
        except ValidationError:
            raise web.HTTPBadRequest(text="this is not a click on an announcement\n") from None
        if click.channel.id != self._channel:
            raise web.HTTPForbidden(text="this bot takes answers in another channel\n")
        # Slack waits only three seconds for the reply, and a worker may take longer.
        task = asyncio.create_task(self._answer(click))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)
        return web.Response()

    async def finish(self) -> None:
        """Slack has been told that these clicks arrived, so they must reach the log."""
        await asyncio.gather(*self._answering)

    async def _answer(self, click: _Click) -> None:
        member, choice = click.user.id, click.actions[0].value
        clicked = "clicked Approve" if choice.approve else "clicked Deny"
        try:
            if member not in self._operators:
                raise NormstreamError("they are not among this bot's approvers")
            if choice.approve and not choice.anyway and await self._would_block(choice.approval):
                raise NormstreamError("it would have been blocked, so the request is still open")
            result = await asyncio.to_thread(_vote, self._operators[member], choice)
        except Unavailable as error:
            logger.warning("an answer was not confirmed: %s", error)  # it may name the brokers
            result = f"{clicked}. No worker has confirmed that, and it may still count."
        except NormstreamError as error:
            result = f"{clicked}, which did not count: {error}"
        said = choice.model_dump(exclude_none=True)
        logger.info("took a click", extra={"member": member, "result": result, **said})
        self._announcer.tell(click.message.model_dump(), Notice(member, result))

    async def _would_block(self, approval: str) -> bool:
        """While no worker replies, the vote must still reach the log."""
        obstacles = self._announcer.obstacles
        with suppress(TimeoutError):
            await asyncio.wait_for(obstacles.check(approval), _CHECK_SECONDS)
        return bool(obstacles.found.get(approval))


def _vote(operator: Operator, choice: Choice) -> str:
    if not choice.approve:
        operator.deny(choice.approval)
        return "denied it."
    verdict = operator.approve(choice.approval, grant=choice.grant, lasts=choice.lasts)
    granted = f", and granted the same {choice.grant} for {choice.lasts}" if choice.grant else ""
    return f"approved it{granted}." + " That alone was not enough." * (verdict == "pending")
