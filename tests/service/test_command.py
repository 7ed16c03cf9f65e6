"""`normstream serve` as a process: TLS, health, metrics and shutdown."""

import datetime
import ipaddress
import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, takewhile

import pytest
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from normstream import Blocked, Event, Gate, Operator
from tests.service.serving import POLICY, call, pay
from tests.support.service import Client, ServiceProcess, new_token
from tests.support.tools import require
from tests.support.topics import eventually

ASK = """
import sys
from normstream import Event, Gate
gate = Gate(url=sys.argv[1], token=sys.argv[2])
print(gate.check(Event(conversation="tls", kind="message", agent="a")).verdict)
"""


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


@pytest.fixture
def policy(tmp_path):
    (path := tmp_path / "policy.json").write_text(json.dumps(POLICY))
    return path


def test_it_serves_tls_reports_its_health_and_drains(policy, tmp_path, monkeypatch):
    pem, log = self_signed(tmp_path / "tls.pem"), tmp_path / "log.db"
    with ServiceProcess(policy, "--log", log, "--tls-cert", pem) as service:
        url, token = service.url.replace("http:", "https:"), new_token({"log": log})
        post = Client(url, token, ca_certs=str(pem))
        assert post("check", call("wipe"))["verdict"] == "block"
        with Gate(url=url, token=token) as gate:
            assert "certificate verify failed" in gate.check(Event(**call())).reason
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert subprocess.check_output([sys.executable, "-c", ASK, url, token]) == b"allow\n"

        def page(name):
            return urllib3.request("GET", f"http://127.0.0.1:{service.metrics_port}/{name}")

        eventually(lambda: page("readyz").status == 200)
        metrics = page("metrics").data.decode()
        assert 'normstream_service_requests_total{path="/v1/check",status="200"} 1.0' in metrics
        assert 'normstream_decisions_total{verdict="block"} 1.0' in metrics

        with ThreadPoolExecutor(1) as pool, Operator(log=log) as operator:
            waiting = pool.submit(post, "admit", pay(900), wait=300)
            eventually(operator.approvals)
            assert service.process.stop(15) == 0
            assert waiting.result()["verdict"] == "pending"
            assert len(operator.approvals()) == 1
        assert token not in service.process.output


@pytest.mark.programs
def test_no_call_runs_twice_or_past_its_limit_while_the_service_is_killed(policy, tmp_path):
    ran, is_over = [], threading.Event()

    def agent(url, token):
        with Gate(url=url, token=token) as gate:
            for number in takewhile(lambda _: not is_over.is_set(), count()):
                customer = {"customer": f"c{number // 20}"}
                with suppress(Blocked):
                    gate.admit(
                        Event(**call("spend", id=f"e{number}", conversation="c", args=customer))
                    )
                    ran.append(number)

    log = tmp_path / "log.db"
    with ServiceProcess(policy, "--log", log) as service, ThreadPoolExecutor(6) as pool:
        token = new_token({"log": log})
        agents = [pool.submit(agent, service.url, token) for _ in range(6)]
        try:
            for enough in (30, 60, 90, 120):
                eventually(lambda enough=enough: len(ran) >= enough, timeout=60)
                service.kill()
                service.start()
        finally:
            is_over.set()
        assert [each.result() for each in agents] == [None] * 6
    assert len(ran) == len(set(ran))
    assert max(Counter(number // 20 for number in ran).values()) == 10


@pytest.mark.programs
def test_schemathesis_finds_nothing_that_the_description_does_not_say(policy, tmp_path):
    with ServiceProcess(policy, "--log", tmp_path / "log.db") as service:
        token = new_token({"log": tmp_path / "log.db"})
        # A long poll would take its whole time.
        (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
        run = [require("schemathesis"), "run", f"{service.url}/openapi.json", "--checks=all"]
        options = ["--max-examples=25", "--generation-deterministic", "--phases=coverage,fuzzing"]
        done = subprocess.run(
            [*run, *options, "--header", f"Authorization: Bearer {token}"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
        assert '"level": "error"' not in service.process.output
