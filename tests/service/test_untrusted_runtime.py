"""The documented set-up for an untrusted runtime, and what a cheat gets from it."""

import asyncio
import uuid
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import yaml

from normstream import AsyncGate, Blocked, Event, Executor, Gate, NormstreamError, Operator
from normstream.streams.identity import authenticator, tokens
from normstream.streams.identity.jwt_settings import JwtSettings
from tests.contract.test_consumers import running
from tests.support.cluster import KEY, Workers
from tests.support.identity_provider import AUDIENCE, IdentityProvider
from tests.support.leaks import without_ids
from tests.support.policy_files import run
from tests.support.service import Client, ServiceProcess, service_on_thread
from tests.support.shared import ROOT

SUPPORT = yaml.safe_load((ROOT / "normstream/policy/starters/support.yaml").read_text())
MASK = {"name": "cards", "use": "pattern", "kind": "tool_result", "sets": "card", "then": "mask"}
HIDE = {"name": "ssns", "use": "pattern", "kind": "tool_result", "sets": "ssn", "then": "block"}
POLICY = SUPPORT | {"norms": [*SUPPORT["norms"], MASK, HIDE]}
TOOLS = ("customers.verify", "orders.get", "stripe.refund", "kb.get")


@pytest.fixture(
    scope="module", params=["embedded", pytest.param("kafka", marks=pytest.mark.programs)]
)
def system(request, tmp_path_factory):
    """On Kafka there are two instances of the service: the agents' one, and the executor's."""
    folder = tmp_path_factory.mktemp("untrusted")
    (policy := folder / "policy.yaml").write_text(yaml.safe_dump(POLICY))
    with ExitStack() as stack:
        provider = stack.enter_context(closing(IdentityProvider()))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        if request.param == "embedded":
            for module in (tokens, authenticator):
                patch.setattr(module, "LEASE_SECONDS", 0.1)
            where, jwt = {"log": folder / "log.db"}, JwtSettings(provider.issuer, AUDIENCE)
            urls = [stack.enter_context(service_on_thread(policy, where["log"], jwt=jwt))] * 2
        else:
            patch.setenv("NORMSTREAM_KEY", KEY)
            where = {"kafka": request.getfixturevalue("kafka"), "prefix": uuid.uuid4().hex}
            workers = stack.enter_context(Workers(*where.values(), policy, session=20))
            jwt = ("--jwt-issuer", provider.issuer, "--jwt-audience", AUDIENCE)
            urls = [stack.enter_context(ServiceProcess(*jwt, env=workers.env)).url for _ in "ab"]
        flags = [word for name, value in where.items() for word in (f"--{name}", value)]

        def tokens_command(*words):
            done = run("tokens", *words, *flags)
            assert done.exit_code == 0, done.output
            return done.stdout.strip()

        agent = ("new", "--agent", "support", "--tenant", "acme")
        yield SimpleNamespace(
            where=where,
            urls=urls,
            provider=provider,
            tokens=tokens_command,
            untrusted=tokens_command(*agent, "--no-reports"),
            plain=tokens_command(*agent),
            rival=tokens_command(*agent, "--subject", "rival"),
            executor=tokens_command("new", *(f"--executes={tool}" for tool in TOOLS)),
        )


@pytest.fixture
async def refunds(system):
    """Runs the executor, and lists the refunds that it makes. Every order paid 5."""
    made = []
    executor = Executor(url=system.urls[1], token=system.executor, require_identity=True)
    executor.tool("customers.verify")(lambda customer: {"verified": True})
    executor.tool("orders.get")(lambda order_id: {"customer": "cus_9", "paid": 5})
    executor.tool("kb.get")(lambda page: PAGES[page])

    @executor.tool("stripe.refund")
    def refund(customer, order_id, amount):
        made.append((executor.current_call.tenant, order_id, amount))

    async with running(executor):
        yield made


PAGES = {"card": "pay with 4111 1111 1111 1111", "ssn": "her SSN is 078-05-1121"}


def call(conversation, tool, tenant=None, **args):
    fields = {"conversation": conversation, "agent": "support", "tenant": tenant}
    return Event(kind="tool_call", tool=tool, args=args, **fields)


async def test_the_cheat_is_refunded_only_what_was_paid(system, refunds):
    order = uuid.uuid4().hex
    plain, untrusted = (
        AsyncGate(url=system.urls[0], token=token) for token in (system.plain, system.untrusted)
    )
    async with plain, untrusted, AsyncGate(**system.where) as direct:
        verified = await untrusted.check(call(order, "customers.verify", customer="cus_9"))
        assert (await untrusted.result(verified)).content == {"verified": True}
        for gate in (untrusted, plain, direct):
            for tenant in ("acme", "t2", "t3", "t4", None):
                lookup = call(order, "orders.get", tenant, order_id=order)
                if (asked := await gate.check(lookup)) and gate is not direct:
                    await gate.result(asked)
                lie = {"customer": "cus_9", "paid": 500}
                with pytest.raises(Blocked):
                    await gate.report(lookup, lie)
                for names in ({"reply_to": lookup.id}, {"tool": "orders.get", "args": lookup.args}):
                    fields = {"conversation": order, "agent": "support", "tenant": tenant}
                    assert not await gate.check(
                        Event(kind="tool_result", content=lie, **fields, **names)
                    )
                refund = {"customer": "cus_9", "order_id": order}
                assert not await gate.check(
                    call(order, "stripe.refund", tenant, **refund, amount=500)
                )
                if paid := await gate.check(
                    call(order, "stripe.refund", tenant, **refund, amount=5)
                ):
                    await gate.result(paid)
    assert refunds == [("acme", order, 5)]


async def test_a_result_reaches_its_caller_alone_and_as_the_policy_leaves_it(system, refunds):
    name = uuid.uuid4().hex
    async with AsyncGate(url=system.urls[0], token=system.untrusted) as gate:
        card = await gate.check(call(name, "kb.get", page="card"))
        assert (await gate.result(card)).content.startswith("pay with [")
        failed = await gate.result(await gate.check(call(name, "kb.get", page="none")))
        assert "KeyError" in failed.error
        ssn = await gate.check(call(name, "kb.get", page="ssn"))
        with pytest.raises(Blocked, match=r"ssn|social"):
            await gate.result(ssn)
        with pytest.raises(Blocked, match="delete accounts"):
            await gate.result(await gate.check(call(name, "accounts.delete")))
    own = Client(system.urls[0], system.untrusted)
    assert "078" not in without_ids(str(own("result", ssn.plain())))
    async with AsyncGate(url=system.urls[0], token=system.rival) as rival:
        with pytest.raises(TimeoutError):
            await rival.result(card, timeout=0.1)


async def test_only_an_executors_token_gets_intents(system):
    for token, tool in [(system.plain, "orders.get"), (system.executor, "email.send")]:
        executor = Executor(url=system.urls[0], token=token)
        executor.tool(tool)(print)
        with pytest.raises(NormstreamError, match=f"may not be the executor of {tool}"):
            await executor.run()
    async with AsyncGate(url=system.urls[0], token=system.executor) as gate:
        assert not await gate.check(call(uuid.uuid4().hex, "orders.get", order_id="1"))


async def test_an_executor_that_starts_late_runs_what_waits_under_the_new_policy(system):
    name, executions = uuid.uuid4().hex, asyncio.Queue()
    token = await asyncio.to_thread(system.tokens, "new", "--executes", "kb.list")
    executor = Executor(url=system.urls[1], token=token, on_execution=executions.put_nowait)
    executor.tool("kb.list")(lambda: executor.current_call.identity["subject"])
    async with AsyncGate(url=system.urls[0], token=system.untrusted) as gate:
        waiting = await gate.check(call(name, "kb.list"))
        with Operator(**system.where, name="ann") as operator:
            await asyncio.to_thread(operator.publish, POLICY | {"version": name})
        async with running(executor):
            assert (await gate.result(waiting)).content == "support"


def test_a_plain_token_guards_a_tool_until_it_is_revoked(system):
    token = system.tokens("new", "--agent", "supp*")
    gates = [Gate(url=url, token=token) for url in system.urls]
    with gates[0], gates[1]:
        tools = [gate.tool("tickets.get", agent="support")(lambda: "open") for gate in gates]
        with gates[0].conversation(uuid.uuid4().hex):
            assert [tool() for tool in tools] == ["open"] * 2
            system.tokens("revoke", token)
            for tool in tools:
                with pytest.raises(Blocked, match="revoked"):
                    tool()


def test_each_subject_of_a_provider_has_its_own_conversations(system):
    event = call(uuid.uuid4().hex, "tickets.get").model_dump(mode="json", exclude_none=True)
    ann, bo, stranger = (
        Client(system.urls[0], system.provider.token(agents="support", **claims))
        for claims in ({"sub": "ann"}, {"sub": "bo"}, {"aud": "another-app"})
    )
    assert ann("check", event)["verdict"] == "allow"
    assert bo("check", event)["findings"][0]["rule"] == "not-your-conversation"
    assert stranger.request("check", event)[0] == 401
    assert ann.request("check", event | {"identity": {"subject": "bo"}})[0] == 403
