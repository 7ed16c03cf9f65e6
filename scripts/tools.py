"""`make tools`: installs the programs that are missing: the usual ones, `--all`, or those named."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.support.tools import CACHE, find

ROOT = Path(__file__).parent.parent
NPM = ROOT / "tests/support/npm"
PIP = ROOT / "tests/support/pip"


class Tool(NamedTuple):
    title: str
    debian: str | None = None
    conda: str | None = None
    unpack: tuple[str, ...] = ()  # Debian packages that may hold it, and would start a server
    npm: str | None = None  # a folder of NPM, with a lock file; several tools may share one
    package: str | None = None  # an npm package of ours, whose dependencies are installed in place
    pip: str | None = None  # installed in an environment of its own, as PIP/NAME.txt pins it


TOOLS = {
    "java": Tool("Java 17 or later", "openjdk-17-jre-headless", "openjdk=17"),
    "javac": Tool("A Java compiler", "openjdk-17-jdk-headless", "openjdk=17"),
    "mvn": Tool("Maven", "maven", "maven"),
    "kcat": Tool("kcat", "kcat"),
    "jq": Tool("jq", "jq", "jq"),
    "chromium": Tool("Chromium", "chromium"),
    # 4.18 holds writes back for 15 seconds after each start.
    "weed": Tool("SeaweedFS", conda="seaweedfs=4.09"),
    "docker-compose": Tool("Docker Compose", conda="docker-compose"),
}
# Only `make test-programs` needs these.
LARGE_TOOLS = {
    "node": Tool("Node.js 22 or later", conda="nodejs=22"),
    "typescript": Tool("The TypeScript client's tools", package="clients/typescript"),
    "oidc-provider": Tool("An OpenID Connect provider", npm="oidc-provider"),
    "schemathesis": Tool("Schemathesis", pip="schemathesis"),
    "litellm": Tool("The LiteLLM proxy", pip="litellm[proxy]"),
    "opa": Tool("Open Policy Agent", conda="opa=1.17"),
    "wrk": Tool("wrk", conda="wrk=4.2"),
    "claude": Tool("Claude Code", npm="coding-agents"),
    "codex": Tool("Codex", npm="coding-agents"),
    "gemini": Tool("Gemini CLI", npm="coding-agents"),
    "etcd": Tool("etcd", conda="etcd"),
    "kube-apiserver": Tool("Kubernetes' API server", conda="kubernetes-server=1.34"),
    "kubectl": Tool("kubectl", conda="kubernetes-client=1.34"),
    "helm": Tool("Helm", conda="kubernetes-helm=4"),
    "promtool": Tool("Prometheus' promtool", unpack=("promtool", "prometheus")),
}
_KNOWN = TOOLS | LARGE_TOOLS
_OLDEST = {"java": ("-version", 17), "node": ("--version", 22)}


def _npm_folders(name):
    """The folder with the tool's lock file and the one to install in, or None."""
    tool = _KNOWN[name]
    if tool.package:
        return ROOT / tool.package, ROOT / tool.package
    return (NPM / tool.npm, CACHE / tool.npm) if tool.npm else None


def is_usable(name):
    if folders := _npm_folders(name):
        source, place = folders
        installed = place / "installed.json"
        wanted = (source / "package-lock.json").read_bytes()
        if not (place / "node_modules").exists():
            return False
        return installed.exists() and installed.read_bytes() == wanted
    if _KNOWN[name].pip:
        installed = CACHE / name / "installed.txt"
        return installed.exists() and installed.read_bytes() == (PIP / f"{name}.txt").read_bytes()
    path = find(name)
    if path is None or name not in _OLDEST:
        return path is not None
    flag, oldest = _OLDEST[name]
    banner = subprocess.run([path, flag], capture_output=True, text=True)
    version = re.search(r'(?:version "|^v)(\d+)', banner.stdout + banner.stderr)
    return version is not None and int(version[1]) >= oldest


def _succeeds(*command, cwd=None):
    print("+", *command, flush=True)
    return subprocess.run(command, cwd=cwd).returncode == 0


def _install_with_apt(names):
    packages = [_KNOWN[name].debian for name in names if _KNOWN[name].debian]
    to_unpack = [name for name in names if _KNOWN[name].unpack]
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if not (packages or to_unpack) or not all(map(shutil.which, [*sudo, "apt-get"])):
        return
    apt_get = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y"]
    apt_get += ["-o", "DPkg::Lock::Timeout=300"]
    _succeeds(*apt_get, "update")
    # One at a time, so that a package this distribution lacks doesn't hold back the rest.
    for package in packages:
        _succeeds(*apt_get, "install", "--no-install-recommends", package)
    for name in to_unpack:
        _unpack(name)


def _unpack(name):
    """Takes one program out of a Debian package, without installing the package."""
    with TemporaryDirectory() as folder:
        for package in _KNOWN[name].unpack:
            if _succeeds("apt-get", "-qq", "download", package, cwd=folder):
                _succeeds("dpkg-deb", "--extract", *Path(folder).glob("*.deb"), folder)
                (CACHE / name / "bin").mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(folder, "usr/bin", name), CACHE / name / "bin")
                return


def _install_with_conda(names):
    installer = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    for package in filter(None, (_KNOWN[name].conda for name in names)):
        if installer:
            prefix = CACHE / package.partition("=")[0]
            channel = ("--override-channels", "--channel=conda-forge")
            _succeeds(
                installer, "create", "--yes", "--quiet", f"--prefix={prefix}", *channel, package
            )


def _install_with_npm(names):
    """A folder of the cache gets a `bin` with the packages' commands."""
    if not (node := find("node")) or not (npm := find("npm")):
        return
    path = f"PATH={Path(node).parent}{os.pathsep}{os.environ['PATH']}"
    for source, place in dict.fromkeys(filter(None, map(_npm_folders, names))):
        if place != source:
            shutil.copytree(source, place, dirs_exist_ok=True)
        if _succeeds("env", path, npm, "ci", "--no-audit", "--no-fund", cwd=place):
            if place != source and not os.path.lexists(place / "bin"):
                (place / "bin").symlink_to("node_modules/.bin")
            shutil.copy(place / "package-lock.json", place / "installed.json")


def _install_with_pip(names):
    for name in names:
        if package := _KNOWN[name].pip:
            # Outside */bin, or this environment's Python would hide the others.
            environment, link = CACHE / name / "venv", CACHE / name / "bin" / name
            pins, installed = PIP / f"{name}.txt", CACHE / name / "installed.txt"
            installed.unlink(missing_ok=True)
            if _succeeds(sys.executable, "-m", "venv", "--clear", environment) and _succeeds(
                environment / "bin/pip", "install", "--quiet", "--no-compile", "-c", pins, package
            ):
                link.parent.mkdir(exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(environment / "bin" / name)
                shutil.copy(pins, installed)


def _advice(name):
    tool = _KNOWN[name]
    if folders := _npm_folders(name):
        return f"  {tool.title}: `npm ci` must work on a copy of {folders[0]}"
    if tool.pip:
        return f"  {tool.title}: `pip install -c {PIP / name}.txt '{tool.pip}'` must work"
    debian = tool.debian or " or ".join(tool.unpack)
    sources = [
        f"{source} package {package}"
        for source, package in (("Debian", debian), ("conda-forge", tool.conda))
        if package
    ]
    return f"  {tool.title}: `{name}` on PATH ({' or '.join(sources)})"


def main(names):
    names = _KNOWN if names == ["--all"] else names or TOOLS
    missing = [name for name in names if not is_usable(name)]
    for install in (_install_with_apt, _install_with_conda, _install_with_pip, _install_with_npm):
        install(missing)
        missing = [name for name in missing if not is_usable(name)]
    if missing:
        heading = "Could not install these with apt-get, micromamba, pip or npm. Install them:"
        sys.exit("\n".join([heading, *map(_advice, missing)]))


if __name__ == "__main__":
    main(sys.argv[1:])
