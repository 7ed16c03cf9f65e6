"""A reason never repeats a secret or a personal number."""

import pytest

from normstream import Event
from normstream.evaluators.norm import Norm
from normstream.evaluators.reasons import stored_label, stored_reason
from normstream.judges.prompt import write_prompt
from normstream.schemas.paths import parse_path
from normstream.testing import Scenario
from tests.support.archives import anchors, open_log, policy  # noqa: F401
from tests.support.flow import read

PASSWORD = "Tr0ub4dor&horse"


class Crashes(Norm):
    def check(self, step, state):
        int(step.event.args["code"])


def scenario(use, **settings):
    return Scenario(policy(norms=[{"name": "n", "use": use, **settings}]))


@pytest.mark.parametrize(
    ("path", "args", "shown"),
    [
        ("args.api_key", {"api_key": "Xy7"}, "[credential]"),
        ("args.credentials.id", {"credentials": {"id": "ab"}}, "[credential]"),
        ("args.env.value", {"env": {"value": "AKIAQ7BCDFGHJKLMNPQ7"}}, "[api_key]"),
        ("args.to", {"to": "DE89 3704 0044 0532 0130 00"}, "[iban]"),
        ("args.to", {"to": "+44 20 7946 0958"}, "[phone]"),
        ("args.to", {"to": "Cus_9"}, "cus_9"),
    ],
)
def test_a_limit_names_its_owner_unless_that_is_a_secret(path, args, shown):
    decision = scenario("limit", max=0, per=[path]).call("a", "pay", args)
    assert decision.reason.startswith(f"calls for {shown} would reach 1")


@pytest.mark.parametrize("guard", ["sinks", "words_in"])
@pytest.mark.parametrize("password", [PASSWORD, "correct horse battery", "ab"])
def test_flow_names_the_kind_of_a_secret(guard, password):
    decision = scenario("flow", **{guard: "login"}).call("a", "login", {"password": password})
    assert decision.reason.startswith("'[password]' in args has no known origin")


@pytest.mark.parametrize(
    "norm",
    [
        {"use": "flow", "sinks": "post"},
        {"use": "limit", "tool": "post", "max": 0, "per": ["args.code"]},
        {"use": "sequence", "tool": "post", "after": "verify", "match": ["args.code"]},
        {"use": f"{__name__}:Crashes", "tool": "post"},
    ],
    ids=lambda norm: norm["use"],
)
def test_a_secret_stays_one_when_it_comes_again_without_its_name(norm):
    s = scenario(**norm)
    read(s, "vault", {"password": PASSWORD})
    reason = s.call("a", "post", {"code": PASSWORD}).reason
    assert "[password]" in reason and "ub4dor" not in reason and "horse" not in reason


def test_an_error_that_echoes_a_password_is_not_quoted():
    s = scenario("loop")
    for attempt in range(8):
        call = s.call("a", "login", {"user": f"u{attempt}", "password": PASSWORD})
        if not call.findings:
            s.result(call, None, error=f"{PASSWORD} was refused")
    assert "the same error 4 times; " in call.reason
    assert "was refused" not in call.reason


def test_a_halt_does_not_repeat_a_secret_in_its_note(open_log):  # noqa: F811
    log = open_log()
    log.operator.halt(agent="ann", note=f"password={PASSWORD.replace('&', '-')} leaked")
    assert "(by olga: password=[password] leaked)" in log.say("hello").reason
    assert log.operator.status()[0].halts[0].note == "by olga: password=[password] leaked"


def test_a_rule_does_not_repeat_the_secret_that_it_looks_for():
    rule = {"name": "r", "when": {"args.password": {"eq": PASSWORD}}, "then": "block"}
    decision = Scenario(policy(rules=[rule])).call("a", "login", {"password": PASSWORD})
    assert decision.reason.endswith("because args.password is [password]")


@pytest.mark.parametrize(
    ("per", "stored", "shown"),
    [
        (["args.api_key"], "xy7-abc", "[credential]"),
        (["agent", "args.password"], "ann, hunter2", "ann, [password]"),
        (["agent", "args.password"], "ann, one, two", "[password]"),
        (["args.to"], "de89 3704 0044 0532 0130 00", "[iban]"),
        (["args.to"], "akiaq7bcdfghjklmnpq7", "[api_key]"),
        (["args.to"], "cus_9", "cus_9"),
    ],
)
def test_a_label_that_release_0_2_0_stored_is_shown_without_its_secret(per, stored, shown):
    assert stored_label(list(map(parse_path, per)), stored) == shown


def test_a_reason_that_release_0_2_0_stored_is_shown_without_its_secret():
    key = "Zq8" * 40
    event = Event(conversation="c", kind="tool_call", agent="a", tool="t", args={"api_key": key})
    stored = f"calls for {key.lower()[:77]}... would reach 2, over 1"
    assert stored_reason(stored, event) == "calls for [credential]... would reach 2, over 1"


@pytest.mark.parametrize("secret", ["4111 1111 1111 1111", "AKIAQ7BCDFGHJKLMNPQ7"])
def test_a_judge_gets_no_part_of_a_secret_that_an_excerpt_cuts(secret):
    prompts = []

    def judge(payload):
        prompts.append(write_prompt(payload["rule"], payload["material"]).user)
        return {"violated": False}

    norm = {"name": "n", "use": "contract", "rule": "Be kind."}
    s = Scenario(policy(norms=[norm], judge={"model": "m"}), answers={"judge": judge})
    for padding in range(310, 400, 3):
        s.call("a", "note", {"text": f"{'.' * padding} {secret} and more"})
    s.message("a", "Done.")
    (prompt,) = prompts
    assert "…" in prompt and secret[:9] not in prompt
