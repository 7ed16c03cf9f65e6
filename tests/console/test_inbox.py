"""In Chromium: finding requests, answering them, and learning how they ended."""

import asyncio
import re

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from normstream.cli import main
from tests.support.console import PHONE, run
from tests.support.topics import eventually

SECRET = "correct horse"


def rows_of(page, name="Requests"):
    return page.get_by_role("list", name=name).get_by_role("link")


def patterns(*words):
    return list(map(re.compile, words))


def test_a_deny_that_lost_says_so_on_a_phone_and_the_address_stays_readable(site, visit):
    held = site.call("refund", {"amount": 700, "memo": "long " * 300})
    phone = visit(site.console.links["ann"], f"inbox?id={held.approval}", **PHONE)

    def colleague_first(route):
        site.operator.approve(held.approval, "fine by me", by="bo")
        route.continue_()

    phone.route("**/api/answer", colleague_first)
    phone.get_by_role("button", name="Deny", exact=True).tap()
    expect(phone.get_by_text("Your denial did not count")).to_be_in_viewport()
    expect(phone.locator(".outcome").get_by_text("Approved by bo")).to_be_in_viewport()
    phone.reload()
    request = phone.get_by_role("region", name="Request")
    expect(request).to_contain_text(re.compile("Approved by bo.*700.*approved by bo: fine by me"))


def test_a_withdrawn_request_says_who_withdrew_it(site, visit):
    held = site.call("refund", {"amount": 700})
    site.operator.halt(site.conversation)
    site.operator.approve(held.approval, by="bo")
    site.operator.resume(site.conversation)

    @site.gate.tool("refund", agent="support")
    async def refund(amount):
        raise AssertionError("it was never approved")

    async def give_up():
        with site.gate.conversation(site.conversation):
            waiting = asyncio.create_task(refund(800))
        await asyncio.to_thread(eventually, site.operator.approvals)
        waiting.cancel()
        await asyncio.wait([waiting])

    run(give_up())
    page = visit(site.console.links[None], f"conversation?id={site.conversation}")
    links = page.get_by_role("link", name="Open the request")
    for number, words in enumerate(("Approved by bo, but blocked", "Withdrawn by support")):
        links.nth(number).click()
        expect(page.locator(".timer")).to_have_text(words)
        page.go_back()


def test_a_warning_comes_before_an_approval_that_would_be_blocked(site, visit):
    customer = {"customer": site.conversation}
    held = site.call("spend", customer | {"amount": 60, "held": True})
    page = visit(site.console.links["ann"], f"inbox?id={held.approval}")

    def spend_first(route):
        site.call("spend", customer | {"amount": 50}, conversation="another")
        route.continue_()

    page.route("**/api/answer", spend_first, times=1)
    page.get_by_role("button", name="Approve", exact=True).click()
    request = page.get_by_role("region", name="Request")
    expect(request).to_contain_text(re.compile("would be blocked.*reach 110.*was not sent"))
    assert [each.signoffs for each in site.operator.approvals()] == [[]]
    site.operator.halt(site.conversation, note="checking", by="bo")
    expect(request.get_by_role("alert")).to_contain_text("by bo: checking")
    page.get_by_role("button", name="Approve anyway").click()
    assert site.gate.wait(held).verdict == "block"
    site.operator.resume(site.conversation)


def test_search_sort_and_answering_several(site, visit):
    calls = [
        site.call("refund", {"amount": amount, "password": SECRET, "why": why})
        for amount, why in ((600, "Torn box"), (6000, "torn lid"), (700, "late"))
    ]
    site.call("soon")
    page = visit(site.console.links["ann"], "inbox?sort=expires")
    expect(rows_of(page)).to_have_text(patterns("soon", "600", "6000", "700"))
    for typed, found in (("amount=600", ["box"]), ("horse", []), ("refund TORN", ["box", "lid"])):
        page.get_by_label("Search").fill(typed)
        expect(rows_of(page)).to_have_text(patterns(*found))
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Approve…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("listitem")).to_have_text(patterns("Torn box", "torn lid"))
    dialog.get_by_role("button", name="Approve 2").click()
    expect(dialog).to_contain_text("2 of 2 answers counted")
    assert [site.gate.wait(each, 0.01).verdict for each in calls] == ["allow", "allow", "pending"]

    dialog.get_by_role("button", name="Close").click()
    page.get_by_role("link", name="Decisions").click()
    page.get_by_label("Conversation", exact=True).fill(site.conversation)
    for typed, count in (('"torn box"', 2), ("horse", 0), ("why=late", 1)):
        page.get_by_label("Search").fill(typed)
        expect(rows_of(page, "Decisions")).to_have_count(count)
    page.get_by_label("Search").fill("")
    page.get_by_label("Tool").fill("so*")
    expect(rows_of(page, "Decisions")).to_have_text(patterns("calls soon"))


def test_next_skips_what_this_person_cannot_answer_and_arrows_move(site, visit):
    for number in range(2):
        site.operator.approve(site.call("wire", {"n": number}).approval, by="ann")
    site.call("sign"), site.call("refund", {"amount": 601})
    page = visit(site.console.links["ann"])
    expect(rows_of(page)).to_have_text(patterns("1 of 2", "1 of 2", "sign", "601"))
    page.get_by_role("link", name="Next request").click()
    request = page.get_by_role("region", name="Request")
    expect(request).to_contain_text("601")
    page.keyboard.press("ArrowUp")
    expect(request).to_contain_text("ann may not answer this request")
    page.keyboard.press("ArrowUp")
    expect(rows_of(page).nth(1)).to_be_focused()
    site.operator.deny(site.operator.approvals()[2].id, by="bo")


def test_lists_go_on_past_a_page_and_back_keeps_the_place(site, visit):
    for number in range(105):
        last = site.call("read", conversation=f"{site.conversation}-{number}")
    site.caught_up(last)
    page = visit(site.console.links[None])
    page.get_by_role("button", name="Sign out").wait_for()
    for view in ("Decisions", "Conversations"):
        page.evaluate(
            "to => location.hash = to", f"#/{view.lower()}?conversation={site.conversation}*"
        )
        rows = rows_of(page, view)
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(105)
        rows.nth(101).focus()
        page.keyboard.press("ArrowDown")
        place = rows.nth(102).bounding_box()
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{site.conversation}-2")
        page.go_back()
        expect(rows.nth(102)).to_be_focused()
        assert rows.nth(102).bounding_box() == pytest.approx(place, abs=2)


def test_a_grant_is_offered_where_the_rule_permits_and_can_be_revoked(site, visit):
    site.call("deploy", {"to": "staging"})
    page = visit(site.console.links["ann"])
    page.get_by_label("An approval covers").select_option("tool")
    page.get_by_label("In this conversation, for").select_option("1h")
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.get_by_text("It may go ahead.")).to_be_visible()
    (grant,) = site.operator.grants(site.conversation)
    assert (grant.expires - grant.made).total_seconds() == 3600
    assert site.call("deploy", {"to": "production"}).allowed
    page.get_by_role("link", name=site.conversation, exact=True).click()
    expect(page.locator(".step").last).to_contain_text("granted by ann")
    page.get_by_role("button", name="Revoke").click()
    expect(page.locator(".granted")).to_have_count(0)
    assert site.call("deploy", {"to": "moon"}).verdict == "pending"


def test_a_password_that_a_note_repeats_is_neither_shown_nor_found(site, visit):
    args = {"amount": 702, "password": "Tr0ub4dor&3x", "note": "log in with Tr0ub4dor&3x"}
    site.caught_up(held := site.call("refund", args))
    page = visit(site.console.links["ann"], f"inbox?id={held.approval}")
    expect(page.locator("main")).to_contain_text("log in with [password:")
    assert "Tr0ub" not in page.content()
    assert site.console.get("decisions", None, text="Tr0ub4dor")["decisions"] == []
    assert site.console.get("inbox", None, text="Tr0ub4dor")["requests"] == []
    for words in (["list", "--json"], ["show", held.approval]):
        shown = CliRunner().invoke(main, ["approvals", *words, "--log", str(site.where["log"])])
        assert ("log in with" in shown.output, "Tr0ub" in shown.output) == (True, False)
