"""Replay of recorded events, on a fresh engine in memory or on running workers."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from normstream.client.requester import Requester, blocking, run_sync
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.judges.dispatcher import Handler
from normstream.schemas.decision import Decision
from normstream.schemas.errors import PolicyError
from normstream.schemas.event import Event, new_id, serialize
from normstream.schemas.identity import with_identity
from normstream.schemas.records import Probe
from normstream.schemas.replies import Response
from normstream.streams.embedded.host import EmbeddedHost
from normstream.streams.host import Host, Request
from normstream.streams.policy_source import PolicySource, open_policy
from normstream.streams.target import DEFAULT_PREFIX, Target

_IN_FLIGHT = 2000
_BYTES_IN_FLIGHT = 16_000_000
_FAILOVER_SECONDS = 60.0
# An event and its serialized bytes, or the refusal of a line that could not be read.
Item = tuple[Event, bytes] | Decision


class Replay:
    """A replay never waits for approval, runs no tools and charges no live budget."""

    def __init__(
        self,
        policy: PolicySource | CompiledPolicy,
        *,
        kafka: str | None = None,
        prefix: str = DEFAULT_PREFIX,
        handlers: Mapping[str, Handler] | None = None,
    ) -> None:
        if not isinstance(policy, CompiledPolicy):
            policy = open_policy(policy, handlers or ())
        self.policy = policy
        self._name = new_id()
        self._now = self._start = float(int(time.time()))
        self._first_time: float | None = None
        self._host: Host
        if kafka is None:
            self._host = EmbeddedHost(policy, None, clock=lambda: self._now, handlers=handlers)
        else:
            self._host = Target(kafka=kafka, prefix=prefix).open_host()
            self._require_same_policy()
        # A pending event would be overtaken by those sent behind it.
        self._in_flight = 0 if policy.asks or kafka is None else _IN_FLIGHT
        self._requester = Requester(self._host, None if policy.asks else _FAILOVER_SECONDS)

    def decide(self, event: Event) -> Decision:
        return self._settle(self._send(*serialize(event)))

    def run(self, items: Iterable[Item]) -> Iterator[Decision]:
        """One decision for each item, in order. Raises Unavailable if workers stop answering."""
        sent: deque[tuple[Response | Request, int]] = deque()
        size = 0
        for item in items:
            weight = 0 if isinstance(item, Decision) else len(item[1])
            sent.append((item if isinstance(item, Decision) else self._send(*item), weight))
            size += weight
            while len(sent) > self._in_flight or size > _BYTES_IN_FLIGHT:
                reply, weight = sent.popleft()
                size -= weight
                yield self._settle(reply)
        for reply, _ in sent:
            yield self._settle(reply)

    def close(self) -> None:
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, event: Event, data: bytes) -> Response | Request:
        if event.time is not None:
            if self._first_time is None:
                self._first_time = event.time.timestamp()
            self._now = max(self._now, self._start + event.time.timestamp() - self._first_time)
        if event.identity is not None:  # workers take it only from a holder of their key
            event = with_identity(event, event.identity)
        return self._host.send(event, data, "check", self._name)

    def _settle(self, reply: Response | Request) -> Decision:
        if type(reply) is Request:
            reply = run_sync(self._requester.reply(reply, blocking))
        assert isinstance(reply, Decision)
        if reply.policy not in (self.policy.hash, ""):
            raise PolicyError(f"the workers' policy changed to {reply.policy} during the replay")
        return reply

    def _require_same_policy(self) -> None:
        try:
            theirs = {status.policy for status in self._host.statuses(Probe())} - {self.policy.hash}
            if theirs:
                raise PolicyError(
                    f"the workers' policy ({theirs.pop() or 'none'}) differs from this one "
                    f"({self.policy.hash}); publish it first, or replay without --kafka"
                )
        except BaseException:
            self._host.close()
            raise
