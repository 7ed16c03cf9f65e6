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


class Tool(NamedTuple):
    title: str
    debian: str | None = None
    conda: str | None = None
    unpack: tuple[str, ...] = ()  # Debian packages that may hold it, and would start a server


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
    "etcd": Tool("etcd", conda="etcd"),
    "kube-apiserver": Tool("Kubernetes' API server", conda="kubernetes-server=1.34"),
    "kubectl": Tool("kubectl", conda="kubernetes-client=1.34"),
    "helm": Tool("Helm", conda="kubernetes-helm=4"),
    "promtool": Tool("Prometheus' promtool", unpack=("promtool", "prometheus")),
}
_KNOWN = TOOLS | LARGE_TOOLS


def is_usable(name):
    path = find(name)
    if path is None or name != "java":
        return path is not None
    banner = subprocess.run([path, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    return version is not None and int(version[1]) >= 17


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


def _advice(name):
    tool = _KNOWN[name]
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
    for install in (_install_with_apt, _install_with_conda):
        install(missing)
        missing = [name for name in missing if not is_usable(name)]
    if missing:
        heading = "Could not install these with apt-get or micromamba. Install them and run again:"
        sys.exit("\n".join([heading, *map(_advice, missing)]))


if __name__ == "__main__":
    main(sys.argv[1:])
