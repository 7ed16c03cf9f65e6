"""Fork and exit handlers: they take the open hosts through a fork, and close them at exit."""

import atexit
import os
import threading
from typing import Protocol
from weakref import WeakValueDictionary


class OpenHost(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...

    def close(self) -> None: ...


_hosts: WeakValueDictionary[int, OpenHost] = WeakValueDictionary()
_forking: dict[int, list[OpenHost]] = {}  # by the thread that forks


def register(host: OpenHost) -> None:
    _hosts[id(host)] = host


def _open_hosts() -> list[OpenHost]:
    """From a snapshot, since another thread may be opening a gate."""
    return [host for reference in _hosts.valuerefs() if (host := reference()) is not None]


def _before_fork() -> None:
    held = _forking[threading.get_ident()] = []
    for host in sorted(_open_hosts(), key=id):  # one order, so that two forks can't deadlock
        host.before_fork()
        held.append(host)


def _after_fork(*, in_child: bool) -> None:
    for host in _forking.pop(threading.get_ident(), ()):
        host.after_fork(in_child=in_child)


@atexit.register
def _close_all() -> None:
    for host in _open_hosts():
        host.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
