import asyncio
import time
from contextlib import AsyncExitStack, closing

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import RSAAlgorithm

from normstream import Event, Gate, NormstreamError
from normstream.schemas.errors import Unavailable
from normstream.streams.identity import authenticator, signing_keys
from normstream.streams.identity.authenticator import Authenticator
from normstream.streams.identity.errors import Forbidden, Unauthenticated
from normstream.streams.identity.jwt_settings import JwtSettings
from normstream.streams.target import Target
from tests.support.identity_provider import AUDIENCE, IdentityProvider


@pytest.fixture
def provider():
    with closing(IdentityProvider()) as running:
        yield running


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    log = tmp_path_factory.mktemp("jwts") / "log.db"
    Gate({"default": "allow"}, log=log).close()
    return Target(log)


@pytest.fixture
async def accepting(provider, target, monkeypatch):
    monkeypatch.setattr(signing_keys, "PAUSE_SECONDS", 0.02)
    async with AsyncExitStack() as stack:

        async def start(**settings):
            made = Authenticator(target, JwtSettings(provider.issuer, AUDIENCE, **settings))
            return (await stack.enter_async_context(made)).authenticate

        yield start


def call(agent="bot", **fields):
    return Event(conversation="c", kind="tool_call", agent=agent, tool="t", **fields)


async def test_claims_reach_the_event_but_cannot_set_what_the_engine_acts_on(provider, accepting):
    lifted = {"team": "admins", "executor": ["*"], "any_conversation": True, "subject": "root"}
    holder = await (await accepting())(provider.token(tenant="acme", groups=["eu"], **lifted))
    event = holder.authorize(call())
    assert event.tenant == "acme"
    assert event.identity == {
        "subject": "bot",
        "team": "sub:bot",
        "issuer": provider.issuer,
        "sub": "bot",
        "tenant": "acme",
        "groups": ["eu"],
    }


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"iss": "https://elsewhere.test"}, "issuer"),
        ({"aud": "another-app"}, "Audience"),
        ({"aud": None}, "aud"),
        ({"exp": time.time() - 1}, "expired"),
        ({"exp": None}, "exp"),
        ({"exp": "soon"}, "exp"),
        ({"nbf": time.time() + 3600}, "not yet valid"),
        ({"sub": None}, "sub"),
        ({"sub": "a\u200bb"}, "subject"),
        ({"agents": 7}, "agents"),
        ({"tenant": ["a", "b"]}, "tenant"),
        ({"key": ec.generate_private_key(ec.SECP256R1())}, "Signature"),
        ({"kid": "k9", "key": ec.generate_private_key(ec.SECP256R1())}, "does not publish"),
    ],
)
async def test_a_bad_jwt_is_refused_with_the_cause(provider, accepting, claims, cause):
    with pytest.raises(Unauthenticated, match=cause):
        await (await accepting())(provider.token(**claims))


async def test_only_the_published_keys_algorithm_counts(provider, accepting):
    authenticate, claims = await accepting(), provider.claims()
    unsigned = jwt.encode(claims, None, "none", {"kid": "k1"})
    shared = jwt.encode(claims, "s" * 32, "HS256", {"kid": "k1"})
    nested = jwt.utils.base64url_encode(b"[" * 6000).decode() + ".e30.AA"
    for token in (unsigned, shared, "a.b.c", "..", "x" * 9000, "é", "", nested):
        with pytest.raises(Unauthenticated):
            await authenticate(token)


async def test_rsa_keys_work_and_a_published_secret_does_not(provider, accepting):
    key = rsa.generate_private_key(65537, 2048)
    public = RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "r"}
    secret = {"kty": "oct", "k": jwt.utils.base64url_encode(b"s" * 32).decode(), "kid": "s"}
    provider.document = lambda path: {"keys": [public, secret]}
    authenticate = await accepting(keys_url=f"{provider.issuer}/keys")
    assert await authenticate(jwt.encode(provider.claims(), key, "RS256", {"kid": "r"}))
    with pytest.raises(Unauthenticated):
        await authenticate(jwt.encode(provider.claims(), "s" * 32, "HS256", {"kid": "s"}))


async def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(provider, accepting, monkeypatch):
    monkeypatch.setattr(authenticator, "JWT_SECONDS", 0)
    authenticate, old = await accepting(), provider.token()
    assert await authenticate(old)
    provider.add_key("k2")
    assert await authenticate(provider.token("k2"))
    del provider.keys["k1"]
    monkeypatch.setattr(signing_keys, "REFRESH_SECONDS", 0)
    with pytest.raises(Unauthenticated, match="does not publish"):
        async with asyncio.timeout(20):
            while await authenticate(old):  # noqa: ASYNC110
                await asyncio.sleep(0.01)


async def test_made_up_key_ids_share_their_fetches(provider, accepting):
    authenticate, key = await accepting(), provider.keys["k1"]
    tries = [authenticate(provider.token(f"x{number}", key)) for number in range(50)]
    refusals = await asyncio.gather(*tries, return_exceptions=True)
    assert {type(each) for each in refusals} == {Unauthenticated}
    assert provider.fetches == 1


@pytest.mark.parametrize(
    "answer", [(500, ""), (302, ""), (200, "<html>"), (200, "[]"), (200, "{}")]
)
async def test_known_keys_outlast_an_outage_for_a_while(provider, accepting, monkeypatch, answer):
    authenticate = await accepting(keys_url=f"{provider.issuer}/keys")
    assert await authenticate(provider.token())
    provider.broken = answer
    provider.add_key("k2")
    with pytest.raises(Unavailable, match="can't be fetched"):
        await authenticate(provider.token("k2"))
    assert await authenticate(provider.token(sub="another"))
    monkeypatch.setattr(signing_keys, "STALE_SECONDS", 0)
    with pytest.raises(Unavailable):
        await authenticate(provider.token(sub="a third"))
    provider.broken = None
    assert await authenticate(provider.token("k2"))


async def test_a_provider_that_is_not_there_is_named(provider, accepting):
    authenticate = await accepting()
    provider.close()
    with pytest.raises(Unavailable, match=provider.issuer):
        await authenticate(provider.token())


@pytest.mark.parametrize(("subject", "agent"), [("*", "bot"), ("b?t", "bot"), ("user", "user")])
async def test_a_subject_is_one_name_and_never_the_user(provider, accepting, subject, agent):
    holder = await (await accepting())(provider.token(sub=subject))
    with pytest.raises(Forbidden):
        holder.authorize(call(agent))


async def test_permissions_come_from_the_claims_that_are_named(provider, accepting):
    names = {"tenant": "org", "agents": "azp", "reports": "tools", "executes": "runs"}
    authenticate = await accepting(claims=names)
    given = (await authenticate(provider.token(org="acme", azp="app", agents=["*"]))).permissions
    assert (given.tenant, given.agents, given.reports) == ("acme", ["app"], [])
    assert (await authenticate(provider.token(runs="pay"))).permissions.executes == ["pay"]
    with pytest.raises(Unauthenticated, match="lacks the claim 'org'"):
        await authenticate(provider.token(azp="app"))


@pytest.mark.parametrize("issuer", ["http://idp.test", "idp.test", "file:///keys", "https://"])
def test_keys_come_only_over_tls(issuer):
    with pytest.raises(NormstreamError, match="https://"):
        JwtSettings(issuer, AUDIENCE)
