"""Named lists, from a policy's file to a verdict, on the embedded host."""

import json

import jsonschema
import pytest
import yaml

from normstream import Blocked, Gate, Held, Operator, PolicyError
from normstream.engine.engine import Engine
from normstream.engine.io import LogEntry
from normstream.evaluators.norms.flow.allow_list import _phrase
from normstream.evaluators.norms.flow.tokens import tokens
from normstream.evaluators.policy_schema import policy_schema
from normstream.schemas.records import ListPart, ListVersion, Probe, SetLists, Tick
from normstream.schemas.wire import encode_record
from normstream.streams import list_source
from normstream.streams.embedded import retention
from normstream.streams.embedded.sqlite_log import opened
from normstream.testing import Scenario
from tests.support.lists import POLICY, pay, payable, with_payees
from tests.support.policy_files import problems, run, write

FLOW = """
normstream: 1
default: allow
lists: {payees: payees.txt}
norms:
  - {name: known, use: flow, sinks: {pay: [to]}, allow: [inline@x.com, {list: payees}]}
"""
ALL = ("ann", "bob", "cy")


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(list_source, "PART_LENGTH", 2)


def reopened(policy):
    with Gate(policy) as gate:
        return payable(gate, *ALL)


@pytest.mark.parametrize("test", ["in", "not_in"])
@pytest.mark.parametrize(
    ("value", "listed"),
    [
        *[("ann", True), (1042, True), (1042.0, True), ("Ann", False), ("an", False)],
        *[
            ("ann\nbob", False),
            ("", False),
            (1.5, None),
            (True, None),
            (["ann"], None),
            (None, None),
        ],
    ],
)
def test_membership_and_what_cannot_be_told(tmp_path, test, value, listed):
    policy = with_payees(tmp_path, "ann", "bob", "1042", policy=POLICY.replace("not_in", test))
    with Scenario(policy) as scenario:
        decision = scenario.call("a", "pay", {"to": value})
    assert decision.allowed == (listed is (test == "not_in"))
    assert "bob" not in decision.reason


@pytest.mark.parametrize(
    ("test", "listed", "unlisted"),
    [
        ("{not_in: {list: payees}, ignore_case: true}", ["KIM", "zOË"], ["\u212aim", "zoe"]),
        (
            "{url: {host: {not_in: {list: payees}}}}",
            ["https://shop.COM/", "https://bücher.de/"],
            ["https://a.shop.com/"],
        ),
        (
            "{url: {not: {domain: {list: payees}}}}",
            ["https://shop.com/", "https://a.b.shop.com./", "http://xn--bcher-kva.de"],
            ["https://myshop.com/", "https://shop.com.evil.org/", "http://9.9.3.4", "file:///x"],
        ),
    ],
)
def test_lists_without_case_and_of_hosts(tmp_path, test, listed, unlisted):
    policy = POLICY.replace("{not_in: {list: payees}}", test)
    entries = ("Kim", "Zoë", "Shop.com", "Bücher.de", "3.4")
    with Scenario(with_payees(tmp_path, *entries, policy=policy)) as scenario:
        assert payable(scenario, *listed, *unlisted) == listed
    jsonschema.validate(yaml.safe_load(policy), policy_schema())


def test_a_deny_list_of_hosts_with_an_unclear_entry_fails_closed(tmp_path):
    policy = POLICY.replace("{not_in: {list: payees}}", "{url: {domain: {list: payees}}}")
    with Scenario(with_payees(tmp_path, "Evil.com", policy=policy)) as scenario:
        assert payable(scenario, "https://a.evil.com", "https://good.com") == ["https://good.com"]
        scenario.operator.replace_list("payees", ["*.evil.com"])
        assert "not a host" in scenario.check(pay("https://a.evil.com")).reason


def test_a_masked_event_is_judged_with_the_list(tmp_path):
    masks = POLICY + "norms: [{name: cards, use: pattern, sets: [card], then: mask}]"
    with Scenario(with_payees(tmp_path, "ann", policy=masks)) as scenario:
        decision = scenario.call(
            "a", "pay", {"to": "ann", "note": "4111 1111 1111 1111"}, maskable=True
        )
    assert (decision.verdict, [each.action for each in decision.findings]) == ("allow", ["mask"])


def test_a_restart_loads_a_changed_file_and_undoes_no_replacement(tmp_path):
    policy = with_payees(tmp_path, "ann")
    with Gate(policy) as gate, Operator(log=gate._host.path) as operator:
        before = gate.check(pay("ann")).policy
        assert operator.replace_list("payees", ["bob"]).entries == 1
        assert (payable(gate, *ALL), gate.check(pay("ann")).policy) == (["bob"], before)
    assert reopened(policy) == ["bob"]
    write(tmp_path, b"ann\r\n", "payees.txt")  # saved again, with the same entries
    write(tmp_path, POLICY + "version: later\n")
    assert reopened(policy) == ["bob"]
    with_payees(tmp_path, "cy")
    assert reopened(policy) == ["cy"]
    with_payees(tmp_path, "ann")
    assert reopened(policy) == ["ann"]


def test_publishing_loads_only_a_changed_file_and_a_rollback_none(tmp_path):
    policy = with_payees(tmp_path, "ann")
    with Gate(policy, log=None) as gate:
        operator = Operator(gate)
        operator.replace_list("payees", ["bob"])
        operator.publish(write(tmp_path, POLICY + "version: later\n"))
        assert payable(gate, *ALL) == ["bob"]
        for entry in ("bob", "ann", "cy"):
            write(tmp_path, entry, "payees.txt")
            operator.publish(policy)
            assert payable(gate, *ALL) == [entry]
        write(tmp_path, "ann", "payees.txt")
        operator.rollback()
        assert payable(gate, *ALL) == ["cy"]


def test_a_bad_file_is_refused_each_time_and_changes_nothing(tmp_path):
    policy = with_payees(tmp_path, "ann")
    with Gate(policy) as gate:
        for _ in range(2):
            with pytest.raises(PolicyError, match="has no entries"):
                Gate(with_payees(tmp_path))
        with pytest.raises(PolicyError, match="cannot be read"):
            Operator(gate).replace_list("payees", tmp_path / "nothing.txt")
        with pytest.raises(PolicyError, match="did you mean 'payees'"):
            Operator(gate).replace_list("payee", ["bob"])
        assert payable(gate, *ALL) == ["ann"]
    may_be_empty = POLICY.replace("payees.txt", "{file: payees.txt, allow_empty: true}")
    assert reopened(write(tmp_path, may_be_empty)) == []


@pytest.mark.parametrize("policy", [POLICY, POLICY.replace("not_in", "in"), FLOW])
def test_a_missing_or_incomplete_list_fails_closed(tmp_path, policy):
    with Gate(write(tmp_path, policy.replace("payees.txt", "{}")), log=None) as gate:
        assert "the list 'payees' is not loaded" in gate.check(pay("ann")).reason
        Operator(gate).replace_list("payees", ["ann"])
        assert len(payable(gate, "ann", "bob")) == 1
        half = ListPart(name="payees", digest="half", number=0, entries=["bob"])
        before = payable(gate, "ann", "bob")
        gate._host.add_list_part(half)
        assert payable(gate, "ann", "bob") == before
        forged = half.model_copy(update={"number": 1})
        assert gate._host.send(forged, encode_record(forged)).refused
        version = ListVersion(name="payees", digest="half", parts=2, entries=2)
        gate._host.control(SetLists(lists=[version]), "olga")
        assert payable(gate, "ann", "bob") == []
        assert not Operator(gate).lists()["payees"].loaded


def test_a_list_outlives_pruning_and_the_horizon(tmp_path):
    policy = with_payees(tmp_path, "ann", "bob")
    with Gate(policy) as gate:
        log = gate._host.path
        payable(gate, "ann")
    with opened(log) as file:
        assert retention.prune(file, -60) > 2
    with Gate(log=log) as gate:
        assert payable(gate, *ALL) == ["ann", "bob"]
    with Scenario(policy) as scenario:
        scenario._host.add_list_part(ListPart(name="payees", digest="x", number=0, entries=["cy"]))
        for _ in range(30):
            scenario.advance("1d")
            assert payable(scenario, *ALL) == ["ann", "bob"]
        assert "x/0" not in scenario._host._runner.engine._state.lists.parts.values


def test_engines_share_a_list_but_not_their_progress(tmp_path):
    with Gate(with_payees(tmp_path, "ann", "bob"), log=None) as gate:
        rows = gate._host._runner.engine.rows(whole=True)
    one, two = Engine(0, rows), Engine(1, rows)
    assert one.lists["payees"] is two.lists["payees"]
    texts = [[part.text for _, part in e._state.lists.parts.items()] for e in (one, two)]
    assert [a is b for a, b in zip(*texts, strict=True)] == [True, True]
    behind = Engine(2, [row for row in rows if not row[0].endswith("/1")])
    behind.apply(LogEntry(99, one.now, Tick(), b""))
    assert "payees" not in behind.lists


@pytest.mark.parametrize(("entries", "runs"), [(["bob"], False), (["ann", "bob"], True)])
@pytest.mark.parametrize("policy", [POLICY, FLOW])
def test_an_approved_call_that_has_not_run_is_decided_again(tmp_path, policy, entries, runs):
    plain = yaml.safe_load(policy)
    plain["rules"] = [*plain.get("rules", ()), {"name": "ask", "tool": "pay", "then": "approve"}]
    with Gate(with_payees(tmp_path, "ann", policy=json.dumps(plain)), log=None) as gate:
        operator, call = Operator(gate, name="olga"), pay("ann", id="p1")
        with pytest.raises(Held) as held:
            gate.admit(call, wait=False)
        operator.approve(held.value.decision.approval)
        operator.replace_list("payees", entries)
        if runs:
            assert gate.admit(call, wait=False).allowed
        else:
            with pytest.raises(Blocked):
                gate.admit(call, wait=False)


def test_flow_reads_entries_as_it_reads_values_and_a_star_only_if_asked(tmp_path):
    entries = ("Ann@X.com", "DE89 3704 0044 0532 0130 00", "*@y.com", "()")
    values = ("ann@x.com", "DE89370400440532013000", "inline@x.com", "bob@y.com", "bob@x.com")
    with Scenario(with_payees(tmp_path, *entries, policy=FLOW)) as scenario:
        assert payable(scenario, *values) == list(values[:3])
    with Scenario(
        write(tmp_path, FLOW.replace("list: payees", "list: payees, wildcards: true"))
    ) as scenario:
        assert payable(scenario, *values) == list(values[:4])


@pytest.mark.parametrize(
    "entry",
    [
        "A1",
        "007",
        "cus_Ab9",
        "a-1",
        "A.b+c@X-y.co",
        "1.x.com",
        "..ab",
        "Ann Lee",
        "GB29 NWBK 6016 1331 9268 19",
    ],
)
def test_flows_shortcut_agrees_with_its_tokeniser(entry):
    assert _phrase(entry) == " ".join(tokens(entry))


def test_an_included_file_brings_its_list_and_names_must_be_known(tmp_path):
    with_payees(tmp_path / "team", "ann")
    main = "normstream: 1\ndefault: allow\ninclude: [team/policy.yaml]\n"
    assert reopened(write(tmp_path, main)) == ["ann"]
    (clash,) = problems(write(tmp_path, main + "lists: {payees: payees.txt}"))
    assert "a different list named 'payees'" in clash.message
    for policy, line in ((POLICY, 6), (FLOW, 5)):
        (typo,) = problems(write(tmp_path, policy.replace("list: payees", "list: payes")))
        assert (typo.line, typo.message) == (
            line,
            "no list is named 'payes'; did you mean 'payees'?",
        )


def test_the_commands_know_lists(tmp_path):
    policy = with_payees(tmp_path, "ann", "bob")
    assert "payees: 2 entries in payees.txt" in run("check", policy).output
    unused = write(tmp_path, POLICY.replace("lists:", "lists:\n  spare:"), "unused.yaml")
    assert "lists.spare: no rule or norm uses this list" in run("check", unused).output
    explained = run("explain", policy, '{"agent": "a", "tool": "pay", "args": {"to": "ann"}}')
    assert "no match: it applies when args.to is not on the list 'payees'" in explained.output
    steps = [
        {"call": "pay", "args": {"to": to}, "expect": e}
        for to, e in [("ann", "allow"), ("cy", "block")]
    ]
    cases = write(tmp_path, json.dumps({"cases": [{"name": "n", "steps": steps}]}), "cases.json")
    assert run("test", cases).exit_code == 0
    for lists, status in [({"payees": ["ann"]}, 0), ({"payees": ["cy"]}, 1), ({"x": ["a"]}, 2)]:
        own = json.dumps({"cases": [{"name": "n", "lists": lists, "steps": steps}]})
        assert run("test", write(tmp_path, own, "own.json")).exit_code == status
    events = "\n".join(pay(to).model_dump_json(exclude_none=True) for to in ("ann", "cy"))
    replayed = run("replay", "--json", policy, write(tmp_path, events, "events.jsonl"))
    assert [json.loads(line)["verdict"] for line in replayed.stdout.splitlines()] == [
        "allow",
        "block",
    ]
    for written in (POLICY, FLOW):
        jsonschema.validate(yaml.safe_load(written), policy_schema())
    (tmp_path / "payees.txt").unlink()
    assert run("check", policy).exit_code == 2


def test_a_hook_learns_which_name_of_a_tool_is_listed(tmp_path):
    by_tool = POLICY.replace("tool: pay, when: {args.to: {not_in", "when: {tool: {in")
    with Gate(with_payees(tmp_path, "crm.drop", policy=by_tool), log=None) as gate:
        (status,) = gate._host.statuses(Probe(tool_names=["crm.drop", "crm__drop"]))
    assert status.tool_names == ["crm.drop"]


@pytest.mark.parametrize("written", ["Zoe\u0308", "acme "])
def test_a_deny_list_stops_a_value_as_its_file_spells_it(tmp_path, written):
    policy = with_payees(tmp_path, written, policy=POLICY.replace("not_in", "in"))
    with Scenario(policy) as scenario:
        assert not scenario.call("a", "pay", {"to": written}).allowed
        assert scenario.call("a", "pay", {"to": "Zoe"}).allowed
