"""A request to the service, with all that it takes to send it again or to cancel it."""

import asyncio

from normstream.schemas.decision import Purpose
from normstream.schemas.records import Record
from normstream.streams.host import Request


class Asked(Request):
    def __init__(self, record: Record, data: bytes, purpose: Purpose, authorization: str) -> None:
        super().__init__("")  # the service names the caller
        self.record, self.data, self.purpose = record, data, purpose
        self.authorization = authorization
        self.attempts: list[str] = []  # those that the service may have taken
        self.name: str | None = None  # of the first attempt, if the caller chose one
        self.task: asyncio.Task[None] | None = None
