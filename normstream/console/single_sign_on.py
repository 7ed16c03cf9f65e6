"""Single sign-on: sessions for people whom an OpenID Connect provider vouches for.

A session is an encrypted token that the browser keeps, so every replica accepts it, also after a
restart. Only sign-outs are stored, among the log's revoked tokens.
"""

import logging
import secrets
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from dataclasses import astuple, replace
from time import monotonic
from typing import Any, NamedTuple, Self

from aiohttp import web
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from yarl import URL

from normstream.console.oidc_client import Attempt, OidcClient
from normstream.console.oidc_settings import OidcSettings
from normstream.console.tokens import SignInNeeded, Visitor
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.json_values import decode, digest_of, encode
from normstream.schemas.records import Message
from normstream.streams.identity.jwt_settings import require_secure
from normstream.streams.identity.refresher import Refresher
from normstream.streams.identity.tokens import LEASE_SECONDS, TokenStore, hash_of
from normstream.streams.signing import Keyring
from normstream.streams.target import Target

_PREFIX = "session."  # by which the page tells a session from a link's token
_ATTEMPT_SECONDS = 1800.0  # for typing a password and finding the second factor
_PAUSE_SECONDS = 0.02

logger = logging.getLogger("normstream")


class _Session(NamedTuple):
    id: str
    name: str
    is_approver: bool
    expires: float


class _Begin(Message):
    again: bool = False


class _Finish(Message):
    attempt: str
    response: dict[str, str]  # the query with which the provider sent the browser back


class _SignOut(Message):
    token: str
    hint: str = ""


class _Cipher:
    """Authenticated encryption of JSON, for one purpose."""

    def __init__(self, keyring: Keyring, purpose: str) -> None:
        keys = (bytes.fromhex(key.decode()) for key in keyring.derive(purpose))
        self._fernet = MultiFernet([Fernet(urlsafe_b64encode(key)) for key in keys])

    def encrypt(self, value: object) -> str:
        return self._fernet.encrypt(encode(value)).decode()

    def decrypt(self, text: str) -> Any:
        """None unless it was encrypted by this cipher."""
        try:
            return decode(self._fernet.decrypt(text))
        except (InvalidToken, ValueError):
            return None


class SingleSignOn:
    """Use it in an `async with`. `address` is the one that people open."""

    def __init__(self, settings: OidcSettings, target: Target, address: URL) -> None:
        try:
            require_secure(str(address))
        except NormstreamError:
            raise NormstreamError(f"sign-in needs an https:// --url, not {address}") from None
        keyring = target.keyring().require_master("sign people in")
        self._settings, self._address = settings, address
        self._client = OidcClient(settings, str(address))
        self._store = TokenStore(target)
        self._sign_outs = Refresher(self._store.refresh, _PAUSE_SECONDS)
        # A change to who may get in changes these keys, which ends every session.
        terms = digest_of([target.prefix, astuple(replace(settings, client_secret=None))])
        self._sessions, self._attempts, self._hints = (
            _Cipher(keyring, f"console {kind} {terms}") for kind in ("session", "attempt", "hint")
        )

    async def __aenter__(self) -> Self:
        await self._store.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()
        await self._sign_outs.close()
        await self._store.__aexit__()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/session/provider", self._provider),
            web.post("/api/session/begin", self._begin),
            web.post("/api/session/finish", self._finish),
            web.post("/api/session/end", self._end),
        ]

    async def identify(self, token: str) -> Visitor:
        session = self._session_of(token)
        if session.expires <= time.time():
            raise SignInNeeded("your session has expired")
        await self._sign_outs.fresh_as_of(monotonic() - LEASE_SECONDS)
        if hash_of(session.id) in self._store.revoked:
            raise SignInNeeded("you have signed out")
        return Visitor(session.name if session.is_approver else None)

    def _session_of(self, token: str) -> _Session:
        if (fields := self._sessions.decrypt(token.removeprefix(_PREFIX))) is None:
            raise SignInNeeded("this console needs you to sign in")
        return _Session(*fields)

    async def _provider(self, request: web.Request) -> web.Response:
        host = URL(self._settings.issuer).host
        return web.json_response({"provider": host, "address": str(self._address)})

    async def _begin(self, request: web.Request) -> web.Response:
        asked = _Begin.model_validate_json(await request.read())
        url, attempt = await self._client.begin(ask_again=asked.again)
        encrypted = self._attempts.encrypt([time.time() + _ATTEMPT_SECONDS, *attempt])
        return web.json_response({"url": url, "attempt": encrypted})

    async def _finish(self, request: web.Request) -> web.Response:
        given = _Finish.model_validate_json(await request.read())
        expires, *attempt = self._attempts.decrypt(given.attempt) or [0]
        if expires <= time.time():
            raise SignInNeeded("this sign-in took too long, or began in another tab; try again")
        try:
            claims, id_token = await self._client.finish(Attempt(*attempt), given.response)
            name, is_approver = self._settings.admit(claims)
        except SignInNeeded as error:
            logger.warning("refused a sign-in: %s", error)
            raise
        ends = time.time() + self._settings.session_lasts
        token = _PREFIX + self._sessions.encrypt([secrets.token_hex(32), name, is_approver, ends])
        logger.info("signed in", extra={"by": name, "sub": claims["sub"], "approver": is_approver})
        # The ID token is needed again only to sign out, and may be too long for a header.
        return web.json_response({"token": token, "hint": self._hints.encrypt(id_token)})

    async def _end(self, request: web.Request) -> web.Response:
        """Replies once no replica accepts the session. Each open tab asks, so it may repeat."""
        given = _SignOut.model_validate_json(await request.read())
        session, url = self._session_of(given.token), None
        await self._sign_outs.fresh_as_of(monotonic())  # so that a repeat is not stored again
        await self._store.revoke_hash(hash_of(session.id), session.name)
        logger.info("signed out", extra={"by": session.name})
        if id_token := self._hints.decrypt(given.hint):
            with suppress(Unavailable):  # the session here is over, whether it answers or not
                url = await self._client.sign_out_url(id_token)
        return web.json_response({"url": url})
