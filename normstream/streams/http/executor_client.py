"""The client side of the service's endpoints for executors."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection

from pydantic import ValidationError

from normstream.schemas.decision import DecisionRecord
from normstream.schemas.errors import Unavailable
from normstream.schemas.json_values import encode
from normstream.streams.http.host import HttpHost
from normstream.streams.http.transport import Refusal

_REPLY_SECONDS = 90.0  # well past the service's own wait, so that a dead connection is noticed
_RETRY_SECONDS = 1.0

logger = logging.getLogger("normstream")


async def polled_intents(
    host: HttpHost, tools: Collection[str], require_identity: bool
) -> AsyncIterator[list[DecisionRecord]]:
    """Registers the tools, and yields their allowed calls. It raises if its token is refused."""
    poll = {"tools": sorted(tools), "require_identity": require_identity, "cursor": None}
    while True:
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                reply = await asyncio.wrap_future(host.poll("/v1/intents", encode(poll)))
            intents = list(map(DecisionRecord.model_validate, reply["intents"]))
            poll["cursor"] = reply["cursor"]
        except (Unavailable, TimeoutError, ValidationError, KeyError) as failure:
            if isinstance(failure, Refusal) and failure.status in (400, 401, 403, 404):
                raise
            logger.warning("asking again for calls to run: %s", failure or "no reply came")
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            yield intents
