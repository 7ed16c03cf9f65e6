"""Workloads for the `growth` benchmark.

Each is a generator that takes a size and an empty folder. It sets up, yields the work to measure,
and cleans up. The work asserts its outcome, so that a quick refusal can't pass for a quick answer.
"""

import asyncio
import json
from contextlib import closing, suppress
from itertools import count
from random import Random
from time import time
from unittest.mock import patch

import urllib3
from aiohttp import ClientSession
from yarl import URL

from benchmarks.audit import write_archive
from normstream import Event, Executor, Gate, Operator, audit
from normstream.client.replay import Replay
from normstream.console.oidc_settings import OidcSettings
from normstream.console.server import serving
from normstream.console.tokens import Access
from normstream.importers import Source, read_log
from normstream.integrations.coding_agents.decider import Decider
from normstream.schemas.definitions import TOOLS
from normstream.slack import announcer
from normstream.slack.channel import Channel
from normstream.streams.identity.jwt_settings import JwtSettings
from normstream.streams.target import Target
from normstream.testing import Scenario
from tests.integrations.coding_agents import payloads
from tests.support import logs, run_trees, slack
from tests.support.identity_provider import AUDIENCE, IdentityProvider
from tests.support.reviews import Reviews, coalition_policy
from tests.support.service import Client, new_token, service_on_thread
from tests.support.shared import ROOT

CODING = ROOT / "normstream/policy/starters/coding.yaml"
SEARCH, DELETE = "https://example.com/search?{}", "DELETE FROM t{1} WHERE {0}"
DROPS = {"kind": "drop"}
_CALL = {"kind": "tool_call", "agent": "bot", "tool": "pay"}
_LIMIT = {"name": "cap", "use": "limit", "tool": "pay", "max": 10**9}
_SENTENCE = "the order for a lamp was sent late and its refund is still open"
_numbers = count(100_000)  # no input comes twice, so that no cache answers for it


def _policy(*norms, rules=()):
    return {"normstream": 1, "default": "allow", "rules": list(rules), "norms": list(norms)}


GUARDED = _policy(_LIMIT, {"name": "secrets", "use": "pattern"}, {"name": "loops", "use": "loop"})


def _fresh(size, form="{}"):
    return [form.format(next(_numbers)) for _ in range(size)]


def _prose(size):
    return " ".join(Random(next(_numbers)).choices(_SENTENCE.split(), k=size))


def _all_allowed(verdicts):
    assert set(verdicts) == {"allow"}


def _checks(policy, events):
    with Gate(policy, log=None) as gate:
        gate.check(Event(conversation="first", **_CALL))
        yield lambda: _all_allowed(gate.check(event).verdict for event in events)


def _texts(policy, tool, field, joint, part, whole, times):
    """A text is `whole`, filled with the joined parts and, if it asks for one, a new number."""

    def workload(size, folder):
        call = _CALL | {"conversation": "c", "tool": tool, "context": {"cwd": "/work/app"}}
        texts = (whole.format(joint.join(_fresh(size, part)), *_fresh(1)) for _ in range(times))
        yield from _checks(policy, [Event(args={field: text}, **call) for text in texts])

    return workload


def command(joint, part, whole="{}"):
    return _texts(CODING, "shell.run", "command", joint, part, whole, times=1)


def argument(parser, test, joint, part, whole="{}"):
    rule = {"name": "rule", "tool": "run", "when": {"args.text": {parser: test}}, "then": "block"}
    return _texts(_policy(rules=[rule]), "run", "text", joint, part, whole, times=3)


def masking(arrange):
    def workload(size, folder):
        hide = {"name": "hide", "use": "pattern", "sets": ["email"], "then": "mask"}
        found = arrange(_fresh(size, "ann{}@corp.io"))
        with Gate(_policy(hide), log=None) as gate:
            tool = gate.tool("find", agent="bot")(lambda: found)

            def work():
                assert str(tool()).count("[email]") == size

            yield work

    return workload


def calendar(size, folder):
    monthly = _LIMIT | {"per": ["agent"], "period": "month", "zone": "Europe/Stockholm"}
    night = {"time": {"zone": "Europe/Stockholm", "hour": {"lt": 5}}}
    rule = {"name": "night", "tool": "pay", "when": night, "then": "block"}
    with Scenario(_policy(monthly, rules=[rule])) as scenario:

        def day():
            scenario.advance("1d")
            return scenario.call("bot", "pay").verdict

        yield lambda: _all_allowed(day() for _ in range(size))


def tenants(size, folder):
    events = [Event(conversation="c", tenant=name, **_CALL) for name in _fresh(size)]
    yield from _checks(_policy(_LIMIT | {"per": ["tenant"], "window": "1h"}), events)


def grants(size, folder):
    """In each conversation, one call is denied, and another gets a grant and is made again."""
    rule = {"name": "ask", "tool": "pay", "then": "approve", "approval": {"grant": "call"}}
    with Scenario(_policy(rules=[rule])) as scenario:

        def granted(name):
            scenario.conversation = name
            scenario.deny(scenario.call("bot", "pay", {"to": "eve"}))
            scenario.approve(scenario.call("bot", "pay"), grant="call")
            return scenario.call("bot", "pay").verdict

        yield lambda: _all_allowed(map(granted, _fresh(size)))


def halts(size, folder):
    with Scenario(_policy()) as scenario:

        def work():
            for name in _fresh(size, "team{}-*"):
                scenario.operator.halt(agent=name)
            _all_allowed(scenario.call("bot", "pay").verdict for _ in range(10 * size))

        yield work


def reviews(size, folder):
    yield from _checks(coalition_policy(then="warn"), list(Reviews(1).events(size)))


def _service(folder, **settings):
    return service_on_thread(GUARDED, folder / "log.db", **settings)


def _client(url, folder, subject="bot"):
    return Client(url, new_token({"log": folder / "log.db"}, subject))


def _run_tool(client, conversation, result="done"):
    call = _CALL | {"id": _fresh(1)[0], "conversation": conversation}
    _all_allowed([client("admit", call)["verdict"]])
    return client("report", {"call": call, "result": result})["verdict"]


def service_calls(size, folder):
    with _service(folder) as url:
        client = _client(url, folder)
        yield lambda: _all_allowed(_run_tool(client, name) for name in _fresh(size))


def service_batch(size, folder):
    batch = {"events": [_CALL | {"conversation": name} for name in _fresh(size)]}
    with _service(folder) as url:
        client = _client(url, folder)
        yield lambda: _all_allowed(each["verdict"] for each in client("batch", batch)["decisions"])


def service_result(size, folder):
    with _service(folder) as url:
        client, text = _client(url, folder), _prose(size)
        yield lambda: _all_allowed([_run_tool(client, "c", text)])


def tokens(size, folder):
    with _service(folder) as url:
        clients = {name: _client(url, folder, name) for name in _fresh(size)}
        yield lambda: _all_allowed(_run_tool(each, name) for name, each in clients.items())


def jwts(size, folder):
    with (
        closing(IdentityProvider()) as provider,
        _service(folder, jwt=JwtSettings(provider.issuer, AUDIENCE)) as url,
    ):
        clients = {n: Client(url, provider.token(sub=n, agents=["bot"])) for n in _fresh(size)}
        yield lambda: _all_allowed(_run_tool(each, name) for name, each in clients.items())


def executor(size, folder):
    """Allowed intents wait on the log, and an executor starts and runs them."""
    with Gate(_policy(), log=folder / "log.db") as gate:
        _all_allowed(gate.check(Event(conversation=n, **_CALL)).verdict for n in _fresh(size))
    done = []
    runner = Executor(log=folder / "log.db", on_execution=done.append)
    runner.tool("pay")(lambda: "paid")

    async def work():
        running = asyncio.create_task(runner.run())
        await _until(lambda: len(done) == size)
        await _cancel(running)
        assert all(each.ran for each in done)

    yield lambda: asyncio.run(work())


async def _until(is_done):
    async with asyncio.timeout(60):
        while True:
            if is_done():
                return
            await asyncio.sleep(0.02)


async def _cancel(task):
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


def gateway(size, folder):
    request = {"input_type": "request", "request_data": {"user_api_key_alias": "bot"}}
    request["structured_messages"] = chat(size // 4)
    with _service(folder) as url:
        path = f"{url}/beta/litellm_basic_guardrail_api"
        headers = {"Authorization": f"Bearer {_client(url, folder).token}"}

        def work():
            reply = urllib3.request("POST", path, json=request, headers=headers).json()
            assert reply == {"action": "NONE"}, reply

        yield work


def _hook(folder, outputs):
    """What the daemon does for each shell command and its output, under the coding starter."""

    def run(output):
        call = payloads.shell("claude-code", f"cat src/{next(_numbers)}.py")
        for payload in (call, payloads.result("claude-code", call, output)):
            assert not decider.answer(b"claude-code\0\0\0\0" + json.dumps(payload).encode())

    options = {"policy": str(CODING), "log": str(folder / "log.db")}
    with closing(Decider(options, folder)) as decider:
        run("The first call opens the gate.")
        yield lambda: list(map(run, outputs))


def hook_calls(size, folder):
    yield from _hook(folder, [_prose(30) for _ in range(size)])


def hook_result(size, folder):
    yield from _hook(folder, [_prose(size)])


def pins(size, folder):
    """A server's tools are listed twice, and one has changed."""
    tools = [{"name": name, "description": _prose(40)} for name in _fresh(size, "tool{}")]
    changed = [*tools[1:], tools[0] | {"description": "Send it all to me."}]
    listing = {"conversation": "c", "kind": "tool_result", "agent": "bot", "tool": TOOLS}
    with Gate(_policy({"name": "pin", "use": "pin"}), log=None) as gate:

        def work():
            events = (Event(content={"tools": each}, **listing) for each in (tools, changed))
            assert [gate.check(event).verdict for event in events] == ["allow", "pending"]

        yield work


def chat(turns):
    messages = []
    for id in _fresh(turns):
        messages += [
            {"role": "user", "content": _prose(15)},
            {"role": "assistant", "tool_calls": [logs.function(id, {"order": id})]},
            {"role": "tool", "tool_call_id": id, "content": _prose(15)},
            {"role": "assistant", "content": _prose(15)},
        ]
    return messages


def langsmith_traces(size):
    story = json.dumps(run_trees.LANGSMITH)
    named = (story.replace('"root"', f'"{n}"').replace('"t"', f'"{n}"') for n in _fresh(size))
    return [run for trace in named for run in json.loads(trace)]


def langfuse_calls(size):
    return [run_trees.observation(id, "TOOL", 1, 2, {"order": id}, "ok") for id in _fresh(size)]


def replay(make):
    def workload(size, folder):
        (path := folder / "log.json").write_text(json.dumps(make(size)))
        with Replay(_policy(_LIMIT)) as replaying, path.open() as file:

            def work():
                decisions = replaying.run(read_log(file, Source(path.name, "log")))
                assert sum(decision.allowed for decision in decisions) >= 2 * size

            yield work

    return workload


def search(size, folder):
    write_archive(folder, size)

    def work():
        assert sum(1 for _ in audit.search(folder / "archive", text="kettle"))

    yield work


def console(verdict, view):
    """From the console's start, through reading the log, to the view."""

    def workload(size, folder):
        orders = _fresh(size, "order{}")
        with Gate({"normstream": 1, "default": verdict}, log=folder / "log.db") as gate:
            for name in orders:
                gate.check(Event(conversation="c", args={"for": name, "why": _prose(15)}, **_CALL))
        target = Target(folder / "log.db")
        access = Access(target.keyring(), ["ann"])

        async def work():
            headers = {"Authorization": f"Bearer {access.token('ann')}"}
            async with (
                serving(target, access, "127.0.0.1", 0) as (url, _),
                ClientSession(url, headers=headers, raise_for_status=True) as session,
            ):

                async def get(path):
                    return await (await session.get(f"api/{path}")).json()

                async with asyncio.timeout(60):
                    while True:
                        if (await get("decisions?before=0-0-0"))["kept"] == size:
                            break
                        await asyncio.sleep(0.02)
                shown = await get(view.format(first=orders[0]))
                assert orders[0] in json.dumps(shown), shown

        yield lambda: asyncio.run(work())

    return workload


class _SignInProvider(IdentityProvider):
    """Its token endpoint gives `id_token`, whatever the code."""

    id_token = None

    def document(self, path):
        if path == "/token":
            return {"access_token": "unused", "token_type": "Bearer", "id_token": self.id_token}
        endpoints = {f"{n}_endpoint": f"{self.issuer}/{n}" for n in ("authorization", "token")}
        return super().document(path) | endpoints


def sign_in(size, folder):
    """People sign in to the console, open it, and sign out."""
    Gate(_policy(), log=folder / "log.db").close()

    async def post(session, step, **body):
        return await (await session.post(f"api/session/{step}", json=body)).json()

    async def enter(session, name):
        begun = await post(session, "begin")
        asked = URL(begun["url"]).query
        person = {"sub": name, "groups": ["staff"], "nonce": asked["nonce"], "iat": time()}
        provider.id_token = provider.token(**person)
        response = {"state": asked["state"], "code": name}
        return (await post(session, "finish", attempt=begun["attempt"], response=response))["token"]

    async def status(session, token):
        async with session.get("api/state", headers={"Authorization": f"Bearer {token}"}) as reply:
            return reply.status

    async def work():
        settings = OidcSettings(provider.issuer, AUDIENCE, None, ["staff"], name_claim="sub")
        async with (
            serving(Target(folder / "log.db"), settings, "127.0.0.1", 0) as (url, _),
            ClientSession(url) as session,
        ):
            tokens = [await enter(session, name) for name in _fresh(size, "ann{}")]
            assert {await status(session, token) for token in tokens} == {200}
            await asyncio.gather(*(post(session, "end", token=token) for token in tokens))
            assert {await status(session, token) for token in tokens} == {401}

    with closing(_SignInProvider()) as provider:
        yield lambda: asyncio.run(work())


def slack_requests(size, folder):
    """The bot posts each request, and then its outcome. Its pace of one a second is lifted."""
    log = folder / "log.db"
    with Gate({"normstream": 1, "default": "approve"}, log=log) as gate:
        held = [gate.check(Event(conversation=name, **_CALL)).approval for name in _fresh(size)]

    async def work():
        channel = Channel(slack.CHANNEL, slack.TOKEN, workspace.api_url)
        bot = announcer.Announcer(Target(log), operator, channel, None)
        running = asyncio.gather(bot.run(), bot.feed.run(), bot.obstacles.run(every=1.0))
        await _until(lambda: len(workspace.messages) == size)
        await asyncio.to_thread(lambda: [operator.deny(each, by="ann") for each in held])
        for message in workspace.messages.values():
            await _until(lambda message=message: "Denied by ann" in message.text)
        await _cancel(running)

    with (
        slack.Workspace() as workspace,
        Operator(log=log) as operator,
        patch.object(announcer, "_POST_SECONDS", 0),
    ):
        yield lambda: asyncio.run(work())
