"""Reply routing: hands each waiting caller its reply, and a durable one only after a flush."""

from functools import partial
from pathlib import Path

from normstream.schemas.errors import Unavailable
from normstream.schemas.replies import Response, Waiting
from normstream.streams.embedded.runner import Runner
from normstream.streams.host import Request


class Replies:
    """`requests` are those that wait for a reply, by caller. Use it under the host's lock."""

    def __init__(self, requests: dict[str, Request], runner: Runner, path: Path | None) -> None:
        self._requests, self._runner, self._path = requests, runner, path

    def send(self, caller: str | None, response: Response | Waiting, durable: bool) -> None:
        if caller is None or caller not in self._requests:
            return
        if isinstance(response, Waiting):
            self._requests[caller].extend(response.seconds)
        elif durable:
            request = self._requests.pop(caller)
            request.is_decided = True
            self._runner.after_flush(partial(self._settle, request, response))
        else:
            self._requests.pop(caller).set_result(response)

    def fail_all(self, why: str) -> None:
        for request in self._requests.values():
            request.set_exception(Unavailable(why))
        self._requests.clear()

    def not_on_disk(self, error: OSError) -> Unavailable:
        return Unavailable(f"the log at {self._path} could not be flushed to disk: {error}")

    def _settle(self, request: Request, response: Response, error: OSError | None) -> None:
        if error is None:
            request.set_result(response)
        else:
            request.set_exception(self.not_on_disk(error))
