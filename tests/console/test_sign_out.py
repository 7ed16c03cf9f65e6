"""Signing out in Chromium, on a machine that people share."""

from playwright.sync_api import expect


def test_signing_out_ends_every_tab_and_takes_the_unsent_note(site, visit):
    site.call("refund", {"amount": 601})
    page = visit(site.console.links["ann"])
    page.get_by_label("Note").fill("between us")
    page.reload()
    expect(page.get_by_label("Note")).to_have_value("between us")

    other = page.context.new_page()
    other.goto(page.url)
    other.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "between us" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    page.get_by_label("Link or token").fill(site.console.links["bo"])
    page.keyboard.press("Enter")
    expect(page.get_by_label("Note")).to_have_value("")

    page.get_by_label("Note").fill("mine")
    page.goto(site.console.links["ann"])
    expect(page.get_by_role("banner")).to_contain_text("ann · approver")
    expect(page.get_by_label("Note")).to_have_value("")
