"""A decorator for a host: it sends every record under one identity."""

from collections.abc import Mapping
from typing import Any

from normstream.schemas.decision import Purpose
from normstream.schemas.event import Event, serialize
from normstream.schemas.identity import with_identity
from normstream.schemas.records import AboutEvent, Cancel, Record
from normstream.schemas.replies import Response
from normstream.schemas.wire import encode_record
from normstream.streams.host import Host, Request


class VouchingHost:
    """With no `identity`, it removes the one that a record has."""

    def __init__(self, host: Host, identity: Mapping[str, Any] | None) -> None:
        self._host, self._identity = host, identity

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def send(
        self, record: Record, data: bytes, purpose: Purpose = "check", replay: str | None = None
    ) -> Response | Request:
        return self._host.send(*self._vouched(record, data), purpose, replay)

    def post(self, record: Record, data: bytes, purpose: Purpose = "check") -> Response | None:
        return self._host.post(*self._vouched(record, data), purpose)

    def abandon(self, request: Request, cancel: Cancel | None = None) -> str:
        return self._host.abandon(request, cancel and with_identity(cancel, self._identity))

    def _vouched(self, record: Record, data: bytes) -> tuple[Record, bytes]:
        if isinstance(record, Event):
            return serialize(with_identity(record, self._identity))
        if isinstance(record, AboutEvent):
            record = with_identity(record, self._identity)
            data = encode_record(record)
        return record, data
