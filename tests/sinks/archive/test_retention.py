import json
from urllib.parse import quote

import pytest
from click.testing import CliRunner

from normstream.audit import backtest, report, search, verify
from normstream.cli import main
from normstream.sinks.archive.errors import ArchiveError
from normstream.sinks.archive.retention import Retention
from normstream.sinks.archive.stores import FolderStore
from tests.support.archives import DAY, REFUNDS, START, all_text, data_files, policy, rows

CAP = REFUNDS["norms"][0]


@pytest.fixture
def log(open_log):
    log = open_log()
    held = log.refund(600, "cus_9", conversation="theirs", tenant="acme")
    log.say("I am Zebedee, on +14155550123", conversation="theirs", tenant="acme")
    log.write()
    log.operator.approve(held.approval, note="Zebedee called")
    log.refund(5, "cus_90", conversation="others")
    log.write()
    return log


@pytest.mark.parametrize(
    "whose",
    [
        ("--conversation", "theirs"),
        ("--tenant", "acme"),
        ("--containing", "CUS_9"),
        ("--containing", "+14155550123"),
    ],
)
def test_erasing_takes_one_customers_records_and_verify_lists_it(log, whose):
    erase = ["archive", "erase", str(log.archive), "--log", str(log.path), *whose]
    before = rows(log.archive)
    assert "would erase 10 records of 1 conversation" in CliRunner().invoke(main, erase).output
    assert rows(log.archive) == before
    CliRunner().invoke(main, [*erase, "--yes", "--by", "dana", "--note", "request 7"])
    text = all_text(log.archive)
    assert not any(word in text for word in ("Zebedee", "theirs", "acme", 'cus_9\\"', "[phone"))
    assert "cus_90" in text and len(rows(log.archive)) == len(before)
    checked = verify(log.archive)
    assert checked
    assert checked.operations[0].endswith("dana erased 10 records (request 7)")
    log.say("life goes on")
    assert verify(log.write())


def test_an_erased_file_that_is_put_back_is_a_fault(log):
    file = data_files(log.archive, "events")[0]
    data = file.read_bytes()
    Retention(log.target, log.archive).erase("dana", conversations=["theirs"])
    file.write_bytes(data)
    assert [fault.partition(": ")[2] for fault in verify(log.archive).faults] == [
        "link 3 removed this file, and it is back"
    ]


def test_an_interrupted_erasure_is_not_passed_and_the_archiver_finishes_it(log, monkeypatch):
    retention = Retention(log.target, log.archive)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(FolderStore, "delete", lambda *_: 1 / 0)
        retention.erase("dana", conversations=["theirs"])
    assert "not deleted yet" in verify(log.archive).unchecked[0]
    assert verify(log.write())
    assert "Zebedee" not in all_text(log.archive)


def test_only_the_logs_key_can_erase(log, open_log):
    with pytest.raises(ArchiveError, match="another log"):
        Retention(open_log().target, log.archive)


def test_after_an_erasure_a_shared_limit_is_unknown_for_its_window(open_log):
    log = open_log()
    log.refund(500, conversation="gone"), log.refund(400, conversation="b")
    assert log.refund(200, conversation="b").verdict == "block"
    log.now += 2 * DAY
    log.refund(500, conversation="later"), log.refund(500, conversation="later")
    Retention(log.target, log.write()).erase("dana", conversations=["gone"])
    same = backtest(REFUNDS, log.archive)
    assert (same.same, same.changed, same.unknown) == (4, 0, 0)
    lower = backtest(policy(norms=[CAP | {"max": 900}]), log.archive)
    assert (lower.same, lower.changed, lower.unknown) == (1, 1, 2)


def test_expiring_drops_old_files_and_what_is_left_is_still_audited(open_log, tmp_path):
    twice = {"name": "twice", "use": "limit", "max": 2}
    in_force = policy(norms=[twice])
    log = open_log(in_force)
    log.call(), (last := log.call())
    log.operator.halt(agent="bob")
    log.now = START + 0.7 * DAY
    log.result(last)
    assert log.call().verdict == log.say("hi", agent="bob").verdict == "block"
    log.now += 30 * DAY
    log.call(conversation="new"), log.call(conversation="new")
    expire = ["archive", "expire", str(log.write()), "--log", str(log.path), "--yes", "--by", "al"]
    done = CliRunner().invoke(main, [*expire, "--before", "2026-01-02"])
    assert done.output == "Expired 6 records in 2 files.\n"
    assert not list(log.archive.glob("data/*/date=2026-01-01/*"))
    checked = verify(log.archive)
    assert checked and "al expired 6 records (before 2026-01-02" in checked.operations[0]
    same = backtest(in_force, log.archive)
    assert (same.same, same.changed, same.unknown) == (5, 0, 0)
    once = backtest(policy(norms=[twice | {"max": 1}]), log.archive)
    assert [change.examples[0].conversation for change in once.changes] == ["new"]
    assert [(change.rule, change.was) for change in once.unknowns] == [("twice", "block")]
    assert "ran_with_no_decision" not in report(log.archive, tmp_path / "report").calls


def erase(log, *whose):
    where = [str(log.write()), "--log", str(log.path), "--yes", "--by", "dana"]
    return CliRunner().invoke(main, ["archive", "erase", *where, *whose])


@pytest.mark.parametrize(
    ("written", "sought"),
    [
        (json.dumps({"name": "José García"}), "José García"),
        (json.dumps({"body": json.dumps(["JOSÉ\nGARCÍA"])}), "josé garcía"),
        (f"https://crm/?q={quote('José García')}", "José García"),
        ("name=Jos%C3%A9+Garc%C3%ADa", "José García"),
        ("<b>Jos&eacute;&nbsp;Garc&#237;a</b>", "José García"),
        ("Jose\u0301 Garci\u0301a".encode(), "José García"),
        ("to=ann%40x.com", "ann@x.com"),
        ("客户张伟的订单", "张伟"),
        ("Pay DE89 3704 0044 0532 0130 00 now", "de89370400440532013000"),
        ("account 1234-5678-9012", "1234 5678 9012"),
    ],
)
def test_erase_and_search_find_a_value_however_it_is_written(open_log, written, sought):
    log = open_log()
    log.result(log.call("crm.get", {"id": "theirs"}), written)
    log.say("José Garcías is second, at joann@x.com", conversation="other")
    found = search(log.write(), text=sought, keyring=log.target.keyring())
    assert [hit.kind for hit in found] == ["tool_result"]
    assert erase(log, "--containing", sought).exit_code == 0
    assert "theirs" not in all_text(log.archive) and "second" in all_text(log.archive)


def test_search_follows_a_path_into_json_in_a_string(open_log):
    log = open_log()
    for tenant in ("acme", "bolt"):
        log.call("post", {"body": json.dumps({"who": quote("José")})}, tenant=tenant)
    found = search(log.write(), args={"body.who": "José"}, tenant="bolt")
    assert [hit.record["tenant"] for hit in found] == ["bolt"]


def test_erasing_from_the_default_conversation_leaves_other_customers(open_log):
    log = open_log()
    for customer in ("cus_1", "cus_9", "cus_2"):
        held = log.refund(600, customer, conversation="default")
        log.operator.approve(held.approval, note=f"note of{customer}")
        log.result(held, f"result of{customer}")
        asked = log.call("find", {"hint": f"hint of{customer}"}, conversation="default")
        log.result(asked, {"customer": customer})
    before = rows(log.write())
    assert erase(log, "--containing", "cus_9").exit_code == 0
    text = all_text(log.archive)
    assert "cus_9" not in text
    assert all(f"{what} ofcus_{n}" in text for what in ("note", "result", "hint") for n in (1, 2))
    erased = [row for row in rows(log.archive) if row["kind"] == "erased"]
    assert len(erased) == (len(before) - 1) // 3 and verify(log.archive)


@pytest.mark.parametrize(
    "whose",
    [
        ("--containing", "Zebedee"),
        ("--tenant", "acme"),
        ("--tenant", "acme", "--conversation", "c"),
        ("--tenant", "acme", "--containing", "cus_9"),
    ],
)
def test_erasing_leaves_another_tenants_conversation_with_the_same_id(open_log, whose):
    log = open_log()
    for tenant, name in (("acme", "Zebedee"), ("bolt", "Yolanda"), (None, "Xavier")):
        log.result(log.refund(5, "cus_9", tenant=tenant), name, tenant=tenant)
    others = [row for row in rows(log.write()) if row["tenant"] != "acme" and row["conversation"]]
    assert erase(log, *whose).exit_code == 0
    assert "Zebedee" not in all_text(log.archive) and "acme" not in all_text(log.archive)
    assert [row for row in rows(log.archive) if row["conversation"]] == others


def test_an_id_that_several_tenants_have_is_not_erased_on_a_guess(open_log):
    log = open_log()
    log.say("Zebedee", tenant="acme"), log.say("Xavier")
    refused = erase(log, "--conversation", "c")
    assert refused.exit_code == 2 and "say whose with --tenant: '', 'acme'" in refused.output
    assert erase(log, "--conversation", "c", "--tenant", "").exit_code == 0
    assert "Zebedee" in all_text(log.archive) and "Xavier" not in all_text(log.archive)


@pytest.mark.parametrize("flag", ["--containing", "--conversation", "--tenant"])
def test_an_erasure_that_finds_nothing_fails(log, flag):
    before = rows(log.archive)
    done = erase(log, flag, "agent")
    assert done.exit_code == 1 and done.output.startswith("Nothing erased for 'agent'")
    assert rows(log.archive) == before and not verify(log.archive).operations


def test_one_value_that_is_missing_is_named_though_another_is_erased(log):
    done = erase(log, "--containing", "Zebedee", "--containing", "Yolanda")
    assert done.exit_code == 1 and "Erased 10 records" in done.output and "Yolanda" in done.output


@pytest.mark.parametrize("whose", [{"conversations": ["zebedee"]}, {"containing": ["zebedee"]}])
def test_another_conversation_is_kept_and_no_longer_cites_an_erased_one(open_log, whose):
    log = open_log()
    log.refund(400, conversation="zebedee", id="zebedee/1")
    log.write()
    kept = log.refund(400, conversation="second")
    log.refund(400, conversation="third")
    removed = Retention(log.target, log.write()).erase("dana", **whose)
    assert (removed.conversations, "zebedee" in all_text(log.archive)) == (1, False)
    [blocked] = (row for row in rows(log.archive) if row["verdict"] == "block")
    [finding] = blocked["record"]["findings"]
    assert (finding["evidence"], finding["conversations"]) == (["", kept.event], ["", "second"])
    assert verify(log.archive)
    assert backtest(REFUNDS, log.archive)
