"""The application: it routes each request, authenticates it, and turns errors into responses."""

import asyncio
import logging
from functools import cache
from time import monotonic

from normstream.engine.io import with_attempt
from normstream.schemas.errors import InvalidRecord, TooLarge, Unavailable
from normstream.schemas.event import new_id
from normstream.schemas.json_values import encode
from normstream.service.batching import TURN_BYTES, Batcher
from normstream.service.bodies import read_query
from normstream.service.endpoints import ENDPOINTS, Endpoint, Work
from normstream.service.http_server import Exchange
from normstream.service.intent_feeds import IntentFeeds
from normstream.service.litellm import endpoint as litellm
from normstream.service.metrics import Metrics
from normstream.service.problems import Problem
from normstream.service.quotas import Quotas, weight_of
from normstream.service.recent_results import RecentResults
from normstream.service.session import Session
from normstream.streams.host import Host
from normstream.streams.identity.authenticator import Authenticator
from normstream.streams.identity.errors import Forbidden, Unauthenticated
from normstream.streams.identity.holder import Holder
from normstream.streams.target import Target

DESCRIPTION_PATH = b"/openapi.json"
_MAX_BACKLOG_BYTES = 8_000_000  # of one token; a few seconds of work under a policy that reads text

logger = logging.getLogger("normstream")


class Service:
    """Belongs to one event loop. `flags` are the command-line options that name its log."""

    def __init__(
        self,
        host: Host,
        target: Target,
        authenticator: Authenticator,
        quotas: Quotas,
        flags: str | None,
    ) -> None:
        self.host, self.quotas, self.flags = host, quotas, flags
        self.batcher, self.metrics = Batcher(host), Metrics()
        self.intents, self.results = IntentFeeds(host, target), RecentResults(target)
        self.guardrail = litellm.Guardrail(target)
        self.is_closing = False
        self._authenticator = authenticator
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self, exchange: Exchange) -> None:
        if (holder := self._authenticator.cached(_token_of(exchange))) is None:
            return self._start(exchange, self._route_later(exchange))
        return self._route(exchange, holder)

    def close(self, exchange: Exchange, status: int) -> None:
        if (session := exchange.state) is not None:
            session.quota.open -= session.weight
            exchange.state = None
        path = exchange.path if exchange.path in ENDPOINTS else b"other"
        self.metrics.count(path, status, monotonic() - exchange.started)

    def start(self, session: Session, work: Work) -> None:
        """Goes on with a request in a task, which is cancelled if the client leaves."""
        self._start(session.exchange, work)

    async def authenticate(self, exchange: Exchange) -> Holder:
        """A long wait asks again, since its token may have been revoked meanwhile."""
        return await self._authenticator.authenticate(_token_of(exchange))

    async def _route_later(self, exchange: Exchange) -> None:
        holder = await self.authenticate(exchange)
        if not exchange.has_ended:  # or nothing would give its share of the quota back
            self._route(exchange, holder)

    def _route(self, exchange: Exchange, holder: Holder) -> None:
        try:
            endpoint = ENDPOINTS.get(exchange.path)
            if endpoint is None:
                if exchange.path == DESCRIPTION_PATH and exchange.method in (b"GET", b"HEAD"):
                    return exchange.accept(lambda _: exchange.respond(_description()))
                raise Problem(404, "there is no such path; GET /openapi.json lists them")
            if exchange.method != b"POST":
                raise Problem(405, "this path takes only POST", b"allow: POST\r\n")
            weight = 1 if exchange.is_complete else weight_of(exchange.headers)
            quota = self.quotas.take(holder.id, weight)
            exchange.state = session = Session(self, exchange, holder, quota)
            session.weight = weight
            if exchange.query:
                session.query = read_query(exchange.query, endpoint.parameters)
                # What this request cancels by itself must not touch a copy that a proxy re-sent.
                attempt = session.query.attempt_of(holder.id)
                session.attempt = attempt and with_attempt(attempt, new_id())
        except Exception as error:
            return exchange.refuse(_as_problem(error))
        return exchange.accept(lambda _: self._admit(endpoint, session))

    def _admit(self, endpoint: Endpoint, session: Session) -> None:
        """Sheds the load of a token that is far behind. Even parsing a large body takes a turn."""
        exchange, holder = session.exchange, session.holder.id
        # LiteLLM would fail its client's request rather than ask again.
        if self.batcher.backlog(holder) > _MAX_BACKLOG_BYTES and exchange.path != litellm.PATH:
            exchange.refuse(Problem(429, "this token sends more than the service can decide"))
        elif (size := len(exchange.body)) > TURN_BYTES:
            self.batcher.defer(holder, size, lambda: self._handle(endpoint, session))
        else:
            self._handle(endpoint, session)

    def _handle(self, endpoint: Endpoint, session: Session) -> None:
        if session.exchange.has_ended:  # its client left while it waited for its turn
            return
        try:
            work = endpoint.handler(session)
        except Exception as error:
            session.exchange.refuse(_as_problem(error))
        else:
            if work is not None:
                self._start(session.exchange, work)

    def _start(self, exchange: Exchange, work: Work) -> None:
        task = asyncio.create_task(_run(exchange, work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _token_of(exchange: Exchange) -> str:
    if exchange.path == litellm.PATH and b"x-api-key" in exchange.headers:
        return exchange.headers[b"x-api-key"].strip().decode("latin-1")
    scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
    return token.strip().decode("latin-1") if scheme.lower() == b"bearer" else ""


async def _run(exchange: Exchange, work: Work) -> None:
    # A task that is cancelled before its first step would never withdraw what it has submitted.
    exchange.task = task = asyncio.current_task()
    if exchange.has_ended and task is not None:
        task.cancel()
    try:
        await work
    except Exception as error:
        exchange.refuse(_as_problem(error))


def _as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case InvalidRecord():
            return Problem(413 if isinstance(error, TooLarge) else 400, str(error))
        case Unauthenticated():
            return Problem(401, str(error), b"www-authenticate: Bearer\r\n")
        case Forbidden():
            return Problem(403, str(error))
        case Unavailable():
            return Problem(503, str(error).removeprefix("undecided: "))
    logger.error("a request failed", exc_info=error)
    return Problem(500, "the request failed; see the service's log")


@cache
def _description() -> bytes:
    from normstream.service.openapi import describe_service

    return encode(describe_service())
