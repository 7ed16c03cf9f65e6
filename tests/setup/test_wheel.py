"""What someone gets who installs the package, where the tests otherwise see the checkout."""

import json
import subprocess
import sys
import venv
import zipfile
from contextlib import closing, contextmanager
from importlib import metadata
from urllib.request import Request, urlopen

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.integrations.coding_agents import payloads
from tests.integrations.coding_agents.home import Home
from tests.support.cluster import KEY
from tests.support.processes import Process, free_port, port_is_free
from tests.support.shared import ROOT

CALL = {"conversation": "c", "kind": "tool_call", "agent": "support", "tool": "db.drop"}
POLICY = "{normstream: 1, default: allow, rules: [{name: keep, tool: db.drop, then: block}]}"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as packed:
        packed.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def brought(wheel):
    """The distributions that installing the wheel with no extra brings, by name."""
    found, waiting = {}, [(each, set()) for each in metadata.distributions(path=[str(wheel)])]
    while waiting:
        distribution, extras = waiting.pop()
        for needed in map(Requirement, distribution.requires or ()):
            name, marker = canonicalize_name(needed.name), needed.marker
            applies = not marker or any(marker.evaluate({"extra": each}) for each in {"", *extras})
            if applies and name not in found:
                found[name] = metadata.distribution(name)
                waiting.append((found[name], needed.extras))
    return found


@pytest.fixture(scope="module")
def python(wheel, brought, tmp_path_factory):
    """An environment with only the wheel and those. They are links, so no index is needed."""
    venv.create(folder := tmp_path_factory.mktemp("core"), symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    tops = {each.locate_file(file.parts[0]) for each in brought.values() for file in each.files}
    for top in {*tops, *wheel.iterdir()}:
        if top.name not in ("..", "__pycache__"):
            (packages / top.name).symlink_to(top)
    return folder / "bin/python"


class Machine(Home):
    """A user's, on which the checkout can't be imported."""

    def __init__(self, folder, python):
        super().__init__(folder)
        self.python = python
        self.env.pop("PYTHONPATH")
        self.policy.write_text(POLICY)

    def normstream(self, *arguments, **options):
        return self.run(self.python, "-m", "normstream", *arguments, **options)

    def output(self, *arguments, **options):
        done = self.normstream(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def serving(self, *arguments):
        """Runs a command whose last argument is the flag for its port, and yields its address."""
        command = (self.python, "-m", "normstream", *arguments, port := free_port())
        with Process(*command, env=self.env | {"PYTHONPATH": None}, cwd=self.project) as server:
            server.wait_until(lambda: not port_is_free(port), "listening")
            yield f"http://127.0.0.1:{port}", server


@pytest.fixture
def machine(python, tmp_path):
    with closing(Machine(tmp_path.resolve(), python)) as made:
        yield made


def files_in(root):
    found = (path for path in (root / "normstream").rglob("*") if path.is_file())
    return {str(p.relative_to(root)) for p in found if "__pycache__" not in p.parts}


def fetch(url, body=None, **headers):
    with urlopen(Request(url, body and json.dumps(body).encode(), headers), timeout=60) as reply:
        return reply.read().decode()


def test_it_holds_every_file_of_the_package(wheel):
    assert files_in(wheel) == files_in(ROOT)
    assert "normstream/py.typed" in files_in(wheel)


def test_the_core_install_brings_no_torch_and_nothing_for_slack_or_sign_in(brought):
    assert {"faust-streaming", "sqlglotc"} <= brought.keys()
    assert brought.keys() & {"torch", "numpy", "slack-sdk", "authlib", "requests"} == set()


@pytest.mark.programs
class TestTheCoreInstall:
    def test_runs_the_demo_with_neither_the_checkout_nor_torch(self, machine):
        find = "import normstream, importlib.util as u; print(normstream, u.find_spec('torch'))"
        found = machine.run(machine.python, "-c", find).stdout
        assert "site-packages/normstream" in found and found.endswith(" None\n")
        assert "block" in machine.output("demo").lower()

    def test_runs_the_service_and_the_console(self, machine):
        with machine.serving("serve", "policy.yaml", "--port") as (url, _):
            token = machine.output("tokens", "new", "--agent", "support").strip()
            reply = fetch(f"{url}/v1/check", CALL, Authorization=f"Bearer {token}")
            assert json.loads(reply)["rule"] == "keep"
        with machine.serving("console", "--approver", "ann", "--port") as (url, _):
            assert "<script" in fetch(url)

    def test_runs_a_worker(self, machine, kafka, prefix):
        machine.env |= {"NORMSTREAM_KEY": KEY}
        flags = ("--kafka", kafka, "--prefix", prefix, "--partitions", 1, "--metrics-port")
        ask = (
            "from normstream import Event, Gate\n"
            f"with Gate(kafka={kafka!r}, prefix={prefix!r}, timeout=60) as gate:\n"
            f"    print(gate.check(Event(**{CALL})).rule)"
        )
        with machine.serving("worker", "policy.yaml", *flags) as (_, worker):
            worker.wait_for('"message": "ready"')
            done = machine.run(machine.python, "-c", ask)
        assert done.stdout == "keep\n", done.stderr

    def test_runs_the_hook_under_the_coding_starter(self, machine):
        machine.policy.unlink()
        machine.output("hook", "install", "claude-code", "--scope", "project")
        listing, leaking = (
            payloads.shell("claude-code", command, cwd=machine.project)
            for command in ("ls", "cat ~/.ssh/id_rsa")
        )
        assert machine.hook("claude-code", listing) is None
        answer = machine.hook("claude-code", leaking)["hookSpecificOutput"]
        assert "'reading-credentials' holds" in answer["permissionDecisionReason"]

    @pytest.mark.parametrize(
        ("extra", "command"),
        [
            ("slack", "slack --log log.db --slack-channel C1"),
            (
                "sign-in",
                "console --log log.db --oidc-issuer http://127.0.0.1:1 --oidc-client-id me "
                "--approver-group ops --email-domain example.com",
            ),
            ("mcp", "mcp --policy policy.yaml --listen 0 -- cat"),
        ],
    )
    def test_names_the_extra_that_a_command_lacks(self, machine, extra, command):
        done = machine.normstream(*command.split())
        assert done.returncode == 2 and f"pip install 'normstream[{extra}]'" in done.stderr
