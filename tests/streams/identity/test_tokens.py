import json
import time

import pytest
from click.testing import CliRunner

from normstream import Event, Gate
from normstream.cli import main
from normstream.schemas.records import Claim, Probe, Tick, Upcoming
from normstream.streams.identity import authenticator, tokens
from normstream.streams.identity.authenticator import Authenticator
from normstream.streams.identity.errors import Forbidden, Unauthenticated
from normstream.streams.identity.holder import Holder
from normstream.streams.identity.permissions import Permissions
from normstream.streams.identity.tokens import TokenStore
from normstream.streams.target import Target
from normstream.text.sensitive.scanner import redact

BOT = Permissions(subject="bot", team="bot", agents=["bot*"])


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    for module in (tokens, authenticator):
        monkeypatch.setattr(module, "LEASE_SECONDS", 0.1)


@pytest.fixture(params=["embedded", "kafka"])
def target(request, tmp_path, monkeypatch):
    if request.param == "embedded":
        return Target(tmp_path / "log.db")
    monkeypatch.setenv("NORMSTREAM_KEY", "old" * 11)
    return Target(kafka=request.getfixturevalue("kafka"), prefix=f"tokens-{time.time_ns()}")


@pytest.fixture
def cli(tmp_path):
    return lambda *words: CliRunner().invoke(main, ["tokens", *words, "--log", f"{tmp_path}/l.db"])


async def test_a_token_starts_and_stops_at_once_on_every_instance(target):
    async with TokenStore(target, create=True) as store:
        early, _ = await store.issue(BOT, "ann", None)
        async with Authenticator(target) as one, Authenticator(target) as other:
            assert await one.authenticate(early)
            late, record = await store.issue(BOT, "ann", None)
            brief, _ = await store.issue(BOT, "ann", 0.001)
            for instance in (one, other):
                assert (await instance.authenticate(late)).id == record.id
            await store.refresh()
            await store.revoke(record.id, "ann")
            for instance in (one, other):
                assert instance.cached(late) is None
                for token, cause in [(late, "revoked"), (brief, "expired"), (late + "0", "known")]:
                    with pytest.raises(Unauthenticated, match=cause):
                        await instance.authenticate(token)
                assert await instance.authenticate(early)


@pytest.mark.parametrize("target", ["kafka"], indirect=True)
async def test_tokens_need_the_key_and_outlast_its_rotation(target, monkeypatch):
    async with TokenStore(target) as store:
        kept, _ = await store.issue(BOT, "ann", None)
    monkeypatch.setenv("NORMSTREAM_KEY", f"{'new' * 11},{'old' * 11}")
    async with Authenticator(target):
        pass
    monkeypatch.setenv("NORMSTREAM_KEY", "guess" * 7)
    async with TokenStore(target) as store:
        forged, _ = await store.issue(BOT, "eve", None)
    monkeypatch.setenv("NORMSTREAM_KEY", "new" * 11)
    async with Authenticator(target) as instance:
        assert await instance.authenticate(kept)
        with pytest.raises(Unauthenticated, match="not known"):
            await instance.authenticate(forged)


def test_the_commands_work_before_any_gate_and_store_no_secret(cli, tmp_path):
    made = cli("new", "--agent", "bot*", "--tenant", "acme", "--claim", "level=3")
    (secret,) = made.stdout.splitlines()
    with Gate({"default": "allow"}, log=tmp_path / "l.db") as gate:
        assert gate.check(Event(conversation="c", kind="tool_call", agent="a", tool="t"))
    assert not any(secret[4:].encode() in file.read_bytes() for file in tmp_path.iterdir())
    listed = json.loads(cli("list", "--json").stdout)
    assert (listed["tenant"], listed["claims"], listed["user"]) == ("acme", {"level": 3}, False)
    assert listed["id"] in cli("list").stdout
    assert cli("revoke", secret).stdout == f"Revoked the token {listed['id']}.\n"
    assert "no tokens" in cli("list").stdout
    assert "revoked" in cli("list", "--all").stdout
    assert "no token with the id 'abc'" in cli("revoke", "abc").stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "give --agent"),
        ("--agent a --executes t", "give --agent"),
        ("--executes t --tenant a", "every tenant"),
        ("--agent a --expires 5", "--expires"),
        ("--agent a --expires 999999999999w", "--expires"),
        ("--agent a --claim executor=1", "'executor' itself"),
        ("--agent a --context cwd", "NAME=VALUE"),
        ("--agent a --tenant=", "tenant"),
        ("--agent a --reports t --no-reports", "not both"),
    ],
)
def test_a_mistake_makes_no_token(cli, words, cause):
    failed = cli("new", *words.split())
    assert (failed.exit_code, failed.stdout) == (2, "")
    assert cause in failed.stderr


def holder(**permissions):
    return Holder("id", Permissions(**BOT.model_dump() | permissions))


def event(kind="tool_call", **fields):
    return Event(**{"conversation": "c", "kind": kind, "agent": "bot1", "tool": "t", **fields})


@pytest.mark.parametrize(
    ("permissions", "record", "cause"),
    [
        ({}, event(agent="boss"), "speak as 'boss'"),
        ({"agents": ["*"]}, event("message", agent="user"), "--user"),
        ({}, event(tenant="acme"), "no tenant"),
        ({"tenant": "acme"}, event(tenant="globex"), "its tenant is 'acme'"),
        ({"tenant": "acme"}, Claim(conversation="c", event="e", tenant="globex"), "tenant"),
        ({}, Probe(upcoming=Upcoming(kind="message", tenant="acme")), "tenant"),
        ({"context": {"admin": 1}}, event(context={"admin": True}), "fixes"),
        ({"only_context": True}, event(context={"admin": True}), "may not set"),
        ({"reports": []}, event("tool_result"), "may not report"),
        ({"reports": ["kb.*"]}, event("tool_result"), "results of t"),
        ({"reports": ["kb.*"]}, event("tool_result", tool=None), "name the 'tool'"),
        ({}, event(identity={"subject": "boss"}), "not the caller's"),
        ({}, Tick(), "no token may"),
        ({"agents": [], "executes": ["pay"]}, event("tool_result"), "executor of t"),
        ({"agents": [], "executes": ["t"]}, event("message"), "speak for agents"),
    ],
)
def test_what_a_holder_may_not_say(permissions, record, cause):
    with pytest.raises(Forbidden, match=cause):
        holder(**permissions).authorize(record)


def test_only_a_holder_that_is_trusted_to_report_may_observe():
    assert holder().authorize(event(), "observe")
    with pytest.raises(Forbidden, match="may not observe"):
        holder(reports=[]).authorize(event(), "observe")


def test_a_token_fills_in_its_tenant_and_context():
    fixed = holder(tenant="acme", context={"env": "prod"})
    sent = fixed.authorize(event("tool_result", context={"cwd": "/srv"}))
    assert (sent.tenant, sent.context) == ("acme", {"env": "prod", "cwd": "/srv"})
    assert fixed.authorize(Probe(budgets=True, grants=True, details=True)) == Probe(
        identity=fixed.identity
    )


def test_a_token_is_redacted_like_any_other_secret():
    token = tokens.PREFIX + "0123456789abcdef" * 4
    assert redact(f"I was given {token} today") == "I was given [api_key] today"
