import pytest

from normstream.audit import backtest, report, search
from tests.support.archives import policy

ASK = {"name": "ask", "tool": "pay", "then": "approve"}
GRANTING = policy(rules=[ASK | {"approval": {"grant": "call"}}])


@pytest.fixture(params=["shop", "GB29NWBK60161331926819"], ids=["plain", "redacted"])
def log(request, open_log):
    """One call is approved with a grant, two pass under it, and one is held after its end."""
    log, args = open_log(GRANTING), {"to": request.param}
    log.operator.approve(log.call("pay", args).approval, "weekly run", grant="call", lasts="1h")
    assert log.call("pay", args).allowed and log.call("pay", args).allowed
    log.operator.revoke(log.operator.grants()[0].id, by="bo")
    assert log.call("pay", args).verdict == "pending"
    log.write()
    return log


def moves(tested):
    return [(each.was, each.now, each.count) for each in (*tested.changes, *tested.unknowns)]


def test_a_backtest_follows_grants_as_far_as_its_policy_permits_them(log):
    assert moves(backtest(GRANTING, log.archive)) == []
    assert moves(backtest(policy(rules=[ASK]), log.archive)) == [("allow", "pending", 2)]


def test_the_report_lists_grants_and_counts_what_they_covered(log, tmp_path):
    made = report(log.archive, tmp_path / "out")
    assert made.approvals == {"ask": {"approved": 1, "granted": 2, "open": 1}}
    assert made.grants == {"made": 1, "revoked": 1}
    page = (tmp_path / "out" / "report.html").read_text()
    assert "granted the same call for 1h" in page and "weekly run" in page


def test_a_search_finds_the_calls_that_a_person_let_through(log):
    assert len(list(search(log.archive, approver="olga"))) == 3
    assert [hit.kind for hit in search(log.archive, approver="bo", kinds=["revoke"])] == ["revoke"]
