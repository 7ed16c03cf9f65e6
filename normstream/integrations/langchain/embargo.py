"""A buffer between a model or tool and the run's watchers: its streams and callback handlers.

LangChain tells callbacks and streams about an output as it is produced, before any middleware
sees it. An embargo records those events, and replays them once the gate has allowed the output.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableBinding, RunnableSequence
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.tracers import BaseTracer, LogStreamCallbackHandler
from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_SEND, CONFIG_KEY_STREAM
from langgraph.pregel._messages import StreamMessagesHandler
from langgraph.pregel._tools import _tool_call_writer
from langgraph.pregel.protocol import StreamProtocol

from normstream.client.requester import WaitStrategy, blocking
from normstream.integrations.requirements import require

require(StreamMessagesHandler, "_emit")

Config = dict[str, Any]
# The events that start a run, each with the one that ends it in failure.
_STARTS = {
    "on_chain_start": "on_chain_error",
    "on_chat_model_start": "on_llm_error",
    "on_llm_start": "on_llm_error",
    "on_retriever_start": "on_retriever_error",
    "on_tool_start": "on_tool_error",
}
_enclosing: ContextVar[tuple["Embargo", ...]] = ContextVar("normstream_embargoes", default=())


class _Callback(NamedTuple):
    handler: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    async def deliver(self, waiter: WaitStrategy) -> None:
        given = [self.handler], self.name, None, *self.args
        if waiter is blocking:
            handle_event(*given, **self.kwargs)
        else:
            await ahandle_event(*given, **self.kwargs)


class Embargo:
    """Holds what one step emits. Unless `total`, it holds only a tool's result or error."""

    def __init__(self, *, total: bool) -> None:
        self.total = total
        self.pushed: list[BaseMessage] = []  # written to the state with `push_message`
        self.refusal: BaseException | None = None  # once set, nothing that is held comes out
        self._held: list[_Callback | Callable[[], Any]] = []
        self._lifted = False
        self._first_run: object = None
        self._open_runs: dict[tuple[int, object], tuple[Any, str, dict[str, Any]]] = {}

    def cover(self, config: Config) -> Config:
        """A copy of a step's config, whose streams and callbacks all go through this embargo."""
        settings = dict(config["configurable"])  # a tool node outside a graph has none of these
        if runtime := settings.get(CONFIG_KEY_RUNTIME):
            writer = self.deferring(runtime.stream_writer)
            settings[CONFIG_KEY_RUNTIME] = runtime.override(stream_writer=writer)
        if send := settings.get(CONFIG_KEY_SEND):
            settings[CONFIG_KEY_SEND] = partial(self._write, send)
        if stream := settings.get(CONFIG_KEY_STREAM):  # present when subgraphs are streamed
            settings[CONFIG_KEY_STREAM] = StreamProtocol(self.deferring(stream), stream.modes)
        callbacks = _wrapped(config.get("callbacks") or [], lambda handler: _Held(handler, self))
        return {**config, "configurable": settings, "callbacks": callbacks}

    def deferring(self, emit: Callable[..., Any]) -> Callable[..., None]:
        def deferred(*args: Any, **kwargs: Any) -> None:
            if self.holding:
                self._held.append(partial(emit, *args, **kwargs))
            else:
                emit(*args, **kwargs)

        return deferred

    @property
    def holding(self) -> bool:
        return self.total and not self._lifted

    @contextmanager
    def around(self, config: Config) -> Iterator[None]:
        """Makes a covered config the one that runnables in the block inherit."""
        inherited = var_child_runnable_config.set(config)
        enclosing = _enclosing.set((*_enclosing.get(), self))
        try:
            yield
        finally:
            _enclosing.reset(enclosing)
            var_child_runnable_config.reset(inherited)

    async def lift(
        self, waiter: WaitStrategy, output: Any = None, masked: BaseMessage | None = None
    ) -> None:
        """Delivers what is held. `masked` is a message in the step's `output` that was masked."""
        if self.refusal is not None:
            return await self.drop(waiter, self.refusal)
        if masked is not None:
            # What is held may have what was masked, so watchers hear only how the runs ended.
            ends = {"on_llm_error": LLMResult(generations=[[ChatGeneration(message=masked)]])}
            self._held = [
                _Callback(handler, name.replace("_error", "_end"), (ends.get(name, output),), ids)
                for handler, name, ids in reversed(self._open_runs.values())
            ]
        for held in self._held:
            if isinstance(held, _Callback):
                await held.deliver(waiter)
            else:
                held()
        self._lifted, self._held = True, []
        return None

    async def drop(self, waiter: WaitStrategy, error: BaseException) -> None:
        """A watcher that saw a run start is told that it ended with `error`."""
        if self._lifted:
            return
        self.total, self._held = True, []
        while self._open_runs:
            _, (handler, name, ids) = self._open_runs.popitem()
            await _Callback(handler, name, (error,), ids).deliver(waiter)

    def passes(self, callback: _Callback) -> bool:
        """Whether to deliver it now. If not, it is recorded."""
        if self._lifted:
            return True
        handler, name, _, kwargs = callback
        run = kwargs.get("run_id")
        if name in _STARTS:
            self._first_run = self._first_run or run
            # Only the first start is safe, since a later one's input may be an earlier output.
            if passing := not self.total or run == self._first_run:
                ids = {key: kwargs.get(key) for key in ("run_id", "parent_run_id", "tags")}
                self._open_runs[id(handler), run] = handler, _STARTS[name], ids
        else:
            is_result = run == self._first_run and name in ("on_tool_end", "on_tool_error")
            passing = not (self.total or is_result)
            if passing and name.endswith(("_end", "_error")):
                self._open_runs.pop((id(handler), run), None)
        if not passing:
            self._held.append(callback)
        return passing

    def _write(self, send: Callable[[Any], None], writes: Any) -> None:
        messages = [value for _, value in writes if isinstance(value, BaseMessage)]
        if messages and not self._lifted:
            self.pushed += messages
            self._held.append(partial(send, writes))
        else:
            send(writes)


class _Proxy:
    """Stands in for a callback handler. LangChain picks handlers by type and drops equal ones."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._handler.__class__

    def __eq__(self, other: object) -> bool:
        return bool(self._handler == other)

    def __hash__(self) -> int:
        return hash(self._handler)

    def __deepcopy__(self, memo: object) -> "_Proxy":
        return self


class _Held(_Proxy):
    """A handler that one embargo stands in front of."""

    def __init__(self, handler: Any, embargo: Embargo) -> None:
        super().__init__(handler)
        self._embargo = embargo

    def __getattr__(self, name: str) -> Any:
        found, embargo = getattr(self._handler, name), self._embargo
        if name.startswith("on_"):
            return self._event(name, found)
        if name == "_emit":  # `push_message` calls it directly
            return embargo.deferring(found)
        if name == "tap_output_iter" and embargo.holding:
            return self._tap
        if name == "tap_output_aiter" and embargo.holding:
            return self._async_tap
        return found

    def _event(self, name: str, method: Any) -> Callable[..., Any]:
        handler, embargo = self._handler, self._embargo

        def event(*args: Any, **kwargs: Any) -> Any:
            if not embargo.passes(_Callback(handler, name, args, kwargs)):
                return None
            writer = _tool_call_writer.get()
            result = method(*args, **kwargs)
            # The handler of the `tools` stream gives a starting tool its own way to that stream.
            if name == "on_tool_start" and (given := _tool_call_writer.get()) is not writer:
                _tool_call_writer.set(embargo.deferring(given))
            return result

        async def async_event(*args: Any, **kwargs: Any) -> None:
            if embargo.passes(_Callback(handler, name, args, kwargs)):
                await method(*args, **kwargs)

        return async_event if iscoroutinefunction(method) else event

    def _tap(self, run: object, output: Iterator[Any]) -> Iterator[Any]:
        chunks = []
        for chunk in output:
            chunks.append(chunk)
            yield chunk
        self._replay(run, chunks)

    async def _async_tap(self, run: object, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        chunks = []
        async for chunk in output:
            chunks.append(chunk)
            yield chunk
        self._replay(run, chunks)

    def _replay(self, run: object, chunks: list[Any]) -> None:
        self._embargo.deferring(lambda: list(self._handler.tap_output_iter(run, iter(chunks))))()


class _Attached(_Proxy):
    """A handler of a model or tool, which all runs share. It obeys the present run's embargoes."""

    def __getattr__(self, name: str) -> Any:
        handler = self._handler
        for embargo in _enclosing.get():
            handler = _Held(handler, embargo)
        return getattr(handler, name)


def cover_attached(runnable: object) -> bool:
    """Makes a model's or tool's own handlers obey embargoes. Returns whether it has any."""

    def attach(handler: Any) -> Any:
        return handler if type(handler) is _Attached else _Attached(handler)

    if isinstance(runnable, BaseLanguageModel | BaseTool):
        if runnable.callbacks:
            runnable.callbacks = _wrapped(runnable.callbacks, attach)
        return bool(runnable.callbacks)
    if isinstance(runnable, RunnableBinding):
        if own := runnable.config.get("callbacks"):
            runnable.config["callbacks"] = _wrapped(own, attach)
        return cover_attached(runnable.bound) or bool(own)
    if isinstance(runnable, RunnableSequence):
        return sum(map(cover_attached, runnable.steps)) > 0
    return False


def is_watched(config: Config) -> bool:
    """Whether anything is likely to read a step's events, so that holding them would show."""
    settings, callbacks = config["configurable"], config.get("callbacks") or []
    handlers = callbacks if isinstance(callbacks, list) else callbacks.handlers
    runtime = settings.get(CONFIG_KEY_RUNTIME)
    # Without the `custom` stream, LangGraph's writer is an empty function, which has no closure.
    writes = runtime is not None and getattr(runtime.stream_writer, "__closure__", ()) is not None
    return writes or CONFIG_KEY_STREAM in settings or any(map(_is_watcher, handlers))


def _is_watcher(handler: object) -> bool:
    """A tracer keeps the operator's record, and takes its timings from when it is called."""
    return not isinstance(handler, BaseTracer) or isinstance(handler, LogStreamCallbackHandler)


def _wrapped(callbacks: Any, wrap: Callable[[Any], Any]) -> Any:
    def each(handlers: list[Any]) -> list[Any]:
        return [wrap(handler) if _is_watcher(handler) else handler for handler in handlers]

    if not isinstance(callbacks, BaseCallbackManager):
        return each(callbacks)
    manager = callbacks.copy()
    manager.handlers = each(manager.handlers)
    manager.inheritable_handlers = each(manager.inheritable_handlers)
    return manager
