"""HTTP handlers for halts and resumes."""

import logging
from functools import partial
from typing import Literal, Self

from aiohttp import web
from pydantic import Field, model_validator

from normstream.console.decision_feed import DecisionFeed
from normstream.console.middleware import VISITOR
from normstream.console.operator_calls import OperatorCalls
from normstream.console.presenters import Json, Presenter
from normstream.console.recent_agents import RecentAgents
from normstream.schemas.event import Name
from normstream.schemas.records import Message
from normstream.schemas.replies import HaltHistory

_MAX_LISTED = 200

logger = logging.getLogger("normstream")


class _Change(Message):
    do: Literal["halt", "resume"]
    conversation: Name | None = None
    agent: Name | None = None
    tenant: Name | None = None
    everything: bool = Field(default=False, strict=True)
    note: str = Field(default="", max_length=2000)
    careful: bool = False  # only warn, if the names match nobody

    @model_validator(mode="after")
    def _has_one_scope(self) -> Self:
        if self.everything == bool(self.conversation or self.agent or self.tenant):
            raise ValueError("name a conversation, an agent or a tenant, or ask for everything")
        return self


class _Place(Message):
    conversation: Name | None = None
    tenant: Name | None = None


class HaltsApi:
    def __init__(self, feed: DecisionFeed, calls: OperatorCalls, presenter: Presenter) -> None:
        self._feed, self._calls, self._presenter = feed, calls, presenter

    async def halts(self, request: web.Request) -> Json:
        """All halts, or those that bear on one conversation. Operators' wide ones come first."""
        place, real = _Place.model_validate(dict(request.query)), self._presenter.real
        conversation, tenant = (name and real(name) for name in (place.conversation, place.tenant))
        cached = self._calls.halts(conversation)
        if (found := await cached.get()) is None:
            return {"halts": None, "error": cached.last_error}
        if conversation is not None:
            found = [each for each in found if bears_on(each, conversation, tenant)]
        halts = sorted(
            (each for each in found if each.resumed is None),
            key=lambda each: (each.by_rule, bool(each.conversation), -each.orders[0].time),
        )
        resumed = sorted(
            (each for each in found if each.resumed),
            key=lambda each: -each.resumed.time if each.resumed else 0,
        )
        return {
            "halts": [
                self._presenter.halt(each) | {"warning": self._warning(each)}
                for each in halts[:_MAX_LISTED]
            ],
            "count": len(halts),
            "resumed": list(map(self._presenter.halt, resumed[:_MAX_LISTED])),
            "error": cached.last_error,
        }

    async def names(self, request: web.Request) -> Json:
        seen, name = self._feed.recent_agents, self._presenter.name
        return {
            "agent": list(map(name, seen.agents()[:_MAX_LISTED])),
            "tenant": list(map(name, seen.tenants()[:_MAX_LISTED])),
        }

    async def change(self, request: web.Request) -> Json:
        change, by = _Change.model_validate_json(await request.read()), request[VISITOR].approver
        make = self._calls.operator.halt if change.do == "halt" else self._calls.operator.resume
        named = change.model_dump(include={"conversation", "agent", "tenant"})
        scope = {field: name and self._presenter.real(name) for field, name in named.items()}
        seen = self._feed.recent_agents
        if change.careful and (warning := seen.unmatched(scope["agent"], scope["tenant"])):
            return {"warning": self._presenter.hide(warning, personal=True)}
        await self._calls.act(partial(make, **scope, note=change.note, by=by))
        logger.info(change.do, extra={"by": by, **scope})
        return {}

    def _warning(self, halt: HaltHistory) -> str | None:
        seen = self._feed.recent_agents
        if halt.conversation is not None:
            known = self._feed.recent.conversation((None, halt.conversation, halt.tenant))
            if known is None or halt.by_rule:
                return None
            seen = RecentAgents(known.steps.values())
        warning: str | None = self._presenter.hide(seen.warning(halt.agent, halt.tenant), True)
        return warning


def bears_on(halt: HaltHistory, conversation: str, tenant: str | None) -> bool:
    """Whether it covers the conversation, or some agents in it."""
    is_tenants = halt.tenant == tenant or (halt.tenant is None and not halt.by_rule)
    return is_tenants and halt.conversation in (None, conversation)
