"""A long text is read only around its anchors, and must give what reading all of it would."""

import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from re import _constants as op
from re import _parser

import pytest
import re2

from normstream import Event, Gate
from normstream.evaluators import known_secrets
from normstream.text import multi_pattern
from normstream.text.sensitive import vendors
from normstream.text.sensitive.anchors import ANCHORED_FROM, with_plus_for_space
from normstream.text.sensitive.cues import FAMILIES, SECRETS, CueSet
from normstream.text.sensitive.scanner import KINDS, kinds_in

FILLER = "lorem ipsum\n" * (ANCHORED_FROM // 20)
ROUNDS = 12
ALPHABET = [chr(code) for code in (0, 9, 10, 11, 13, *range(32, 127))]
CLASSES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"[ \t\n\r]", "NOT_SPACE": r"\S"}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine, the pass that these tests are about would be given up."""
    monkeypatch.setattr(multi_pattern, "_PATIENCE", 60)


def holds(item, char):
    kind, what = item
    if kind is op.CATEGORY:
        return re.match(CLASSES[str(what).removeprefix("CATEGORY_")], char)
    return what[0] <= ord(char) <= what[1] if kind is op.RANGE else what == ord(char)


@cache
def members(items, is_negated):
    return [char for char in ALPHABET if any(holds(item, char) for item in items) != is_negated]


def example(parsed, rng, stretch=0):
    """A random match of an expression. Hypothesis takes a hundred times as long to make one."""
    text = ""
    for kind, what in parsed:
        if kind is op.LITERAL:
            text += chr(what)
        elif kind is op.NOT_LITERAL:
            text += rng.choice([char for char in ALPHABET if ord(char) != what])
        elif kind is op.IN:
            is_negated = what[0][0] is op.NEGATE
            text += rng.choice(members(tuple(what[is_negated:]), is_negated))
        elif kind is op.BRANCH:
            text += example(rng.choice(what[1]), rng, stretch)
        elif kind is op.SUBPATTERN:
            text += example(what[3], rng, stretch)
        elif kind is op.MAX_REPEAT:
            times = rng.randint(what[0], min(what[1], what[0] + rng.choice([0, 1, 4])))
            if stretch and rng.random() < 0.7:
                times = min(what[1], what[0] + stretch)
            inner = stretch if times < 2 else min(stretch, 3)
            text += "".join(example(what[2], rng, inner) for _ in range(times))
    return text


@pytest.mark.parametrize("family", FAMILIES)
def test_anchors_lead_to_every_cue(family):
    rng, whole = random.Random(1), CueSet(*family.detectors)
    for detector in family.detectors:
        cue = _parser.parse(with_plus_for_space(detector.cue).replace(r"\z", "$"))
        for _ in range(80 if detector.anchors else 10):
            data = f"{FILLER}{example(cue, rng)}\n{FILLER}".encode()
            assert set(family.cued_in(data)) == set(whole.cued_in(data)), data[len(FILLER) :][:200]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_window_holds_all_of_a_match_however_wide(family):
    rng = random.Random(1)
    for detector in (each for each in family.detectors if each.anchors):
        cue = _parser.parse(with_plus_for_space(detector.cue))
        whole = re2.compile(with_plus_for_space(detector.cue))
        for _ in range(ROUNDS):
            match = example(cue, rng, stretch=150)
            if not whole.fullmatch(match):  # the examples take no notice of `(?i)`
                continue
            windows = family.cued_in(f"{FILLER}{match}\n{FILLER}".encode())[detector]
            start, end = len(FILLER), len(FILLER) + len(match)
            assert not windows or any(a <= start and end <= b for a, b in windows), match


def test_a_slow_pass_is_given_up_for_the_same_finds(monkeypatch):
    text = f"{FILLER}password=Zq8rTw2pLx, token: 9fK2mQ7xLp4Rt8Vw3Zb6\n{FILLER}"
    found = kinds_in(text)
    assert any(SECRETS.cued_in(text.encode()).values())
    monkeypatch.setattr(multi_pattern, "_PATIENCE", -1)
    assert not any(SECRETS.cued_in(text.encode()).values())  # no detector has windows
    assert kinds_in(text + "\n") == found != []


def test_each_token_format_is_found_in_a_long_text():
    rng = random.Random(1)
    for formats in vendors._FORMATS.values():
        parsed = _parser.parse(vendors._spelled_out(formats))
        for _ in range(3):
            line = f"use {example(parsed, rng)} now"
            assert kinds_in(f"{FILLER}{line}\n{FILLER}") == kinds_in(line), line


WIDE = " " * 300


@pytest.mark.parametrize(
    "text",
    [
        f"password{WIDE}= Zq8rTw2pLx",
        f"| name | password{WIDE}|\n| ann | Zq8rTw2pLx |",
        f"name{WIDE}password\nann {WIDE}Zq8rTw2pLx",
        f"ALGOLIA_KEY{WIDE}= 9fK2mQ7xLp4Rt8Vw3Zb6Nc1H",
        f"id,{'long_' * 10}password\n7,Zq8rTw2pLx",
        "passwordInputValue: 'Zq8rTw2pLx'",
        "passwordHash=Zq8rTw2pLx",
        "machine a login a\vb password Zq8rTw2pLx",
        "v1.0-" + "0a1b2c3d4e5f" * 2 + "-" + ("9f3c07be51" * 15)[:146],
        "next=https%3A%2F%2Fa.example%2F%3Fpassword%3DZq8rTw2pLx",
        "\u2026 p\u0430ssword\u200b=Zq8rTw2pLx",
        "my visa, which I have had for years, is 4111 1111 1111 1111",
    ],
    ids=lambda text: " ".join(text.split())[:30],
)
def test_a_long_text_gives_the_finds_of_a_short_one(text):
    found = kinds_in(text, KINDS)
    assert found
    assert kinds_in(f"{FILLER}{text}\n\n{FILLER}", KINDS) == found
    assert kinds_in(f"{'a token, ' * 2000}\n\n{text}", KINDS) == found  # too many anchors to list


def test_threads_can_scan_at_once():
    texts = [f"{FILLER}password=Zq8rTw2pLx{number}\n{FILLER}" for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(kinds_in, texts))
    assert found == [[("password", f"Zq8rTw2pLx{number}")] for number in range(200)]


def test_short_texts_do_not_wait_for_hyperscan():
    code = (
        "import sys; from normstream.text.sensitive.scanner import kinds_in\n"
        "assert kinds_in('password=Zq8rTw2pLx ' * 100) and 'hyperscan' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "norm", [{"use": "pattern"}, {"use": "limit", "max": 9, "per": "agent", "window": "1h"}]
)
def test_a_reason_or_label_of_names_alone_needs_no_scan(norm, monkeypatch):
    scanned = []
    monkeypatch.setattr(known_secrets, "kinds_in", lambda value, sets: scanned.append(value))
    policy = {"normstream": 1, "default": "allow", "norms": [{"name": "n", **norm}]}
    args = {"password": "Zq8rTw2pLx"}
    with Gate(policy, log=None) as gate:
        event = Event(conversation="c", kind="tool_call", agent="ann", tool="send", args=args)
        assert gate.check(event).allowed == (norm["use"] == "limit")
    assert "Zq8rTw2pLx" not in str(scanned)
