"""A real `normstream console` process, and a plain HTTP client for it."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlencode

from tests.support.processes import NORMSTREAM, Process, free_port

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def run(work):
    with ThreadPoolExecutor(1) as thread:  # Playwright's loop has this one
        return thread.submit(asyncio.run, work).result()


def links_in(output):
    """By approver's name, with None for the viewer's."""
    found = re.findall(r"(?:Approver (.+)|Viewer): (\S+#token=\S+)", output)
    return {name or None: link for name, link in found}


class Console(Process):
    """`where` is {"log": ...} or {"kafka": ..., "prefix": ...}."""

    def __init__(self, where, *args, approvers=("ann", "bo"), port=None, env=None):
        self.port = port or free_port()
        flags = [word for name, value in where.items() for word in (f"--{name}", value)]
        flags += [word for name in approvers for word in ("--approver", name)]
        super().__init__(*NORMSTREAM, "console", *flags, "--port", self.port, *args, env=env)
        try:
            self.wait_for("--issue-links" if "--no-links" in args else "Viewer:")
        except BaseException:
            self.kill()
            raise
        self.links = links_in(self.output)

    def token(self, who):
        return self.links[who].partition("#token=")[2]

    def send(self, method, path, body=None, headers=None):
        """The status, the headers and the text."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()
        finally:
            connection.close()

    def ask(self, method, path, body=None, *, who="ann", token=None, headers=None):
        headers = {"Authorization": f"Bearer {token or self.token(who)}"} | (headers or {})
        status, _, text = self.send(method, f"/api/{path}", body, headers)
        return status, json.loads(text)

    def get(self, path, who="ann", **params):
        status, body = self.ask("GET", f"{path}?{urlencode(params)}" if params else path, who=who)
        assert status == 200, body
        return body

    def post(self, path, who="ann", headers=None, **body):
        return self.ask("POST", path, json.dumps(body), who=who, headers=headers)
