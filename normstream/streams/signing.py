"""Signing (HMAC) of the records that agents must not be able to make."""

import getpass
import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Self, TypeVar

from normstream.schemas.errors import NormstreamError
from normstream.schemas.json_values import encode_sorted
from normstream.schemas.records import Revoke, Signed, Vote

KEY_VARIABLE = "NORMSTREAM_KEY"
# The kinds of personal key. An approver's also revokes grants; the other only signs votes.
_APPROVER, _ANSWERS = "approver", "answers"
S = TypeVar("S", bound=Signed)


class KeyProblem(NormstreamError):
    """No key, or one that may not do what was asked."""


def new_key() -> str:
    return secrets.token_hex(32)


def login(otherwise: str) -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        raise NormstreamError(f"this account has no name; give one with {otherwise}") from None


class Keyring:
    """Keys separated by commas: the first signs, and all verify. Or one approver's key.

    `scope` names the deployment, so that a record signed for one is invalid in another.
    """

    def __init__(self, text: str | None, scope: str = "") -> None:
        self._keys = [key.strip().encode() for key in (text or "").split(",") if key.strip()]
        self._scope = scope
        self.approver: str | None = None
        self.only_answers = False
        if not self._keys:
            raise KeyProblem(
                f"there is no signing key; make one with `export {KEY_VARIABLE}=$(normstream "
                "keys new)`, and give the same key to every worker and operator"
            )
        if self._keys[0].startswith((f"{_APPROVER}.".encode(), f"{_ANSWERS}.".encode())):
            try:
                kind, name, secret = self._keys[0].split(b".")
                self.only_answers = kind == _ANSWERS.encode()
                self.approver, self._keys = urlsafe_b64decode(name).decode(), [secret]
            except ValueError:
                raise KeyProblem("this approver's key is damaged; copy it again whole") from None
        self._for_records = self.derive("records")

    @property
    def is_weak(self) -> bool:
        return len(self._keys[0]) < 32

    def require_master(self, purpose: str) -> Self:
        if self.approver is not None:
            raise KeyProblem(f"{self.approver}'s key can only answer approvals, not {purpose}")
        return self

    def approver_key(self, name: str) -> str:
        """A key that can answer approvals and revoke grants under this name, and nothing else."""
        return self._personal_key(_APPROVER, name)

    def answer_key(self, name: str) -> str:
        """A key that can only answer approvals under this name, for a bot that speaks for it."""
        return self._personal_key(_ANSWERS, name)

    def derive(self, purpose: str) -> list[bytes]:
        """A key for one purpose from each key, the current one first."""
        return [_mac(key, purpose.encode()).encode() for key in self._keys]

    def sign(self, record: S) -> S:
        if isinstance(record, Revoke) and self.only_answers:
            self.require_master("revoke a grant")
        if isinstance(record, Vote | Revoke) and self.approver == record.by:
            key = self._keys[0]
        elif isinstance(record, Vote | Revoke):
            key = self.require_master(f"answer as {record.by}")._keys_for(record)[0]
        else:
            key = self.require_master("change the policy, halt or resume")._keys_for(record)[0]
        return record.model_copy(update={"signature": _mac(key, self._message(record))})

    def verify(self, record: Signed) -> bool:
        given, message = record.signature.encode(), self._message(record)
        return self.approver is None and any(
            hmac.compare_digest(given, _mac(key, message).encode())
            for key in self._keys_for(record)
        )

    def _personal_key(self, kind: str, name: str) -> str:
        secret = self.require_master("make keys").derive(f"{kind} {name}")[0]
        return f"{kind}.{urlsafe_b64encode(name.encode()).decode()}.{secret.decode()}"

    def _keys_for(self, record: Signed) -> list[bytes]:
        if type(record) is Vote:
            return self.derive(f"{_APPROVER} {record.by}") + self.derive(f"{_ANSWERS} {record.by}")
        if type(record) is Revoke:
            return self.derive(f"{_APPROVER} {record.by}")
        return self._for_records

    def _message(self, record: Signed) -> bytes:
        return encode_sorted([self._scope, record.model_dump(mode="json", exclude={"signature"})])


def _mac(key: bytes, message: bytes) -> str:
    return hmac.digest(key, message, "sha256").hex()
