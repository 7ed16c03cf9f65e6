import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from normstream import Event, Gate, Operator
from tests.support.cluster import Workers
from tests.support.console import Console
from tests.support.tools import require
from tests.support.topics import eventually

POLICY = Path(__file__).with_name("policy.yaml")


class Site:
    """A log with a console on it. `conversation` is new for each test."""

    def __init__(self, where, console, gate, operator):
        self.where, self.console, self.gate, self.operator = where, console, gate, operator
        self.conversation = None

    def check(self, **fields):
        fields = {"conversation": self.conversation, "agent": "support", **fields}
        return self.gate.check(Event(**fields))

    def call(self, tool, args=None, **fields):
        return self.check(kind="tool_call", tool=tool, args=args, **fields)

    def caught_up(self, decision):
        """Waits until the console has read this decision."""
        about = {"conversation": decision.conversation}
        eventually(
            lambda: any(
                step["event"] == decision.event
                for step in self.console.get("decisions", **about)["decisions"]
            )
        )

    @contextmanager
    def for_one_test(self):
        self.conversation = f"talk-{uuid.uuid4().hex[:8]}"
        yield self
        for approval in self.operator.approvals():
            self.operator.deny(approval.id, by="ann")


@contextmanager
def open_site(where, key=None):
    with (
        Console(where, env={"NORMSTREAM_KEY": key}) as console,
        Gate(**where) as gate,
        Operator(**where, key=key) as operator,
    ):
        yield Site(where, console, gate, operator)


@pytest.fixture(scope="session")
def embedded_site(tmp_path_factory):
    Gate(POLICY, log=(log := tmp_path_factory.mktemp("console") / "log.db")).close()
    with open_site({"log": log}) as site:
        yield site


@pytest.fixture(scope="module")
def kafka_site(kafka):
    prefix = f"console-{uuid.uuid4().hex}"
    with (
        Workers(kafka, prefix, POLICY, partitions=2, session=30) as workers,
        open_site({"kafka": kafka, "prefix": prefix}, workers.key) as site,
    ):
        yield site


@pytest.fixture
def site(request, embedded_site):
    """On the embedded log, unless the test is parametrized with "kafka"."""
    on_kafka = getattr(request, "param", None) == "kafka"
    with (
        request.getfixturevalue("kafka_site") if on_kafka else embedded_site
    ).for_one_test() as it:
        yield it


# For one module only: Playwright keeps an event loop running, which async tests can't share.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=require("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )


@pytest.fixture
def visit(browser):
    """Opens a link in a browser of its own, then a view. Any error in the page fails the test."""
    contexts, errors = [], []

    def open_page(link, view=None, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "console", lambda line: "Content Security" in line.text and errors.append(line.text)
        )
        page.goto(link)
        if view:
            page.get_by_role("button", name="Sign out").wait_for()
            page.goto(f"{link.partition('#')[0]}#/{view}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
