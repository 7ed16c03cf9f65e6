"""The TypeScript client for tests: its packed tarball, installed in a project of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.shared import ROOT
from tests.support.tools import require

CLIENT = ROOT / "clients/typescript"
TSC = CLIENT / "node_modules/.bin/tsc"
NODE = ("node", "--experimental-strip-types")
STRICT = ("--strict", "--module", "nodenext", "--target", "es2022")


def run(*command, cwd, env=None):
    """Returns what the command printed. It must succeed."""
    path = os.pathsep.join([str(Path(require("node")).parent), os.environ["PATH"]])
    done = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | {"PATH": path} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def new_project(folder, *packages):
    """Makes folder/project, with the client and with links to these development packages."""
    source, project = folder / "source", folder / "project"
    # Packing builds, so it works on a copy that no other test is reading.
    shutil.copytree(CLIENT, source, ignore=shutil.ignore_patterns("node_modules", "dist", "*.tgz"))
    (source / "node_modules").symlink_to(CLIENT / "node_modules")
    run("npm", "pack", "./source", cwd=folder)
    project.mkdir()
    (project / "package.json").write_text(json.dumps({"type": "module"}))
    run("npm", "install", "--offline", "--no-audit", *folder.glob("*.tgz"), cwd=project)
    for name in packages:
        (project / "node_modules" / name).symlink_to(CLIENT / "node_modules" / name)
    return project
