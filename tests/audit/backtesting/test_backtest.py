import json
import random

import pytest
from click.testing import CliRunner

from normstream.audit import backtest
from normstream.audit.backtesting import result as changes
from normstream.audit.backtesting.case import REDACTED, UNASKED, UNREPRODUCED
from normstream.cli import main
from normstream.evaluators.norm import Violation
from normstream.evaluators.norms.limit.norm import Limit
from normstream.evaluators.tally import Tally, TallySettings
from normstream.schemas.records import Cancel
from tests.support.archives import DAY, REFUNDS, policy

BIG, CAP = REFUNDS["rules"][0], REFUNDS["norms"][0]
IBANS = ("GB29NWBK60161331926819", "DE89370400440532013000")
KEY = "sk-live-4fG9xQ2mZ7pL1vB8nC3d"


def moves(tested):
    return [(c.rule, c.was, c.now, c.count) for c in (*tested.changes, *tested.unknowns)]


def test_the_policy_in_force_changes_nothing_and_leaves_nothing_unknown(open_log):
    log = open_log()
    first, second = log.refund(600), log.refund(600)
    log.operator.approve(first.approval)
    log.operator.deny(log.refund(700, "cus_2").approval)
    log.operator.approve(second.approval)  # and then the cap stops it
    log.refund(600), log.refund(700, "cus_2")  # nobody is asked about these
    log.refund(800, "cus_3")  # expires
    log.refund(10, id="twice"), log.refund(10, id="twice"), log.refund(11, id="twice")
    log.operator.halt(agent="bob")
    log.say("hi", agent="bob")
    log.operator.resume(agent="bob")
    log.now += 2 * DAY
    log.refund(500, agent="bob"), log.refund(900, "cus_4")  # stays held
    log.refund(1, replay="r1")
    tested = backtest(REFUNDS, log.write())
    assert (tested.events, tested.same, tested.from_record) == (10, 10, 0)
    assert tested.verdicts == {"allow": 3, "block": 6, "pending": 1}
    assert tested.left_out == {"repeated": 2, "replayed": 1}
    assert backtest(REFUNDS, log.archive, replays=True).same == 11


def test_a_shared_limit_is_recomputed_and_what_follows_a_change_is_counterfactual(open_log):
    log = open_log()
    for conversation, amount in (("a", 300), ("b", 300), ("b", 100), ("c", 400)):
        log.refund(amount, conversation=conversation)
    log.say("untouched", conversation="d")
    tested = backtest(policy(norms=[CAP | {"max": 500}]), log.write())
    (change,) = tested.changes
    assert moves(tested) == [("cap", "allow", "block", 1)]
    assert (change.examples[0].event, change.examples[0].counterfactual) == ("e2", False)
    assert "would reach 600, over 500" in change.examples[0].reason
    assert (tested.same, tested.counterfactual) == (4, 2)
    higher = backtest(policy(norms=[CAP | {"max": 5000}]), log.archive)
    assert moves(higher) == [("cap", "block", "allow", 1)]


def test_a_verdict_that_is_not_reproduced_is_unknown_and_spreads_no_further(open_log, monkeypatch):
    log = open_log()
    assert [log.refund(400).verdict for _ in range(5)] == ["allow"] * 2 + ["block"] * 3
    monkeypatch.setattr(Limit, "test", lambda *_: None)  # as if a race had gone the other way
    tested = backtest(REFUNDS, log.write())
    assert moves(tested) == [("cap", "block", None, 1)]
    assert (tested.unknowns[0].why, tested.from_record) == (UNREPRODUCED, 2)


def test_tenants_and_a_clock_that_was_wrong_are_decided_as_they_were(open_log):
    once = {"name": "once", "use": "limit", "tool": "refund", "max": 1, "window": "1d"}
    log = open_log(policy(norms=[once]))
    assert log.refund(1, id="r", tenant="acme") and log.refund(1, id="r", tenant="globex")
    log.now += 8 * DAY
    log.say("ping")
    log.now -= 8 * DAY
    assert not log.refund(1, tenant="acme")
    log.operator.halt(tenant="globex")
    assert not log.say("hi", tenant="globex") and log.say("hi", tenant="acme")
    assert backtest(policy(norms=[once]), log.write()).same == 6
    twice = backtest(policy(norms=[once | {"max": 2}]), log.archive)
    assert moves(twice) == [("once", "block", "allow", 1)]


def test_a_cancel_gives_its_charge_back_again(open_log):
    log = open_log()
    log.refund(500)
    sent = log.host.send
    log.host.send = lambda record, data, *_: log.host.post(record, data)  # with no caller
    log.refund(500, id="given-up")
    log.post(Cancel(conversation="c", event="given-up"))
    log.host.send = sent
    assert log.refund(500).allowed
    assert backtest(REFUNDS, log.write()).same == 3


def test_approvals_are_taken_from_the_record_and_never_invented(open_log):
    log = open_log()
    log.operator.approve(log.refund(600).approval)
    log.refund(200, "cus_2", conversation="small")
    log.write()
    assert moves(backtest(policy(), log.archive)) == [("big", "pending", "allow", 1)]
    lower = BIG | {"when": {"args.amount": {"gt": 100}}}
    assert moves(backtest(policy(rules=[lower]), log.archive)) == [("big", "allow", "pending", 1)]
    two = BIG | {"approval": {"quorum": 2}}
    assert moves(backtest(policy(rules=[two]), log.archive)) == [("big", "allow", "pending", 1)]
    capped = policy(rules=[BIG], norms=[CAP | {"max": 550}])
    assert moves(backtest(capped, log.archive)) == [("cap", "pending", "block", 1)]


class NoBritishAccounts(Tally):
    settings_model = TallySettings

    def demands(self, step):
        return [{"key": ""}] if step.event.args["to"].startswith("GB") else []

    def test(self, demand, now, bucket):
        return Violation("the account is British")


def test_a_users_own_tally_is_not_trusted_with_a_redacted_event(open_log):
    log = open_log(policy())
    log.call("pay", {"to": IBANS[0]})
    own = {"name": "gb", "use": f"{__name__}:NoBritishAccounts", "then": "block"}
    assert moves(backtest(policy(norms=[own]), log.write())) == [("gb", "allow", None, 1)]


def test_only_a_verdict_that_hangs_on_a_redacted_value_is_unknown(open_log):
    log = open_log(policy())
    for amount in (5, 900):
        log.call("pay", {"to": IBANS[0], "amount": amount}, context={"own": IBANS[0]})
    log.call("pay", {"to": IBANS[1], "amount": 5}, context={"own": IBANS[0]})
    log.write()

    def blocking(when):
        return backtest(policy(rules=[{"name": "r", "when": when, "then": "block"}]), log.archive)

    listed = blocking({"args.to": {"in": [IBANS[0]]}, "args.amount": {"gt": 100}})
    assert moves(listed) == [("r", "allow", None, 1)]
    assert listed.unknowns[0].why == REDACTED
    assert moves(blocking({"args.amount": {"gt": 100}})) == [("r", "allow", "block", 1)]
    assert moves(blocking({"args.to": {"ne": {"field": "context.own"}}})) == [
        ("r", "allow", "block", 1)
    ]
    per_account = {"name": "once", "use": "limit", "max": 1, "per": ["args.to"], "then": "block"}
    assert moves(backtest(policy(norms=[per_account]), log.archive)) == [
        ("once", "allow", "block", 1)
    ]


@pytest.mark.parametrize("action", ["block", "approve"])
def test_a_limit_is_sure_to_block_whatever_a_clause_in_doubt_would_do(open_log, action):
    log = open_log()
    log.call("refund", {"amount": 400, "customer": "cus_1", "password": "hunter2"})
    doubtful = {"name": "weak", "when": {"args.password": "letmein"}, "then": action}
    tested = backtest(policy(rules=[doubtful], norms=[CAP | {"max": 100}]), log.write())
    assert [change.now for change in (*tested.changes, *tested.unknowns)] == ["block"]


def test_a_kept_clause_that_read_a_secret_stands_on_its_record(open_log):
    payee = {"name": "payee", "when": {"args.to": {"eq": IBANS[0]}}, "then": "block"}
    secrets = {"name": "secrets", "use": "pattern", "then": "block"}
    observed = policy(rules=[payee], norms=[secrets | {"mode": "observe"}])
    log = open_log(observed)
    log.call("pay", {"to": IBANS[0]}), log.call("pay", {"to": IBANS[1]})
    log.say(f"use {KEY}")
    same = backtest(observed, log.write())
    assert (same.same, same.from_record) == (3, 2)
    unrelated = {"name": "other", "tool": "drop", "then": "block"}
    enforced = backtest(policy(rules=[unrelated, payee], norms=[secrets]), log.archive)
    assert moves(enforced) == [("secrets", "allow", "block", 1)]


def test_a_gate_that_only_observes_is_compared_by_what_would_have_been(open_log):
    log = open_log()
    log.refund(600, purpose="observe"), log.refund(50, purpose="observe")
    assert backtest(REFUNDS, log.write()).verdicts == {"pending": 1, "allow": 1}
    strict = policy(rules=[BIG | {"then": "block"}])
    assert moves(backtest(strict, log.archive)) == [("big", "pending", "block", 1)]


def test_recorded_answers_are_used_and_new_questions_are_unknown_unless_asked(open_log):
    asked = []

    async def judge(payload):
        asked.append(payload["rule"])
        broken = payload["rule"].split()[-1] in payload["material"]["event"]["content"]
        return {"violated": broken, "reason": "the judge objects"}

    def judged(*words, then="block"):
        norms = ({"name": w, "use": "judge", "rule": f"Never say {w}", "then": then} for w in words)
        return policy(norms=norms, judge={"provider": "anthropic", "model": "a-model"})

    log = open_log(judged("idiot"), handlers={"judge": judge})
    for number, text in enumerate(("hello", "you idiot", "I guarantee it")):
        log.say(text, conversation=f"c{number}")
    asked.clear()
    same = backtest(judged("idiot"), log.write())
    assert (same.same, same.from_record) == (3, 0)
    milder = backtest(judged("idiot", then="approve"), log.archive)
    assert moves(milder) == [("idiot", "block", "pending", 1)]
    wider = backtest(judged("idiot", "guarantee"), log.archive)
    assert moves(wider) == [("guarantee", "allow", None, 2)]
    assert (wider.unknowns[0].why, asked) == (UNASKED, [])
    run = backtest(
        judged("idiot", "guarantee"), log.archive, run_models=True, handlers={"judge": judge}
    )
    assert moves(run) == [("guarantee", "allow", "block", 1)]
    assert set(asked) == {"Never say guarantee"}


RULES = [
    {"name": "payee", "tool": "pay", "when": {"args.to": {"eq": IBANS[0]}}, "then": "block"},
    {"name": "small", "tool": "pay", "when": {"args.amount": {"lt": 30}}, "then": "allow"},
    {"name": "abroad", "tool": "pay", "when": {"args.to": {"matches": "^DE"}}, "then": "block"},
    {"name": "huge", "tool": "pay", "when": {"args.amount": {"gt": 90}}, "then": "halt"},
    {"name": "vetted", "tool": "pay", "when": {"results.who.ok": {"eq": False}}, "then": "block"},
]
PAY = {"use": "limit", "tool": "pay"}
NORMS = [
    {"name": "secrets", "use": "pattern"},
    {"name": "accounts", "use": "pattern", "sets": ["iban"], "kind": "message"},
    {"name": "loops", "use": "loop"},
    {"name": "flow", "use": "flow", "sinks": {"pay": ["to"]}},
    {"name": "cap", **PAY, "sum": "args.amount", "max": 300, "per": ["args.to"], "window": "2m"},
    {"name": "thrice", **PAY, "max": 3},
    {"name": "british", **PAY, "max": 4, "per": ["agent"], "when": {"args.to": {"matches": "GB"}}},
    {"name": "order", "use": "sequence", "tool": "pay", "after": {"tool": "look"}},
]


def random_policy(choose):
    norms = (norm | {"then": choose.choice(["block", "block", "warn", "halt"])} for norm in NORMS)
    return policy(
        rules=[rule for rule in RULES if choose.random() < 0.3],
        norms=[norm for norm in norms if choose.random() < 0.4],
        results={"who": {"tool": "look"}},
    )


def live(log, seed):
    """The same events for the same seed. Returns each one's verdict."""
    choose, decisions = random.Random(seed), []
    for number in range(120):
        about = {"conversation": f"c{number // 12}-{choose.randrange(2)}"}
        account = choose.choice([*IBANS, "shop", "shop", "bank"])
        if (roll := choose.random()) < 0.5:
            amount = choose.randrange(1, 95)
            decisions.append(log.call("pay", {"to": account, "amount": amount}, **about))
        elif roll < 0.7:
            decisions.append(log.call("look", {"n": choose.randrange(2)}, **about))
            found = {"ok": choose.random() < 0.8, "note": choose.choice(["none", "none", KEY])}
            decisions.append(log.result(decisions[-1], found))
        else:
            decisions.append(log.say(f"Please pay {account}", agent="user", **about))
    return {decision.event: decision.verdict for decision in decisions}


@pytest.mark.parametrize("seed", [*range(8, 18), 28, 33, 55, 71])
def test_a_known_verdict_is_the_one_that_a_live_engine_gives(open_log, monkeypatch, seed):
    monkeypatch.setattr(changes, "EXAMPLES", 1000)
    if seed % 2:  # with hardly any state in memory
        for setting in ("backtesting.runner._MEMORY_BYTES", "backtesting.divergence._MEMORY_BYTES"):
            monkeypatch.setattr(f"normstream.audit.{setting}", 0)
        monkeypatch.setattr("normstream.audit.backtesting.runner._EVICT_EVERY", 1)
        monkeypatch.setattr("normstream.engine.engine.EVICT_EVERY", 0)
    choose = random.Random(seed)
    old, new = random_policy(choose), random_policy(choose)
    log = open_log(old)
    recorded, truth = live(log, seed), live(open_log(new), seed)
    assert backtest(old, log.write()).same == len(recorded)
    for archive, may_be_unknown in (
        (log.archive, True),
        (log.write(log.path.parent / "plain", redact=False), False),
    ):
        tested = backtest(new, archive)
        said = {e.event: c.now for c in (*tested.changes, *tested.unknowns) for e in c.examples}
        known = {event: verdict for event, verdict in (recorded | said).items() if verdict}
        assert known == {event: truth[event] for event in known}
        assert known and (may_be_unknown or known == truth)


def test_the_command_shows_changes_by_rule(open_log, tmp_path):
    log = open_log()
    log.refund(400, conversation="ticket-7")
    file = tmp_path / "new.json"
    file.write_text(json.dumps(policy(norms=[CAP | {"max": 100}])))
    command = ["audit", "backtest", str(file), str(log.write())]
    shown = CliRunner().invoke(main, command)
    assert shown.exit_code == 0
    assert "cap: allow -> block for 1 event\n" in shown.output and "ticket-7" in shown.output
    failed = CliRunner().invoke(main, [*command, "--json", "--fail-on-change"])
    assert (failed.exit_code, json.loads(failed.output)["changed"]) == (1, 1)
    missing = CliRunner().invoke(main, [*command[:3], str(tmp_path / "absent")])
    assert missing.exit_code == 2 and "there is no archive" in missing.output


def test_a_parsed_field_is_in_doubt_only_if_it_holds_a_redacted_value(open_log):
    log = open_log(policy())
    log.call("shell", {"command": f"pay {IBANS[0]}"})
    log.call("shell", {"command": "pay GB00"}, context={"own": IBANS[0]})
    when = {"args.command": {"shell": {"operands[*]": {"starts_with": "GB"}}}}
    result = backtest(policy(rules=[{"name": "r", "when": when, "then": "block"}]), log.write())
    assert set(moves(result)) == {("r", "allow", None, 1), ("r", "allow", "block", 1)}
