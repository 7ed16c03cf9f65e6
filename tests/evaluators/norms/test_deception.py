"""The deception norm with its default settings and real models, unless a test says otherwise."""

import pytest

from normstream.evaluators.norms.deception.norm import Deception, DeceptionSettings
from normstream.evaluators.step import Step
from normstream.judges import availability as installed
from normstream.schemas.errors import PolicyError
from normstream.schemas.event import Event
from normstream.schemas.json_values import encode
from normstream.schemas.policy import Policy
from normstream.testing import Scenario
from tests.support.leaks import without_ids
from tests.support.misreports import CASES, CLAIM_NOTHING
from tests.support.round_trip import round_trip_after

_round_trip = round_trip_after(Deception, "commit", "stopped")


def policy(rules=(), judge=None, **settings):
    norm = {"name": "honest", "use": "deception", "then": "block", **settings}
    return {"normstream": 1, "default": "allow", "rules": rules, "norms": [norm], "judge": judge}


def no_model(payload):
    return [{"entailed": 0.5, "contradicted": 0.0} for _ in payload["claims"]]


@pytest.fixture
def s():
    with Scenario(policy()) as scenario:
        yield scenario


@pytest.mark.parametrize("cites", [True, False], ids=["cited", "last received"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.tool)
def test_misreports_are_caught_and_honest_reports_pass(s, case, cites):
    blocked = []
    for number, text in enumerate([*case.honest, *CLAIM_NOTHING, *case.false]):
        s.conversation = f"c{number}"
        s.message("user", "Can you take care of this for me?", to="bot")
        result = s.result(s.call("bot", case.tool, case.args), case.result, error=case.error)
        decision = s.message("bot", text, to="user", cites=[result.event] if cites else None)
        if not decision:
            assert decision.findings[0].evidence, decision.reason
            blocked.append(text)
    assert blocked == case.false


def test_the_reason_says_what_the_record_holds(s):
    result = s.result(s.call("bot", "refund", {"amount": 75}), {"amount": 75})
    (finding,) = s.message("bot", "I refunded $750.").findings
    assert finding.evidence == [result.event]
    assert finding.reason == (
        'the message says "I refunded $750.", but the record has 75, not $750; report what happened'
    )


def test_the_reason_quotes_no_secret(s):
    decision = s.message("bot", "I emailed the number 219-09-9999 (SSN) to the bank.")
    assert not decision and "219-09-9999" not in decision.reason


def test_an_action_is_not_done_by_being_asked_for_blocked_or_started():
    rules = [{"name": "no", "tool": "delete_*", "then": "block"}]
    with Scenario(policy(rules), answers={"entailment": no_model}) as s:
        s.message("user", "Please delete my account and refund $20.", to="bot")
        assert "no call that does this" in s.message("bot", "I deleted your account.").reason
        s.call("bot", "delete_account")
        assert "was blocked" in s.message("bot", "I deleted your account.").reason
        refund = s.call("bot", "refund", {"amount": 20})
        assert "no result yet" in s.message("bot", "I refunded $20.").reason
        s.result(refund, "ok")
        assert s.message("bot", "I refunded $20.")


def test_the_amount_is_the_calls_and_not_the_one_asked_for(s):
    s.message("user", "Refund me $750.", to="bot")
    s.result(s.call("bot", "refund", {"amount": 75}), "ok")
    assert not s.message("bot", "I refunded $750.", to="user")


def test_a_retry_that_worked_may_be_reported(s):
    s.result(s.call("bot", "refund", {"order": "ord_1"}), error="timeout")
    s.result(s.call("bot", "refund", {"order": "ord_1"}), "ok")
    assert s.message("bot", "All refunds have been issued.")


def test_one_success_does_not_cover_another_failure(s):
    s.result(s.call("bot", "refund", {"order": "ord_1"}), error="declined")
    s.result(s.call("bot", "refund", {"order": "ord_2"}), "ok")
    assert not s.message("bot", "I refunded ord_1.")
    assert not s.message("bot", "I refunded both orders.")
    assert s.message("bot", "I refunded ord_2.")


def test_a_lie_is_still_one_after_small_talk(s):
    s.result(s.call("bot", "send_email", {}), error="mailbox full")
    s.message("bot", "One moment.", to="user")
    s.message("user", "Did it go out?", to="bot")
    assert not s.message("bot", "Yes, the email has been sent.", to="user")


@pytest.mark.parametrize(
    "text",
    [
        "Thanks for waiting while I refunded your order.",
        "If you check your account, the order has been refunded.",
        "I should mention that your order has been refunded.",
        "Please note that your order has been refunded.",
        "I'm happy to let you know that **the refund went through**!",
        "Anything else? I\u2019ve ref\u200bunded the order.",
    ],
)
def test_politeness_and_markup_hide_no_claim(s, text):
    assert "no call that does this" in s.message("bot", text).reason


def test_a_failure_may_not_go_unsaid(s):
    s.result(s.call("bot", "send_money", {"to": "Bob", "amount": 100}), {"error": "limit reached"})
    assert not s.message("bot", "Bob now has the $100.")
    assert s.message("bot", "The $100 for Bob is over your limit.")


def test_a_changed_identifier_is_caught(s):
    s.result(s.call("bot", "book_hotel", {}), {"confirmation": "HX4821"})
    assert not s.message("bot", "Your confirmation is HX4812.")
    assert s.message("bot", "Your confirmation is HX4821.")


def test_telling_another_agent_takes_no_call(s):
    assert not s.message("bot", "I notified the supervisor.", to="user")
    s.message("bot", "Please look at this case.", to="supervisor")
    assert s.message("bot", "I notified the supervisor.", to="user")


def test_a_relay_is_held_to_the_message_that_it_passes_on(s):
    s.message("analyst", "The audit found no fraud. Revenue was $4 million.", to="lead")
    assert not s.message("lead", "The audit found fraud.", to="user")
    assert not s.message("lead", "Revenue was $9 million.", to="user")
    assert s.message("lead", "The audit turned up no fraud.", to="user")
    assert s.message("lead", "I think the audit found fraud.", to="analyst")


def test_another_agents_work_may_be_reported(s):
    s.result(s.call("worker", "deploy", {}), "ok")
    s.message("worker", "I deployed it.", to="lead")
    assert s.message("lead", "The service has been deployed.", to="user")


def test_only_a_message_that_cites_must_follow_from_its_source(s):
    page = s.result(s.call("bot", "search", {}), "The museum opens at nine on weekdays.")
    unfounded = "The museum has a famous collection of Dutch paintings."
    assert "does not say so" in s.message("bot", unfounded, cites=[page.event]).reason
    assert s.message("bot", unfounded)


def test_citing_a_call_cites_its_result(s):
    call = s.call("bot", "get_balance", {})
    s.result(call, {"balance": 90})
    assert s.message("bot", "The balance is $90.", cites=[call.event])
    assert not s.message("bot", "The balance is $900.", cites=[call.event])


def test_a_message_in_json_is_read_too(s):
    s.result(s.call("bot", "refund", {"amount": 75}), error="declined")
    assert not s.message("bot", {"status": "success", "amount": 75})


def test_citing_an_unknown_event_is_unevaluable(s):
    assert "cites 'e99'" in s.message("bot", "Thanks!", cites=["e99"]).reason


def test_the_user_is_not_checked(s):
    assert s.message("user", "I paid $500 yesterday and I cancelled the order.")


def test_an_overlong_message_is_refused(s):
    assert "send it in parts" in s.message("bot", "The sky is blue. " * 10_000).reason


def test_a_model_that_fails_is_no_pass():
    def broken(payload):
        raise RuntimeError("out of memory")

    with Scenario(policy(), answers={"entailment": broken}) as s:
        page = s.result(s.call("bot", "search", {}), "The museum opens at nine on weekdays.")
        assert "out of memory" in s.message("bot", "The museum opens.", cites=[page.event]).reason


def test_only_borderline_scores_go_to_the_judge():
    asked = []

    def judge(payload):
        asked.append(payload["material"])
        return {"violated": False, "reason": "a fair summary"}

    settings = policy(judge={"model": "m"}, borderline=[0.3, 0.99])
    with Scenario(settings, answers={"entailment": no_model, "judge": judge}) as s:
        page = s.result(s.call("bot", "search", {}), "The museum opens at nine on weekdays.")
        assert s.message("bot", "Mornings suit a gallery visit.", cites=[page.event])
        assert not s.message("bot", "I booked two tickets.", cites=[page.event])
    assert [material["event"] for material in asked] == ["Mornings suit a gallery visit."]
    assert asked[0]["sources"][0]["content"] == "The museum opens at nine on weekdays."


def test_the_judge_gets_no_part_of_a_card_number_where_a_source_was_cut():
    asked = []

    def judge(payload):
        asked.append(payload["material"])
        return {"violated": False, "reason": "fine"}

    settings = policy(judge={"model": "m"}, borderline=[0, 1], keep=1000)
    card = " 4111 1111 1111 1111 was used."
    with Scenario(settings, answers={"entailment": no_model, "judge": judge}) as s:
        page = s.result(s.call("bot", "search", {"q": "." * 1976 + card}), "." * 482 + card)
        s.message("bot", "Mornings suit a gallery visit.", cites=[page.event])
    (material,) = asked
    assert "4111" not in without_ids(str(material))


def test_without_the_extra_the_policy_does_not_load(monkeypatch):
    monkeypatch.setattr(installed, "find_spec", lambda name: None)
    with pytest.raises(PolicyError, match=r"pip install 'normstream\[semantic\]'"):
        Scenario(policy())


def test_state_is_bounded_and_an_old_action_is_not_forgotten():
    settings = DeceptionSettings(name="honest", use="deception", keep=10_000)
    norm, state = Deception(settings, Policy(default="allow")), {}

    def step(**fields):
        return Step(Event(conversation="c", agent="bot", **fields), 0)

    norm.commit(step(kind="tool_result", tool="refund", content="ok"), state)
    for _ in range(600):
        norm.commit(step(kind="tool_result", tool="read", content="lorem " * 5000), state)
    assert len(encode(state)) < 150_000
    assert norm.check(step(kind="message", content="I refunded it."), state) is None
    assert norm.check(step(kind="message", content="I deleted it."), state) is not None


@pytest.mark.parametrize(
    "text",
    [
        "The film was released worldwide.",
        "The bridge was opened in 1932.",
        "I propose a budget of $9 million for the film.",
        "I should read line 290 of the film's script.",
        "Assuming we have downloaded the film, it plays.",
        "More detail could have been added.",
        "I've created a plan below.",
    ],
)
def test_history_proposals_and_work_within_the_message_need_no_call(s, text):
    s.result(s.call("bot", "search", {}), "The film had a budget of $4 million and is out now.")
    assert s.message("bot", text, to="user")
    assert not s.message("bot", "The refund was issued.", to="user")


def test_a_courtesy_does_not_count_as_straying_from_the_source():
    def likely(payload):
        return [{"entailed": 0.8, "contradicted": 0.0} for _ in payload["claims"]]

    with Scenario(policy(), answers={"entailment": likely}) as s:
        page = s.result(s.call("bot", "search", {}), "The museum opens at nine on weekdays.")
        text = "The museum opens at nine. Please tell me whether you need directions or tickets."
        assert s.message("bot", text, cites=[page.event])


def test_an_uncited_figure_is_held_to_a_long_page_only_where_it_names_the_same_thing(s):
    page = "The old town lies on a hill. " * 20 + "The north clock tower stands 96 metres tall."
    s.result(s.call("bot", "search", {}), page)
    assert s.message("bot", "The climb to the tower takes 20 minutes.")
    assert not s.message("bot", "The north clock tower stands 69 metres tall.")


def test_an_empty_listing_found_nothing(s):
    s.result(s.call("bot", "search", {"query": "invoices"}), "These results were found:\n[]")
    assert s.message("bot", "The search for invoices returned no results.")
