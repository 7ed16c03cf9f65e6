"""Executors keep their place when their tools change, and skip none of each other's intents."""

import asyncio

from normstream import Executor
from normstream.streams.embedded import retention as pruning
from normstream.streams.embedded.sqlite_log import opened
from normstream.streams.executor_groups import EXECUTORS, group_for, superseded, tools_of
from normstream.streams.target import Target
from tests.contract.test_consumers import running


async def test_an_executor_that_gains_a_tool_goes_on_where_it_was(
    deployment, gate, call, conversation
):
    pay, mail, ship = (f"read_{name}_{conversation}" for name in ("pay", "mail", "ship"))
    target = Target(**deployment.where)

    async def execute(*tools, until):
        """The ids that it reports, up to the commit after the last of them."""
        reported, group = [], f"decisions.{group_for(tools)}"
        executor = Executor(
            **deployment.where,
            key=deployment.key,
            on_execution=lambda e: reported.append(e.call.id),
        )
        for tool in tools:
            executor.tool(tool)(lambda: None)
        async with running(executor), asyncio.timeout(60):
            while until not in reported:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            feed = await target.open_feed(["decisions"])
            ends = {shard: end for shard, (_, end) in (await feed.bounds()).items() if end}
            await feed.close()
            while True:
                at = (await target.committed(EXECUTORS)).get(group, {})
                if all(at.get(shard, 0) >= end for shard, end in ends.items()):
                    return reported
                await asyncio.sleep(0.05)

    def intend(**tools):
        assert all(gate.check(call(tool, id=id)) for id, tool in tools.items())

    intend(m1=mail, s1=ship, p1=pay)
    assert await execute(pay, until="p1") == ["p1"]
    intend(p2=pay)
    assert await execute(pay, mail, until="p2") == ["m1", "p2"]
    if target.log:
        with opened(target.log) as log:
            holding = [group.name for group in pruning.groups(log) if conversation in group.name]
        assert holding == [group_for([pay, mail])]
    intend(m2=mail)
    assert await execute(mail, ship, until="m2") == ["s1", "m2"]


def test_a_group_is_superseded_only_when_each_of_its_tools_is_served_further_on():
    def named(*tools):
        return f"decisions.{group_for(tools)}"

    groups = {named("a", "b"): 5, named("a"): 9, named("a", "c"): 9, "decisions.alerts": 1}
    assert superseded(groups) == [named("a")]
    assert superseded(groups | {named("b"): 6}) == [named("a"), named("a", "b")]
    assert tools_of(named("a+b", "100%2B")) == {"a+b", "100%2B"}
