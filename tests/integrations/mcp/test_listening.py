"""The official client on Streamable HTTP, with tokens, and a real server behind the proxy."""

import asyncio
import json
import sys
import time
import uuid
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from normstream import Gate, Operator
from normstream.streams.identity.tokens import TokenStore, hash_of
from normstream.streams.target import Target
from tests.integrations.mcp.test_with_the_sdk import Progress, choose_colour, name_thing
from tests.support.cluster import Workers
from tests.support.identity_provider import AUDIENCE, IdentityProvider
from tests.support.processes import free_port, start_normstream
from tests.support.service import new_token, service_on_thread

pytestmark = pytest.mark.programs  # each session starts a server
HERE = Path(__file__).parent
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t"}}


@pytest.fixture(scope="module", params=["log", "service", "kafka"])
def proxy(request, tmp_path_factory):
    folder, port, policy = tmp_path_factory.mktemp("listening"), free_port(), HERE / "policy.yaml"
    log = str(folder / "log.db")
    Gate(policy, log=log).close()
    with ExitStack() as stack:
        provider = stack.enter_context(closing(IdentityProvider()))
        jwts = ["--jwt-issuer", provider.issuer, "--jwt-audience", AUDIENCE]
        flags, where, env = ["--log", log, *jwts], {"log": log}, {}
        if request.param == "service":
            flags = ["--url", stack.enter_context(service_on_thread(policy, log))]
        elif request.param == "kafka":
            where = {"kafka": request.getfixturevalue("kafka"), "prefix": f"t-{uuid.uuid4().hex}"}
            workers = stack.enter_context(Workers(*where.values(), policy, partitions=2))
            stack.enter_context(pytest.MonkeyPatch.context()).setenv("NORMSTREAM_KEY", workers.key)
            flags, env = jwts, workers.env
        server = [sys.executable, HERE / "shop.py", folder / "effects"]
        process = stack.enter_context(
            start_normstream("mcp", "--listen", port, *flags, "--", *server, env=env)
        )
        process.wait_for("listening on")
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{port}/mcp",
            where=where,
            provider=provider,
            operator=stack.enter_context(Operator(**where, name="ann")),
            token=lambda subject, **given: new_token(where, subject, **given),
        )


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def connected(url, headers):
    callbacks = {"elicitation_callback": choose_colour, "sampling_callback": name_thing}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **callbacks) as client,
    ):
        yield client


async def post(url, headers, method="initialize", body=None):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": HELLO}
    usual = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    async with httpx2.AsyncClient(headers=usual | headers, timeout=60, trust_env=False) as http:
        return await http.post(url, content=body or json.dumps(request))


async def test_a_client_is_gated_as_its_tokens_holder(proxy):
    token = proxy.token("bo", agents=["support"], tenant="acme")
    async with connected(proxy.url, bearer(token) | {"Normstream-Agent": "support"}) as client:
        assert "refund" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.read_resource("shop://hours")).contents[0].text == "nine to five"
        assert (await client.call_tool("paint")).content[0].text == "red door"
        assert "Blocked by policy" in (await client.call_tool("paint")).content[0].text
        progress = Progress()
        call = client.call_tool("refund", {"order": "a", "amount": 900}, progress_callback=progress)
        call = asyncio.ensure_future(call)
        await progress.get()
        (request,) = proxy.operator.approvals()
        event = request.event
        assert (event.agent, event.tenant, event.identity["subject"]) == ("support", "acme", "bo")
        proxy.operator.approve(request.id)
        assert (await call).content[0].text == "refunded 900"


async def test_nobody_gets_in_without_a_valid_token(proxy):
    token = bearer(proxy.token("cy", agents=["agent"]))
    for headers in ({}, bearer("nst_" + "0" * 64), {"Authorization": "Basic eDp5"}):
        refused = await post(proxy.url, headers)
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (await post(proxy.url, token | {"Origin": "http://example.com"})).status_code == 403
    assert (await post(proxy.url, token, body='{"id": 1, "id": 2}')).status_code == 400
    assert (await post(proxy.url, token, "tools/call")).status_code == 400


async def test_a_session_is_its_holders_alone_and_ends_with_the_token(proxy):
    token = proxy.token("di", agents=["agent"])
    session = {"Mcp-Session-Id": (await post(proxy.url, bearer(token))).headers["Mcp-Session-Id"]}
    other = bearer(proxy.token("eve", agents=["agent"]))
    assert (await post(proxy.url, other | session, "ping")).status_code == 404
    assert (await post(proxy.url, bearer(token) | session, "ping")).status_code == 200
    async with httpx2.AsyncClient(timeout=30, trust_env=False) as http:
        headers = bearer(token) | session | {"Accept": "text/event-stream"}
        async with http.stream("GET", proxy.url, headers=headers) as stream:
            async with TokenStore(Target(**proxy.where)) as store:
                await store.revoke(store.tokens[hash_of(token)].id, "ann")
            await stream.aread()
    assert (await post(proxy.url, bearer(token) | session, "ping")).status_code == 401


@pytest.mark.parametrize("proxy", ["log", "kafka"], indirect=True)
async def test_a_jwt_is_checked_and_may_be_renewed_only_with_the_same_claims(proxy):
    def signed(**claims):
        return bearer(proxy.provider.token(**{"sub": "support", "level": 3} | claims))

    for wrong in ({"aud": "other"}, {"exp": time.time() - 600}, {"iss": "https://other.test"}):
        assert (await post(proxy.url, signed(**wrong))).status_code == 401
    session = {"Mcp-Session-Id": (await post(proxy.url, signed())).headers["Mcp-Session-Id"]}
    assert (await post(proxy.url, signed(jti="2") | session, "ping")).status_code == 200
    assert (await post(proxy.url, signed(level=1) | session, "ping")).status_code == 404
    async with connected(proxy.url, signed()) as client:
        assert (await client.call_tool("read_record", {"text": "a"})).content[0].text == "a"
        assert "support calling wipe" in (await client.call_tool("wipe")).content[0].text


@pytest.mark.parametrize("proxy", ["log"], indirect=True)
async def test_a_token_speaks_only_for_its_agents_and_need_not_report(proxy):
    token = bearer(proxy.token("flo", agents=["support"], reports=[]))
    refused = await post(proxy.url, token | {"Normstream-Agent": "billing"})
    assert (refused.status_code, "may not speak as 'billing'" in refused.text) == (403, True)
    async with connected(proxy.url, token) as client:
        assert (await client.call_tool("read_record", {"text": "a"})).content[0].text == "a"
        assert "support calling wipe" in (await client.call_tool("wipe")).content[0].text
