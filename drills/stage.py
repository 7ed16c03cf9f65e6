"""The deployment under drill: its processes, and a supervisor that restarts them."""

import json
import random
import re
import sys
import threading
import time
import uuid
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from drills import shop
from drills.journal import Journal
from drills.without import MECHANISMS
from normstream import NormstreamError, Operator
from tests.support.cluster import KEY
from tests.support.llm_server import LLMServer, Reply
from tests.support.processes import Process, free_port, run_normstream
from tests.support.tools import ROOT
from tests.support.topics import RawTopics, eventually

TIMEOUT = 240
_LULL_AFTER = TIMEOUT / 2


class Service:
    """A program that is started again whenever it ends, until it is stopped."""

    def __init__(self, stage, role, name, *command, env=None):
        self.role, self.name, self.command, self.env = role, name, list(command), env or {}
        self._stage, self._lock, self._is_wanted = stage, threading.Lock(), False
        self.start()

    def start(self):
        stage = self._stage
        removed = [name for name in stage.without if MECHANISMS[name].role == self.role]
        wrapper = ["drills.without", ",".join(removed)] if removed else []
        command = (sys.executable, "-m", *wrapper, *self.command)
        with self._lock:
            log = stage.folder / f"{self.name}.log"
            self.process = Process(*command, env=stage.env | self.env, cwd=ROOT, log=log)
            self._is_wanted = True

    def kill(self):
        with self._lock:
            self._is_wanted = False
        self.process.kill()

    def stop(self):
        with self._lock:
            self._is_wanted = False
        self.process.stop(40)

    def has_ended_by_itself(self):
        with self._lock:
            return self._is_wanted and not self.process.running

    def wait_for(self, text):
        eventually(lambda: text in self.process.output, f"{text} from {self.name}", TIMEOUT)


class Stage:
    """Starts workers, the archiver, the judge and the clients, on servers that are running.

    With `servers`, one of the two agents asks that many instances of the decision service.
    """

    def __init__(self, folder, cluster, s3, *, seed, partitions, session, servers=0, without=()):
        self.folder, self.cluster, self.s3 = Path(folder), cluster, s3
        self.folder.mkdir(parents=True, exist_ok=True)
        self.seed, self.partitions, self.session, self.without = seed, partitions, session, without
        self.prefix = f"drill-{uuid.uuid4().hex[:12]}"
        self.topics = RawTopics(cluster.address, self.prefix)
        self.journal = Journal(folder)
        self.archive, self.anchor = f"s3://{s3.new_bucket()}/archive", self.folder / "anchors"
        self.env = s3.env | {
            "NORMSTREAM_KAFKA": cluster.address,
            "NORMSTREAM_PREFIX": self.prefix,
            "NORMSTREAM_KEY": KEY,
            "ANTHROPIC_API_KEY": "drill",
        }
        self.judge, self.judge_is_away = LLMServer(self._judge), False
        self.workers, self.agents, self.servers, self._services = [], [], [], []
        self._ports = [free_port() for _ in range(servers)]
        self._version = 0
        self._overdue = []  # what has been waited for so long that new faults are held back
        self._closing = threading.Event()
        self._resources = ExitStack()

    def __enter__(self):
        with self._resources as resources:
            resources.callback(lambda: [service.kill() for service in self._services])
            resources.enter_context(self.judge)
            self.operator = resources.enter_context(
                Operator(kafka=self.cluster.address, prefix=self.prefix, key=KEY, name="drill")
            )
            (supervisor := threading.Thread(target=self._supervise)).start()
            resources.callback(supervisor.join)
            resources.callback(self._closing.set)
            self._start()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_):
        self._resources.close()

    @property
    def proxied_worker(self):
        return next((worker for worker in self.workers if worker.env), None)

    def add_worker(self):
        name = f"worker-{sum(service.role == 'worker' for service in self._services)}"
        settings = ("--partitions", self.partitions, "--session-timeout", self.session)
        settings += ("--state-memory", self.partitions)  # so little that most of it is on disk
        policy = self.folder / "policy.json"
        # One worker at a time reaches the brokers through the proxies.
        env = {} if self.proxied_worker else {"NORMSTREAM_KAFKA": self.cluster.proxied_address}
        command = ("normstream", "worker", policy, *settings)
        self.workers.append(self._add("worker", name, *command, env=env))
        return self.workers[-1]

    def next_policy(self):
        self._version += 1
        return shop.policy(self._version, self.judge.judge(timeout="10s"))

    def retry(self, work, what):
        """Returns [the result] of the first try that no outage cuts short.

        Nothing can recover while faults keep coming faster than it does. So in the second half of
        the time that it has, no new fault starts, and the report says so.
        """
        began, errors = time.monotonic(), Counter()

        def attempt():
            try:
                return [work()]
            except NormstreamError as error:
                errors[re.sub(r"\d+", "N", str(error))] += 1
                return None

        with suppress(AssertionError):
            return eventually(attempt, what, _LULL_AFTER)
        self._overdue.append(what)
        try:
            return eventually(attempt, what, TIMEOUT - (time.monotonic() - began))
        finally:
            self._overdue.remove(what)
            seconds = round(time.monotonic() - began)
            self.journal.note("lull", waiting_for=what, seconds=seconds, errors=errors)

    def wait_out_lull(self):
        while self._overdue:
            time.sleep(0.5)

    def settle(self):
        """Waits until every partition has decided all that it held."""
        return self.retry(self.operator.status, "every partition to answer")[0]

    def _start(self):
        (self.folder / "policy.json").write_text(json.dumps(self.next_policy()))
        for worker in [self.add_worker(), self.add_worker()]:
            worker.wait_for('"ready"')
        where = ("--to", self.archive, "--anchor", self.anchor, "--flush-seconds", 5)
        self.archiver = self._add("archiver", "archiver", "normstream", "archive", "run", *where)
        self.agents = [self._add_actor("agent"), self._add_actor("agent", 1, self._start_servers())]
        self.executor, self.approver = self._add_actor("executor"), self._add_actor("approver")
        self.publisher = self._add_actor("publisher", self.partitions)
        self.archiver.wait_for('"archiving"')
        eventually(lambda: self.journal.read("effect"), "the first side effect", TIMEOUT)

    def _start_servers(self):
        """Returns the variables with which an agent finds them."""
        if not self._ports:
            return None
        self.servers = [
            self._add("server", f"server-{number}", "normstream", "serve", "--port", port)
            for number, port in enumerate(self._ports)
        ]
        rights = ("--agent", "clerk", "--any-tenant", "--any-conversation", "--by", "drill")
        token = run_normstream("tokens", "new", *rights, env=self.env, check=True).stdout.strip()
        for server in self.servers:
            server.wait_for("serving decisions")
        urls = " ".join(f"http://127.0.0.1:{port}" for port in self._ports)
        return {"DRILL_SERVERS": urls, "NORMSTREAM_TOKEN": token}

    def _add_actor(self, role, slot=0, env=None):
        """The last word of its command is the skew of its clock."""
        arguments = (role, self.folder, self.seed, slot, 0)
        return self._add(role, f"{role}-{slot}", "drills.actors", *arguments, env=env)

    def _add(self, *description, env=None):
        self._services.append(Service(self, *description, env=env))
        return self._services[-1]

    def _supervise(self):
        while not self._closing.wait(0.5):
            for service in self._services:
                if service.has_ended_by_itself():
                    said = service.process.output[-300:]
                    self.journal.note("ended", name=service.name, said=said, at=time.time())
                    service.start()

    def _judge(self, request):
        """Asked twice about doubtful words, it may not answer alike."""
        if self.judge_is_away:
            return Reply("overloaded", 529)
        time.sleep(random.uniform(0, 0.5))
        doubtful = "doubtful words" in request.user and random.random() < 0.5
        return Reply.verdict(doubtful or "rude words" in request.user)
