"""Every shell example in the docs runs, page by page, with what its page takes for granted.

Addresses and buckets are replaced by the tests' own. A `text` block after an example is its output.
"""

import gzip
import json
import os
import re
import sys
import uuid
from pathlib import Path

import pytest
import yaml

from normstream import Event, Gate, Operator
from tests.docs.pages import BLOCKS, INLINE, policy_of
from tests.docs.spelling import CHECKS, SERVICES, check_spelling
from tests.docs.terminal import Terminal
from tests.support.cluster import KEY, Workers
from tests.support.policy_files import run, write
from tests.support.processes import Process, free_port, port_is_free
from tests.support.shared import ROOT
from tests.support.tools import require

# These have only their spelling checked.
NOT_RUN = {
    r"docker compose": "the tests have no Docker engine",
    r"pip install|make demo": "they install from a package index",
    r"^npm ": "tests/typescript packs and installs the client, in a folder of its own",
    r"make test|pytest": "they are these tests",
    r"make (bench|drill)": "they take minutes",
}

LOG = ".normstream/policy.yaml.db"
CHAT = json.dumps([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}])
EVENT = {"conversation": "c", "kind": "tool_call", "agent": "support", "tool": "stripe.refund"}
POLICY = ROOT / "examples/policy.yaml"
FILES = {
    "traces/": ("traces/chat.json", CHAT),
    "run.json": ("run.json", CHAT),
    "chats.jsonl.gz": ("chats.jsonl.gz", gzip.compress(CHAT.encode())),
    "events.jsonl": ("events.jsonl", json.dumps(EVENT)),
    "new.yaml": ("new.yaml", POLICY.read_text().replace("max: 1000", "max: 50")),
    "mistaken.yaml": ("mistaken.yaml", POLICY.read_text().replace("gt:", "gtt:")),
    "old-policy.yaml": (
        "old-policy.yaml",
        "version: 1\npolicies: [{id: a, match: {tool: stripe.refund}, decision: allow}]",
    ),
    "refund.sh": ("refund.sh", '#!/bin/sh\necho "refunded $1"'),
    "payments.py": ("payments.py", (ROOT / "examples/mcp/server.py").read_text()),
}


def refund(gate, amount):
    gate.check(Event(**EVENT, args={"customer": "cus_9", "amount": amount}))


@pytest.fixture(scope="module")
def workers(kafka):
    with Workers(kafka, f"test-{uuid.uuid4().hex[:12]}", POLICY, partitions=2) as running:
        with Gate(kafka=kafka, prefix=running.prefix) as gate:
            refund(gate, 75)
        yield running


@pytest.fixture
def terminal(tmp_path, prefix):
    programs = [Path(each).parent for each in (sys.executable, require("kcat"), require("jq"))]
    env = {
        "PATH": os.pathsep.join(map(str, [*programs, os.environ["PATH"]])),
        "XDG_STATE_HOME": str(tmp_path / "state"),
        "NORMSTREAM_PREFIX": prefix,
        "NORMSTREAM_FLUSH_SECONDS": "0",
    }
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    opened = Terminal(tmp_path, os.environ | env)
    opened.words[r"-t normstream\."] = f"-t {prefix}."
    return opened


@pytest.fixture
def embedded_log(terminal):
    """An earlier policy, a call that ran, and four that wait."""
    log = terminal.folder / LOG
    log.parent.mkdir()
    policy = yaml.safe_load(POLICY.read_text()) | {"version": "earlier"}
    policy["rules"][0]["approval"] = {"grant": "call"}
    with Gate(policy, log=log) as gate:
        for amount in (75, 600, 700, 800, 900):
            refund(gate, amount)

    def oldest_request(_):
        with Operator(log=log) as operator:
            return operator.approvals()[0].id

    def newest_grant(_):
        with Operator(log=log) as operator:
            return operator.grants()[0].id

    terminal.words |= {r"\bID\b": oldest_request, r"\bGRANT\b": newest_grant}
    return log


@pytest.fixture
def broker(terminal, kafka):
    terminal.words[r"localhost:9092"] = terminal.words[r"kafka:9092"] = kafka


@pytest.fixture
def deployment(terminal, broker, workers):
    terminal.env |= {"NORMSTREAM_PREFIX": workers.prefix, "NORMSTREAM_KEY": KEY}
    terminal.words[r"-t normstream\."] = f"-t {workers.prefix}."


@pytest.fixture
def buckets(terminal, s3, bucket):
    terminal.env |= s3.env
    places = {"s3://records": f"s3://{bucket}", "s3://anchors": f"s3://{s3.new_bucket()}"}
    terminal.words |= places
    return places.values()


@pytest.fixture
def sagemaker(terminal, embedded_log, buckets):
    from moto.server import ThreadedMotoServer

    records, anchors = buckets
    places = ("--to", f"{records}/archive", "--anchor", f"{anchors}/prod")
    assert run("archive", "run", "--log", embedded_log, *places, "--once").exit_code == 0
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    for service in ("SAGEMAKER", "CLOUDWATCH_LOGS"):
        terminal.env[f"AWS_ENDPOINT_URL_{service}"] = f"http://127.0.0.1:{port}"
    yield
    server.stop()


@pytest.fixture
def mcp_client(terminal):
    """It lists the tools through each proxy, and makes a call that no policy here allows."""
    client = {"protocolVersion": "2025-06-18", "capabilities": {}}
    messages = [
        {
            "id": 1,
            "method": "initialize",
            "params": client | {"clientInfo": {"name": "t", "version": "1"}},
        },
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
        {"id": 3, "method": "tools/call", "params": {"name": "drop"}},
    ]
    terminal.dialogues["normstream mcp"] = (
        "".join(json.dumps({"jsonrpc": "2.0"} | each) + "\n" for each in messages),
        lambda said: '"name":"refund"' in said and "no rule covers" in said,
    )
    port = free_port()
    terminal.words |= {"npx some-server": "python payments.py"}
    terminal.words |= {"https://example.com/mcp": f"http://127.0.0.1:{port}/mcp"}
    terminal.env["TOKEN"] = "token"
    shop = ROOT / "tests/integrations/mcp/shop.py"
    with Process(sys.executable, shop, terminal.folder / "effects", port) as server:
        server.wait_until(lambda: not port_is_free(port), "listening")
        yield


@pytest.fixture
def own_home(terminal):
    """`normstream hook install` edits settings, so it must not find the developer's own."""
    (home := terminal.folder / "home").mkdir()
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        terminal.env.pop(name, None)
    terminal.env |= {"HOME": str(home), "NORMSTREAM_HOOK_IDLE_SECONDS": "2"}
    terminal.env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])


# A page gets each fixture whose pattern is found in its commands.
NEEDS = {
    "own_home": r"normstream hook",
    "embedded_log": r"\.normstream/|normstream (approvals|halt|resume|policy|log)",
    "broker": r"\A(?!.*make kafka).*:9092",
    "deployment": r"\A(?!.*(make kafka|normstream worker)).*:9092",
    "buckets": r"s3://",
    "sagemaker": r"audit submit",
    "mcp_client": r"normstream mcp",
}
# tests/deploy and test_tutorial.py run these pages' commands.
ELSEWHERE = ("kubernetes", "tutorial")
SHELL = [block for block in BLOCKS if block.language == "sh" and block.page.stem not in ELSEWHERE]


def runnable(block):
    return [each for each in block.commands() if not re.search("|".join(NOT_RUN), each)]


@pytest.mark.parametrize(
    "page", sorted({block.page for block in SHELL if runnable(block)}), ids=lambda page: page.stem
)
def test_a_pages_commands_run(page, terminal, request):
    blocks = [block for block in SHELL if block.page == page]
    typed = " ".join(command for block in blocks for command in runnable(block))
    if "normstream init" not in typed:
        write(terminal.folder, policy_of(page))
    for word, (name, content) in FILES.items():
        if word in typed:
            write(terminal.folder, content, name).chmod(0o755)
    for fixture, pattern in NEEDS.items():
        if re.search(pattern, typed):
            request.getfixturevalue(fixture)
    with terminal:
        for block in blocks:
            block.check_output("".join(map(terminal.type, runnable(block))))


@pytest.mark.parametrize(
    "command",
    sorted({each for block in SHELL for each in block.commands() if each not in runnable(block)}),
)
def test_a_command_that_cannot_run_here_is_spelled_right(command):
    check_spelling(command)


_NOT_COMMANDS = ("normstream refused", "normstream decide", "normstream execute")
# What a policy recognises in an agent's commands. No reader is asked to type these.
_AGENTS_COMMANDS = ("docker exec", "docker volume rm", "python -c", "python -m")


@pytest.mark.parametrize(
    "command",
    [
        span
        for span in INLINE
        if re.match(f"({'|'.join(CHECKS)}) ", span)
        and not span.startswith(_NOT_COMMANDS)
        and span not in _AGENTS_COMMANDS
    ],
)
def test_a_command_in_a_sentence_is_spelled_right(command):
    check_spelling(command)


@pytest.mark.parametrize("service", ["worker", "service", "archiver", "console"])
def test_composes_commands_are_spelled_right(service):
    CHECKS["normstream"](*SERVICES[service]["command"])


@pytest.mark.parametrize(
    "command",
    [
        "normstream audit verfy archive",
        "normstream console --prot 1",
        "make tset",
        "npm run genrate",
        "npm pack ./clients/typscript",
        "make bench ARGS=gaet",
        "pip install '.[semantik]'",
        "python -m benchmarks.loop_accuracy --shwo",
        "docker compose up --biuld",
        "docker compose run --rm archiver audit verify --ancor a",
    ],
)
def test_a_misspelt_command_is_noticed(command):
    with pytest.raises(AssertionError):
        check_spelling(command)
