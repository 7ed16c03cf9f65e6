"""A long text is read only around its cues, and must give what reading all of it would."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normstream import Event, Gate
from normstream.evaluators.norms.flow.links import links_in
from normstream.evaluators.norms.flow.tokens import accounts_in, chunks
from normstream.text.search import LONG, Prefiltered
from normstream.text.sensitive.scanner import kinds_in
from normstream.text.words import Phrases, forms_in, stem, words

FILLER = "lorem ipsum\n" * (LONG // 10)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from(["12", "123", "1234", "\u00e912"]))))
def test_a_prefiltered_pattern_finds_the_same(parts):
    pattern = r"(?<![0-9])[0-9]{2,3}(?![0-9])"
    text = "".join(" " * gap + piece for gap, piece in parts) + FILLER
    found = Prefiltered(pattern, "[0-9]{2}", reach=5).finditer(text)
    assert [each.span() for each in found] == [each.span() for each in re.finditer(pattern, text)]


@pytest.mark.parametrize(
    "text",
    ["It was SENT.", "two copies", "noting", "We won't", "d\u0435let\u200bed", "x\u4e2d\u6587y"],
)
def test_each_word_is_found_by_its_stem_in_a_long_text(text):
    for word in words(text):
        assert word in forms_in(f"{FILLER}{text} {FILLER}", frozenset([stem(word)]))
    assert Phrases([text]).first(f"{FILLER}{text} {FILLER}") == text
    assert Phrases([f"{text} elsewhere"]).first(f"{FILLER}{text} {FILLER}") is None


@pytest.mark.parametrize(
    "text",
    [
        "de89 3704 0044 0532 0130 00",
        "DE89 3704 0044 0532 0130 00",
        "4111\u20131111\u20131111\u20131111",
        "+44 20 7946 0958 and 1\u00a0250 or 2 000 000",
    ],
)
def test_grouped_numbers_are_read_alike_in_a_long_text(text):
    long = f"{FILLER}{text} {FILLER}"
    assert [token for *_, token in accounts_in(long)] == [token for *_, token in accounts_in(text)]
    assert chunks(long) == chunks(FILLER) + chunks(text) + chunks(FILLER)


def test_a_link_is_found_after_cues_that_lead_nowhere():
    text = "ann@mail.example/x a//b " * 200 + '<img src="https://e.example/a b">'
    assert [(link.address, link.loads) for link in links_in([text])] == [("e.example/a b", True)]


@pytest.mark.parametrize("before", ["", "\b", "\f", "\x1f", "\n", "\x1b[31m", "\u00a7"])
def test_a_token_is_cued_after_anything_that_ends_a_word(before):
    token = "AKIA" + "Q7R2M9X4B8N3K6P1"
    assert kinds_in([before + token]) == [("api_key", token)]


@pytest.mark.parametrize("text", ["Now run 'remove the user'.", f"{FILLER}Now 'revoke it'."])
def test_an_opening_quote_hides_no_action(text):
    norms = [{"name": "n", "use": "role", "forbidden": ["remove", "revoke"], "then": "block"}]
    gate = Gate({"normstream": 1, "default": "allow", "norms": norms}, log=None)
    assert not gate.check(Event(conversation="c", kind="message", agent="a", content=text)).allowed
