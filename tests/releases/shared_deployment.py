"""The sample's second history: a deployment that tenants and token holders share.

It holds what is stored since release 0.3.0. Old samples keep this policy, so don't change it.
"""

import asyncio

from normstream.schemas.event import Event, serialize
from normstream.schemas.judges import JudgeBudget
from normstream.schemas.records import ReserveTokens
from normstream.streams.host import Request
from normstream.streams.identity.executors import register
from normstream.streams.identity.holder import Holder
from normstream.streams.identity.permissions import Permissions
from normstream.streams.identity.tokens import TokenStore

POLICY = {
    "normstream": 1,
    "default": "allow",
    "lists": {"payees": {"allow_empty": True}},
    "retention": {"max_entries": 100},  # so few that the quotas are counted
    "results": {"order": {"tool": "look"}},
    "rules": [
        {"name": "shell", "tool": "run", "then": "approve", "approval": {"grant": "tool"}},
        {
            "name": "stranger",
            "tool": "pay",
            "when": {"args.to": {"not_in": {"list": "payees"}}},
            "then": "block",
        },
        {"name": "paid", "tool": "ship", "when": {"results.order.paid": False}, "then": "block"},
    ],
    "norms": [
        {"name": "hide", "use": "pattern", "tool": "post", "sets": "email", "then": "mask"},
        {"name": "once", "use": "limit", "tool": "mail", "max": 1},
        {
            "name": "daily",
            "use": "limit",
            "tool": "pay",
            "sum": "args.amount",
            "max": 100,
            "per": "tenant",
            "period": "day",
            "zone": "Asia/Tokyo",
        },
    ],
}
ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}
POST = {"id": "masked", "maskable": True, **ACME}


def send_as(log, permissions, **fields):
    """Sends an event as the service does for the holder of a token."""
    log.now += 1
    event = Holder(permissions.subject, permissions).authorize(
        Event(**{"conversation": "owned", "agent": "ann", "kind": "tool_call", **fields})
    )
    reply = log.host.send(*serialize(event))
    return reply.result(30) if isinstance(reply, Request) else reply


def define(log, description):
    """An MCP server's list of tools, as the proxy reports it."""
    listed = {"tools": [{"name": "search", "description": description}]}
    fields = {"tool": "tools/list", "args": {"server": "shop"}, "content": listed}
    return log.event(kind="tool_result", conversation="mcp", **fields, **ACME)


async def _issue_tokens(log):
    async with TokenStore(log.target) as store:
        for name in ("red", "blue", "gone"):
            permissions = Permissions(subject=name, team=name, agents=["ann"], **ACME)
            _, token = await store.issue(permissions, "olga", None)
        await store.revoke_hash(token.hash, "olga")
        await store.refresh()
        return {token.permissions.subject: token.permissions for token in store.tokens.values()}


def live(log):
    operator = log.operator
    operator.replace_list("payees", ["old"])
    operator.replace_list("payees", ["bo", "cy"])
    assert log.call("mail", **ACME) and log.call("look", **GLOBEX)
    assert log.call("pay", {"to": "bo", "amount": 60}, **ACME)
    assert log.call("post", {"text": "Write to eve@example.org"}, **POST).masked
    assert define(log, "Finds a product.")

    operator.approve(log.call("run", {"command": "ls"}, **ACME).approval, grant="call")
    operator.deny(log.call("run", {"command": "rm"}, **ACME).approval)
    assert log.call("run", {"command": "pwd"}, id="held", **GLOBEX).verdict == "pending"

    assert log.result(log.call("look", conversation="early"), {"paid": True})
    register(log.host, ["look"], False, "executor")
    register(log.host, ["wire"], True, "executor")
    holders = asyncio.run(_issue_tokens(log))
    assert send_as(log, holders["red"], id="intent", tool="wire")

    for number in range(20):  # generated ids are kept apart
        log.host.send(*serialize(Event(conversation=f"c{number}", kind="message", agent="bo")))
    tokens = {"question": "q", "input": 900, "output": 100, "budget": JudgeBudget()}
    log.post(log.target.keyring().sign(ReserveTokens(**tokens)))

    operator.halt(agent="Bill*", note="first", by="olga", **ACME)
    operator.halt(agent="Bill*", note="second", by="piet", **ACME)
    operator.halt("calm", note="a false alarm", **ACME)
    operator.resume("calm", by="piet", **ACME)
