"""Authentication: turns a bearer token, ours or an identity provider's, into its holder."""

import time
from math import inf
from time import monotonic
from typing import Self

from normstream.streams.identity.errors import Unauthenticated
from normstream.streams.identity.holder import Holder
from normstream.streams.identity.jwt_settings import JwtSettings
from normstream.streams.identity.refresher import Refresher
from normstream.streams.identity.tokens import LEASE_SECONDS, PREFIX, TokenStore, hash_of
from normstream.streams.target import Target

MAX_TOKEN_LENGTH = 8192
JWT_SECONDS = 30.0  # a JWT is checked again this often, since its key may have been withdrawn
_MAX_CACHED = 20_000
_PAUSE_SECONDS = 0.02  # between reads of the tokens, so that wrong ones can't flood the log
_UNKNOWN = "this token is not known here; make one with `normstream tokens new`"


class Authenticator:
    """`async with Authenticator(target) as it: it.cached(token) or await it.authenticate(token)`

    It belongs to one event loop. An embedded log must exist by the time that it is entered.
    """

    def __init__(self, target: Target, jwt: JwtSettings | None = None) -> None:
        self._store = TokenStore(target)
        self._refresher = Refresher(self._store.refresh, _PAUSE_SECONDS)
        self._cache: dict[str, tuple[Holder, float]] = {}  # with its end, on the monotonic clock
        self._holders: dict[str, Holder] = {}  # by the token's hash
        self._jwts = None
        if jwt is not None:
            from normstream.streams.identity.jwts import JwtVerifier

            self._jwts = JwtVerifier(jwt)

    async def __aenter__(self) -> Self:
        await self._store.__aenter__()
        try:
            await self._store.sign_again()
        except BaseException:
            await self._store.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._refresher.close()
        if self._jwts is not None:
            await self._jwts.keys.close()
        await self._store.__aexit__()

    def cached(self, token: str) -> Holder | None:
        """The fast path, with no I/O. None means that `authenticate` must be asked."""
        found = self._cache.get(token)
        return found[0] if found is not None and monotonic() < found[1] else None

    async def authenticate(self, token: str) -> Holder:
        """Raises Unauthenticated, or Unavailable if the log or the provider can't be asked."""
        if (holder := self.cached(token)) is not None:
            return holder
        if not token:
            raise Unauthenticated("a token is needed; send `Authorization: Bearer TOKEN`")
        if len(token) > MAX_TOKEN_LENGTH or not token.isascii():
            raise Unauthenticated(f"a token is ASCII text of up to {MAX_TOKEN_LENGTH} characters")
        if token.startswith(PREFIX):
            holder, expires = await self._look_up(hash_of(token))
            until = self._refresher.read_at + LEASE_SECONDS
        elif self._jwts is not None:
            holder, expires = await self._jwts.verify(token)
            until = monotonic() + JWT_SECONDS
        else:
            is_jwt = token.count(".") == 2
            raise Unauthenticated("this service was given no --jwt-issuer" if is_jwt else _UNKNOWN)
        if (left := expires - time.time()) <= 0:
            raise Unauthenticated("this token has expired")
        if len(self._cache) >= _MAX_CACHED:
            self._cache.clear()
        self._cache[token] = holder, min(until, monotonic() + left)
        return holder

    async def _look_up(self, hashed: str) -> tuple[Holder, float]:
        store = self._store
        # A token that is not known yet may have been made a moment ago.
        await self._refresher.fresh_as_of(monotonic() - LEASE_SECONDS * (hashed in store.tokens))
        if (token := store.tokens.get(hashed)) is None:
            raise Unauthenticated(_UNKNOWN)
        if hashed in store.revoked:
            raise Unauthenticated("this token was revoked")
        if hashed not in self._holders:
            self._holders[hashed] = Holder(token.id, token.permissions, token_id=token.id)
        return self._holders[hashed], inf if token.expires is None else token.expires
