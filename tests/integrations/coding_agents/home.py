"""A throw-away home and project, in which the hook and the coding agents run."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from normstream import Decisions
from tests.support.shared import ROOT

POLICY = """\
normstream: 1
default: allow
rules:
  - name: forbidden
    tool: shell.run
    when: {args.command: {contains: forbidden}}
    then: block
    reason: That file is off limits.
  - {name: held, tool: shell.run, when: {args.command: {contains: held}}, then: approve}
  - name: two-people
    tool: shell.run
    when: {args.command: {contains: deploy}}
    then: approve
    approval: {quorum: 2}
  - name: noted
    tool: shell.run
    when: {args.command: {contains: noted}}
    then: warn
    reason: Mind that.
  - name: locked
    tool: [file.read, file.write]
    when: {args.path: {matches: 'locked\\.txt$'}}
    then: block
    reason: It is locked.
  - {name: reviewed, tool: file.write, when: {args.path: {contains: reviewed}}, then: approve}
  - name: classified
    kind: [tool_result, message]
    when: {content: {contains: CLASSIFIED}}
    then: block
    reason: Not for the model.
norms:
  - {name: contacts, use: pattern, sets: email, then: mask}
"""


class Home:
    def __init__(self, folder):
        self.folder, self.project = folder / "home", folder / "home/project"
        self.project.mkdir(parents=True)
        self.policy = self.project / "policy.yaml"
        self.log = self.project / ".normstream/policy.yaml.db"
        self.run_folder = self.folder / ".normstream/run"
        self.env = {"HOME": str(self.folder), "PATH": os.defpath, "PYTHONPATH": str(ROOT)}

    def run(self, *command, input="", **env):
        return subprocess.run(
            [*map(str, command)],
            input=input,
            env=self.env | env,
            cwd=self.project,
            capture_output=True,
            text=True,
            timeout=200,
        )

    def normstream(self, *arguments, **options):
        return self.run(sys.executable, "-m", "normstream", *arguments, **options)

    def hook(self, program, payload, *options, **env):
        """The hook's answer, or None for no opinion."""
        options = options if "--url" in options else ("--policy", self.policy, *options)
        done = self.normstream("hook", program, *options, input=json.dumps(payload), **env)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "null")

    def decisions(self):
        async def read():
            async with Decisions(log=self.log, start="earliest") as decisions:
                found = await anext(decisions.batches())
            return [each for each in found if each.input.tool != "normstream.probe"]

        return asyncio.run(read())

    def daemons(self):
        """The ids of the processes that hooks have started in this home, ended or not."""
        logs = "".join(path.read_text() for path in self.run_folder.glob("*.log"))
        return [int(each) for each in re.findall(r"^process (\d+)$", logs, re.M)]

    def close(self):
        for process in filter(is_running, self.daemons()):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)


def is_running(process):
    try:
        return b"coding_agents.daemon" in Path(f"/proc/{process}/cmdline").read_bytes()
    except OSError:
        return False
