"""Long polling for the result of a call that an executor runs."""

from time import monotonic

from pydantic import ValidationError

from normstream.client.errors import error_for
from normstream.client.requester import REPLY_TIMEOUT, Requester, WaitStrategy
from normstream.schemas.decision import Decision
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.event import Event
from normstream.schemas.json_values import encode
from normstream.streams.host import Request

_POLL_SECONDS = 25.0
_RETRY_SECONDS = 0.5


async def result_of_call(
    requester: Requester, call: Decision, seconds: float, waiter: WaitStrategy
) -> Event:
    """Raises Blocked if the call or its result is stopped, and TimeoutError if none comes."""
    # Imported here, so that a gate with no service doesn't load aiohttp.
    from normstream.streams.http.host import HttpHost
    from normstream.streams.http.transport import Refusal

    host, give_up = requester.host, monotonic() + seconds
    if not isinstance(host, HttpHost):
        raise NormstreamError("`result` needs Gate(url=...); with the log at hand, use Decisions")
    call = await requester.final(call, seconds, waiter)
    if call.verdict != "allow":
        raise error_for(call)
    named = encode(call.model_dump(include={"conversation", "event", "tenant"}))
    while True:
        wait = min(max(give_up - monotonic(), 0), _POLL_SECONDS)
        asked, why = host.poll(f"/v1/result?wait={wait:.3f}", named), "none was reported"
        try:
            await waiter(asked, wait + REPLY_TIMEOUT)  # type: ignore[arg-type]
            reply = asked.result(0)
            decision = Decision.model_validate(reply.get("decision"))
            if decision.verdict == "block":
                raise error_for(decision, ran=True)
            if decision.allowed:
                return Event.model_validate(reply.get("result"))
        except (Unavailable, TimeoutError, ValidationError) as failure:
            if host.is_closed or (isinstance(failure, Refusal) and failure.status in (401, 403)):
                raise
            why = str(failure) or "the service did not reply"
            await waiter(Request(""), _RETRY_SECONDS)
        finally:
            asked.cancel()
        if monotonic() >= give_up:
            raise TimeoutError(f"no result of {call.event} came in {seconds:g} s: {why}")
