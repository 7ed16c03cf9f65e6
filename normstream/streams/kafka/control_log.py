"""The control topic: operators propose numbered changes, and the first of each number counts."""

from itertools import chain
from typing import Any

from pydantic import ValidationError

from normstream.schemas.records import Control, SetLists, SetPolicy
from normstream.streams.kafka.records import Fetched
from normstream.streams.signing import Keyring

FORMAT = 1  # of the topics as a whole; the first change carries it, with the partition count
TAKEN = "another change took this number first"
FORGED = "this change is not signed with a key that the workers hold; check NORMSTREAM_KEY"
UNREADABLE = "this is not a change"


class ControlLog:
    """With no keyring, signatures are taken on trust."""

    def __init__(self, keyring: Keyring | None) -> None:
        self.changes: dict[int, Control] = {}
        self.layout: dict[str, bytes] = {}  # the headers of the first change
        self.unverified = 0
        self._keyring = keyring

    def add(self, fetched: Fetched) -> str | None:
        """Returns the reason if the change is refused."""
        try:
            control = Control.model_validate_json(fetched.value or b"")
        except ValidationError:
            return UNREADABLE
        if self._keyring is not None and not self._keyring.verify(control):
            self.unverified += 1
            return FORGED
        first = self.changes.setdefault(control.number, control)
        if (first.change, first.by) != (control.change, control.by):
            return TAKEN
        # A repeat of a change is a resend, or has a new signature after a key rotation.
        self.changes[control.number] = control
        if control.number == 1 and not self.layout:
            self.layout = dict(fetched.headers or ())
        return None

    def file_digests(self) -> dict[str, str]:
        """By name, the version that each list's file held when it was last published."""
        changes = (self.changes[number].change for number in sorted(self.changes))
        lists = (each.lists or () for each in changes if isinstance(each, SetPolicy | SetLists))
        return {each.name: each.digest for each in chain.from_iterable(lists) if each.from_file}

    def last_policy(self) -> dict[str, Any] | None:
        changes = (self.changes[number].change for number in sorted(self.changes, reverse=True))
        return next((change.policy for change in changes if isinstance(change, SetPolicy)), None)
