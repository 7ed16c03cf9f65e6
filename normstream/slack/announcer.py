"""Reconciler: keeps a channel's messages in step with the log's requests for approval.

It stores nothing. After a restart it finds its messages again in the channel's history.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache
from yarl import URL

from normstream.client.operator import Operator
from normstream.console.decision_feed import DecisionFeed
from normstream.console.presenters import Presenter, own_signoffs
from normstream.console.recent import Recent
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.records import Approval
from normstream.slack.blocks import (
    Details,
    Json,
    Notice,
    closed_message,
    details_of,
    open_message,
    read_back,
)
from normstream.slack.channel import Channel, SlackRefused
from normstream.slack.obstacles import Obstacles
from normstream.streams.target import Target

_LOOK_BACK = 7 * 86400.0  # seconds of history, before the oldest open request
_HISTORY = 2000  # decisions read at the start; older ones are searched for when needed
_POST_SECONDS = 1.0  # Slack takes about one message a second in a channel, and short bursts
_BURST = 5
_RETRY_SECONDS = 2.0
_NOTICES = 4
_SMALL_ROOM = 300  # characters of the event, if Slack refuses more
_TOO_LARGE = ("invalid_blocks", "msg_blocks_too_long", "msg_too_long")
_NOT_EDITABLE = ("cant_update_message", "edit_window_closed")

logger = logging.getLogger("normstream")


@dataclass
class _Announcement:
    approval: str
    details: Details
    is_read_back: bool = False  # then the details came from Slack, without their caveats
    notices: tuple[Notice, ...] = ()
    sent: Json | None = None


class Announcer:
    """`problem` says why it can't do its job now."""

    def __init__(
        self, target: Target, operator: Operator, channel: Channel, console: URL | None
    ) -> None:
        self.problem: str | None = "starting"
        self._operator, self._channel, self._console = operator, channel, console
        self._changed = asyncio.Event()
        self.feed = DecisionFeed(target, Recent(), _HISTORY, on_approval=self._changed.set)
        self.obstacles = Obstacles(operator, self._changed.set)
        self._presenter = Presenter()
        self._open: dict[str, _Announcement] = {}  # by the message's timestamp, as is `_closed`
        self._closed: LRUCache[str, _Announcement] = LRUCache(200)
        self._knows_channel = False
        self._quiet_until = 0.0
        # Not every change shows as a decision, and on Kafka each look reads a whole topic.
        self._pause, self._patience = (0.1, 1.0) if target.log else (0.5, 5.0)

    async def run(self) -> None:
        """Ends only if Slack refuses the settings at the start."""
        while True:
            self._changed.clear()
            try:
                await self._reconcile()
                self.problem = None
            except NormstreamError as error:
                if (
                    self.problem == "starting"
                    and isinstance(error, SlackRefused)
                    and error.is_setup
                ):
                    raise
                if str(error) != self.problem:
                    logger.warning("the channel is behind, and will be tried again: %s", error)
                self.problem = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            await asyncio.sleep(self._pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), self._patience)

    def tell(self, message: Json, notice: Notice) -> None:
        """Shows in a message what came of a click on it, even if its request has ended."""
        ts = message["ts"]
        if ts in self._closed:
            self._open[ts] = self._closed.pop(ts)
        if (known := self._open.get(ts) or self._adopt(message)) is not None:
            others = (each for each in known.notices if each != notice)
            known.notices = (*others, notice)[-_NOTICES:]
            self._changed.set()

    def _adopt(self, message: Json) -> _Announcement | None:
        if (found := read_back(message)) is None:
            return None
        return self._open.setdefault(message["ts"], _Announcement(*found, is_read_back=True))

    async def _reconcile(self) -> None:
        requests = {each.id: each for each in await asyncio.to_thread(self._operator.approvals)}
        self.obstacles.requests = requests
        if not self._knows_channel:
            oldest = min(
                (each.asked.timestamp() for each in requests.values()), default=time.time()
            )
            async for message in self._channel.own_messages(oldest - _LOOK_BACK):
                self._adopt(message)
            self._knows_channel = True
        announced = {each.approval for each in self._open.values()}
        for ts, each in list(self._open.items()):
            await self._update(ts, each, requests.get(each.approval))
        # Kafka may still list a request whose decision has been read.
        new = [r for r in requests.values() if r.id not in announced and not self._ending(r.id)]
        for request in new:
            now = time.monotonic()
            if self._quiet_until - now > _BURST * _POST_SECONDS:
                break  # outcomes must not wait behind a long queue of new requests
            self._quiet_until = max(self._quiet_until, now) + _POST_SECONDS
            await self._post(request)

    async def _post(self, request: Approval) -> None:
        self._knows_channel = False  # if no reply comes, the message may be there all the same
        try:
            await self._send(request, await asyncio.to_thread(details_of, request, self._console))
        except SlackRefused as error:
            if error.code not in _TOO_LARGE:
                raise
            small = await asyncio.to_thread(details_of, request, self._console, _SMALL_ROOM)
            await self._send(request, small)
        self._knows_channel = True

    async def _send(self, request: Approval, details: Details) -> None:
        message = self._open_message(request, details, ())
        ts = await self._channel.post(message)
        self._open[ts] = _Announcement(request.id, details, sent=message)

    async def _update(self, ts: str, each: _Announcement, request: Approval | None) -> None:
        ending = self._ending(each.approval) if request else await self._find_ending(each.approval)
        if ending is None and request is not None and each.is_read_back:
            each.details = await asyncio.to_thread(details_of, request, self._console)
            each.is_read_back = False
        notices = each.notices
        if ending is not None:
            message = closed_message(ending, each.details, notices)
        elif request is not None:
            message = self._open_message(request, each.details, notices)
        else:
            return  # it has ended, and the decision that says how is on its way
        if message != each.sent:
            try:
                await self._channel.update(ts, message)
            except SlackRefused as error:
                if error.code == "message_not_found":  # deleted, so it is posted again if open
                    del self._open[ts]
                    return
                if error.code not in (*_NOT_EDITABLE, *_TOO_LARGE):
                    raise
                logger.warning("the message about %s is out of date: %s", each.approval, error)
            each.sent = message
        if ending is not None and notices is each.notices:
            self._closed[ts] = self._open.pop(ts)

    def _open_message(self, request: Approval, details: Details, notices: Sequence[Notice]) -> Json:
        signoffs = own_signoffs(request, self.feed.recent.request(request.id))
        request = request.model_copy(update={"signoffs": signoffs})
        return open_message(request, details, notices, self.obstacles.found.get(request.id, ()))

    def _ending(self, approval: str) -> Json | None:
        return self._presenter.ending(approval, self.feed.recent.request(approval))

    async def _find_ending(self, approval: str) -> Json | None:
        """Empty if the log no longer has the request."""
        try:
            rows = await self.feed.find_request(approval)
        except Unavailable:
            raise
        except NormstreamError:  # it is too far back to search for
            return {}
        return self._presenter.ending(approval, rows) if rows else {}
