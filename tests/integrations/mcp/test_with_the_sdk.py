"""The official client and a real server, with the proxy between them."""

import asyncio
import json
import os
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio
from mcp import Client, StdioServerParameters
from mcp.types import CreateMessageResult, ElicitResult, TextContent

from normstream import Gate, Operator
from tests.support.leaks import without_ids
from tests.support.processes import NORMSTREAM, Process, free_port, port_is_free

pytestmark = pytest.mark.asyncio(loop_scope="module")
POLICY, SHOP = (str(Path(__file__).with_name(name)) for name in ("policy.yaml", "shop.py"))


@pytest.fixture(scope="module")
def effects(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "effects"
    path.touch()
    return path


@pytest.fixture(scope="module")
def url(effects):
    port = free_port()
    with Process(sys.executable, SHOP, effects, port) as server:
        server.wait_until(lambda: not port_is_free(port), "listening")
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    log = str(tmp_path_factory.mktemp("log") / "log.db")
    Gate(POLICY, log=log).close()
    with Operator(log=log, name="ann") as operator:
        yield operator, ["--policy", POLICY, "--log", log]


@pytest.fixture(scope="module")
def workers(kafka):
    from tests.support.cluster import Workers

    prefix = f"test-{uuid.uuid4().hex[:12]}"
    with (
        Workers(kafka, prefix, POLICY, partitions=1) as running,
        Operator(kafka=kafka, prefix=prefix, key=running.key, name="ann") as operator,
    ):
        yield operator, ["--kafka", kafka, "--prefix", prefix]


async def choose_colour(context, params):
    return ElicitResult(action="accept", content={"name": "red"})


async def name_thing(context, params):
    door = TextContent(type="text", text="door")
    return CreateMessageResult(role="assistant", content=door, model="scripted")


@pytest_asyncio.fixture(
    scope="module",
    loop_scope="module",
    params=[
        "embedded-stdio-auto",
        "embedded-http-legacy",
        "workers-stdio-legacy",
        "workers-http-auto",
    ],
)
async def shop(request, effects):
    log, transport, mode = request.param.split("-")
    operator, flags = request.getfixturevalue(log)
    server = [sys.executable, SHOP, str(effects)]
    if transport == "http":
        server = [request.getfixturevalue("url")]
    proxy = StdioServerParameters(
        command=NORMSTREAM[0],
        args=[*NORMSTREAM[1:], "mcp", *flags, "--", *server],
        env=os.environ | {"NORMSTREAM_KEY": "k" * 64, "SHOP_TOKEN": "t"},
    )
    callbacks = {"elicitation_callback": choose_colour, "sampling_callback": name_thing}
    opened, done = asyncio.Future(), asyncio.Event()

    async def connect():  # the client must be left in the task that entered it
        async with Client(proxy, mode=mode, **callbacks) as client:
            opened.set_result(client)
            await done.wait()

    connection = asyncio.create_task(connect())
    await asyncio.wait([opened, connection], return_when=asyncio.FIRST_COMPLETED)
    client = opened.result() if opened.done() else connection.result()
    await client.list_tools()
    yield SimpleNamespace(client=client, operator=operator, transport=transport, mode=mode)
    done.set()
    await connection


@pytest.fixture
def order(effects):
    id = uuid.uuid4().hex

    def done():
        lines = map(json.loads, effects.read_text().splitlines())
        return [effect[1:] for effect in lines if effect[0] == id]

    return SimpleNamespace(id=id, effects=done)


def refund(shop, order, amount, **options):
    call = shop.client.call_tool("refund", {"order": order.id, "amount": amount}, **options)
    return asyncio.ensure_future(call)


async def until(found):
    async with asyncio.timeout(60):
        while not (value := await asyncio.to_thread(found)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return value


def held(shop, order):
    return [a.id for a in shop.operator.approvals() if a.event.args.get("order") == order.id]


class Progress(asyncio.Queue):
    async def __call__(self, progress, total, message):
        self.put_nowait(message)


async def test_a_refusal_is_a_tool_error_with_the_reason_and_nothing_runs(shop, order):
    results = await asyncio.gather(*(refund(shop, order, 400) for _ in range(3)))
    (refused,) = [result for result in results if result.is_error]
    assert "would reach 1200" in refused.content[0].text
    assert order.effects() == [["refund", 400]] * 2


async def test_an_approved_call_waits_with_progress_and_runs_once(shop, order):
    progress = Progress()
    call = refund(shop, order, 900, progress_callback=progress)
    (approval,) = await until(lambda: held(shop, order))
    assert (await progress.get(), order.effects()) == (f"waiting for approval {approval}", [])
    shop.operator.approve(approval)
    assert (await call).content[0].text == "refunded 900"
    assert order.effects() == [["refund", 900]]


async def test_a_denied_call_never_runs(shop, order):
    call = refund(shop, order, 900)
    shop.operator.deny(*await until(lambda: held(shop, order)), "not this customer")
    assert "not this customer" in (await call).content[0].text
    assert order.effects() == []


async def test_a_client_that_gives_up_resumes_the_same_approval(shop, order):
    progress = Progress()
    call = refund(shop, order, 900, progress_callback=progress)
    await progress.get()
    call.cancel()
    with suppress(asyncio.CancelledError):
        await call
    await shop.client.call_tool("read_record", {"text": "the cancellation has arrived"})
    (approval,) = await until(lambda: held(shop, order))
    shop.operator.approve(approval)
    await until(lambda: not held(shop, order))
    assert order.effects() == []
    assert not (await refund(shop, order, 900)).is_error
    assert order.effects() == [["refund", 900]]


async def test_a_blocked_result_is_withheld(shop):
    result = await shop.client.call_tool("read_record", {"text": "SSN 536_22_8726"})
    assert result.is_error
    assert "withheld" in result.content[0].text
    assert "8726" not in without_ids(result.model_dump_json())


async def test_the_rest_of_the_protocol_passes(shop):
    client = shop.client
    assert (client.protocol_version >= "2026") == (shop.mode == "auto")
    assert (await client.read_resource("shop://hours")).contents[0].text == "nine to five"
    assert (await client.get_prompt("greet", {"name": "Zoë"})).messages[
        0
    ].content.text == "Greet Zoë"
    assert (await client.call_tool("read_region", {"region": "Zürich"})).content[0].text == "Zürich"
    long = await client.call_tool("read_record", {"text": "word ", "times": 40_000})
    assert long.structured_content == {"result": "word " * 40_000}


async def test_a_call_that_asks_the_client_for_more_is_charged_once(shop):
    assert (await shop.client.call_tool("paint")).content[0].text == "red door"
    assert (await shop.client.call_tool("paint")).is_error


async def test_progress_and_cancellation_pass(shop, order):
    progress = Progress()
    slow = shop.client.call_tool("read_slowly", {"order": order.id}, progress_callback=progress)
    call = asyncio.ensure_future(slow)
    assert await progress.get() == "halfway"
    call.cancel()
    assert await until(order.effects) == [["cancelled"]]


async def test_the_server_is_not_given_the_signing_key(shop):
    names = (await shop.client.call_tool("read_environment")).structured_content["result"]
    assert "NORMSTREAM_KEY" not in names
    assert ("SHOP_TOKEN" in names) == (shop.transport == "stdio")


async def test_arguments_and_results_are_masked(shop):
    # The server turns underscores into dashes, so only its result has the second id.
    sent = await shop.client.call_tool("read_record", {"text": "CUS-1 CUS_3"})
    assert (sent.is_error, sent.content[0].text) == (False, "[masked] [masked]")
    assert sent.structured_content == {"result": "[masked] [masked]"}
    # Had the server got the id, its repeat would have run on into the digit at the start.
    twice = await shop.client.call_tool("read_record", {"text": "7 CUS-1", "times": 2})
    assert twice.content[0].text == "7 [masked]7 [masked]"
    header = await shop.client.call_tool("read_region", {"region": "CUS-1"})
    assert (header.is_error, header.content[0].text) == (False, "[masked]")
