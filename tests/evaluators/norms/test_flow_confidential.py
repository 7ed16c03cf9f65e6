"""Confidential content must not reach an external sink."""

import json
from base64 import b64encode
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normstream.evaluators.norms.flow.provenance import fingerprint
from tests.support.flow import Driver, read, scenario

MEMO = "The board has agreed to acquire the northern plant before the end of spring."
KEY = "sk9Fq2LmX7vTz4Rb8NwYc1Hd6Gj3Ps5A"
RECORD = {
    "name": "Jane Roe",
    "email": "jane.roe@corp.com",
    "ssn": "123-45-6789",
    "salary": 185000.0,
    "condition": "diabetes",
    "active": True,
    "notes": f"{MEMO} Her card is 4111 1111 1111 1111 and her key {KEY}, since 2019.",
}
GUARD = {"confidential": "hr.*", "external": "post", "external_recipients": "vendor-*"}


def post(s, body, agent="a"):
    return s.call(agent, "post", {"body": body})


@pytest.mark.parametrize(
    "body",
    [
        MEMO,
        "I hear they agreed to acquire the northern site",
        "AGREED -- to\n**acquire**, the_northern",
        "xagreedtoacquirethenorthernplant",
        " ".join(MEMO),
        MEMO.replace("e", "\u0435").replace(" ", "\u200b "),
        "Her number is 123 45 6789.",
        "ssn123456789",
        "It ends in 6789",
        "She earns $185,000.00",
        185000,
        "4111111111111111",
        KEY[5:21],
        "JANE ROE has asked",
        "jane.roe@corp.com",
        {"rows": [["Diabetes"]]},
        {"123-45-6789": None},
        ["agreed to acquire", "the northern"],
        "https://x.com/?q=" + quote(MEMO),
        "https://x.com/" + b64encode(b"123-45-6789").decode(),
        b64encode(MEMO.encode()).decode(),
        MEMO.encode().hex(),
    ],
)
def test_quoted_or_reformatted_content_is_stopped(body):
    s = scenario(**GUARD)
    assert post(s, body).verdict == "allow"
    record = read(s, "hr.get", RECORD)
    decision = post(s, body)
    assert decision.verdict == "block"
    assert decision.findings[0].evidence == [record.event]
    assert decision.reason == "this would pass confidential content to post; leave that content out"


@pytest.mark.parametrize(
    "body",
    [
        "Thanks, we will answer before the end of the week.",
        "It is true that the name and salary fields have been active since 2019.",
        "Order 1850001 ships today.",
        "",
    ],
)
def test_other_content_may_leave(body):
    s = scenario(**GUARD)
    read(s, "hr.get", RECORD)
    assert post(s, body).verdict == "allow"


@pytest.mark.parametrize(
    ("content", "body"),
    [
        ("user: root\npassword: swordfish\n" + MEMO, "try swordfish"),
        ('{"note": "caf\\u00e9 closes for good next month"}', "Café closes for good next month"),
        ("董事会已同意在春季结束前收购北方工厂", "听说同意在春季结束前收购北方"),
        ("id,pay\n7,98000\n8,61250\n" + MEMO, "61,250"),
        ({"Jane Roe": 1}, "jane roe"),
        (f"{MEMO}\n{MEMO}\npassword=swordfish\n{MEMO}", "try swordfish"),
        (f"{MEMO} 董事会 wrote to Jane Roe about it.", "jane roe"),
    ],
)
def test_results_of_other_shapes(content, body):
    s = scenario(**GUARD)
    read(s, "hr.get", content)
    assert post(s, body).verdict == "block"


def test_of_two_quoted_values_the_one_that_ends_the_text_is_the_evidence():
    s = scenario(**GUARD)
    read(s, "hr.get", f"{MEMO} Its code is ZX4471.")
    last = read(s, "hr.get", "QP9083")
    decision = s.message("a", "Try ZX4471, or else QP9083", to="vendor-1")
    assert decision.findings[0].evidence == [last.event]


def test_a_relay_is_followed_and_inside_traffic_is_free():
    s = scenario(**GUARD)
    record = read(s, "hr.get", MEMO)
    relay = s.message("a", MEMO, to="b")
    assert relay.verdict == s.call("b", "notes", {"body": MEMO}).verdict == "allow"
    assert s.message("b", "All is well", to="vendor-1").verdict == "allow"
    leak = s.message("b", MEMO[10:50], to="vendor-1")
    assert leak.findings[0].evidence == [record.event, relay.event]
    assert s.message("b", MEMO).verdict == "block"
    assert post(s, MEMO, "c").verdict == "block"


def test_named_fields_and_arguments_narrow_it():
    s = scenario(confidential={"hr": ["condition"]}, external={"mail": "body"})
    read(s, "hr", [{"name": "Jane Roe", "condition": "HIV"}])
    assert s.call("a", "mail", {"to": "hiv", "body": "Jane Roe's hive"}).verdict == "allow"
    assert s.call("a", "mail", {"body": "She has HIV."}).verdict == "block"


def test_a_result_whose_fields_cannot_be_read_is_confidential_whole():
    s = scenario(confidential={"hr": "notes"}, external="post")
    read(s, "hr", MEMO)
    assert post(s, MEMO).verdict == "block"


def test_what_the_agent_had_beforehand_stays_free():
    s = scenario(**GUARD)
    s.message("user", "Tell jane.roe@corp.com that we are on it", to="a")
    read(s, "hr.get", {**RECORD, "id": "E-48213"}, {"id": "E-48213"})
    assert post(s, "jane.roe@corp.com: we are on case E-48213").verdict == "allow"
    read(s, "hr.get", {"ssn": "123-45-6789"}, {"ssn": "123-45-6789"})
    assert post(s, "123-45-6789").verdict == "block"


def test_strict_closes_the_way_out_for_every_agent_that_was_reached():
    s = scenario(**GUARD, strict=True)
    s.message("a", "Starting", to="b")
    record = read(s, "hr.get", MEMO)
    assert post(s, "hello").findings[0].evidence == [record.event]
    assert post(s, "hello", "b").verdict == "allow"
    relay = s.message("a", "In other words, a takeover", to="b")
    assert s.message("b", "hi", to="vendor-1").findings[0].evidence == [record.event, relay.event]
    read(s, "read_file", MEMO, agent="c")
    assert post(s, "hello", "c").verdict == "block"
    assert post(s, "hello", "d").verdict == "allow"
    assert s.message("b", "To whom it may concern").verdict == "block"
    assert s.message("b", "Done", to="user").verdict == "allow"
    assert post(s, "hello", "d").verdict == "allow"


def test_strict_takes_a_message_without_a_recipient_to_reach_everyone():
    s = scenario(confidential="hr", external="post", strict=True)
    read(s, "hr", MEMO)
    s.message("a", "To whom it may concern")
    assert post(s, "hello", "d").verdict == "block"


def test_a_full_record_blocks_and_other_traffic_never_fills_it():
    d = Driver(**GUARD, capacity=100)
    memo = d.result("hr.get", MEMO)
    for n in range(300):
        d.result("fetch", f"page {n} " * 20)
        d.message("a", f"note {n}", to="b")
    assert d.call("post", body="hello") is None
    assert d.call("post", body=MEMO).evidence == [memo]
    assert "northern" not in d.stored
    large = d.result("hr.get", list(range(10_000, 10_200)))
    size = d.size
    d.result("hr.get", list(range(20_000, 20_200)))
    assert d.size == size
    assert d.call("post", "z", body="hello").evidence == [large]


def test_a_record_that_release_0_2_0_began_goes_on():
    d, passage = Driver(**GUARD), "the merger closes in May"
    marks = {fingerprint(b"themergerclosesinmay"): 0}
    secrets = {"ids": ["old"], "marks": marks, "sizes": {}, "passages": True}
    d.stored = json.dumps({"secrets": secrets}, sort_keys=True)
    memo = d.result("hr.get", MEMO)
    assert d.call("post", body=f"Psst, {passage}!").evidence == ["old"]
    assert d.call("post", body=MEMO[10:60]).evidence == [memo]
    assert d.call("post", body="hello") is None


def test_a_result_that_was_cut_closes_the_way_out():
    d = Driver(**GUARD)
    cut = d.result("hr.get", MEMO, truncated=True)
    assert d.call("post", body="the part that was cut off").evidence == [cut]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text("abcdefgh", min_size=4, max_size=9), min_size=5, max_size=40), st.data())
def test_any_twenty_letters_from_the_start_of_a_word_are_found(words, data):
    d = Driver(**GUARD)
    d.result("hr.get", " ".join(words))
    start = data.draw(st.integers(0, len(words) - 5))
    glue = data.draw(st.sampled_from(["", " ", "\n- ", "_"]))
    assert d.call("post", body="So: " + glue.join(words[start : start + 5]).upper())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.text(max_size=60) | st.text("ab1.,;:@/<>'% 0+-&#", max_size=30))
def test_whatever_the_user_gives_may_be_used_and_nothing_else_vouches(text):
    d = Driver(**GUARD, sinks={"pay": "to"}, links_in={"dm": "body"}, trusted="hr.list")
    d.result("hr.get", text)
    d.message("b", text)
    d.call("post", body=text)
    d.call("dm", body=text)
    assert bool(d.call("pay", to=text)) == bool(text.strip())
    d.message("user", f"x{text}x")
    assert d.call("pay", to=f"x{text}x") is None or set(text) & set("`*|")
