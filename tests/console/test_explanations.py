"""In Chromium: why something was stopped, what enforcing would do, and what is really halted."""

import re

import pytest
from playwright.sync_api import expect

from normstream import Event, Gate
from normstream.cli.demo.scenes import _QUARREL
from tests.console.conftest import open_site
from tests.support.processes import run_normstream

TRIAL = {"name": "few-lookups", "use": "limit", "tool": "look", "max": 2, "then": "halt"}
CAP = {"name": "cap", "use": "limit", "tool": "refund", "sum": "args.amount", "max": 1000}
COUNTED = {"use": "limit", "max": 0}
POLICY = {
    "normstream": 1,
    "default": "allow",
    "agents": {name: {"coalition": name[:-1]} for name in ("red1", "red2", "blue1", "blue2")},
    "norms": [
        CAP | {"per": ["args.customer"], "window": "24h"},
        TRIAL | {"mode": "observe"},
        *(COUNTED | {"name": f"w{n}", "tool": ["pay", "nag"], "then": "warn"} for n in range(13)),
        COUNTED | {"name": "no-paying", "tool": "pay"},
        COUNTED | {"name": "trial-warning", "tool": "nag", "then": "warn", "mode": "observe"},
        {"name": "quarrels", "use": "conflict", "agent": ["planner", "reviewer"]},
        {"name": "favours", "use": "coalition", "agent": "red*"},
        {"name": "contacts", "use": "pattern", "tool": "post", "sets": "email", "then": "mask"},
    ],
}


@pytest.fixture(scope="module")
def own_site(tmp_path_factory):
    Gate(POLICY, log=(log := tmp_path_factory.mktemp("explained") / "log.db")).close()
    with open_site({"log": log}) as site:
        yield site


@pytest.fixture
def site(own_site):
    with own_site.for_one_test() as it:
        yield it


def show(page, view):
    page.evaluate("view => location.hash = `#/${view}`", view)


def test_a_shared_limit_and_its_budget_lead_to_the_other_conversations(site, visit):
    for ticket in ("t1", "t2", "t3"):
        site.check(conversation=ticket, id=f"e{ticket[1]}", kind="message", content="Hello")
        args = {"customer": "cus_9", "amount": 400}
        last = site.call("refund", args, conversation=ticket, id="e3" if ticket != "t3" else "e4")
    site.caught_up(last)
    page = visit(site.console.links[None], "conversation?id=t3")
    cited = page.locator(".step.block .citations li")
    expect(cited).to_have_text([re.compile(f"calls refund in {t}.*400") for t in ("t1", "t2")])
    assert page.locator(".step.evidence").count() == 0  # its greeting has the refunds' id
    cited.first.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("t1")
    expect(page.locator(".step:focus")).to_contain_text("amount: 400")
    show(page, "overview")
    links = page.get_by_role("region", name="Fullest budgets").get_by_role("link")
    expect(links).to_have_text(["t2", "t1"])


def test_observe_mode_counts_what_enforcing_blocks(site, visit):
    events = [
        Event(conversation=f"trial-{number}", kind="tool_call", agent="support", tool=tool)
        for number in range(3)
        for tool in ("nag", *["look"] * (number + 2), "other", "nag")
    ]
    with Gate({**POLICY, "norms": [TRIAL]}, log=None) as enforcing:
        blocked = sum(not enforcing.check(event) for event in events)
    site.caught_up([site.gate.check(event) for event in events][-1])
    page = visit(site.console.links[None], "overview")
    card = page.get_by_role("region", name="What observe mode")
    expect(card).to_contain_text(f"would have blocked {blocked} events")
    assert blocked == 7
    in_force = page.get_by_role("region", name="Policy in force")
    expect(in_force).to_contain_text("Only observedfew-lookups, trial-warning")
    busiest = page.get_by_role("region", name="Busiest rules")
    expect(busiest.get_by_role("link", name=re.compile(r"^w\d+$"))).to_have_count(13)
    card.get_by_role("link", name="See them").click()
    expect(page.get_by_role("list", name="Decisions").get_by_role("link")).to_have_count(blocked)


def test_figures_say_when_the_console_has_read_less_than_the_period(visit, tmp_path, monkeypatch):
    with Gate(POLICY, log=(log := tmp_path / "log.db")) as gate:
        for tool in ["look"] * 3:
            gate.check(Event(conversation="early", kind="tool_call", agent="support", tool=tool))
        for number in range(20):
            gate.check(Event(conversation=f"c{number}", kind="message", agent="support"))
    # A console that starts from the last 10 offsets stands for one on a long log.
    (tmp_path / "sitecustomize.py").write_text(
        "from normstream.console.decision_feed import DecisionFeed\n"
        "DecisionFeed.__init__.__defaults__ = (10, None)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with open_site({"log": log}) as late:
        page = visit(late.console.links[None], "overview?span=86400")
        expect(page.get_by_text("These figures are complete only since")).to_be_visible()
        expect(page.get_by_role("region", name="What observe")).to_contain_text("Nothing since")


def test_a_block_is_not_lost_among_warnings(site, visit):
    site.caught_up(site.call("pay"))
    page = visit(site.console.links[None], f"decisions?conversation={site.conversation}")
    row = page.get_by_role("list", name="Decisions").get_by_role("link")
    expect(row.locator(".finding").first).to_contain_text("block no-paying")
    expect(row).to_contain_text("and 11 more findings")
    row.click()
    expect(page.locator(".objection").first).to_contain_text("no-paying")
    show(page, f"conversations?conversation={site.conversation}")
    expect(page.locator(".tags .badge").first).to_have_text("no-paying")


def test_a_quarrels_turns_a_coalitions_members_and_a_mask(site, visit):
    for agent, words in _QUARREL:
        to = "reviewer" if agent == "planner" else "planner"
        site.check(kind="message", agent=agent, to=to, content=words)
    for to, words in [("red2", "I agree with it"), ("blue1", "I disagree with it")] * 4:
        site.check(kind="message", agent="red1", to=to, content=words)
    site.caught_up(site.call("post", {"text": "Write to ann@example.com"}, maskable=True))
    page = visit(site.console.links[None], f"conversation?id={site.conversation}")
    steps = page.locator(".step")
    quarrel = steps.filter(has_text="escalate quarrels").first
    expect(quarrel.locator(".involved a")).to_have_text(["planner", "reviewer"])
    expect(quarrel.locator(".citations .excerpt")).to_have_text([said for _, said in _QUARREL[1:4]])
    members = steps.filter(has_text="warn favours").first.locator(".involved a")
    expect(members).to_have_text(["red1", "red2"])
    expect(steps.last.locator("mark.masked")).to_have_text("[email]")
    show(page, "decisions?verdict=masked")
    expect(page.locator(".decisions li")).to_have_text([re.compile(r"\[email\].*masked contacts")])


def test_a_halt_stops_whom_it_names_or_says_that_it_matches_nobody(site, visit):
    site.caught_up(site.call("read", agent="billing"))
    page = visit(site.console.links["ann"], "overview")
    page.get_by_role("button", name="Halt an agent").click()
    page.get_by_label("The agent's name").fill("biling")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("did you mean billing?")
    assert site.operator.halts() == []
    page.get_by_label("The agent's name").fill("Bill*")
    page.keyboard.press("Enter")
    expect(page.locator(".halted")).to_contain_text("Halted: the agent Bill*")
    assert not site.call("read", agent="billing")
    site.operator.resume(agent="Bill*")
    typo = run_normstream("halt", "--agent", "biling", "--log", site.where["log"])
    assert "did you mean billing?" in typo.stderr
    expect(page.locator(".halted")).to_contain_text("Halt ordered for the agent bilingNo recent")
    site.operator.resume(agent="biling")


def test_halts_and_resumes_are_on_every_page_with_who_when_and_why(site, visit):
    resumed, halted = (f"{site.conversation}-{name}" for name in ("resumed", "halted"))
    site.operator.halt(resumed, by="ann")
    site.call("read", conversation=resumed)
    site.operator.resume(resumed, note="false alarm", by="bo")
    site.caught_up(site.call("read", conversation=halted))
    site.operator.halt(halted, note="looks like fraud", by="ann")
    site.operator.halt(halted, note="me too", by="bo")
    page = visit(site.console.links[None])
    clock = r"\d\d:\d\d:\d\d"
    for view in ("inbox", "decisions", f"conversation?id={halted}", "overview", "conversations"):
        show(page, view)
        orders = f"{clock} by ann: looks like fraud{clock} by bo: me too"
        expect(page.locator(".halted")).to_have_text([re.compile(orders)])
        expect(page.locator(".resumed", has_text=resumed)).to_contain_text("by bo: false alarm")
    tags = {
        name: page.locator(".rows a", has_text=name).locator(".tags") for name in (resumed, halted)
    }
    expect(tags[halted]).to_have_text("halted")
    expect(tags[resumed]).to_have_text("1 blocked")
    site.operator.resume(halted)


def test_gates_that_only_observe_are_not_called_enforcing_or_halted(site, visit):
    site.operator.halt(by="ann")
    with Gate(**site.where, mode="observe") as gate:
        ran = gate.check(Event(conversation="free", kind="tool_call", agent="scout", tool="read"))
    site.caught_up(ran)
    page = visit(site.console.links[None], "overview")
    expect(page.locator(".halted")).to_contain_text(
        "Halt ordered for everythingThis does not stop scout"
    )
    mode = page.get_by_role("region", name="Policy in force")
    expect(mode).to_contain_text("observe at the gates of scout")
    site.operator.resume()
