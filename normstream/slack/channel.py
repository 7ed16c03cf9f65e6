"""Client for one Slack channel: posts, edits and lists the bot's own messages."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.web.async_client import AsyncWebClient

from normstream.schemas.errors import Unavailable
from normstream.slack.blocks import Json

_ADVICE = {
    "invalid_auth": "check SLACK_BOT_TOKEN",
    "not_authed": "check SLACK_BOT_TOKEN",
    "channel_not_found": "give the channel's id, like C012AB3CD, and invite the bot to it",
    "not_in_channel": "invite the bot to the channel",
    "missing_scope": "the app needs chat:write, and channels:history or groups:history",
}


class SlackRefused(Unavailable):
    """`code` is Slack's name for the error."""

    def __init__(self, code: str) -> None:
        advice = f"; {_ADVICE[code]}" if code in _ADVICE else ""
        super().__init__(f"Slack answered {code}{advice}")
        self.code, self.is_setup = code, code in _ADVICE


class Channel:
    """Its methods raise Unavailable."""

    def __init__(self, id: str, token: str, api_url: str) -> None:
        self.id = id
        # The SDK's default also repeats a post after a lost connection, which could double it.
        retries = [AsyncRateLimitErrorRetryHandler(max_retry_count=2)]
        self._client = AsyncWebClient(token, api_url, timeout=10, retry_handlers=[*retries])

    async def post(self, message: Json) -> str:
        """Returns its timestamp, which is its id in the channel."""
        with _failing_clearly():
            reply = await self._client.chat_postMessage(
                channel=self.id, unfurl_links=False, unfurl_media=False, **message
            )
        return str(reply["ts"])

    async def update(self, ts: str, message: Json) -> None:
        with _failing_clearly():
            await self._client.chat_update(channel=self.id, ts=ts, **message)

    async def own_messages(self, since: float) -> AsyncIterator[Json]:
        with _failing_clearly():
            bot, cursor = (await self._client.auth_test()).get("bot_id"), None
            if not bot:
                raise SlackRefused("invalid_auth")  # it is a person's token
            while cursor != "":
                page = await self._client.conversations_history(
                    channel=self.id, oldest=f"{since:.6f}", limit=200, cursor=cursor
                )
                for message in page["messages"]:
                    if message.get("bot_id") == bot:
                        yield message
                cursor = (page["response_metadata"] or {}).get("next_cursor") or ""


@contextmanager
def _failing_clearly() -> Iterator[None]:
    try:
        yield
    except SlackApiError as error:
        # If the body was not JSON, the SDK gives no data, or aiohttp's own response.
        data = getattr(error.response, "data", None)
        code = data.get("error") if isinstance(data, dict) else None
        raise SlackRefused(str(code or "with something other than its API's JSON")) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable(f"Slack can't be reached: {type(error).__name__}") from None
