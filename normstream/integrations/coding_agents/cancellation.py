"""Cancellation of an allowed call that turns out never to run, which gives its charges back.

The engine takes a cancel only from the caller that it allowed. That was an earlier run of the hook,
perhaps with another daemon, so each call is sent as an attempt whose name follows from its id.
"""

from contextlib import suppress
from hashlib import blake2b
from typing import Any, cast

from normstream.client.gate import Gate
from normstream.schemas.decision import Purpose
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import Event
from normstream.schemas.records import Cancel, Claim, Record
from normstream.schemas.replies import Response
from normstream.schemas.wire import encode_record
from normstream.streams.host import Host, Request


class CancellingGate(Gate):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._requester.host = cast(Host, _NamingHost(self._host))

    def cancel(self, conversation: str, call: str) -> None:
        """Only for a call that is known not to have run. If this fails, the call stays charged."""
        cancel = Cancel(conversation=conversation, event=call)
        with suppress(Unavailable):
            sent = self._host.send(cancel, encode_record(cancel), attempt=_attempt(call))
            self._host.abandon(cast(Request, sent))  # a cancel gets no reply


class _NamingHost:
    def __init__(self, host: Host) -> None:
        self._host = host

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def send(self, record: Record, data: bytes, purpose: Purpose = "check") -> Response | Request:
        attempt = None
        if isinstance(record, Claim):
            attempt = _attempt(record.event)
        elif isinstance(record, Event) and record.kind == "tool_call":
            attempt = _attempt(record.id)
        return self._host.send(record, data, purpose, attempt=attempt)


def _attempt(call: str) -> str:
    """Letters alone, since the archive would redact a name that looks like a card or a key."""
    return "".join(chr(97 + byte % 26) for byte in blake2b(call.encode(), digest_size=16).digest())
