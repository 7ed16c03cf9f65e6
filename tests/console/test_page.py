"""The page in Chromium, as people use it."""

import re

from playwright.sync_api import expect

from tests.support.console import PHONE, links_in
from tests.support.processes import start_normstream
from tests.support.topics import eventually

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


def test_an_approver_sees_the_whole_call_as_text(site, visit):
    args = {
        "amount": 2**80 + 1,
        "memo": "filler " * 30_000 + "and the last words",
        "payee": "p\u0430ypal\u202egpj.exe\u200b\u200b\U000e0041",
        "quoted": "800",
        "nested": {"ids": [2**53 + 1]},
        "iban": "DE89370400440532013000",
        "password": "correct horse",
        MARKUP: MARKUP,
    }
    site.call("refund", args, agent=MARKUP, context={"env": "production"})
    page = visit(site.console.links["ann"])
    request = page.get_by_role("region", name="Request")
    expect(request).to_contain_text("1 sensitive value hidden")
    names, values = (request.locator(tag).all_text_contents() for tag in ("dt", "dd"))
    shown = dict(zip(names, values, strict=True))
    assert re.fullmatch(r"\[password:\w+\]", shown.pop("password"))
    assert shown == {
        "amount": "1208925819614629174706177",
        "memo": args["memo"],
        "payee": "p\u0430ypalU+202Egpj.exeU+200B\u00d72U+E0041",
        "quoted": "800",
        "nested": '{"ids": [9007199254740993]}',
        "iban": args["iban"],
        MARKUP: MARKUP,
        "context": '{"env": "production"}',
    }
    expect(request.locator("pre.quoted", has_text=re.compile("^800$"))).to_have_count(1)
    expect(request.locator("mark.mixed")).to_have_text("p\u0430ypal")
    (end := request.get_by_text("and the last words")).scroll_into_view_if_needed()
    expect(end).to_be_in_viewport()
    for view in ("Decisions", "Conversations"):
        page.get_by_role("navigation").get_by_role("link", name=view).click()
        expect(page.get_by_role("list", name=view)).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0
        assert not re.search("[\u202e\u200b]|correct horse|DE8937", page.content())


def test_the_inbox_holds_still_and_keeps_a_note(site, visit):
    first, second = (site.call("refund", {"amount": amount}) for amount in (601, 602))
    page = visit(site.console.links["ann"])
    rows = page.get_by_role("list", name="Requests").get_by_role("link")
    rows.nth(1).click()
    expect(page.get_by_role("region", name="Request")).to_contain_text("602")
    page.get_by_label("Note").fill("half a th")
    deny = page.get_by_role("button", name="Deny")
    places = rows.nth(1).bounding_box(), deny.bounding_box()

    site.operator.deny(first.approval, by="bo")
    third = site.call("refund", {"amount": 603})
    expect(rows).to_have_text([re.compile(r) for r in ("601.*by bo", "602.*left", "603.*left")])
    assert (rows.nth(1).bounding_box(), deny.bounding_box()) == places
    page.keyboard.type("ought")
    rows.nth(2).click()
    expect(page.get_by_label("Note")).to_have_value("")
    rows.nth(1).click()
    expect(page.get_by_label("Note")).to_have_value("half a thought")

    deny.dblclick()
    assert site.gate.wait(second).reason == "denied by ann: half a thought"
    page.get_by_role("link", name="Next request").click()
    expect(deny).to_be_enabled()
    site.operator.approve(third.approval, "mine", by="bo")
    expect(page.get_by_role("region", name="Request")).to_contain_text("approved by bo: mine")
    expect(deny).to_be_disabled()
    expect(rows).to_have_text([re.compile(r) for r in ("Denied by bo", "by ann", "Approved by bo")])
    page.get_by_role("button", name="Clear closed").click()
    expect(page.get_by_text("Nothing is waiting for approval")).to_be_visible()


def test_a_new_inbox_does_not_list_what_was_just_answered(site, visit):
    page = visit(site.console.links["ann"], "decisions")
    answered = site.call("refund", {"amount": 601})
    site.console.get("request", id=answered.approval)  # now the console has it in its cache
    site.operator.deny(answered.approval, by="bo")
    site.call("refund", {"amount": 602})
    page.evaluate("location.hash = '#/inbox'")
    rows = page.get_by_role("list", name="Requests").get_by_role("link")
    expect(rows).to_have_text([re.compile("602.*left")])


def test_a_quorum_by_keyboard_and_by_phone(site, visit):
    held = site.call("wire", {"to": "x" * 300})
    page = visit(site.console.links["ann"])
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_be_enabled()
    for _ in range(40):
        if not approve.evaluate("button => button === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("It needs more answers.")).to_be_visible()

    phone = visit(site.console.links["bo"], color_scheme="dark", **PHONE)
    phone.get_by_role("link", name="support calls wire").tap()
    expect(phone.get_by_role("region", name="Request")).to_contain_text("approved by ann")
    phone.get_by_role("button", name="Approve").tap()
    assert [each.by for each in site.gate.wait(held).signoffs] == ["ann", "bo"]
    expect(page.get_by_text("Approved by ann and bo at")).to_be_visible()
    for view, loaded in (
        ("inbox", ".requests a"),
        ("decisions", ".rows a"),
        ("conversations", ".conversations a"),
        (f"conversation?id={site.conversation}", ".step"),
        ("overview", ".facts"),
    ):
        phone.evaluate("view => location.hash = `#/${view}`", view)
        phone.locator(loaded).first.wait_for()
        assert phone.evaluate("document.documentElement.scrollWidth") == 360, view


def test_decisions_come_live_are_filtered_and_lead_to_the_evidence(site, visit):
    page = visit(site.console.links[None], f"decisions?conversation={site.conversation}")
    rows = page.get_by_role("list", name="Decisions").get_by_role("link")
    site.call("wipe", agent="janitor")
    expect(rows).to_have_count(1)
    made = 0
    while (looping := site.call("read", {"order": 7}, id=f"call-{made}")).allowed:
        site.check(kind="tool_result", reply_to=f"call-{made}", content="unknown")
        made += 1
    expect(rows).to_have_count(2 * made + 2)
    page.get_by_label("Verdict").select_option("block")
    expect(rows).to_have_count(2)
    page.get_by_label("Agent").fill("jan*")
    expect(rows).to_have_text([re.compile("janitor calls wipe")])
    page.get_by_label("Agent").fill("")
    page.get_by_label("Rule").fill("no-loops")
    expect(rows).to_have_text([re.compile("support calls read")])

    rows.click()
    expect(page.locator(".step:focus")).to_contain_text(looping.reason)
    cited = set(looping.findings[0].evidence) - {looping.event}
    assert cited
    expect(page.locator(".step", has_text="evidence for no-loops")).to_have_count(len(cited))
    expect(page.locator(".lanes g.cited")).to_have_count(len(cited))
    page.go_back()
    expect(page.get_by_label("Rule")).to_have_value("no-loops")


def test_the_token_leaves_the_address_and_a_viewer_only_looks(site, visit):
    site.call("refund", {"amount": 900, "iban": "DE89370400440532013000"})
    page = visit(site.console.links[None])
    expect(page.get_by_role("region", name="Request")).to_contain_text("You are a viewer")
    assert "DE8937" not in page.content()
    assert page.get_by_role("button", name="Approve").count() == 0
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.reload()
    expect(page.get_by_role("region", name="Request")).to_be_visible()
    assert all(url.startswith(f"http://127.0.0.1:{site.console.port}/") for url in asked)
    assert site.console.token(None) not in " ".join([page.url, *asked])
    assert page.context.cookies() == []

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    page.get_by_label("Link or token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("This link is not valid here")).to_be_visible()
    page.get_by_label("Link or token").fill(site.console.links["bo"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("banner")).to_contain_text("bo · approver")


def test_a_request_that_nobody_answers_is_seen_to_expire(site, visit):
    page = visit(site.console.links["ann"])
    expect(page.get_by_text("Nothing is waiting for approval")).to_be_visible()
    rows = page.get_by_role("list", name="Requests").get_by_role("link")
    site.call("hurry")
    expect(rows).to_have_text([re.compile("hurry.*Expired")])
    assert eventually(lambda: not site.operator.approvals())


def test_the_demo_waits_for_the_visitor_and_leaves_nothing(visit, tmp_path):
    with start_normstream("demo", "--console", "--port", 0, env={"TMPDIR": tmp_path}) as demo:
        demo.wait_for("Viewer:")
        page = visit(links_in(demo.output)["visitor"])
        expect(page.get_by_role("region", name="Request")).to_contain_text("stripe.refund")
        assert "The tool ran" not in demo.output
        page.get_by_role("button", name="Approve").click()
        demo.wait_for("The tool ran: it refunded 800")
        page.get_by_role("link", name="Conversations").click()
        for rule in ("refund-cap", "no-loops", "no-quarrels"):
            expect(page.get_by_role("list", name="Conversations")).to_contain_text(rule)
        assert demo.stop() == 0
        assert "Traceback" not in demo.output
        expect(page.get_by_role("alert")).to_contain_text("the console can't be reached")
    assert list(tmp_path.iterdir()) == []
