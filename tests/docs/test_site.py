"""The site builds, works in a browser with no outside host, and refuses a page that is left out."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

import normstream
from normstream import audit, testing
from tests.support.processes import Process, free_port, port_is_free
from tests.support.shared import ROOT
from tests.support.tools import require

pytestmark = pytest.mark.programs


def build(folder, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = build(ROOT, folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def site(built):
    port = free_port()
    with Process(sys.executable, "-m", "http.server", port, "-b", "127.0.0.1", cwd=built) as server:
        server.wait_until(lambda: not port_is_free(port), "listening")
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def page(site):
    """Fails the test if the page asks another host for anything, or for a file that is missing."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        opened, asked, missing = browser.new_page(base_url=site), [], []
        opened.on("request", lambda request: asked.append(request.url))
        opened.on("response", lambda reply: reply.status >= 400 and missing.append(reply.url))
        yield opened
    assert [url for url in asked if not url.startswith(site)] + missing == []


def test_search_finds_a_setting(page):
    page.goto("/")
    page.get_by_role("textbox", name="Search").press_sequentially("max_fan_out", delay=50)
    page.locator(".md-search-result__link", has_text="delegation").first.click()
    expect(page.locator("article.md-content__inner h1")).to_contain_text("delegation")


def test_a_link_to_a_file_outside_the_docs_shows_that_file(page):
    page.goto("/tutorial/")
    page.get_by_role("link", name="agent.py").click()
    expect(page.locator("article.md-content__inner")).to_contain_text("def answer_tickets(")


def test_the_reference_has_every_public_name(built):
    html = "".join(each.read_text() for each in built.glob("api/*/index.html"))
    modules = (normstream, audit, testing)
    public = [f"{module.__name__}.{name}" for module in modules for name in module.__all__]
    assert [name for name in public if f'<h2 id="{name}"' not in html] == []


def test_a_page_that_the_navigation_lacks_fails_the_build(tmp_path):
    settings = f"INHERIT: {ROOT / 'mkdocs.yml'}\nnav: [index.md]\nhooks: []\n"
    (tmp_path / "mkdocs.yml").write_text(settings)
    (tmp_path / "docs").mkdir()
    for name in ("index", "stray"):
        (tmp_path / f"docs/{name}.md").write_text(f"# {name}\n")
    done = build(tmp_path, tmp_path / "site")
    assert "Aborted with 1 warnings" in done.stdout + done.stderr
    assert 'not included in the "nav" configuration:\n  - stray.md' in done.stderr
    assert done.returncode != 0
