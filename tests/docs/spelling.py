"""Checks a command without running it: its target, extras, module, service or flags exist."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from importlib.util import find_spec

import click
import yaml

from benchmarks.__main__ import NAMES
from normstream.cli import main
from tests.support.shared import ROOT
from tests.support.tools import require
from tests.support.typescript import CLIENT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def check_spelling(command):
    words = shlex.split(command, comments=True)
    while re.match(r"\w+=", words[0]):
        del words[0]
    CHECKS[words[0].rpartition("/")[2]](*words[1:])


def _succeeds(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _normstream(*words):
    command, context, words = main, click.Context(main), list(words)
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z]+", words[0]):
        command = command.get_command(context, words[0])
        assert command, f"there is no command {words[0]}"
        del words[0]
    options = command.get_params(context)
    known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    own = words[: words.index("--")] if "--" in words else words
    assert {word for word in own if word.startswith("--")} <= known


def _make(*words):
    targets = {word for word in words if "=" not in word}
    assert targets <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
    given = [arg for word in words if word.startswith("ARGS=") for arg in word[5:].split()]
    if "bench" in targets:
        assert set(given) <= set(NAMES)
    elif "test" in targets:
        _pytest(*given)
    elif "drill" in targets and given:
        # The drill refuses a folder that exists, once it has taken all its other options.
        drill = [sys.executable, "-m", "drills", *given, "--keep", ROOT]
        done = subprocess.run(drill, cwd=ROOT, capture_output=True, text=True)
        assert "exists already" in done.stderr


def _pytest(*words):
    assert all((ROOT / word).exists() for word in words if not word.startswith("-"))


def _pip(verb, *requirements):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    named = re.findall(r"[\w-]+", "".join(re.findall(r"\[.*?\]", "".join(requirements))))
    assert (verb, set(named) - set(project["optional-dependencies"])) == ("install", set())


def _npm(verb, *words):
    package = json.loads((CLIENT / "package.json").read_text())
    assert verb in ("ci", "pack", "install", "run", "test", "publish")
    if verb == "run":
        assert words[0] in package["scripts"]
    elif verb == "install":
        assert fnmatch(f"{package['name']}-{package['version']}.tgz", words[0].rpartition("/")[2])
    else:
        assert all(ROOT / word == CLIENT for word in words if not word.startswith("-"))


def _python(first, *words):
    file = find_spec(words[0]).origin if first == "-m" else first
    source = (ROOT / file).read_text() if file else ""  # a folder has no origin
    assert all(f'"{word}"' in source for word in words if word.startswith("--"))


def _docker(compose, verb, *words):
    inside = verb in ("run", "exec")
    own = next(i for i, word in enumerate(words) if word[0] != "-") if inside else len(words)
    _succeeds(require(f"docker-{compose}"), verb, *words[:own], "--help")
    for name in re.findall(r"(\w+)=", " ".join(words[:own])):
        assert f"ARG {name}=" in (ROOT / "Dockerfile").read_text()
    if inside:
        service, *command = words[own:]
        assert service in SERVICES
        check_spelling(shlex.join(["normstream"] * (verb == "run") + command))


CHECKS = {
    "normstream": _normstream,
    "make": _make,
    "pytest": _pytest,
    "pip": _pip,
    "npm": _npm,
    "python": _python,
    "docker": _docker,
}
