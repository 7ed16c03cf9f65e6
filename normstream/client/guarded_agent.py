"""The decorator behind `gate.enforce`: it checks input and output, and records the run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Literal

from normstream.client.decorators import Body, Replace
from normstream.client.errors import Blocked
from normstream.client.event_factory import EventFactory, readable
from normstream.client.masks import applying_mask, with_mask
from normstream.client.requester import WaitStrategy, log_warnings
from normstream.client.scope import Scope, current
from normstream.schemas.decision import Decision
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import Event, new_event_id
from normstream.schemas.json_values import digest_of
from normstream.schemas.records import Probe, Run
from normstream.schemas.replies import Status
from normstream.schemas.wire import encode_record


@dataclass(frozen=True)
class GuardedAgent:
    events: EventFactory
    name: str
    sender: str
    to: str
    max_wait: float
    on_run: Callable[[Run], object] | None
    versions: dict[str, str | None] = field(default_factory=dict)  # by the policy's hash

    async def call(
        self, arguments: dict[str, Any], body: Body, replace: Replace, waiter: WaitStrategy
    ) -> Any:
        outer = current.get()
        run = outer.id or new_event_id()
        given = next(iter(arguments.values())) if len(arguments) == 1 else arguments or None
        incoming = self.events.event(
            _phase(outer, run, "input"),
            id=run,
            kind="message",
            agent=self.sender,
            to=self.name,
            content=readable(given),
            maskable=True,
        )
        if incoming is None:
            return await body()
        progress = _Progress(incoming)
        try:
            decision = await self.events.requester.admit(incoming, self.max_wait, waiter)
            progress.decisions.append(decision)
            log_warnings(incoming, decision)
            if decision.masked:
                with applying_mask(decision):
                    masked = with_mask(given, decision.masked["content"])
                    replace(dict.fromkeys(arguments, masked) if len(arguments) == 1 else masked)
            return await self._run(outer, progress, body, waiter)
        except Blocked as blocked:
            progress.decisions.append(blocked.decision)
            progress.outcome = "blocked"
            raise
        finally:
            await self._record(progress, waiter)

    async def _run(
        self, outer: Scope, progress: "_Progress", body: Body, waiter: WaitStrategy
    ) -> Any:
        requester, run, usage = self.events.requester, progress.incoming.id, progress.usage
        token = current.set(
            _phase(outer, run, "step")._replace(agent=self.name, id=None, usage=usage)
        )
        started = perf_counter()
        try:
            result = await body()
        finally:
            current.reset(token)
            usage["duration"] = round(perf_counter() - started, 6)
        progress.outgoing = self.events.event(
            _phase(outer, run, "output"),
            id=new_event_id(),  # not derived from the run's, since a retry may answer differently
            kind="message",
            agent=self.name,
            to=self.to,
            reply_to=run,
            content=readable(result),
            usage=usage,
            maskable=True,
        )
        if progress.outgoing is not None:
            decision = await requester.admit(progress.outgoing, self.max_wait, waiter, ran=True)
            progress.decisions.append(decision)
            log_warnings(progress.outgoing, decision)
            if decision.masked:
                with applying_mask(decision, ran=True):
                    result = with_mask(result, decision.masked["content"])
        progress.outcome = "passed"
        return result

    async def _record(self, progress: "_Progress", waiter: WaitStrategy) -> None:
        incoming, outgoing = progress.incoming, progress.outgoing
        policy = next((d.policy for d in reversed(progress.decisions) if d.policy), "")
        record = Run(
            conversation=incoming.conversation,
            agent=self.name,
            policy=policy,
            version=await self._version(policy, incoming.conversation, waiter),
            input_hash=digest_of(incoming.content),
            output_hash=None if outgoing is None else digest_of(outgoing.content),
            duration=progress.usage.get("duration", 0.0),
            cost=progress.usage.get("cost"),
            violations=[finding for each in progress.decisions for finding in each.findings],
            outcome=progress.outcome,
            tenant=incoming.tenant,
        )
        self.events.requester.host.post(record, encode_record(record))
        if self.on_run is not None:
            self.on_run(record)

    async def _version(self, policy: str, conversation: str, waiter: WaitStrategy) -> str | None:
        if policy and policy not in self.versions:
            try:
                status = await self.events.requester.ask(Probe(conversation=conversation), waiter)
            except Unavailable:
                return None
            if isinstance(status, Status):
                self.versions[status.policy] = status.version
        return self.versions.get(policy)


@dataclass
class _Progress:
    incoming: Event
    outgoing: Event | None = None
    decisions: list[Decision] = field(default_factory=list)
    usage: dict[str, float] = field(default_factory=dict)
    outcome: Literal["passed", "blocked", "error"] = "error"


def _phase(scope: Scope, run: str, phase: str) -> Scope:
    return scope.with_context({"run": {"id": run, "phase": phase}})
