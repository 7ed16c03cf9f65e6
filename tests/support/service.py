"""The decision service for tests: as a process, or on a thread of this one."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager

import urllib3

from normstream.client.host_factory import open_host
from normstream.service.server import Settings, listening
from normstream.streams.identity.permissions import Permissions
from normstream.streams.identity.tokens import TokenStore
from normstream.streams.loop_thread import LoopThread
from normstream.streams.target import Target
from normstream.streams.telemetry.http_server import Monitor
from tests.support.processes import Server, free_port, start_normstream

TRUSTED = {"agents": ["*"], "user": True, "any_tenant": True, "any_conversation": True}


def new_token(where, subject="tests", **permissions):
    """With no permissions given, a token that may say anything. `where` names the log."""

    async def issue():
        async with TokenStore(Target(**where), create=True) as store:
            given = Permissions(subject=subject, **{"team": subject} | (permissions or TRUSTED))
            return (await store.issue(given, "tests", None))[0]

    with ThreadPoolExecutor(1) as pool:  # the caller may have a running loop
        return pool.submit(lambda: asyncio.run(issue())).result()


class ServiceProcess(Server):
    """`normstream serve WORDS`, on the same port at each start."""

    def __init__(self, *words, env=None, log=None):
        self.port, self.metrics_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._words, self._env, self._log = words, env, log

    def launch(self):
        ports = ("--port", self.port, "--metrics-port", self.metrics_port)
        self.process = start_normstream("serve", *self._words, *ports, env=self._env, log=self._log)

    def wait_until_ready(self):
        self.process.wait_for("serving decisions")


class Client:
    """Plain HTTP, as a program in any language would speak it."""

    def __init__(self, url, token, **pool):
        self.url, self.token = url, token
        self._pool = urllib3.PoolManager(retries=False, timeout=30, maxsize=16, **pool)

    def request(self, path, body, **query):
        """Returns the status and the last line of the response."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        parameters = "&".join(f"{name}={value}" for name, value in query.items())
        response = self._pool.request(
            "POST",
            f"{self.url}/v1/{path}?{parameters}",
            body=data,
            headers={"Authorization": f"Bearer {self.token}"},
        )
        return response.status, json.loads(response.data.splitlines()[-1])

    def __call__(self, path, body, **query):
        status, reply = self.request(path, body, **query)
        assert status == 200, reply
        return reply


@contextmanager
def service_on_thread(policy, log, **settings):
    """Gives its URL. It starts in milliseconds, where a process takes a second."""
    thread, stack = LoopThread("service"), AsyncExitStack()
    with closing(open_host(policy, log, None, "")) as host:
        serving = listening(host, Target(log), Settings(**settings), Monitor())
        try:
            yield thread.submit(stack.enter_async_context(serving)).result()
        finally:
            thread.submit(stack.aclose()).result()
            thread.stop()
