"""In Chromium, on the embedded log and on Kafka with a real worker."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from normstream.console.decision_feed import DecisionFeed
from normstream.console.recent import Recent
from normstream.streams.feed import ARCHIVER
from normstream.streams.target import Target
from normstream.streams.telemetry.lag import measure_lag
from tests.support.console import run
from tests.support.topics import eventually

pytestmark = pytest.mark.parametrize("site", ["embedded", "kafka"], indirect=True)


def test_approving_a_waiting_call_runs_its_tool(site, visit):
    ran = []

    @site.gate.tool("refund", agent="support", wait=120)
    def refund(customer, amount):
        ran.append((customer, amount))
        return "refunded"

    def agent():
        with site.gate.conversation(site.conversation):
            return refund("cus_9", 800)

    site.check(kind="message", agent="user", to="support", content="My order arrived broken.")
    page = visit(site.console.links["bo"])
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(agent)
        request = page.get_by_role("region", name="Request")
        for words in ("support calls refund", "big-refund", "cus_9", "800", "23 h 59 min left"):
            expect(request).to_contain_text(words)
        steps = page.get_by_role("list", name="Steps")
        expect(steps).to_contain_text("My order arrived broken.")
        (approval,) = site.operator.approvals()
        page.get_by_label("Note").fill("saw the photos")
        assert ran == []
        page.get_by_role("button", name="Approve").click()
        assert waiting.result(60) == "refunded"
    assert ran == [("cus_9", 800)]
    expect(request).to_contain_text("Approved. It may go ahead.")
    expect(steps).to_contain_text("approved by bo: saw the photos")
    expect(steps).to_contain_text("refunded")
    assert site.console.post("answer", approval=approval.id, approve=True)[0] == 409


def test_two_people_answering_at_once_give_one_answer(site):
    held = site.call("refund", {"amount": 900})

    def answer(who):
        return site.console.post("answer", who, approval=held.approval, approve=who == "ann")

    with ThreadPoolExecutor(2) as threads:
        replies = dict(zip(("ann", "bo"), threads.map(answer, ("ann", "bo")), strict=True))
    assert sorted(status for status, _ in replies.values()) == [200, 409]
    final = site.gate.wait(held)
    (signoff,) = final.signoffs
    assert replies[signoff.by] == (200, {"verdict": final.verdict})
    assert final.allowed == (signoff.by == "ann")


def test_halting_and_resuming_a_conversation(site, visit):
    site.call("read")
    page = visit(site.console.links["ann"], f"conversation?id={site.conversation}")
    page.get_by_role("button", name="Halt conversation").click()
    page.get_by_label("Note").fill("going in circles")
    page.keyboard.press("Enter")
    expect(page.locator(".halted")).to_contain_text("by ann: going in circles")
    assert "halted" in site.call("read").reason
    assert site.call("read", conversation="another").allowed
    page.get_by_role("button", name="Resume").click()
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    expect(page.get_by_role("button", name="Halt conversation")).to_be_visible()
    assert site.call("read").allowed


def test_two_tenants_conversations_with_one_id_stay_apart(site, visit):
    for tenant, amount in (("acme", 70), ("zenith", 60)):
        site.check(kind="message", content=f"Hello from {tenant}", tenant=tenant)
        site.call("spend", {"customer": "cus_2", "amount": amount}, tenant=tenant)
    site.call("refund", {"amount": 900}, tenant="acme")
    page = visit(site.console.links["ann"])
    expect(page.get_by_role("region", name="Request")).to_contain_text("tenant acme")
    steps = page.get_by_role("list", name="Steps")
    expect(steps).to_contain_text("Hello from acme")
    expect(steps).not_to_contain_text("zenith")

    def show(view):
        page.evaluate("view => location.hash = `#/${view}`", view)

    show(f"conversations?conversation={site.conversation}")
    rows = page.get_by_role("list", name="Conversations").get_by_role("link")
    expect(rows).to_have_count(2)
    page.get_by_label("Tenant").fill("zen*")
    expect(rows).to_have_text([re.compile("2 steps.*tenant zenith")])
    rows.click()
    expect(steps).to_contain_text("Hello from zenith")
    expect(steps).not_to_contain_text("acme")
    page.get_by_role("button", name="Halt conversation").click()
    page.get_by_role("dialog").get_by_role("button", name="Halt").click()
    expect(page.locator(".halted")).to_contain_text("of the tenant zenith")
    assert [site.call("read", tenant=name).allowed for name in ("acme", "zenith")] == [True, False]
    halts = site.console.get("halts", conversation=site.conversation, tenant="acme")
    assert halts["halts"] == []

    show("overview")
    budgets = page.get_by_role("region", name="Fullest budgets")
    expect(budgets).to_contain_text(re.compile("acme / cus_270 of 100.*zenith / cus_260 of 100"))
    page.get_by_role("button", name="Halt a tenant").click()
    page.get_by_label("The tenant's exact name").fill("acme")
    page.keyboard.press("Enter")
    expect(page.locator(".halted")).to_have_count(2)
    assert not site.call("read", conversation="another", tenant="acme").allowed
    assert site.call("read", conversation="another", tenant="zenith").allowed
    for left in (1, 0):
        page.get_by_role("button", name="Resume").first.click()
        page.get_by_role("dialog").get_by_role("button", name="Resume").click()
        expect(page.locator(".halted")).to_have_count(left)
    assert site.operator.halts() == []


def test_the_overview(site, visit):
    site.call("spend", {"customer": "cus_1", "amount": 85})
    site.call("cancel")
    site.call("wipe")
    page = visit(site.console.links[None], "overview")
    for card, words in (
        ("Busiest rules", "no-wiping"),
        ("What observe mode", re.compile(r"would have blocked \d+ event.*on-trial")),
        ("Fullest budgets", re.compile("spending.*cus_1.*85 of 100")),
        ("Policy in force", re.compile(rf"{site.operator.status()[0].policy}.*3\.1")),
        ("Workers and archive", "1 running" if "kafka" in site.where else "None needed"),
    ):
        expect(page.get_by_role("region", name=card)).to_contain_text(words)
    expect(page.get_by_role("button", name="Halt everything")).to_have_count(0)


def test_the_archives_lag_is_what_came_after_its_commit(site):
    target = Target(**site.where)

    async def archive_everything():
        feed = await target.open_feed(["events", "decisions", "rejections"], group=ARCHIVER)
        try:
            assert await feed.read(30)
            await feed.commit({shard: end for shard, (_, end) in (await feed.bounds()).items()})
        finally:
            await feed.close()

    site.call("read")
    assert run(measure_lag(target)).archive is None
    eventually(lambda: site.console.get("decisions", conversation=site.conversation)["decisions"])
    run(archive_everything())
    assert run(measure_lag(target)).archive == (0, None)
    site.call("wipe")
    eventually(lambda: run(measure_lag(target)).archive.records == 2)  # an event and its decision
    assert 0 < site.console.get("state")["now"] - run(measure_lag(target)).archive.oldest < 300


def test_a_request_is_found_whole_when_its_decisions_lie_in_different_windows(site):
    held = site.call("refund", {"amount": 900})
    site.operator.deny(held.approval, by="bo")
    last = site.call("read", conversation=held.conversation)
    site.caught_up(last)

    async def look():
        return await DecisionFeed(Target(**site.where), Recent(), 1).find_request(held.approval)

    assert [row.head.verdict for row in run(look())] == ["pending", "block"]


def test_a_conversation_from_before_the_console_started_is_found_in_the_log(site):
    held = site.call("refund", {"amount": 900}, conversation="long-ago")
    site.operator.deny(held.approval, by="bo")
    for number in range(3):
        site.call("read", {"page": number}, id=f"old-{number}")
    for number in range(40):
        last = site.call("read", conversation=f"{site.conversation}-{number}")
    eventually(lambda: site.console.get("decisions", conversation=last.conversation)["decisions"])

    async def look():
        feed, key = (
            DecisionFeed(Target(**site.where), Recent(), 10),
            (None, site.conversation, None),
        )
        following = asyncio.create_task(feed.run())
        while not feed.is_started:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert feed.recent.conversation(key) is None
        assert feed.counts.since is not None
        while not ((found := feed.recent.conversation(key)) and found.whole):
            await feed.search_earlier(key)
        assert feed.recent.request(held.approval) == []
        answered = await feed.find_request(held.approval)
        assert [row.head.verdict for row in answered] == ["pending", "block"]
        assert await feed.find_request("0-1-nothing") == []
        following.cancel()
        return list(found.steps.values())

    steps = run(look())
    assert [b'"old-%d"' % n in row.data for n, row in enumerate(steps)] == [True] * 3
