"""Host: the interface between a client and the engine, which is embedded or behind Kafka."""

from concurrent.futures import Future
from time import monotonic
from typing import Protocol

from normstream.schemas.decision import Purpose
from normstream.schemas.records import Approval, Cancel, Change, Control, ListPart, Probe, Record
from normstream.schemas.replies import Response, Status
from normstream.streams.signing import Keyring

# A record, its bytes, its purpose and the attempt that it is a part of.
Submission = tuple[Record, bytes, Purpose, str | None]


class Request(Future[Response]):
    """A future reply. It fails with Unavailable if the record can't be sent."""

    def __init__(self, caller: str) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # so that only its host can end it
        self.caller = caller
        self.pending_until = 0.0  # on the monotonic clock
        self.is_decided = False  # the reply is known, and waits only for this machine's disk

    def extend(self, seconds: float) -> None:
        """The event is pending, and may take this much longer."""
        self.pending_until = monotonic() + seconds


class Host(Protocol):
    """Safe across threads. Every method may raise Unavailable, naming the cause."""

    @property
    def is_closed(self) -> bool: ...

    @property
    def dropped(self) -> int:
        """Posted records that never reached the log."""

    def send(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose = "check",
        replay: str | None = None,
        attempt: str | None = None,
    ) -> Response | Request:
        """Appends a record, whose bytes are `data`. It never waits for a network.

        A later cancel that names the same `attempt`, from any process, counts as this caller's.
        """

    def post(self, record: Record, data: bytes, purpose: Purpose = "check") -> Response | None:
        """Like `send`, but nobody waits for the reply, and a failure is only counted."""

    def abandon(self, request: Request, cancel: Cancel | None = None) -> str:
        """Forgets a request, appends `cancel` in its name, and says why no reply came."""

    def keyring(self) -> Keyring:
        """Raises KeyProblem if this host was given no key."""

    def approvals(self) -> list[Approval]:
        """The open requests for approval."""

    def controls(self) -> list[Control]:
        """Every change so far, oldest first."""

    def control(self, change: Change, by: str) -> Control:
        """Signs and numbers a change, and returns once every partition has taken it."""

    def add_list_part(self, part: ListPart) -> None:
        """Signs a part of a named list, and returns once every partition holds it."""

    def statuses(self, probe: Probe) -> list[Status]:
        """One from each partition; if the probe names a conversation, from its own alone."""

    def first_status(self) -> Status:
        """From whichever partition replies first, so that one that is down delays nothing."""

    def close(self) -> None:
        """Sends what is still queued, within a few seconds."""
