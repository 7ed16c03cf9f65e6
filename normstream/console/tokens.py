"""Authentication with signed bearer tokens, each of which names its holder."""

import hmac
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import Name
from normstream.streams.signing import KEY_VARIABLE, KeyProblem, Keyring

_FORMAT = "nsc1"


class SignInNeeded(NormstreamError):
    """The token is missing, invalid or expired."""


class Visitor(NamedTuple):
    approver: str | None  # None for a viewer


class Access:
    """Issues and verifies tokens. An approver's is valid only while the name is in `approvers`.

    A token without a lifetime ends with this process. One with a lifetime is signed with the log's
    key, so it survives a restart.
    """

    def __init__(self, keyring: Keyring | None, approvers: Iterable[str], scope: str = "") -> None:
        self.approvers = list(dict.fromkeys(map(approver_name, approvers)))
        for name in self.approvers:
            if keyring is None:
                raise KeyProblem(f"{name} can't answer without a signing key; set {KEY_VARIABLE}")
            if name != keyring.approver:
                keyring.require_master(f"answer as {name}")
        self._own = secrets.token_bytes(32)
        self._lasting = keyring.derive(f"console {scope}") if keyring else []

    def token(self, approver: str | None = None, lifetime: float | None = None) -> str:
        if lifetime is not None and not self._lasting:
            raise KeyProblem(f"a link that outlasts a restart needs a key; set {KEY_VARIABLE}")
        name = urlsafe_b64encode((approver or "").encode()).decode().rstrip("=")
        claim = f"{_FORMAT}.{name}.{0 if lifetime is None else int(time.time() + lifetime)}"
        return f"{claim}.{_signature(self._own if lifetime is None else self._lasting[0], claim)}"

    async def identify(self, token: str) -> Visitor:
        return self.visitor(token)

    def visitor(self, token: str) -> Visitor:
        claim, _, given = token.rpartition(".")
        if not token.isascii() or not any(
            hmac.compare_digest(given, _signature(key, claim))
            for key in (self._own, *self._lasting)
        ):
            raise SignInNeeded(
                "this link is not valid here; if the console was restarted, use the new link"
                if token
                else "open the link that the console printed when it started"
            )
        _, encoded, expires = claim.split(".")
        if 0 < int(expires) <= time.time():
            raise SignInNeeded("this link has expired; ask for a new one")
        name = urlsafe_b64decode(encoded + "==").decode()
        if name and name not in self.approvers:
            raise SignInNeeded(f"{name} is not among this console's approvers (--approver)")
        return Visitor(name or None)


def approver_name(name: str) -> str:
    try:
        checked: str = TypeAdapter(Name).validate_python(name.strip())
    except ValidationError:
        raise NormstreamError(
            f"{name[:40]!r} can't name an approver; use 1 to 512 visible characters"
        ) from None
    return checked


def _signature(key: bytes, claim: str) -> str:
    return hmac.digest(key, claim.encode(), "sha256")[:20].hex()
