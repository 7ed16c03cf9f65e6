"""The policy of these tests, and ways to read what it decided."""

import asyncio
import json

from normstream.streams.target import Target
from tests.support.topics import eventually

SSN = "536-22-8145"
GATEWAY = {"agents": ["*"], "user": True, "any_tenant": True}
POLICY = {
    "normstream": 1,
    "default": "allow",
    "results": {"order": {"tool": "get_order", "match": ["order"]}},
    "rules": [
        {"name": "no-wiping", "tool": "wipe", "then": "block"},
        {"name": "exports", "tool": "export", "then": "approve"},
        {"name": "large", "tool": "pay", "when": {"args.amount": {"gt": 500}}, "then": "approve"},
        {
            "name": "more-than-was-paid",
            "tool": "refund",
            "when": {"args.amount": {"gt": {"field": "results.order.paid"}}},
            "then": "block",
        },
        *(
            {"name": f"{word}-{kind}", "kind": kind, "then": action}
            | {"when": {"content": {"contains": word}}}
            for word, action in (("poison", "block"), ("delicate", "approve"), ("fire", "halt"))
            for kind in ("message", "tool_result")
        ),
    ],
    "norms": [
        {"name": "once", "use": "limit", "tool": "pay", "max": 1},
        *(
            {"name": f"ssn-{kind}", "use": "pattern", "kind": kind, "sets": "ssn", "then": "mask"}
            for kind in ("message", "tool_call", "tool_result")
        ),
    ],
}


class Log:
    """Reads a stream from where it ended when this was made."""

    def __init__(self, **where):
        self._target = Target(**where)
        self._ends = asyncio.run(self._read(None, None))

    def records(self, stream="decisions"):
        return asyncio.run(self._read(stream, self._ends))

    def events(self):
        return [record["input"] for record in self.records()]

    def story(self):
        return [
            (each["input"]["agent"], each["input"].get("tool"), _gist(each), each["verdict"])
            for each in self.records()
        ]

    async def _read(self, stream, starts):
        streams = [stream] if stream else ["decisions", "events"]
        starts = {shard: at for shard, at in (starts or {}).items() if shard[0] == stream}
        feed = await self._target.open_feed(streams, start=starts or "latest")
        try:
            ends = {shard: end for shard, (_, end) in (await feed.bounds()).items()}
            found = []
            while stream and any(at < ends[shard] for shard, at in starts.items()):
                for item in await feed.read(1):
                    starts[item.stream, item.partition] = item.offset + 1
                    found.append(json.loads(item.data))
            return found if stream else ends
        finally:
            await feed.close()


def _gist(record):
    return record["input"].get("args", record["input"].get("content"))


def held(operator):
    """The one open request for approval."""
    eventually(operator.approvals)
    [request] = operator.approvals()
    return request
