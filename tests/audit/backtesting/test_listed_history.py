import gzip

import pytest

from normstream.audit import backtest, verify
from normstream.sinks.archive.retention import Retention
from tests.support.archives import data_files
from tests.support.lists import POLICY, with_payees
from tests.support.policy_files import write

IBAN = "DE89370400440532013000"
RENAMED = POLICY.replace("name: unknown", "name: stranger")  # so that no recorded outcome is used


@pytest.fixture
def log(tmp_path, open_log):
    log = open_log(with_payees(tmp_path, "ann", IBAN))
    for entries in (["bob", IBAN], None):
        for to in ("ann", "bob"):
            log.call("pay", {"to": to}, conversation=f"c{log.now}")
        if entries:
            log.operator.replace_list("payees", entries)
    log.write()
    return log


def test_a_backtest_sees_the_list_of_each_moment(tmp_path, log):
    found = backtest(with_payees(tmp_path, "cy", policy=RENAMED), log.archive)
    assert (found.same, found.verdicts) == (4, {"allow": 2, "block": 2})
    assert verify(log.archive)


def test_a_list_that_is_new_comes_from_its_file(tmp_path, log):
    write(tmp_path, "ann", "others.txt")
    found = backtest(write(tmp_path, RENAMED.replace("payees", "others")), log.archive)
    assert (found.same, found.changed) == (2, 2)


def test_the_archive_holds_neither_an_account_nor_a_digest_to_guess_it_by(log):
    stored = b"".join(gzip.decompress(file.read_bytes()) for file in data_files(log.archive))
    assert b"[iban:" in stored
    for hidden in (IBAN, *log.operator.lists()["payees"].seen):
        assert hidden.encode() not in stored


def test_after_an_erasure_the_verdicts_that_needed_the_list_are_unknown(tmp_path, log):
    assert Retention(log.target, log.archive).erase("olga", containing=[IBAN]).records == 2
    found = backtest(write(tmp_path, RENAMED), log.archive)
    assert (found.unknown, found.changed) == (4, 0)


def test_an_entry_that_only_the_lists_name_hid_is_unknown(tmp_path, open_log):
    named = POLICY.replace("payees:", "ssn:").replace("list: payees", "list: ssn")
    log = open_log(with_payees(tmp_path, "078051120", policy=named))
    assert log.call("pay", {"to": "078051120"}).allowed
    found = backtest(write(tmp_path, named.replace("unknown", "stranger")), log.write())
    assert (found.unknown, found.changed) == (1, 0)
