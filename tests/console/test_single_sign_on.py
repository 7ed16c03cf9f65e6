"""In Chromium, with npm's oidc-provider: two consoles behind a TLS proxy, under a path."""

import json
import re
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect
from yarl import URL

from tests.support.cluster import KEY
from tests.support.processes import Process, free_port, start_normstream
from tests.support.proxy import tls_proxy
from tests.support.tools import CACHE, require

pytestmark = pytest.mark.programs
SCRIPT = Path(__file__).parent.parent / "support/oidc_provider.mjs"
SECRET = "s3cret:+/ %"


def account(email, *groups, verified=True):
    return {"email": email, "email_verified": verified, "groups": groups, "name": "bo"}


ACCOUNTS = {
    "ann": account("ann@corp.example", "staff", "on call") | {"upn": "ann"},
    "vi": account("vi@corp.example", "staff"),
    "out": account("out@corp.example", "sales"),
    "fake": account("ann@corp.example", "on call", verified=False),
}


class Deployment:
    def __init__(self, where, url, ports, issuer, env):
        self.url, self.ports, self.issuer, self.replicas = f"{url}/", ports, issuer, []
        self.env = {f"NORMSTREAM_{name.upper()}": value for name, value in where.items()} | {
            "NORMSTREAM_KEY": KEY,
            "NORMSTREAM_URL": url,
            "NORMSTREAM_OIDC_ISSUER": issuer,
            "NORMSTREAM_OIDC_CLIENT_ID": "console",
            "NORMSTREAM_OIDC_CLIENT_SECRET": SECRET,
            "NORMSTREAM_APPROVER_GROUP": "managers, on call",
            "NORMSTREAM_VIEWER_GROUP": "staff",
            "NORMSTREAM_EMAIL_DOMAIN": "corp.example",
            **env,
        }

    def start(self, **env):
        for port in self.ports:
            self.replicas.append(start_normstream("console", "--port", port, env=self.env | env))
        for replica in self.replicas:
            replica.wait_for("People sign in at")

    def stop(self):
        while self.replicas:
            self.replicas.pop().stop()

    def ask(self, path, token="", **body):
        """Each replica's response."""
        return [
            requests.request(
                "POST" if body else "GET",
                f"http://127.0.0.1:{port}/api/{path}",
                headers={"Authorization": f"Bearer {token}"},
                json=body or None,
            )
            for port in self.ports
        ]

    def statuses(self, token):
        return {response.status_code for response in self.ask("state", token)}


@contextmanager
def deployed(where, folder, replicas=2, options=None, **env):
    ports, port = [free_port() for _ in range(replicas)], free_port()
    with ExitStack() as running:
        url = running.enter_context(tls_proxy(folder, "/ops/normstream", ports))
        client = {"client_id": "console", "client_secret": SECRET}
        client |= {"redirect_uris": [f"{url}/"], "post_logout_redirect_uris": [f"{url}/"]}
        settings = {"port": port, "client": client, "accounts": ACCOUNTS, "options": options}
        provider = running.enter_context(
            Process(require("node"), SCRIPT, CACHE / "oidc-provider", json.dumps(settings))
        )
        deployment = Deployment(where, url, ports, f"http://127.0.0.1:{port}", env)
        running.callback(deployment.stop)
        deployment.start()
        provider.wait_for("listening")
        deployment.provider = provider
        yield deployment


@pytest.fixture(scope="module")
def consoles(embedded_site, tmp_path_factory):
    with deployed(embedded_site.where, tmp_path_factory.mktemp("proxy")) as deployment:
        yield deployment


def sign_in(page, who, *, consents=True):
    page.get_by_role("button", name="Sign in").click()
    page.locator("[name=login]").fill(who)
    page.locator("[name=password]").fill("any")
    page.keyboard.press("Enter")
    if consents:
        page.get_by_role("button", name="Continue").click()
    return page


def token_in(page):
    page.get_by_role("button", name="Sign out").wait_for()
    return page.evaluate("localStorage.getItem(`normstream ${location.pathname}`)")


@pytest.fixture
def enter(visit):
    return lambda url, who: sign_in(visit(url, ignore_https_errors=True), who)


def test_an_approver_follows_a_link_answers_and_signs_out_for_good(site, consoles, enter):
    site.call("refund", {"amount": 650})
    held = site.call("refund", {"amount": 700})
    address = f"{consoles.url}#/inbox?id={held.approval}"
    page = enter(address, "ann")
    expect(page.get_by_role("banner")).to_contain_text("ann@corp.example · approver")
    assert page.url == address
    page.get_by_role("button", name="Approve", exact=True).click()
    assert [each.by for each in site.gate.wait(held).signoffs] == ["ann@corp.example"]

    other_browser = token_in(enter(consoles.url, "ann"))
    token = token_in(page)
    assert consoles.statuses(token) == {200}
    tab = page.context.new_page()
    tab.goto(consoles.url)
    token_in(tab)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("button", name="Yes, sign me out").click()
    assert consoles.statuses(token) == {401}
    assert consoles.statuses(f"{token[:20]}!{token[20:]}") == {401}  # Base64 skips the "!"
    expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page).to_have_url(consoles.url)
    assert not [each for each in page.context.cookies() if each["name"] == "_session"]

    output = "".join(replica.output for replica in consoles.replicas)
    assert "signed out" in output
    assert not any(secret in output for secret in (token, SECRET, "#token"))
    consoles.stop()
    consoles.start()
    assert (consoles.statuses(token), consoles.statuses(other_browser)) == ({401}, {200})


def test_a_viewer_only_looks_and_links_open_nothing(site, consoles, enter, visit):
    held = site.call("refund", {"amount": 700})
    page = enter(consoles.url, "vi")
    expect(page.get_by_role("banner")).to_contain_text("Viewer")
    token = token_in(page)
    replies = consoles.ask("answer", token, approval=held.approval, approve=True)
    assert {reply.status_code for reply in replies} == {403}
    assert consoles.statuses(site.console.token("ann")) == consoles.statuses("") == {401}
    hint = page.evaluate("localStorage.getItem(`normstream ${location.pathname} hint`)")
    assert consoles.statuses(f"session.{hint}") == {401}
    planted = visit(f"{consoles.url}#token={token}", ignore_https_errors=True)
    expect(planted.get_by_role("button", name="Sign in")).to_be_visible()


def test_whoever_is_refused_is_told_why_and_can_try_another_account(consoles, enter):
    page = enter(consoles.url, "out")
    expect(page.locator(".problem")).to_contain_text("is in no group")
    assert page.url == consoles.url
    sign_in(page, "fake")
    expect(page.locator(".problem")).to_contain_text("has not verified your email")
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Cancel").click()
    expect(page.locator(".problem")).to_contain_text("did not sign you in")


def test_a_response_counts_once_and_only_for_its_own_attempt(consoles, visit):
    page = visit(consoles.url, ignore_https_errors=True)
    held = []
    page.route("**/session/finish", lambda route: held.append(route.request.post_data_json))
    with page.expect_request("**/session/finish") as caught:
        sign_in(page, "ann")
    attempt, response = map(caught.value.post_data_json.get, ("attempt", "response"))
    other = consoles.ask("session/begin", again=False)[0].json()
    for wrong, given, cause in (
        ("made up", response, "another tab"),
        (other["attempt"], response, "not started in this tab"),
        (attempt, response | {"iss": "https://other.example"}, "another provider"),
        (other["attempt"], response | {"state": URL(other["url"]).query["state"]}, "invalid_grant"),
    ):
        for reply in consoles.ask("session/finish", attempt=wrong, response=given):
            assert (reply.status_code, cause in reply.text) == (401, True), reply.text
    replies = consoles.ask("session/finish", attempt=attempt, response=response)
    assert [reply.status_code for reply in replies] == [200, 401]


def test_an_id_token_for_another_attempt_is_refused(consoles, visit):
    page = visit(consoles.url, ignore_https_errors=True)

    def change_nonce(route):
        begun = consoles.ask("session/begin", again=False)[0].json()
        route.fulfill(json=begun | {"url": str(URL(begun["url"]).update_query(nonce="other"))})

    page.route("**/session/begin", change_nonce)
    expect(sign_in(page, "ann").locator(".problem")).to_contain_text("nonce")


def test_on_kafka_with_a_provider_that_has_no_sign_out_page(kafka_site, tmp_path, enter):
    options = {"conformIdTokenClaims": False, "features": {"rpInitiatedLogout": {"enabled": False}}}
    named = {"NORMSTREAM_OIDC_NAME_CLAIM": "upn"}
    with deployed(kafka_site.where, tmp_path, options=options, **named) as consoles:
        with kafka_site.for_one_test() as site:
            held = site.call("refund", {"amount": 700})
            page = enter(f"{consoles.url}#/inbox?id={held.approval}", "ann")
            page.get_by_role("button", name="Deny", exact=True).click()
            assert site.gate.wait(held).reason == "denied by ann"
        token = token_in(page)
        page.route("**/session/end", lambda route: route.abort())
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#error")).to_contain_text("sign-out is not confirmed")
        assert consoles.statuses(token) == {200}
        with page.expect_response(re.compile("session/end")):
            page.unroute("**/session/end")
        assert consoles.statuses(token) == {401}
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("[name=password]")).to_be_visible()  # though it remembers ann


def test_a_session_ends_with_its_time_and_a_provider_that_is_down_is_named(site, tmp_path, enter):
    with deployed(site.where, tmp_path, 1, NORMSTREAM_SESSION_LASTS="2s") as consoles:
        page = enter(consoles.url, "ann")
        expect(page.locator(".problem")).to_contain_text("Your session has expired")
        consoles.provider.stop()
        consoles.stop()
        consoles.start()
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator(".problem")).to_contain_text(f"{consoles.issuer} can't be used")
