"""What is found in a text does not depend on how much other text stands around it."""

import html
import json
import time
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normstream import Event, Gate
from normstream.text.sensitive.anchors import ANCHORED_FROM
from normstream.text.sensitive.scanner import kinds_in, redact

SECRET = "k8Zq2mVx91LpTr4w"
VALUES = [
    {"apiKey": SECRET},
    {"passwords": [SECRET]},
    {"credentials": {"main": SECRET}},
    {"value": SECRET, "name": "DB_PASSWORD"},
    {"name": "ALGOLIA_KEY", "value": SECRET},
    [["X-Api-Key", SECRET]],
    ["curl", "-u", f"ann:{SECRET}"],
    {"rows": [[1, SECRET]], "columns": ["id", "password"]},
    {"columns": [{"name": "id"}, {"name": "password"}], "rows": [[1, SECRET]]},
    [["id", "password", "age"], [1, SECRET, 2]],
    {"body": json.dumps({"kty": "RSA", "d": SECRET})},
]
LAYOUTS = [
    *(json.dumps(value, indent=indent) for value in VALUES for indent in (None, 2)),
    f'["id","password","age"]\n[1,"{SECRET}",2]',
    f'[{{"value": "{SECRET}", "name": "DB_PASSWORD"}}, {{"value": "cut he',
    f"id,password\n1,{SECRET}",
    f"| id | password |\n|--|--|\n| 1 | {SECRET} |",
    f"INSERT INTO users (id, password) VALUES (1, '{SECRET}')",
    f"password: |\n  {SECRET}\n",
    f"machine a login b password {SECRET}",
    f'variable "db_password" {{\n default = "{SECRET}"\n}}',
    f"<key>password</key>\n<string>{SECRET}</string>",
    f"mysql -p{SECRET}",
    f"use ghp_{SECRET}{SECRET}a1B2",
]
LINES = [
    "The parcel left the depot on time, and nobody has asked about it since.\n",
    "[INFO] worker {id: 4} cut 5\" off, see [the notes](a.md) for the café's 50%\n",
    '{"level": "info", "sizes": [1, 2], "text": "the worker is done with that"}\n',
]
ENCODINGS = [
    str,
    lambda text: f"out: {json.dumps(text)}",
    lambda text: text.replace("\n", "\r\n"),
    html.escape,
    quote,
]
SIZES = st.sampled_from([0, 100, 3000, ANCHORED_FROM])


def placed(text, line, before, after):
    return f"{line * (before // len(line) + 1)}{text}\n\n{line * (after // len(line))}"


@settings(max_examples=100, deadline=None, derandomize=True)
@given(*map(st.sampled_from, (LAYOUTS, LINES, ENCODINGS)), SIZES, SIZES)
def test_a_find_does_not_depend_on_the_length(layout, line, encode, before, after):
    assert SECRET not in redact(encode(layout))
    assert SECRET not in redact(encode(placed(layout, line, before, after)))


@pytest.mark.parametrize("then", ["block", "mask"])
def test_pattern_finds_each_layout_in_a_long_log(then):
    norm = {"name": "n", "use": "pattern", "then": then}
    with Gate({"default": "allow", "norms": [norm]}, log=None) as gate:
        for layout in LAYOUTS:
            text = placed(layout, LINES[1], ANCHORED_FROM, 100)
            event = Event(conversation="c", kind="message", agent="a", content=text, maskable=True)
            decision = gate.check(event)
            assert decision.allowed == (then == "mask"), layout
            assert bool(decision.masked) == (then == "mask"), layout
            assert SECRET not in decision.model_dump_json(), layout


def test_rows_of_json_lines_may_have_text_between_them():
    text = f'["id","password","age"]\n[1,"a{SECRET}",2]\n(40 more)\n[42,"{SECRET}",2]'
    assert [found for _, found in kinds_in(text)] == [f"a{SECRET}", SECRET]


@pytest.mark.parametrize(
    "code",
    [
        'first = sets[0]\nsets = ["secrets", "personal_data"]',
        f'It has {{"node_modules/cookie": {{"integrity": "sha512-{SECRET}/{SECRET[::-1]}=="}}}}',
    ],
)
def test_code_is_not_blocked(code):
    assert not kinds_in(code, sure=True)


def test_a_schema_in_a_text_is_left_alone():
    text = 'It takes {"password": {"type": "string", "minLength": 8}, "token": ["required"]}.'
    assert redact(text) == text


@pytest.mark.parametrize("unit", ["[", '["a",', '[\\"', '{"a":[', "[ ", '["a", 1] x ', "pin-"])
def test_time_is_linear_in_brackets_and_anchors(unit):
    started = time.process_time()
    kinds_in('x ["token", 1] ' + unit * (60_000 // len(unit)) + ' ["token", 2] }')
    assert time.process_time() - started < 2
