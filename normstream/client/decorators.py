"""Function wrappers for guarded tools and agents, sync or async."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine
from functools import partial, wraps
from itertools import chain
from types import AsyncGeneratorType, GeneratorType
from typing import Any, TypeVar

from normstream.client.requester import WaitStrategy, awaiting, blocking, run_sync
from normstream.schemas.errors import suggest

F = TypeVar("F", bound=Callable[..., Any])
Body = Callable[[], Awaitable[Any]]
Replace = Callable[[dict[str, Any]], None]
Around = Callable[[dict[str, Any], Body, Replace, WaitStrategy], Coroutine[Any, Any, Any]]
_Parameter = inspect.Parameter
_LAZY = {GeneratorType, map, filter, zip, enumerate, chain, type(iter([])), type(iter(()))}


def guard(function: F, around: Around, ignore: Collection[str] = ()) -> F:
    """`around` gets the arguments by name, and ways to run the function, replace them and wait."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(guard(function.__func__, around, ignore))
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise _cannot_withhold(function)
    arguments = _binder(function, [ignore] if isinstance(ignore, str) else ignore)

    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):

        @wraps(function)
        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            async def body() -> Any:
                result = await function(*args, **kwargs)
                while inspect.iscoroutine(result):  # or it would run later, unchecked
                    result = await result
                return materialized(function, result)

            def replace(new: dict[str, Any]) -> None:
                nonlocal args, kwargs
                args, kwargs = _rebound(function, args, kwargs, named, new)

            named = arguments(args, kwargs)
            return await around(named, body, replace, awaiting)

        return guarded_async  # type: ignore[return-value]

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        async def body() -> Any:
            try:
                result = function(*args, **kwargs)
            except StopIteration as error:  # a coroutine can't pass this one on
                raise RuntimeError(f"{name_of(function)} raised StopIteration") from error
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(f"{name_of(function)} returned a coroutine; declare it `async def`")
            return materialized(function, result)

        def replace(new: dict[str, Any]) -> None:
            nonlocal args, kwargs
            args, kwargs = _rebound(function, args, kwargs, named, new)

        named = arguments(args, kwargs)
        return run_sync(around(named, body, replace, blocking))

    return guarded  # type: ignore[return-value]


def materialized(function: Callable[..., Any], result: Any) -> Any:
    """Turns a lazy result into a list, so that the policy reads all of it first."""
    if type(result) is AsyncGeneratorType:
        raise _cannot_withhold(function)
    return list(result) if type(result) in _LAZY else result


def _cannot_withhold(function: Callable[..., Any]) -> TypeError:
    return TypeError(
        f"{name_of(function)} yields, and what it has yielded can't be withheld; guard a "
        "function that returns the whole result"
    )


def as_coroutine(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Lets code that is written once for sync and async runs await a plain function."""

    async def call(*args: Any) -> Any:
        return function(*args)

    return call


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return getattr(function, "__name__", None) or type(function).__name__


def _rebound(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    old: dict[str, Any],
    new: dict[str, Any],
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The call's arguments with the `new` ones in place of the `old`. Ignored ones stay."""
    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()  # the policy reads those too
    spread = next((n for n, p in signature.parameters.items() if p.kind is p.VAR_KEYWORD), "")
    declared = bound.arguments.keys() - {spread}
    if (old.keys() & declared) - new.keys():
        raise TypeError("a parameter can't be renamed")
    bound.arguments.update({name: new[name] for name in declared & old.keys()})
    if spread:
        kept = {k: v for k, v in bound.arguments[spread].items() if k not in old or k in declared}
        bound.arguments[spread] = kept | {k: v for k, v in new.items() if k not in declared}
    return bound.args, bound.kwargs


def _binder(
    function: Callable[..., Any], ignore: Collection[str]
) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    names = [parameter.name for parameter in parameters]
    spread = next((p.name for p in parameters if p.kind is _Parameter.VAR_KEYWORD), None)
    for name in () if spread else set(ignore).difference(names):
        # A misspelled name would let the value into the log.
        hint = suggest(name, names) if names else "it takes none"
        raise TypeError(f"{name_of(function)} has no parameter {name!r} to ignore; {hint}")
    hidden = {*ignore, *(name for name in names[:1] if name in ("self", "cls"))}
    is_plain = all(parameter.kind is _Parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    defaults = {p.name: p.default for p in parameters if p.default is not _Parameter.empty}
    all_names = set(names)

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(names, args), **kwargs) if is_plain else {}  # noqa: B905 (slower)
        if len(given) == len(args) == len(names) and not (kwargs or hidden):
            return given
        named = defaults | given if defaults else given
        if not is_plain or len(given) != len(args) + len(kwargs) or named.keys() != all_names:
            bound = signature.bind(*args, **kwargs)  # raises the TypeError that a call would
            bound.apply_defaults()
            named = dict(bound.arguments)
            named = (named.pop(spread) if spread else {}) | named
        return (
            {key: value for key, value in named.items() if key not in hidden} if hidden else named
        )

    return bind
