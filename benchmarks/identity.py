"""What identity adds to a request: finding the token's holder, checking the event, and deciding."""

import asyncio
import json
import tempfile
from pathlib import Path

from benchmarks.timing import race
from normstream import Event, Gate
from normstream.streams.identity.authenticator import Authenticator
from normstream.streams.target import Target
from tests.support.service import new_token

POLICY = {"default": "block", "rules": [{"name": "reads", "tool": "read", "then": "allow"}]}


def call(conversation):
    return Event(conversation=conversation, kind="tool_call", agent="bot", tool="read", tenant="t")


async def _measure(log):
    token = new_token({"log": log}, agents=["bot*"], tenant="t")
    async with Authenticator(Target(log)) as authenticator:
        holder = await authenticator.authenticate(token)
        figures = race({"a known token, µs": authenticator.cached}, [token])
    names = [f"c{number}" for number in range(100)]
    figures |= race({"authorize, µs": holder.authorize}, list(map(call, names)))
    with Gate(POLICY, log=None) as plain, Gate(POLICY, log=None) as verified:
        checks = {
            "check with no identity, µs": lambda name: plain.check(call(name)),
            "authorize and check, µs": lambda name: verified.check(holder.authorize(call(name))),
        }
        assert all(check("c").allowed for check in checks.values())
        return figures | race(checks, names)


def measure() -> dict:
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_measure(Path(folder) / "log.db"))


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2, ensure_ascii=False))
