"""The executor: a consumer that runs allowed tool calls, so that agents don't hold the tools."""

import asyncio
import inspect
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from secrets import token_hex
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, overload

from normstream.client.consumer import Decisions
from normstream.client.decorators import F, materialized, name_of
from normstream.client.errors import Blocked, Held, Undecided
from normstream.client.event_factory import EventFactory
from normstream.client.guarded_call import GuardedCall, running_call
from normstream.client.requester import Requester, WaitStrategy, awaiting
from normstream.schemas.decision import DecisionRecord, Masked, Outcome
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.event import Event, replace_unchecked
from normstream.schemas.identity import EXECUTOR, SUBJECT
from normstream.schemas.json_values import text_to_bytes
from normstream.streams.executor_groups import EXECUTORS, group_for, progress
from normstream.streams.feed import Positions, RawRecord, Start
from normstream.streams.host import Host
from normstream.streams.http.address import ServiceAddress, TokenSource
from normstream.streams.identity.executors import oldest_runnable, register
from normstream.streams.identity.vouching_host import VouchingHost
from normstream.streams.signing import KeyProblem
from normstream.streams.target import DEFAULT_PREFIX, Target
from normstream.streams.telemetry.tracing import continuing

_RETRY_SECONDS = 1.0
_IDENTITY = {SUBJECT: "executor", EXECUTOR: ["*"]}  # it holds the key, so nothing could narrow this
logger = logging.getLogger("normstream")


@dataclass(frozen=True)
class Execution:
    """What became of one allowed intent."""

    call: Event
    # unknown: claimed earlier, and never reported. refused: halted, stale or cancelled.
    outcome: Outcome | Literal["refused"]
    ran: bool  # here and now
    reason: str = ""


class Executor:
    """It claims an intent before running it, so that no redelivery or crash runs one twice.

    An `exclusive` one registers its tools, and from then on nobody else may run them or report
    their results. On Kafka that takes the signing key: `key`, or NORMSTREAM_KEY.
    """

    def __init__(
        self,
        *,
        log: str | os.PathLike[str] | None = None,
        kafka: str | None = None,
        prefix: str = DEFAULT_PREFIX,
        url: str | None = None,
        token: TokenSource | None = None,
        group: str | None = None,
        concurrency: int = 16,
        on_execution: Callable[[Execution], object] | None = None,
        exclusive: bool = True,
        require_identity: bool = False,
        key: str | None = None,
    ) -> None:
        if require_identity and not exclusive:
            raise NormstreamError("only an exclusive executor can require an identity")
        is_remote = url is not None or token is not None
        if is_remote and (url is None or log or kafka or group or key or not exclusive):
            raise NormstreamError(
                "an executor on the service takes `url` and `token`, and no `log`, `kafka`, "
                "`group`, `key` or `exclusive`"
            )
        self._source = Target(log, kafka, prefix) if url is None else ServiceAddress(url, token)
        self._exclusive, self._require_identity, self._key = exclusive, require_identity, key
        self._group = group
        self._slots = asyncio.Semaphore(concurrency)
        self._on_execution = on_execution
        self._tools: dict[str, Callable[..., Any]] = {}

    @overload
    def tool(self, name: F, /) -> F: ...

    @overload
    def tool(self, name: str | None = None) -> Callable[[F], F]: ...

    def tool(self, name: Any = None) -> Any:
        """Registers a function, sync or async, which gets the intent's `args` by keyword."""
        if callable(name):
            return self.tool()(name)

        def register(function: F) -> F:
            self._tools[name or name_of(function)] = function
            return function

        return register

    @property
    def current_call(self) -> Event:
        """Inside a tool, the call that it runs for: with its agent, tenant and `identity`."""
        if (call := running_call()) is None:
            raise NormstreamError("`current_call` is for use inside a tool that is being run")
        return call

    async def run(self) -> None:
        """Until cancelled. A conversation's intents run in order, and others' beside them."""
        async with AsyncExitStack() as resources:
            host, batches = await self._connect(resources)
            events = EventFactory(Requester(cast(Host, host)), None, None)
            async for batch in batches:
                queues: dict[tuple[str | None, str], list[Event]] = {}
                for record in filter(self._is_ours, batch):
                    key = record.input.tenant, record.conversation
                    queues.setdefault(key, []).append(record.input)
                async with asyncio.TaskGroup() as tasks:
                    for calls in queues.values():
                        tasks.create_task(self._execute_all(events, calls))

    async def _connect(
        self, resources: AsyncExitStack
    ) -> tuple[VouchingHost, AsyncIterator[list[DecisionRecord]]]:
        if isinstance(target := self._source, ServiceAddress):
            from normstream.streams.http.executor_client import polled_intents
            from normstream.streams.http.host import HttpHost

            service = HttpHost(target)
            resources.push_async_callback(asyncio.to_thread, service.close)
            # The service fills in the identity, from the token.
            intents = polled_intents(service, self._tools, self._require_identity)
            return VouchingHost(service, None), intents
        host = await asyncio.to_thread(target.open_host, self._key)
        resources.push_async_callback(asyncio.to_thread, host.close)
        if self._exclusive:
            await self._register(host)
        consumer = _IntentConsumer(target, host, self._tools, self._group)
        decisions = await resources.enter_async_context(consumer)
        return VouchingHost(host, _IDENTITY if self._exclusive else None), decisions.batches()

    async def _register(self, host: Host) -> None:
        try:
            host.keyring().require_master("register an executor")
        except KeyProblem as problem:
            raise KeyProblem(
                f"an executor signs its results, so that no agent can forge one, but {problem}. "
                "If every agent is trusted, pass exclusive=False instead"
            ) from None
        await asyncio.to_thread(host.controls)  # a log that isn't there is an error, not a wait
        while True:
            try:
                tools, is_strict = list(self._tools), self._require_identity
                return await asyncio.to_thread(register, host, tools, is_strict, "executor")
            except Unavailable as failure:
                logger.warning("trying again to register: %s", failure)
                await asyncio.sleep(_RETRY_SECONDS)

    def _is_ours(self, record: DecisionRecord) -> bool:
        # With any other purpose, whoever published the intent runs it.
        wanted = record.purpose == "check" and record.input.kind == "tool_call"
        return wanted and record.allowed and record.input.tool in self._tools

    async def _execute_all(self, events: EventFactory, calls: list[Event]) -> None:
        for call in calls:
            async with self._slots:
                with continuing(call, "normstream execute"):
                    execution = await self._execute(events, call)
            if execution is None:
                continue
            if execution.outcome in ("unknown", "refused"):
                logger.warning("%s in %s: %s", call.id, call.conversation, execution.reason)
            if self._on_execution is not None:
                self._on_execution(execution)

    async def _execute(self, events: EventFactory, event: Event) -> Execution | None:
        call = _PersistentCall(events, replace_unchecked(event, maskable=True), 0)
        function = self._tools[event.tool or ""]
        try:
            await _until_decided(lambda: call.claim(awaiting))
        except Held:  # by a newer policy; once approved, it comes as an allow again
            return None
        except Blocked as refusal:
            return Execution(event, refusal.decision.outcome or "refused", False, refusal.reason)

        # A policy that came after the decision may mask more.
        allowed = replace_unchecked(call.event or event, maskable=False)

        async def body() -> Any:
            result = await asyncio.to_thread(function, **_arguments(function, allowed.args or {}))
            if inspect.isawaitable(result):
                result = await result
            # A generator does nothing until it is read, so read it before reporting.
            return await asyncio.to_thread(materialized, function, result)

        try:
            await call.run(awaiting, body)
        except Exception:
            if not call.is_reported:  # the tool's own error is on the log, and ends here
                raise
        return Execution(allowed, call.outcome or "unknown", True, call.withheld)


class _PersistentCall(GuardedCall):
    """Retries its report until the log answers, since there is no caller to hand the result to."""

    is_reported = False
    withheld = ""

    async def report(
        self,
        waiter: WaitStrategy,
        result: Any,
        error: BaseException | str | None = None,
        *,
        hold: bool = False,
        maskable: bool = False,
    ) -> Masked:
        """Any result is maskable, since it is delivered only in its decision."""
        report = super().report
        try:
            await _until_decided(lambda: report(waiter, result, error, hold=hold, maskable=True))
        except Blocked as blocked:
            # The agent can foresee the usual id, and take it to keep this result from the policy.
            is_taken = [finding.rule for finding in blocked.decision.findings] == ["reused-id"]
            if is_taken and self._result_id is None:
                self._result_id = f"result-{token_hex(8)}"
                return await self.report(waiter, result, error, hold=hold)
            self.withheld = str(blocked)
        self.is_reported = True
        return {}


def _arguments(function: Callable[..., Any], args: dict[str, Any]) -> dict[str, Any]:
    """On the log, bytes are text and named tuples are objects. An annotation gets them back."""
    given = dict(args)
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
    except (NameError, ValueError):  # hints that can't be resolved, or a built-in with none
        return given
    for name, value in args.items():
        hint = parameters[name].annotation if name in parameters else None
        kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        kind = next((kind for kind in (bytes, bytearray) if kind in kinds), None)
        if kind and isinstance(value, str) and str not in kinds:
            given[name] = kind(text_to_bytes(value))
        row = next((kind for kind in kinds if hasattr(kind, "_fields")), None)
        if row and isinstance(value, dict) and value.keys() == set(row._fields):
            given[name] = row(**value)
    return given


async def _until_decided(attempt: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await attempt()
            return
        except Undecided as failure:
            logger.warning("trying again: %s", failure.reason)
            await asyncio.sleep(_RETRY_SECONDS)


class _IntentConsumer(Decisions):
    """Decisions, without those about a tool that another group has dealt with already.

    A `group` that the user names is an ordinary one, and inherits nothing.
    """

    def __init__(
        self, target: Target, host: Host, tools: Collection[str], group: str | None
    ) -> None:
        super().__init__(
            log=target.log,
            kafka=target.kafka,
            prefix=target.prefix,
            group=group or group_for(tools),
        )
        self._host = host
        self._tools = () if group else tools
        self._reached: dict[str, Positions] = {}

    async def _first_start(self) -> Start | Positions:
        if self._tools:
            self._reached = progress(self._tools, await self._target.committed(EXECUTORS))
        if not any(self._reached.values()):
            return "earliest"
        # A tool that no executor had may have intents waiting, but none older than an allow lasts.
        recent = await oldest_runnable(self._host, self._target)
        return {
            shard: min(reached.get(shard, position) for reached in self._reached.values())
            for shard, position in recent.items()
        }

    def _wanted_record(self, item: RawRecord) -> DecisionRecord | None:
        record = super()._wanted_record(item)
        reached = self._reached.get(record.input.tool or "", {}) if record is not None else {}
        return record if item.offset >= reached.get((item.stream, item.partition), 0) else None
