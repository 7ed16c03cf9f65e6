import pytest

from normstream.audit import backtest
from normstream.sinks.archive.reader import Archive
from tests.support.archives import REFUNDS, policy

LOWER = policy(norms=[REFUNDS["norms"][0] | {"max": 100}])


@pytest.mark.parametrize("redacts", [[False], [False, True], [True, False]])
def test_a_reason_hides_a_secret_from_any_part_that_was_archived_in_clear(open_log, redacts):
    log = open_log()
    for redact in redacts:
        log.call("login", {"password": "heron-plinth-42"})
        log.write(redact=redact)
    log.refund(300, "heron-plinth-42")
    (change,) = backtest(LOWER, log.write()).changes
    assert "[password" in change.examples[0].reason and "heron" not in change.examples[0].reason


def test_an_archive_says_that_it_is_redacted(open_log):
    log = open_log()
    log.say("hello")
    assert Archive(log.write()).is_redacted
