"""Parallel backtest: a process for each core replays its shard of the conversations."""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from math import ceil, inf
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import TYPE_CHECKING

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

_RECORDS_PER_PROCESS = 10_000  # fewer take less time than a process takes to start
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
# Unlike multiprocessing's children, this one doesn't run the caller's main script again.
_CHILD = f"import sys, {__name__} as shard; shard.run_child(sys.argv[1], int(sys.argv[2]))"
_ORDER = "order"  # the file that tells the children what to replay

logger = logging.getLogger("normstream")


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
    compiled = (
        open_policy(policy, handlers or ()) if run_models else CompiledPolicy(load_policy(policy))
    )
    archive = Archive(location).require_sound()
    scope = Scope(None, replays, since, until)
    return backtest_archive(compiled, archive, scope, run_models, handlers, processes)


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
    return min(_cores(), records // _RECORDS_PER_PROCESS)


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
        children = [_start_child(stack, folder, index) for index in range(1, count)]

        def check() -> None:
            for index, child in enumerate(children, start=1):
                if child.poll():
                    _outcome(child, folder, index)

        peers = stack.enter_context(Peers(folder, 0, check))
        results = Backtester(policy, archive, scope, lists, peers).run()
        for index, child in enumerate(children, start=1):
            results.merge(_outcome(child, folder, index))
        return results.result()


def _start_child(stack: ExitStack, folder: Path, index: int) -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", _CHILD, folder, str(index)],
        stdin=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,  # so that only this process reports a Ctrl-C
    )
    stack.enter_context(child)
    stack.callback(child.kill)
    return child


def _outcome(child: subprocess.Popen[bytes], folder: Path, index: int) -> ResultBuilder:
    status, file = child.wait(), _outcome_file(folder, index)
    if not file.exists():
        raise ShardFailed(f"one of its processes ended with status {status}")
    outcome: ResultBuilder | str = pickle.loads(file.read_bytes())
    if isinstance(outcome, str):
        raise ShardFailed(outcome)
    return outcome


def _outcome_file(folder: Path, index: int) -> Path:
    return folder / f"outcome-{index}"


def run_child(name: str, index: int) -> None:
    Thread(target=_end_with_parent, daemon=True).start()
    folder = Path(name)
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
    sys.stdout.flush()
    os._exit(isinstance(outcome, str))  # freeing the engines' state would keep the parent waiting


def _end_with_parent() -> None:
    os.read(0, 1)  # the parent writes nothing, so this returns when it has gone
    os._exit(1)
