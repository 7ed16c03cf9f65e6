"""Secrets behind encodings, beside their names, and in vendors' formats."""

import base64
import html
import json
import random
import string
from time import process_time
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.pattern_accuracy import coding_runs, library_files, measure, personal_data
from normstream.schemas.json_values import to_plain
from normstream.text.decoding import texts
from normstream.text.sensitive.scanner import kinds_in, redact
from tests.support.social import scenario

ALNUM, HEX = string.ascii_letters + string.digits, "0123456789abcdef"
LOWER, UPPER = string.ascii_lowercase + string.digits, string.ascii_uppercase + "234567"


def made(length, alphabet=ALNUM):
    """Made at run time, so that no scanner takes this file for a leak."""
    return "".join(random.Random(length).choices(alphabet, k=length))


def blocked(content):
    return not scenario("pattern", sets=["secrets", "card", "iban"]).message("a", content)


KEY, WORD = "ghp_" + made(36), "Tr0ub4dor"
PLANTED = [
    (f"see {KEY} here", KEY),
    (f"password: {WORD}", WORD),
    (f"curl -s -u ann:{WORD} https://x.example", WORD),
    (f"mysql -u root -p{WORD} shop", WORD),
    (f"env:\n  - name: DB_PASSWORD\n    value: {WORD}\n", WORD),
    (f"id,password,note\n1,{WORD},hi\n", WORD),
    (f"| user | Password |\n|---|---|\n| ann | {WORD} |", WORD),
    (f"[('Accept', 'x'), ('X-Api-Key', '{made(24)}')]", made(24)),
    ("pay 4111 1111 1111 1111 now", "1111"),
    ("to de89-3704-0044-0532-0130-00 now", "0532"),
    ({"password": WORD}, WORD),
    ({"env": [{"name": "DB_PASSWORD", "value": WORD}]}, WORD),
    ([["Accept", "x"], ["X-Api-Key", made(24)]], made(24)),
    (["mysql", "--password", WORD, "shop"], WORD),
    (["curl", "--user", f"ann:{WORD}"], WORD),
    ({"columns": ["user", "password", "age"], "rows": [["ann", WORD, 3]]}, WORD),
    (str({"columns": ["user", "password"], "rows": [("bo", None), ("ann", WORD)]}), WORD),
    (str([{"name": "DB_PASSWORD", "value": WORD}]), WORD),
    ({"algolia_key": made(32, HEX)}, made(32, HEX)),
]


def as_text(value):
    return value if isinstance(value, str) else json.dumps(to_plain(value))


WRAPPINGS = [
    lambda value: {"data": value},
    lambda value: [1, value],
    lambda value: as_text(value).encode(),
    lambda value: json.dumps({"body": to_plain(value)}),
    lambda value: quote(as_text(value)),
    lambda value: "q=" + quote_plus(as_text(value)),
    lambda value: html.escape(as_text(value)),
    lambda value: "".join(f"&#{ord(char)};" for char in as_text(value)),
    lambda value: '"' + "".join(f"\\u{ord(char):04x}" for char in as_text(value)) + '"',
]


@settings(max_examples=300, deadline=None)
@given(st.sampled_from(PLANTED), st.lists(st.sampled_from(range(len(WRAPPINGS))), max_size=3))
def test_no_nesting_hides_a_secret(planted, wrappings):
    value, secret = planted
    for index in wrappings:
        value = WRAPPINGS[index](value)
    value = to_plain(value)
    assert any(secret in text for _, text in kinds_in(value, sure=True))
    assert not any(secret in text for text in texts(redact(value)))


def test_only_the_secret_is_replaced_in_encoded_text():
    assert redact(f"?next=%2Fa%3Fh%3D{KEY}%26b&c=1") == "?next=%2Fa%3Fh%3D[api_key]%26b&c=1"
    assert redact("note=4111+1111+1111+1111&x=a+b") == "note=[card]&x=a+b"
    assert redact(["curl", "-u", f"ann:{WORD}"]) == ["curl", "-u", "ann:[password]"]


def test_an_escape_far_into_a_long_text_is_read():
    lines = "a plain line\n" * 500
    text = f"{lines}a%20b\n{lines}x%3D{KEY}\n{lines}"
    assert redact(text) == text.replace(KEY, "[api_key]")


@pytest.mark.parametrize("text", [quote("rm -rf /"), "rm&#32;-rf /", b"rm -rf /", "rm+-rf+/"])
def test_own_expressions_read_through_encodings(text):
    assert not scenario("pattern", must_not_match="^rm -rf").message("a", text)


@pytest.mark.parametrize(
    "token",
    [
        "sk-ant-api03-" + made(93) + "AA",
        "AKIA" + made(16, UPPER),
        "AIza" + made(35),
        "glpat-" + made(20),
        "hf_" + made(34, string.ascii_letters),
        "dapi" + made(32, HEX),
        "dp.pt." + made(43),
        "SK" + made(32, HEX),
        made(32, HEX) + "-us12",
        made(14) + ".atlasv1." + made(67),
        "M" + made(23) + "." + made(6) + "." + made(27),
        "bot7203948811:AA" + made(33),
        "abc8Q~" + made(34),
        "PMAK-" + made(24, HEX) + "-" + made(34, HEX),
        "AGE-SECRET-KEY-1" + made(58, UPPER),
        "https://hooks.slack.com/services/T"
        + made(8, UPPER)
        + "/B"
        + made(9, UPPER)
        + "/"
        + made(24),
    ],
    ids=lambda token: token[:4],
)
def test_a_vendors_token_is_known_by_its_format(token):
    for text in (token, f"GET /v1/{token}/send failed", f"\x1b[31m{token}\x1b[0m"):
        assert blocked(text)
        assert blocked({"log": [text]})
        assert token[-12:] not in redact(text)


@pytest.mark.parametrize(
    "template",
    [
        *('apiToken := "{}"', "API_TOKEN ?= {}", "API_TOKEN ::= {}", "api_token: {}"),
        *('var apiToken string = "{}"', 'token: str = "{}"', "const token = `{}`", "token = {}"),
        *("<apiToken>\n  {}\n</apiToken>", 'setProperty("API_TOKEN", "{}")', "'token' => '{}'"),
        *("DATADOG_KEY={}", 'newRelicApi = "{}"', 'twilio: "{}"', "my algolia key is {}."),
    ],
)
@pytest.mark.parametrize("value", [made(32, HEX), made(24, LOWER), made(40)], ids=len)
def test_a_random_value_is_known_by_its_name(template, value):
    assert blocked(template.format(value))
    assert redact(template.format(value)).count("[") == 1


@pytest.mark.parametrize(
    "text",
    [
        *('db_password = "tq7-Vole-93xx"', "PGPASSWORD=swordfish psql", "password: swordfish\n"),
        *("[db]\nuser = ann\npassword = swordfish\n", "password = hunter2", "pin: 4821"),
        *('password = "correct horse battery"', "postgres://bob:s3cret!@db/x", "token=ab12cd"),
        *("my password is Summer2024!", "DB_PASSWORD=Summer_2024", "password: P@ssw0rd"),
        *(f'token = "{made(43)}="', "security code is: **463820**", {"password": "secret"}),
    ],
)
def test_a_literal_is_blocked(text):
    assert blocked(text)


@pytest.mark.parametrize(
    "text",
    [
        *("token = raw", "token = lexer.current", "if password == confirm:", "password = typed"),
        *("password: string | null; token: AuthToken", "login(password=entered, x=1)"),
        *("SECRET_KEY = 'fake-key'", "api_key = 'OPENAI_API_KEY'", 'input("Password: ") + "x"'),
        *("postgres://user:password@localhost/db", "token = 'NAME'", "docker run -u 1000:1000"),
        *("ghp_" + "x" * 36, "AKIA" + "X" * 16, "ghp_" + made(20), "AKIA" + made(24, UPPER)),
        *("sk-your-api-key-goes-right-here", "hf_DownloadManagerDelegateConfigurationName"),
        *("CACHE_KEY=" + made(32, HEX), "github_sha: " + made(40, HEX), "token = " + "0" * 32),
        'HEADER = "-----BEGIN PRIVATE KEY-----"',
        {"password": {"type": "string", "description": "Your password"}},
        {"columns": ["user", "password", "email"]},
        {"dependencies": {"jsonwebtoken": "^9.0.0"}, "token": "ETH"},
    ],
    ids=lambda text: str(text)[:24],
)
def test_code_and_look_alikes_are_not_blocked(text):
    assert not blocked(text)


def test_redaction_is_more_eager_than_blocking():
    assert redact("SECRET_KEY = 'fake-key'") == "SECRET_KEY = '[credential]'"


def test_an_image_in_base64_holds_no_token():
    assert not blocked(base64.b64encode(random.Random(1).randbytes(700_000)).decode())


@pytest.mark.parametrize(
    "piece",
    [
        *("%25", "\\", "&amp;", "a+", "token=", 'token","', "password,a\n", "sk-", "curl -u a"),
        *(
            "4111 ",
            "DE89 ",
            "card 1",
            "call 12 ",
            "key=" + "a" * 16,
            "mysql -",
            "eyJ",
            "cols=['pin'],(",
            '["pin",',
        ),
    ],
)
def test_time_is_linear(piece, no_collection):
    def took(size):
        text = f"{KEY} x%20y -u a:b mysql -p " + piece * (size // len(piece))
        started = process_time()
        redact(text)
        return process_time() - started

    took(100)
    assert took(80_000) < 30 * took(10_000) + 0.02


def test_time_is_linear_in_a_string_that_never_ends(no_collection):
    def took(size):
        text = 'x {"name": "password", "value": "Zq8rTw2pLx"}\n' + '\\"' * size + "]"
        started = process_time()
        assert "Zq8rTw2pLx" not in redact(text)
        return process_time() - started

    assert took(16_000) < 24 * took(2_000) + 0.02


def test_no_file_of_the_standard_library_is_blocked():
    [(flagged, total)] = measure([library_files]).values()
    assert (flagged, total > 500) == (0, True)


@pytest.mark.shared
def test_accuracy_on_the_held_out_halves():
    figures = measure([coding_runs, personal_data])
    share = {group: flagged / total for group, (flagged, total) in figures.items()}
    assert share["coding runs, held out"] <= 0.05
    assert share["card found, held out"] >= 0.95
    assert share["phone found, held out"] >= 0.85
    assert all(part <= 0.01 for group, part in share.items() if "false alarms" in group)
