import pytest

from normstream.audit import backtest, report
from tests.support.archives import DAY, REFUNDS, policy


def test_the_report_lists_halts_and_resumes(open_log, tmp_path):
    log = open_log(policy(rules=[{"name": "no-drop", "tool": "drop", "then": "halt"}]))
    log.operator.halt(agent="billing", note="looks like fraud", by="ann")
    log.call("drop")
    log.operator.resume(agent="billing", note="false alarm", by="bo")
    log.write()
    found = report(log.archive, tmp_path / "out")
    assert [(o["do"], o["scope"], o["by"], o["note"]) for o in found.halts.values()] == [
        ("halt", "the agent billing", "ann", "looks like fraud"),
        ("resume", "the agent billing", "bo", "false alarm"),
    ]
    section = (tmp_path / "out/report.html").read_text().partition("Halts and resumes")[2]
    assert all(words in section for words in ("false alarm", "2026-01-01 09:00", "no-drop"))


@pytest.mark.parametrize(("end", "same", "changed"), [("since", 0, 1), ("until", 2, 0)])
def test_a_backtest_counts_its_period_and_remembers_what_came_before(
    open_log, tmp_path, end, same, changed
):
    log = open_log()
    log.refund(200), log.refund(200)
    log.now = middle = log.now + DAY / 2
    log.refund(200)
    log.write()
    lower = REFUNDS | {"norms": [REFUNDS["norms"][0] | {"max": 500}]}
    tested = report(log.archive, tmp_path / "out", policy=lower, **{end: middle}).backtest
    assert (tested.same, tested.changed) == (same, changed)
    assert tested == backtest(lower, log.archive, **{end: middle})
    assert (
        " 2026-01-01T21:00" in (tmp_path / "out/report.html").read_text().partition("Backtest")[2]
    )


@pytest.mark.parametrize(("most", "blocked", "changed"), [(2, 3, 0), (1, 4, 1), (9, 0, 3)])
def test_a_backtest_follows_a_halt_that_an_observing_gate_ignored(open_log, most, blocked, changed):
    def halting(most):
        few = {"name": "few", "use": "limit", "tool": "look", "max": most, "then": "halt"}
        return policy(norms=[few])

    log = open_log(halting(2))
    for tool in ("look", "look", "look", "other", "other"):
        log.call(tool, purpose="observe")
    log.write()
    tested = backtest(halting(most), log.archive)
    assert (tested.verdicts.get("block", 0), tested.changed) == (blocked, changed)
