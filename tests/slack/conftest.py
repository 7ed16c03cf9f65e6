from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from normstream import Event, Gate, Operator
from normstream.cli import main
from tests.support.processes import free_port, start_normstream
from tests.support.slack import CHANNEL, SIGNING_SECRET, TOKEN, Workspace

POLICY = Path(__file__).with_name("policy.yaml")


def flags_of(where):
    return [str(word) for name, value in where.items() for word in (f"--{name}", value)]


class Bot:
    """A real `normstream slack` process between a log and a workspace."""

    def __init__(self, where, key, slack, gate, operator):
        self.where, self.slack, self.gate, self.operator = where, slack, gate, operator
        log = flags_of(where) if "log" in where else []
        people = ["U0ANN=ann", "U0BO=bo", "U0CY=cy"]
        made = CliRunner().invoke(
            main, ["keys", "slack", *log, *people], env={"NORMSTREAM_KEY": key}
        )
        self.env = {"SLACK_BOT_TOKEN": TOKEN, "SLACK_SIGNING_SECRET": SIGNING_SECRET}
        self.env |= {"NORMSTREAM_SLACK_KEY": made.stdout, "NORMSTREAM_KEY": None}
        port = free_port()
        slack.request_url = f"http://127.0.0.1:{port}/slack/actions"
        self.args = ["slack", *flags_of(where), "--port", str(port), "--slack-channel", CHANNEL]
        self.args += ["--slack-api-url", slack.api_url, "--console-url", "https://ops.example/ns"]

    def start(self, **env):
        self.process = start_normstream(*self.args, env=self.env | env)
        self.process.wait_for("taking clicks")

    def hold(self, tool, args=None, **fields):
        """Makes a call that waits for approval. Returns its decision and its message."""
        fields = {"conversation": f"talk-{len(self.slack.messages)}", "agent": "support", **fields}
        held = self.gate.check(Event(kind="tool_call", tool=tool, args=args, **fields))
        self.process.wait_until(lambda: self.slack.about(held.approval), "posting", 30)
        return held, self.slack.about(held.approval)[0]

    def shows(self, message, words):
        self.process.wait_until(lambda: words in message.text, f"{words!r} in {message}", 30)


@contextmanager
def running_bot(where, key=None):
    with Workspace() as slack, Gate(**where) as gate, Operator(**where, key=key) as operator:
        bot = Bot(where, key, slack, gate, operator)
        bot.start()
        try:
            yield bot
        finally:
            bot.process.stop()


@contextmanager
def embedded_bot(folder):
    Gate(POLICY, log=folder / "log.db").close()
    with running_bot({"log": folder / "log.db"}) as bot:
        yield bot


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    with embedded_bot(tmp_path_factory.mktemp("slack")) as running:
        yield running
