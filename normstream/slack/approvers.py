"""The bot's credentials: for each Slack member who may answer, a key that signs only answers."""

import re
from collections.abc import Iterable
from typing import Any, cast

from normstream.client.operator import Operator
from normstream.console.tokens import approver_name
from normstream.streams.host import Host
from normstream.streams.signing import KeyProblem, Keyring
from normstream.streams.target import Target

KEY_VARIABLE = "NORMSTREAM_SLACK_KEY"
_MEMBER = re.compile(r"[UW][A-Z0-9]{2,}")


def make_key(keyring: Keyring, people: Iterable[str]) -> str:
    """Each of `people` is MEMBER=NAME. Slack assigns the id, so nobody can choose their name."""
    names: dict[str, str] = {}
    for person in people:
        member, _, name = person.partition("=")
        if not _MEMBER.fullmatch(member) or not name:
            raise KeyProblem(
                f"write a Slack member id and a name, like U012AB3CD=ann, not {person!r}"
            )
        if member in names:
            raise KeyProblem(f"{member} is listed twice, and one person has one name")
        names[member] = approver_name(name)
    return ",".join(f"{member}:{keyring.answer_key(name)}" for member, name in names.items())


def read_key(text: str, target: Target) -> dict[str, Keyring]:
    """By member id."""
    scope = "" if target.log else target.prefix  # as in `Target.keyring`
    keys = {}
    for part in text.split(","):
        member, _, key = part.strip().partition(":")
        if not (_MEMBER.fullmatch(member) and key and (ring := Keyring(key, scope)).only_answers):
            raise KeyProblem(f"set {KEY_VARIABLE} to what `normstream keys slack` prints")
        keys[member] = ring
    return keys


def operator_for(host: Host, keyring: Keyring) -> Operator:
    """It shares the connection, and signs with one person's key."""
    return Operator(cast(Host, _WithKey(host, keyring)))


class _WithKey:
    def __init__(self, host: Host, keyring: Keyring) -> None:
        self._host, self.keyring = host, lambda: keyring

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)
