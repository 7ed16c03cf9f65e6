"""Hot reloading: a gate that follows edits of its policy's files."""

from pathlib import Path
from threading import Lock

from normstream.integrations.coding_agents.cancellation import CancellingGate
from normstream.policy.loader import load_policy
from normstream.streams.embedded.log_path import default_log

Stamp = tuple[int, ...] | None


class GateSource:
    """`options` are the hook's. While the policy is broken, `gate` raises PolicyError."""

    def __init__(self, options: dict[str, str], timeout: float) -> None:
        self._options, self._timeout = options, timeout
        self._lock = Lock()
        self._gate: CancellingGate | None = None
        self._stamps: dict[Path, Stamp] = {}
        self._log_stamp: Stamp = None
        self.log: Path | None = None

    def gate(self) -> CancellingGate:
        with self._lock:
            if self._gate is not None and self.log and _stamp(self.log, 2) != self._log_stamp:
                self.close()  # the log was deleted, so nobody else could read this one
            if self._gate is None:
                self._gate = self._open()
            elif any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
                # Opening a gate publishes its policy on the log, where the first gate finds it.
                self._open().close()
            return self._gate

    def files(self) -> list[Path]:
        """Those that the open gate depends on: the policy's, the log's and the token's."""
        logs = [Path(f"{self.log}{end}") for end in ("", "-wal", "-shm")] if self.log else []
        return [*self._stamps, *logs, *map(Path, filter(None, [self._options.get("token-file")]))]

    def close(self) -> None:
        if self._gate is not None:
            self._gate.close()
            self._gate = None

    def _open(self) -> CancellingGate:
        if url := self._options.get("url"):
            return CancellingGate(url=url, token=self._options["token"], timeout=self._timeout)
        policy, log = self._options.get("policy"), self._options.get("log")
        # Taken before the gate reads the files, so that an edit made meanwhile is seen next time.
        stamps = {path: _stamp(path) for path in _files_of(policy)} if policy else {}
        self.log = Path(log or default_log(str(policy)))
        gate = CancellingGate(policy, log=self.log, timeout=self._timeout)
        self._stamps, self._log_stamp = stamps, _stamp(self.log, 2)
        return gate


def _files_of(policy: str) -> set[Path]:
    """The policy's own file, those that it includes, and those of its lists."""
    parts = list(load_policy(policy).parts())
    files = [policy, *(part.problem("").file for part in parts)]
    lists = [source.path for part in parts for source in part.lists.values()]
    return {Path(file) for file in (*files, *lists) if file}


def _stamp(path: Path, length: int = 4) -> Stamp:
    """Which file this is, in two numbers, and then its version in two more."""
    try:
        found = path.stat()
    except OSError:
        return None
    return (found.st_dev, found.st_ino, found.st_ctime_ns, found.st_size)[:length]
