import json
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.processes import Process, free_port
from tests.support.tools import require


class Cluster:
    """A real kube-apiserver with no nodes: it admits objects, and runs nothing."""

    def __init__(self, folder, port):
        self.env = {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": "admin"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").touch(0o600)
        (folder / "kubeconfig").write_text(json.dumps(config))

    def run(self, program, *words, given=None):
        command = [require(program), *map(str, words)]
        return subprocess.run(command, env=self.env, input=given, capture_output=True, text=True)


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    key = ec.generate_private_key(ec.SECP256R1())
    form = pem.Encoding.PEM, pem.PrivateFormat.TraditionalOpenSSL, pem.NoEncryption()
    (folder / "accounts.key").write_bytes(key.private_bytes(*form))
    (folder / "tokens.csv").write_text("admin,admin,admin,system:masters\n")
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    etcd = [
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    ]
    server = [
        f"--etcd-servers={store}",
        f"--cert-dir={folder}/certificates",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--token-auth-file={folder}/tokens.csv",
        f"--service-account-key-file={folder}/accounts.key",
        f"--service-account-signing-key-file={folder}/accounts.key",
        "--service-account-issuer=test",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--disable-admission-plugins=ServiceAccount",  # no controller runs to make the accounts
    ]
    found = Cluster(folder, port)
    with Process(require("etcd"), *etcd), Process(require("kube-apiserver"), *server) as api:
        api.wait_until(
            lambda: found.run("kubectl", "get", "namespace", "default").returncode == 0, "serving"
        )
        yield found
        api.kill()
