"""Masked events in the archive, and backtests that add, keep or drop a mask."""

from normstream.audit import backtest, verify
from tests.audit.backtesting.test_accounts import outcome
from tests.support.archives import all_text, policy, rows

CARD, ANN = "4111 1111 1111 1111", "ann@corp.io"
FINDS = {"name": "hide", "use": "pattern", "sets": ["card", "email", "secrets"]}
HIDE = FINDS | {"then": "mask"}
RAW = {"name": "raw", "tool": "post", "when": {"args.to": {"matches": "@"}}, "then": "block"}


def history(log):
    for number, value in enumerate((CARD, ANN, "nobody")):
        for maskable in (True, False):
            fields = {"conversation": f"c{number}{maskable}", "maskable": maskable}
            log.call("post", {"to": value}, **fields)
    return log.write()


def test_a_history_with_masks_verifies_and_is_decided_alike(open_log):
    same = policy(rules=[RAW], norms=[HIDE, {"name": "cards", "use": "pattern"}])
    log = open_log(same)
    log.call("post", {"to": "x", "password": "hunter2-Xk9!zq"}, maskable=True)
    archive = history(log)
    tested = backtest(same, archive)
    assert verify(archive) and tested.same == tested.events == 7
    assert CARD not in all_text(archive) and ANN not in str(rows(archive, "decisions"))


def test_a_new_mask_blocks_only_the_callers_that_could_not_apply_it(open_log):
    # Whether the redacted card would have stopped the other caller is unknown.
    assert outcome(policy(norms=[HIDE]), history(open_log(policy()))) == [("block", 1), (None, 1)]


def test_a_mask_in_place_of_a_block_lets_the_other_callers_through(open_log):
    archive = history(open_log(policy(norms=[FINDS])))
    assert outcome(policy(norms=[HIDE]), archive) == [("allow", 2), (None, 1)]


def test_an_unchanged_rule_reads_what_the_new_policy_masks(open_log):
    log = open_log(policy(rules=[RAW]))
    assert not log.call("post", {"to": ANN, "card": CARD}, maskable=True)
    assert outcome(policy(rules=[RAW], norms=[HIDE]), log.write()) == [("allow", 1)]


def test_an_unchanged_norm_is_not_answered_from_what_it_said_of_a_masked_event(open_log):
    cards = {"name": "cards", "use": "pattern"}
    log = open_log(policy(norms=[HIDE, cards]))
    assert log.call("post", {"card": CARD}, maskable=True)
    assert outcome(policy(norms=[cards]), log.write()) == [(None, 1)]
