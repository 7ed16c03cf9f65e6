"""Opaque bearer tokens: issuing, listing and revoking them. Only their hashes are stored."""

import asyncio
import hashlib
import secrets
import time
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError

from normstream.schemas.errors import NormstreamError
from normstream.schemas.records import Message, Signed
from normstream.schemas.wire import encode_record
from normstream.streams.identity.permissions import Permissions
from normstream.streams.identity.token_log import open_token_log
from normstream.streams.signing import Keyring
from normstream.streams.target import Target

PREFIX = "nst_"
# A service trusts what it has read of the tokens for this long, and a revocation waits as long.
# So no request pays for a read of its own, and yet a revoked token is dead when `revoke` returns.
LEASE_SECONDS = 1.0
_ID_LENGTH = 12


class Token(Signed):
    """Signed, so that write access to a topic is not enough to make one."""

    kind: Literal["token"] = "token"
    hash: str
    permissions: Permissions
    by: str
    issued: float
    expires: float | None

    @property
    def id(self) -> str:
        return self.hash[:_ID_LENGTH]


class Revocation(Message):
    """Not signed: it must outlast every change of key, and it can only take access away."""

    kind: Literal["revocation"] = "revocation"
    hash: str
    by: str
    time: float


_ENTRY: TypeAdapter[Token | Revocation] = TypeAdapter(
    Annotated[Token | Revocation, Field(discriminator="kind")]
)


def hash_of(token: str) -> str:
    """A token has 256 random bits, so it needs neither a salt nor a slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class TokenStore:
    """A log's tokens, as of the last `refresh`. With `create`, it makes a missing embedded log."""

    def __init__(self, target: Target, *, create: bool = False) -> None:
        self.tokens: dict[str, Token] = {}  # by hash, as is `revoked`
        self.revoked: dict[str, Revocation] = {}
        self._target, self._create = target, create

    async def __aenter__(self) -> Self:
        if self._target.log is None:  # before anything is made on the cluster
            self._keyring = self._master_key()
        self._log = await open_token_log(self._target, create=self._create)
        try:
            if self._target.log is not None:
                self._keyring = self._master_key()
            await self.refresh()
        except BaseException:
            await self._log.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._log.close()

    async def refresh(self) -> None:
        """Takes in all that was written before this call. Raises Unavailable."""
        read: dict[str, Token] = {}
        for data in await self._log.read_new():
            with suppress(ValidationError):  # anything else on the topic grants nothing
                entry = _ENTRY.validate_json(data)
                if isinstance(entry, Revocation):
                    self.revoked.setdefault(entry.hash, entry)
                elif self._keyring.verify(entry):
                    read[entry.hash] = entry
        self.tokens |= read

    async def sign_again(self) -> None:
        """Signs with the current key, so that tokens stay valid once old keys are dropped."""
        for token in list(self.tokens.values()):
            if (signed := self._keyring.sign(token)) != token:
                await self._log.append(encode_record(signed))

    async def issue(
        self, permissions: Permissions, by: str, lifetime: float | None
    ) -> tuple[str, Token]:
        """Returns the secret, which nothing can show again, and its record."""
        secret, now = PREFIX + secrets.token_hex(32), time.time()
        expires = None if lifetime is None else now + lifetime
        token = Token(
            hash=hash_of(secret), permissions=permissions, by=by, issued=now, expires=expires
        )
        await self._log.append(encode_record(self._keyring.sign(token)))
        return secret, token

    async def revoke(self, which: str, by: str) -> Token:
        """Takes an id or the token itself. Returns once no service accepts it."""
        wanted = hash_of(which) if which.startswith(PREFIX) else which
        token = next((t for t in self.tokens.values() if wanted in (t.id, t.hash)), None)
        if token is None:
            what = "such token" if which.startswith(PREFIX) else f"token with the id {which[:20]!r}"
            raise NormstreamError(f"this log has no {what}; see `normstream tokens list`")
        await self.revoke_hash(token.hash, by)
        return token

    async def revoke_hash(self, hashed: str, by: str) -> None:
        """Also for the console's sessions, which are stored nowhere else."""
        if hashed not in self.revoked:
            await self._log.append(encode_record(Revocation(hash=hashed, by=by, time=time.time())))
        await asyncio.sleep(LEASE_SECONDS)

    def _master_key(self) -> Keyring:
        return self._target.keyring().require_master("use tokens")
