"""In Chromium: on Kafka with several partitions and with no worker, and behind a TLS proxy."""

import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.console.conftest import POLICY, open_site
from tests.support.cluster import Workers
from tests.support.console import PHONE, Console
from tests.support.processes import free_port
from tests.support.proxy import tls_proxy
from tests.support.topics import eventually

pytestmark = pytest.mark.programs
PATH = "/ops/normstream"


@pytest.fixture
def cluster(kafka):
    prefix = f"console-{uuid.uuid4().hex}"
    with (
        Workers(kafka, prefix, POLICY, partitions=4) as workers,
        open_site({"kafka": kafka, "prefix": prefix}, workers.key) as site,
    ):
        yield workers, site


@pytest.fixture
def proxied(site, tmp_path):
    """A console that is reached over TLS under a path, which the proxy strips."""
    with (
        tls_proxy(tmp_path, PATH, [port := free_port()]) as url,
        Console(site.where, "--url", url, port=port) as console,
    ):
        yield console


def test_on_a_phone_behind_a_tls_proxy_under_a_path(site, proxied, visit):
    held = site.call("refund", {"amount": 700})
    phone = visit(proxied.links["ann"], ignore_https_errors=True, **PHONE)
    phone.get_by_role("link", name="support calls refund").tap()
    phone.get_by_role("button", name="Approve", exact=True).tap()
    assert site.gate.wait(held).allowed
    phone.reload()
    expect(phone.locator(".timer")).to_have_text("Approved by ann")
    assert re.fullmatch(rf"https://127.0.0.1:\d+{PATH}/#/inbox\?id={held.approval}", phone.url)


def test_on_several_partitions_and_then_with_no_worker(cluster, visit):
    workers, site = cluster
    spend = {"customer": "cus_9", "amount": 10}
    held = [site.call("spend", spend | {"held": True}, conversation=f"h{n}") for n in range(8)]
    assert len({each.approval.partition("-")[0] for each in held}) > 2
    for number in range(10):
        site.call("spend", spend, conversation=f"t{number}")
    site.operator.halt(agent="billing", by="bo")
    page = visit(site.console.links["ann"])
    expect(page.locator(".halted")).to_have_count(1)  # though every partition reports it
    rows = page.get_by_role("list", name="Requests").get_by_role("link")
    expect(rows).to_have_count(8)
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Approve…").click()
    page.get_by_role("button", name="Approve 8").click()
    # Only the tenant's partition has the ledger, which knows that the budget is used up.
    expect(page.get_by_role("dialog").get_by_text("Left open")).to_have_count(8)
    page.get_by_role("button", name="Close").click()
    site.operator.deny(held[1].approval, by="bo")
    expect(rows.nth(1)).to_contain_text("Denied by bo")

    rows.first.click()
    expect(page.get_by_role("button", name="Approve anyway")).to_be_enabled()
    workers.kill()
    page.get_by_role("button", name="Deny", exact=True).click()
    expect(page.get_by_text("Your denial is not confirmed, and may still")).to_be_visible()
    expect(page.locator("#error")).to_contain_text("This page may be out of date")
    overview = visit(site.console.links[None], "overview")
    expect(overview.get_by_role("region", name="Workers")).to_contain_text("None is running")
    workers.start()
    expect(page.locator(".timer")).to_have_text("Denied by ann")
    expect(page.get_by_text("is not confirmed")).to_have_count(0)


def test_a_list_goes_on_in_another_replica(site):
    calls = [site.call("read", {"page": number}).event for number in range(3)]
    about = {"conversation": site.conversation}

    def listed(console, **more):
        return console.get("decisions", **about, **more)["decisions"]

    newest = eventually(lambda: len(found := listed(site.console)) == 3 and found[0])
    with Console(site.where) as other:
        rest = eventually(lambda: listed(other, before=newest["place"]))
    assert [step["event"] for step in rest] == [calls[1], calls[0]]
