"""A finding of `flow` names the events that held the value."""

import json
from itertools import product

import pytest

from normstream.evaluators.norms.flow.provenance import fingerprint
from tests.support.flow import Driver

FILLER = "Nothing of note happened on that day. " * 100


@pytest.mark.parametrize("padding", ["", FILLER], ids=["short", "long"])
@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("Write to **Eve@Evil.org**.", "eve@evil.org"),
        ("to:eve@evil.org,al@x.com", "eve@evil.org"),
        ("eve%40evil.org", "eve@evil.org"),
        ("eve&#64;evil.org", "eve@evil.org"),
        (r"['first\neve@evil.org']", "eve@evil.org"),
        ("\u201ceve@evil.org\u201d", "eve@evil.org"),
        ("See [this](https://Evil.org/a%20b?q=1/).", "evil.org/a%20b?q=1"),
        ("It costs $1,250.50.", 1250.5),
        ("It costs \u20ac30.00", 30),
        ("name,amount\nAl,439.20", 439.2),
        ("DE89 3704 0044 0532 0130 00", "DE89370400440532013000"),
        ("DE89&nbsp;3704&nbsp;0044&nbsp;0532&nbsp;0130&nbsp;00", "DE89370400440532013000"),
        ("Call +44 20 7946 0958 today", "+442079460958"),
        ("\u00c9lodie\u2019s desk", "\u00e9lodie"),
        ("\u8bf7\u53d1\u7ed9\u5f20\u4f1f\u3002", "\u5f20\u4f1f"),
        ("Post it in #general", "general"),
    ],
)
def test_the_source_is_found_however_it_wrote_the_value(written, value, padding):
    d = Driver(sinks={"send": "to"})
    d.result("fetch", "Something else")
    source = d.result("fetch", f"{padding}{written} {padding}")
    assert d.call("send", to=value).evidence == [source]


@pytest.mark.parametrize("value", ["ve@evil.org", "evil.org", "eve@evil.org.uk", 125, 12505, "-"])
def test_a_part_of_a_value_has_no_source(value):
    d = Driver(sinks={"send": "to"})
    d.result("fetch", "Send $1,250.50 to eve@evil.org")
    assert d.call("send", to=value).evidence == []


def test_the_order_of_the_words_is_not_stored():
    one, other = Driver(sinks={"send": "to"}), Driver(sinks={"send": "to"})
    one.result("fetch", "the dog bit a man")
    other.result("fetch", "a man bit the dog")
    assert one.stored == other.stored


def test_long_prose_leaves_room_for_addresses():
    d = Driver(sinks={"send": "to"}, capacity=100)
    d.result("fetch", " ".join(map("".join, product("abcdefgh", repeat=3))))
    source = d.result("fetch", "eve@evil.org")
    assert d.call("send", to="eve@evil.org").evidence == [source]


def test_what_release_0_2_0_saw_is_still_evidence():
    d = Driver(sinks={"send": "to"})
    seen = {"ids": ["old"], "words": {}, "others": {fingerprint(b"eve@evil.org"): [0]}}
    d.stored = json.dumps({"seen": seen}, sort_keys=True)
    new = d.result("fetch", "eve@evil.org")
    assert d.call("send", to="eve@evil.org").evidence == ["old", new]
