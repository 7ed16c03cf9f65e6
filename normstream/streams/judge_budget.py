"""Ledger client: charges the judge's tokens on the log, so that one budget holds for everyone."""

import asyncio

from normstream.schemas.errors import Unavailable
from normstream.schemas.records import ReserveTokens, SettleTokens
from normstream.schemas.replies import Receipt
from normstream.schemas.wire import encode_record
from normstream.streams.host import Host, Request


class LogLedger:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def reserve(self, record: ReserveTokens) -> str | None:
        signed = self._host.keyring().sign(record)
        try:
            reply = self._host.send(signed, encode_record(signed))
            if isinstance(request := reply, Request):
                try:
                    reply = await asyncio.wrap_future(request)
                except asyncio.CancelledError:
                    self._host.abandon(request)
                    raise
        except Unavailable as error:
            return f"the judge's budget can't be checked: {error}"
        if not isinstance(reply, Receipt):
            return "the worker that keeps the judge's budget is of an older release; upgrade it"
        return reply.refused

    def settle(self, record: SettleTokens) -> None:
        signed = self._host.keyring().sign(record)
        self._host.post(signed, encode_record(signed))
