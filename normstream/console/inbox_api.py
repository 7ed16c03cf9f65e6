"""HTTP handlers for requests for approval, and for the grants that come with answers."""

import asyncio
import logging
import time
from functools import partial
from typing import Literal, NamedTuple

from aiohttp import web
from pydantic import Field

from normstream.console.decision_feed import DecisionFeed
from normstream.console.middleware import VISITOR, Missing
from normstream.console.operator_calls import OperatorCalls
from normstream.console.presenters import Json, Presenter, own_signoffs
from normstream.console.search import Search, searchable
from normstream.engine.pending import approvals, grants
from normstream.schemas.event import Name
from normstream.schemas.policy import GrantScope
from normstream.schemas.records import Approval, Message, Vote

_MAX_GRANTS = 200

logger = logging.getLogger("normstream")


class _Listing(Message):
    text: str = Field(default="", max_length=1024)
    sort: Literal["asked", "expires"] = "asked"
    limit: int = Field(default=200, ge=1)
    fresh: bool = False


class _Answer(Message):
    approval: Name
    approve: bool = Field(strict=True)
    note: str = Field(default="", max_length=2000)
    grant: GrantScope | None = None
    lasts: str | None = None
    careful: bool = False  # only warn, if something would block the approved event


class _Revocation(Message):
    grant: Name


class _Prepared(NamedTuple):
    shown: Json
    searchable: str


class InboxApi:
    def __init__(self, feed: DecisionFeed, calls: OperatorCalls, presenter: Presenter) -> None:
        self._feed, self._calls, self._presenter = feed, calls, presenter
        self._prepared: dict[tuple[str, int, bool], _Prepared] = {}  # redaction is slow

    async def inbox(self, request: web.Request) -> Json:
        wanted, who = _Listing.model_validate(dict(request.query)), request[VISITOR].approver
        if wanted.fresh:
            self._calls.approvals.invalidate()
        waiting, search = await self._calls.approvals.require(), Search(wanted.text)

        def show() -> tuple[list[Approval], list[Json]]:
            self._prepared = {k: v for k, v in self._prepared.copy().items() if k[0] in waiting}
            found = sorted(waiting.values(), key=lambda each: getattr(each, wanted.sort))
            if wanted.text:
                found = [a for a in found if search.finds(self._prepare(a, who).searchable)]
            return found, [self._prepare(each, who).shown for each in found[: wanted.limit]]

        found, shown = await asyncio.to_thread(show)
        return {
            "requests": [s | self._progress(a, who) for a, s in zip(found, shown, strict=False)],
            "matching": len(found),
            "waiting": len(waiting),
            "at": time.time(),
        }

    async def request(self, request: web.Request) -> Json:
        """An open request, or a closed one with its ending."""
        wanted, cached = request.query.get("id", ""), self._calls.approvals
        if wanted not in await cached.require():
            cached.invalidate()  # it may have opened since the last fetch
        show, who = self._presenter, request[VISITOR].approver
        if (held := (await cached.require()).get(wanted)) is not None:
            whole = await asyncio.to_thread(show.whole, held.event, who is not None)
            shown = (await asyncio.to_thread(self._prepare, held, who)).shown
            return shown | whole | self._progress(held, who) | _grants_for(held, who)
        if not (rows := await self._feed.find_request(wanted)):
            raise Missing("this request is not open, and the log has nothing on it")
        return await asyncio.to_thread(show.closed_request, wanted, rows)

    async def endings(self, request: web.Request) -> Json:
        """For each of these requests that is not open: how it ended, or None if not yet known."""
        waiting, recent = await self._calls.approvals.require(), self._feed.recent
        closed = (each for each in request.query.get("ids", "").split(",") if each not in waiting)
        return {each: self._presenter.ending(each, recent.request(each)) for each in closed}

    async def obstacles(self, request: web.Request) -> Json:
        return {"obstacles": await self._obstacles(request.query.get("id", ""), fresh=False)}

    async def answer(self, request: web.Request) -> Json:
        answer, by = _Answer.model_validate_json(await request.read()), request[VISITOR].approver
        operator = self._calls.operator
        vote = partial(operator.deny, answer.approval, answer.note, by=by)
        if answer.approve:
            if answer.careful and (found := await self._obstacles(answer.approval, fresh=True)):
                return {"obstacles": found}
            terms = {"by": by, **answer.model_dump(include={"grant", "lasts"})}
            vote = partial(operator.approve, answer.approval, answer.note, **terms)
        verdict = await self._calls.act(vote)
        said = answer.model_dump(include={"approval", "approve", "grant"}, exclude_none=True)
        logger.info("answered a request", extra={"by": by, "verdict": verdict, **said})
        return {"verdict": verdict}

    async def grants(self, request: web.Request) -> Json:
        conversation, tenant = (request.query.get(name) for name in ("conversation", "tenant"))
        real, cached = self._presenter.real, self._calls.grants
        found = [
            grant
            for grant in await cached.get() or ()
            if grant.expires.timestamp() > time.time()
            if conversation is None
            or (grant.conversation, grant.tenant) == (real(conversation), tenant and real(tenant))
        ]
        shown = list(map(self._presenter.grant, found[:_MAX_GRANTS]))
        return {"grants": None if cached.value is None else shown, "count": len(found)}

    async def revoke(self, request: web.Request) -> Json:
        grant, by = _Revocation.model_validate_json(await request.read()).grant, request[VISITOR]
        await self._calls.act(partial(self._calls.operator.revoke, grant, by=by.approver))
        logger.info("revoked a grant", extra={"by": by.approver, "grant": grant})
        return {}

    async def _obstacles(self, approval: str, *, fresh: bool) -> list[Json]:
        """Empty if no worker says in time. The engine checks again in any case."""
        if (held := (await self._calls.approvals.get() or {}).get(approval)) is None:
            return []
        cached = self._calls.obstacles(approval)
        if fresh:
            cached.invalidate()
        return self._presenter.findings(await cached.get() or [], held.event)

    def _prepare(self, approval: Approval, who: str | None) -> _Prepared:
        show, personal = self._presenter, who is not None
        key = (approval.id, len(approval.signoffs), personal)
        if (known := self._prepared.get(key)) is None:
            text = searchable(show.hide_event(approval.event.model_dump(mode="json"), personal))
            known = self._prepared[key] = _Prepared(show.request(approval, personal), text)
        return known

    def _progress(self, approval: Approval, who: str | None) -> Json:
        """How far its largest quorum has come, and whether this person may answer."""
        signoffs = own_signoffs(approval, self._feed.recent.request(approval.id))
        needed = max(approval.requirements, key=lambda each: each.quorum)
        signed = sum(approvals.may_answer(each.by, needed) for each in signoffs)
        progress: Json = {"signed": signed, "quorum": needed.quorum}
        votes = [{"approval": approval.id, "by": each.by} for each in signoffs]
        for name, approve in (("notApprove", True), ("notDeny", False)):
            vote = who and Vote(approval=approval.id, by=who, approve=approve)
            progress[name] = approvals.objection_to(vote, approval, votes) if vote else "a viewer"
        return progress


def _grants_for(approval: Approval, who: str | None) -> Json:
    """The grants that this person may add to an approval, and the longest that one may last."""
    if who is None:
        return {"grants": []}
    scopes: tuple[GrantScope, ...] = ("call", "tool")
    votes = (Vote(approval=approval.id, by=who, approve=True, grant=scope) for scope in scopes)
    mine = (needed for needed in approval.requirements if approvals.may_answer(who, needed))
    return {
        "grants": [vote.grant for vote in votes if grants.objection_to(vote, approval) is None],
        "grantLasts": min((needed.grant_lasts or 0 for needed in mine), default=0),
    }
