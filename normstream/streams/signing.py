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
_APPROVER = "approver."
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
        if not self._keys:
            raise KeyProblem(
                f"there is no signing key; make one with `export {KEY_VARIABLE}=$(normstream "
                "keys new)`, and give the same key to every worker and operator"
            )
        if self._keys[0].startswith(_APPROVER.encode()):
            try:
                _, name, secret = self._keys[0].split(b".")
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
        """A key that can answer approvals under this name, and do nothing else."""
        secret = self.require_master("make keys").derive(f"approver {name}")[0]
        return f"{_APPROVER}{urlsafe_b64encode(name.encode()).decode()}.{secret.decode()}"

    def derive(self, purpose: str) -> list[bytes]:
        """A key for one purpose from each key, the current one first."""
        return [_mac(key, purpose.encode()).encode() for key in self._keys]

    def sign(self, record: S) -> S:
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

    def _keys_for(self, record: Signed) -> list[bytes]:
        if type(record) is Vote or type(record) is Revoke:
            return self.derive(f"approver {record.by}")
        return self._for_records

    def _message(self, record: Signed) -> bytes:
        return encode_sorted([self._scope, record.model_dump(mode="json", exclude={"signature"})])


def _mac(key: bytes, message: bytes) -> str:
    return hmac.digest(key, message, "sha256").hex()
