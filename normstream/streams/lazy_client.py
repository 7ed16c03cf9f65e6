"""A network client that is started at its first use, once in each process."""

import logging
import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar
from weakref import finalize

from normstream.schemas.errors import Unavailable, counted
from normstream.streams import process_hooks

logger = logging.getLogger("normstream")


class Client(Protocol):
    @property
    def lost(self) -> int:
        """How many records that nobody waited for may not have reached the log."""

    def close(self) -> None: ...

    def close_soon(self) -> None:
        """For the garbage collector, which may be running on any thread, even the client's own."""


C = TypeVar("C", bound=Client)

# A forked child must never close its parent's clients, as collecting them would: it shares their
# connections, and lacks their threads.
_inherited: list[Client] = []


class LazyClient(Generic[C]):
    """The client is closed at exit, or when this object is collected."""

    def __init__(self, start: Callable[[], C]) -> None:
        self.started: C | None = None
        self.is_closed = False
        self.lock = threading.RLock()  # whoever holds it keeps the client from being closed
        self._start = start
        process_hooks.register(self)

    def get(self) -> C:
        """Raises Unavailable once it is closed."""
        if self.started is None:
            with self.lock:
                if self.started is None and not self.is_closed:
                    self.started = self._start()
                    self._finalizer = finalize(self, self.started.close_soon)
                    self._finalizer.atexit = False
        if self.is_closed or self.started is None:
            raise Unavailable("the gate is closed")
        return self.started

    def close(self) -> None:
        with self.lock:
            was_closed, self.is_closed = self.is_closed, True
        if self.started is not None and not was_closed:
            self._finalizer.detach()
            self.started.close()
            if lost := self.started.lost:  # at exit, nobody is left to read `gate.dropped`
                logger.warning("%s may not have reached the log", counted(lost, "record"))

    def before_fork(self) -> None:
        """There is nothing to hold still, since the child uses none of the parent's client."""

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            if self.started is not None:
                self._finalizer.detach()
                _inherited.append(self.started)
            self.lock, self.started = threading.RLock(), None
