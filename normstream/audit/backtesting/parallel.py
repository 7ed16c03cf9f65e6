"""Parallel backtest: a process for each core replays its shard of the conversations."""

import asyncio
import gc
import logging
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from math import ceil, inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from normstream.audit.backtesting.child import Child, can_fork, exit_status, start
from normstream.audit.backtesting.journal import Peers, create_files
from normstream.audit.backtesting.lists import lists_from_files
from normstream.audit.backtesting.result import Backtest, ResultBuilder
from normstream.audit.backtesting.runner import Backtester, Scope, ShardFailed
from normstream.engine.compiled_policy import CompiledPolicy, compile_logged
from normstream.evaluators.named_list import NamedList
from normstream.policy.loader import load_policy
from normstream.schemas.errors import NormstreamError
from normstream.sinks.archive.reader import Archive
from normstream.sinks.archive.stores import Location
from normstream.streams.policy_source import PolicySource, open_policy

if TYPE_CHECKING:
    from normstream.judges.dispatcher import Handler

# Fewer records than these take less time than their process takes to start.
_RECORDS_PER_FORK, _RECORDS_PER_SPAWN = 2000, 10_000
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_GC_THRESHOLD = 100_000
_ORDER = "order"  # the file that tells the children what to replay

logger = logging.getLogger("normstream")


@contextmanager
def _less_gc() -> Iterator[None]:
    """Runs the garbage collector less often: norms' state is large and has no cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        if usual[0] != _GC_THRESHOLD:  # or a backtest in another thread restores it
            gc.set_threshold(*usual)


def backtest(
    policy: PolicySource,
    location: Location,
    *,
    run_models: bool = False,
    replays: bool = False,
    handlers: Mapping[str, "Handler"] | None = None,
    since: float = 0.0,
    until: float = inf,
    processes: int | None = None,
) -> Backtest:
    """With `run_models`, models and judges answer the questions that were never asked.

    Events before `since` are decided too, because later verdicts depend on them, but not counted.
    A large archive gets a process for each core, unless `processes` gives their number.
    """
    if processes is not None and (type(processes) is not int or processes < 1):
        raise NormstreamError(f"processes is a whole number from 1, not {processes!r}")
    with suppress(RuntimeError):  # no event loop is running
        if run_models and asyncio.get_running_loop():
            raise NormstreamError(
                "with run_models, a backtest runs an event loop of its own; inside another, use "
                "`await asyncio.to_thread(backtest, ...)`"
            )
    compiled = (
        open_policy(policy, handlers or ()) if run_models else CompiledPolicy(load_policy(policy))
    )
    archive = Archive(location).require_sound()
    scope = Scope(None, replays, since, until)
    return backtest_archive(compiled, archive, scope, run_models, handlers, processes)


@_less_gc()
def backtest_archive(
    policy: CompiledPolicy,
    archive: Archive,
    scope: Scope,
    run_models: bool = False,
    handlers: Mapping[str, "Handler"] | None = None,
    processes: int | None = None,
) -> Backtest:
    lists = lists_from_files(policy, archive)
    # Models are loaded once, and a judge has one spending limit.
    count = 1 if run_models else processes or _useful_processes(archive, scope)
    if count > 1:
        try:
            return _run_shards(policy, archive, scope, lists, count)
        except (ShardFailed, OSError) as error:  # a fault of the archive will come up again
            logger.warning("the backtest starts again in one process: %s", error)
    return Backtester(policy, archive, scope, lists, None, run_models, handlers).run().result()


def _useful_processes(archive: Archive, scope: Scope) -> int:
    records = sum(
        part.records
        for part in archive.parts.values()
        if part.stream == "events"
        and (scope.partitions is None or part.partition in scope.partitions)
    )
    return min(_cores(), records // (_RECORDS_PER_FORK if can_fork() else _RECORDS_PER_SPAWN))


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container may see more cores than it may use
        quota, period = map(int, _CPU_QUOTA.read_text(encoding="ascii").split())
        cores = min(cores, ceil(quota / period))
    return cores


def _run_shards(
    policy: CompiledPolicy, archive: Archive, scope: Scope, lists: list[NamedList], count: int
) -> Backtest:
    """This process takes the first shard."""
    assert archive.head is not None
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="normstream-")))
        create_files(folder, count)
        order = policy.plain, archive.store.url, archive.head.link.number, scope, lists
        (folder / _ORDER).write_bytes(pickle.dumps(order))
        children = [start(stack, run_shard, str(folder), str(index)) for index in range(1, count)]

        def check() -> None:
            for index, child in enumerate(children, start=1):
                if exit_status(child, wait=False) is not None:
                    _outcome(child, folder, index)

        peers = stack.enter_context(Peers(folder, 0, check))
        results = Backtester(policy, archive, scope, lists, peers).run()
        for index, child in enumerate(children, start=1):
            results.merge(_outcome(child, folder, index))
        return results.result()


def _outcome(child: Child, folder: Path, index: int) -> ResultBuilder:
    status, file = exit_status(child, wait=True), _outcome_file(folder, index)
    if not file.exists():
        raise ShardFailed(f"one of its processes ended with status {status}")
    outcome: ResultBuilder | str = pickle.loads(file.read_bytes())
    if isinstance(outcome, str):
        raise ShardFailed(outcome)
    return outcome


def _outcome_file(folder: Path, index: int) -> Path:
    return folder / f"outcome-{index}"


@_less_gc()
def run_shard(path: str, number: str) -> int:
    """A child's work. It opens the archive anew, since it can't share a connection to S3."""
    folder, index = Path(path), int(number)
    outcome: ResultBuilder | str
    try:
        plain, url, last, scope, lists = pickle.loads((folder / _ORDER).read_bytes())
        policy, archive = compile_logged(plain), Archive(url, last).require_sound()
        with Peers(folder, index) as peers:
            outcome = Backtester(policy, archive, scope, lists, peers).run()
    except Exception as error:
        outcome = str(error) or repr(error)
    # It is renamed, so that the parent never reads half of it.
    (draft := folder / f"draft-{index}").write_bytes(pickle.dumps(outcome))
    draft.replace(_outcome_file(folder, index))
    return isinstance(outcome, str)
