"""What the engine remembers, forgets and restores."""

import gc
import random
import weakref

import pytest

from normstream import Event, PolicyError
from normstream.engine.io import DecisionOutput
from normstream.schemas.records import (
    Answer,
    Cancel,
    Claim,
    Halt,
    Question,
    Resume,
    SetExecutor,
    Vote,
)
from normstream.testing import Scenario
from tests.support.folding import Fold, call, decided, only

OWN = "tests.support.own_norms"
DAY = 86400


def test_an_engine_with_executors_decides_after_a_restart():
    fold = Fold()
    fold.control(SetExecutor(tools=["pay", "refund"]))
    fold.restart()
    assert decided(fold.apply(call("e1", "search")))
    assert decided(fold.apply(call("e2", "pay")))
    assert decided(fold.apply(call("e3", "refund"), purpose="run")).verdict == "block"


def test_ids_are_forgotten_after_the_horizon_but_endless_budgets_and_halts_are_not():
    fold = Fold(
        rules=[{"name": "stop", "tool": "wipe", "then": "halt"}],
        norms=[{"name": "ever", "use": "limit", "tool": "pay", "max": 1, "per": "agent"}],
    )
    fold.apply(call("e1"))
    fold.apply(call("e1", "wipe", "rogue"))
    for _ in range(3):
        fold.idle(8 * DAY)
        fold.restart()
    assert {key[0] for key, _, _ in fold.engine.rows(whole=True)} == set("mpbhc")
    assert decided(fold.apply(call("e2", conversation="new"))).findings[0].rule == "ever"
    assert decided(fold.apply(call("e2", "look", "rogue"))).findings[0].rule == "halted"


@pytest.mark.parametrize(("action", "is_remembered"), [("warn", False), ("approve", True)])
def test_only_a_rule_that_asks_people_lengthens_a_short_horizon(action, is_remembered):
    rule = {"name": "wires", "tool": "wire", "then": action}
    fold = Fold(rules=[rule], retention={"horizon": "1h"})
    fold.apply(call("e1"))
    fold.idle(7200)
    assert decided(fold.apply(call("e1"))).repeat == is_remembered


def test_a_window_longer_than_the_horizon_is_kept():
    month = {"name": "month", "use": "limit", "max": 1, "per": "agent", "window": "30d"}
    fold = Fold(norms=[month])
    fold.apply(call("e1"))
    fold.time += 29 * DAY
    assert decided(fold.apply(call("e2"))).verdict == "block"
    fold.time += 2 * DAY
    assert decided(fold.apply(call("e3"))).verdict == "allow"


def test_full_state_blocks_new_intents_and_forgets_nothing():
    fold = Fold(retention={"max_entries": 3})
    verdicts = [decided(fold.apply(call(f"e{n}"))).verdict for n in range(4)]
    assert verdicts == ["allow"] * 3 + ["block"]
    assert decided(fold.apply(call("e0"))).repeat
    result = Event(conversation="c", kind="tool_result", agent="bot", reply_to="e0")
    assert decided(fold.apply(result)).verdict == "allow"
    fold.idle(8 * DAY)
    assert decided(fold.apply(call("e9"))).verdict == "allow"


def test_an_engine_and_its_file_are_freed_without_the_cycle_collector():
    fold = Fold(room=0, norms=[{"name": "once", "use": "limit", "max": 1}])
    gc.disable()
    try:
        for number in range(300):
            fold.apply(call("e", conversation=f"c{number}"))
        assert fold.spill.is_used
        parts = [weakref.ref(part) for part in (fold.engine._state, fold.spill)]
        fold.restart()
        assert [part() for part in parts] == [None, None]
    finally:
        gc.enable()


def test_the_order_of_keys_in_a_norm_which_a_log_does_not_keep_changes_no_decision():
    def decide(sinks):
        fold = Fold(norms=[{"name": "known", "use": "flow", "sinks": sinks}])
        page = "write to a@example.com or b@example.com"
        about = {"id": "page", "conversation": "c", "agent": "bot"}
        fold.apply(Event(**about, kind="tool_result", tool="web", content=page))
        return decided(fold.apply(call("e", to="a@example.com", cc="b@example.com")))

    one, other = decide({"pay": ["to"], "p*": ["cc"]}), decide({"p*": ["cc"], "pay": ["to"]})
    assert (one.verdict, one) == ("block", other)


def test_a_users_norm_has_checkpointed_state():
    fold = Fold(norms=[{"name": "turns", "use": f"{OWN}:Turns", "most": 2}])
    for id in ("m1", "m2", "m3"):
        fold.restart()
        last = decided(fold.apply(Event(id=id, conversation="c", kind="message", agent="a")))
    assert (last.verdict, last.findings[0].evidence) == ("block", ["m1", "m2"])


def test_a_users_norm_is_found_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "own-1.dist-info").mkdir()
    (tmp_path / "own-1.dist-info/METADATA").write_text("Name: own\nVersion: 1\n")
    points = f"[normstream.norms]\nturns = {OWN}:Turns\n"
    (tmp_path / "own-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    norm = {"name": "t", "use": "turns", "most": 0}
    assert not Scenario({"normstream": 1, "default": "allow", "norms": [norm]}).message("a", "hi")
    with pytest.raises(PolicyError, match="most"):
        Scenario({"normstream": 1, "default": "allow", "norms": [norm | {"mots": 1}]})


@pytest.mark.parametrize("text", ["crash in check", "keep what is not JSON"])
@pytest.mark.parametrize(("action", "verdict"), [("block", "block"), ("warn", "allow")])
def test_a_crashed_norm_fails_closed_unless_it_would_not_have_stopped_it(text, action, verdict):
    fold = Fold(norms=[{"name": "f", "use": f"{OWN}:Fragile", "then": action}])
    decision = decided(fold.apply(Event(conversation="c", kind="message", agent="a", content=text)))
    assert (decision.verdict, "crashed" in decision.reason) == (verdict, True)
    fold.restart()
    assert decided(fold.apply(call("e2"))).findings == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("room", "every"), [(None, 1), (0, 50), (5000, 200)])
def test_restarting_or_shelving_at_any_record_changes_no_output(monkeypatch, seed, room, every):
    monkeypatch.setattr("normstream.engine.engine.EVICT_EVERY", 0)
    cap = {"use": "limit", "tool": "pay", "sum": "args.n", "max": 30, "give_back_failed": True}
    policy = {
        "retention": {"horizon": "2h"},
        "rules": [
            {"name": "hold", "tool": "big", "then": "approve", "approval": {"expires": "20m"}},
            {"name": "stop", "tool": "wipe", "when": {"args.n": 1}, "then": "halt"},
        ],
        "norms": [
            {"name": "own", **cap},
            {"name": "shared", **cap, "per": "agent", "window": "30m"},
            {"name": "recent", **cap, "window": "10m"},
            {"name": "order", "use": "sequence", "tool": "big", "after": "pay", "then": "warn"},
            {"name": "ask", "use": f"{OWN}:Oracle", "tool": "ask"},
            {"name": "loop", "use": "loop", "then": "block"},
        ],
    }
    steady, restarted, dice = Fold(**policy), Fold(room=room, **policy), random.Random(seed)
    questions, approvals, verdicts = ["0-0-0"], ["0-0-0"], set()
    for number in range(600):
        conversation, earlier = dice.choice("abc"), f"e{max(number - dice.randrange(9), 0)}"
        about = {"conversation": conversation, "event": earlier}
        tool = dice.choice(["pay", "pay", "big", "ask", "wipe"])
        error = dice.choice([None, "failed"])
        record = dice.choice(
            [call(f"e{number}", tool, conversation, n=dice.randrange(12))] * 6
            + [
                Event(
                    conversation=conversation,
                    kind="tool_result",
                    agent="bot",
                    reply_to=earlier,
                    error=error,
                ),
                Answer(question=questions[-1], value=dice.random() < 0.5),
                Vote(approval=approvals[-1], by="ann", approve=dice.random() < 0.7),
                Claim(**about),
                Cancel(**about),
                dice.choice([Halt, Resume, Resume, Resume])(conversation=conversation),
            ]
        )
        steady.time = restarted.time = steady.time + dice.choice([0, 1, 1, 5, 20, 900])
        if number % every == 0:
            restarted.restart()
        outputs, again = (
            fold.control(record) if isinstance(record, Halt | Resume) else fold.apply(record, "me")
            for fold in (steady, restarted)
        )
        assert outputs == again
        assert steady.engine.entries == restarted.engine.entries
        questions += [question.id for question in only(outputs, Question)]
        decisions = [ruling.decision for ruling in only(outputs, DecisionOutput)]
        approvals += [decision.approval for decision in decisions if decision.approval]
        verdicts |= {decision.verdict for decision in decisions}
    assert verdicts == {"allow", "block", "pending"}
    assert room is None or restarted.spill.is_used
    assert sorted(steady.engine.rows(whole=True)) == sorted(restarted.engine.rows(whole=True))
