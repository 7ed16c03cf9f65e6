"""HTTP API of the console. The middleware has already authenticated each request."""

import asyncio
import heapq
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, islice
from typing import Any

import yaml
from aiohttp import web
from pydantic import Field, ValidationError

from normstream.client.consumer import DecisionFilter
from normstream.console.counts import SPANS
from normstream.console.decision_feed import DecisionFeed
from normstream.console.halts_api import HaltsApi, bears_on
from normstream.console.inbox_api import InboxApi
from normstream.console.middleware import VISITOR, Missing
from normstream.console.operator_calls import OperatorCalls
from normstream.console.presenters import Json, Presenter, importance
from normstream.console.recent import Conversation, Key
from normstream.console.rows import Row
from normstream.console.search import Search
from normstream.engine.halts import names_agent
from normstream.evaluators.rules.selector import glob_matcher
from normstream.policy.dialects.translation import exactly
from normstream.schemas.decision import HALTED, DecisionRecord
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import Name
from normstream.schemas.json_values import encode
from normstream.schemas.records import Message
from normstream.schemas.replies import HaltHistory
from normstream.streams.telemetry.lag import Backlog

PAGE = 100
_MAX_CITED = 500  # steps of other conversations that come with a timeline


class _Filters(Message):
    verdict: str = ""
    agent: str = Field(default="", max_length=1024)
    rule: str = Field(default="", max_length=1024)
    conversation: str = Field(default="", max_length=1024)
    tenant: str = Field(default="", max_length=1024)
    tool: str = Field(default="", max_length=1024)
    text: str = Field(default="", max_length=1024)
    before: str = Field(default="", pattern=r"^(\d+-\d+-\d+)?$")  # the place of a decision
    skip: int = Field(default=0, ge=0)  # conversations


class _ConversationQuery(Message):
    conversation: Name
    tenant: Name | None = None
    replay: Name | None = None
    approval: str | None = None  # the approval request whose conversation is being read
    version: int | None = None  # the version that the page already has
    offset: int | None = None


class Api:
    def __init__(self, feed: DecisionFeed, calls: OperatorCalls, where: str) -> None:
        self._feed, self._recent, self._calls = feed, feed.recent, calls
        self._where, self._presenter = where, Presenter()
        self._inbox = InboxApi(feed, calls, self._presenter)
        self._halts = HaltsApi(feed, calls, self._presenter)

    def routes(self) -> list[web.RouteDef]:
        inbox, halts = self._inbox, self._halts
        reads = (
            *(self.state, self.decisions, self.conversations, self.timeline, self.earlier),
            *(self.step, self.overview, self.system, self.policy, halts.halts, halts.names),
            *(inbox.inbox, inbox.request, inbox.endings, inbox.obstacles, inbox.grants),
        )
        writes = (inbox.answer, inbox.revoke, halts.change)
        return [
            *(web.get(f"/api/{each.__name__}", _as_json(each)) for each in reads),
            *(web.post(f"/api/{each.__name__}", _as_json(each)) for each in writes),
        ]

    async def state(self, request: web.Request) -> Json:
        approvals = await self._calls.approvals.get()
        return {
            "approver": request[VISITOR].approver,
            "where": self._where,
            "now": time.time(),
            "waiting": len(approvals or ()),
            "error": self._feed.last_error or self._calls.approvals.last_error,
        }

    async def decisions(self, request: web.Request) -> Json:
        wanted = _Filters.model_validate(dict(request.query))
        special: Callable[[Row], bool] | None = {
            "flagged": lambda row: row.is_notable,
            "masked": lambda row: any(
                f.action == "mask" and not f.observed for f in row.head.findings
            ),
            "observed": lambda row: row.would_be is not None,
            "would_block": lambda row: row.would_be == "block",
            "would_hold": lambda row: row.would_be == "pending",
        }.get(wanted.verdict)
        fits: Callable[[Any], bool] = DecisionFilter(
            verdict=None if special else wanted.verdict or None,
            agent=self._patterns(wanted.agent),
            tool=self._patterns(wanted.tool),
            rule=self._patterns(wanted.rule),
            conversation=self._patterns(wanted.conversation),
        )
        rows = self._recent.rows()
        is_tenants, search = self._tenant_filter(wanted.tenant), Search(wanted.text)

        def find() -> Json:
            earlier: Iterator[Row] = reversed(rows)
            if wanted.before:
                earlier = islice(dropwhile(lambda r: r.place != wanted.before, earlier), 1, None)
            earlier = (r for r in earlier if is_tenants(r.head.input.tenant))
            earlier = (r for r in filter(special, earlier) if fits(r.head))
            earlier = (r for r in earlier if search.finds_row(r, self._presenter.hide_event))
            found = list(islice(earlier, PAGE + 1))
            return {
                "decisions": list(self._steps(found[:PAGE], personal=False)),
                "more": len(found) > PAGE,
                "kept": len(rows),
                "loading": not self._feed.is_started,
            }

        return await asyncio.to_thread(find)

    async def conversations(self, request: web.Request) -> Json:
        wanted = _Filters.model_validate(dict(request.query))
        patterns = self._patterns(wanted.conversation)
        fits = glob_matcher(patterns) if patterns and "*" in wanted.conversation else None
        part, known = wanted.conversation.casefold(), self._recent.conversations()
        is_tenants = self._tenant_filter(wanted.tenant)

        def find() -> list[tuple[Key, Conversation]]:
            return heapq.nlargest(
                wanted.skip + PAGE + 1,
                (
                    (key, each)
                    for key, each in known.items()
                    if each.steps
                    and is_tenants(key[2])
                    and (each.notable or not wanted.verdict)
                    and (fits(key[1]) if fits else part in key[1].casefold())
                ),
                key=lambda pair: pair[1].time,
            )

        found = (await asyncio.to_thread(find))[wanted.skip :]
        halts = [each for each in await self._calls.halts(None).get() or () if not each.resumed]
        return {
            "conversations": [self._outline(*pair, halts) for pair in found[:PAGE]],
            "more": len(found) > PAGE,
            "kept": len(known),
        }

    async def timeline(self, request: web.Request) -> Json:
        query, key = self._conversation_query(request)
        known = self._recent.conversation(key) or Conversation(self._recent.whole)
        if known.version == query.version:
            return {"version": known.version}
        rows = sorted(known.steps.values(), key=lambda row: row.head.offset)
        outline = {
            "version": known.version,
            "whole": known.whole,
            "cut": known.cut,
            "searched": known.searched is not None,
        }
        personal = self._shows_personal(request, query, key)
        steps: list[Json] = await asyncio.to_thread(list, self._steps(rows, personal))
        cited = self._steps(self._cited_elsewhere(key, steps), personal=False)
        return outline | {"steps": steps, "elsewhere": await asyncio.to_thread(list, cited)}

    async def earlier(self, request: web.Request) -> Json:
        await self._feed.search_earlier(self._conversation_query(request)[1])
        return {}

    async def step(self, request: web.Request) -> Json:
        query, key = self._conversation_query(request)
        known = self._recent.conversation(key)
        row = known.steps.get(query.offset) if known and query.offset is not None else None
        if row is None:
            raise Missing("the console no longer has this step")
        personal = self._shows_personal(request, query, key)
        return await asyncio.to_thread(
            lambda: self._presenter.whole(
                DecisionRecord.model_validate_json(row.data).input, personal
            )
        )

    async def overview(self, request: web.Request) -> Json:
        span = request.query.get("span", str(SPANS[0]))
        if span not in map(str, SPANS):
            raise NormstreamError(f"span is one of {', '.join(map(str, SPANS))} seconds")
        loading = {"loading": not self._feed.is_started}
        return self._feed.counts.summary(int(span), time.time()) | loading

    async def system(self, request: web.Request) -> Json:
        calls, show = self._calls, self._presenter
        found, lag = await asyncio.gather(calls.statuses.get(), calls.lag.get())
        statuses = found or []
        budgets = (budget for status in statuses for budget in status.budgets)
        fullest = heapq.nlargest(12, budgets, key=lambda b: b.used / (b.max or 1))
        return {
            "known": found is not None,
            "error": calls.statuses.last_error,
            "partitions": len(statuses),
            "policies": sorted({status.policy for status in statuses} - {""}),
            "policyError": show.hide(next(filter(None, (s.policy_error for s in statuses)), None)),
            "budgets": list(map(show.budget, fullest)),
            "observed": list(map(show.name, self._feed.recent_agents.observed()[:PAGE])),
            "lag": lag and lag._asdict() | {"archive": _aged(lag[0]), "workers": _aged(lag[1])},
            "lagError": calls.lag.last_error,
        }

    async def policy(self, request: web.Request) -> Json:
        wanted, cached = request.query.get("hash"), self._calls.policies
        if all(each.hash != wanted for each in await cached.get() or ()):
            cached.invalidate()
        found = next(
            (each for each in reversed(await cached.require()) if each.hash == wanted), None
        )
        if found is None:
            raise Missing("no published policy has this hash")
        policy = await asyncio.to_thread(self._presenter.hide, found.policy, personal=True)
        text = await asyncio.to_thread(
            lambda: yaml.safe_dump(policy, sort_keys=False, allow_unicode=True)
        )
        return {**found._asdict(), "policy": policy, "text": text}

    def _conversation_query(self, request: web.Request) -> tuple[_ConversationQuery, Key]:
        query, real = _ConversationQuery.model_validate(dict(request.query)), self._presenter.real
        replay, tenant = (name and real(name) for name in (query.replay, query.tenant))
        return query, (replay, real(query.conversation), tenant)

    def _shows_personal(self, request: web.Request, query: _ConversationQuery, key: Key) -> bool:
        """Personal data is shown only to an approver, in the conversation of an open request."""
        held = (self._calls.approvals.value or {}).get(query.approval or "")
        if held is None or request[VISITOR].approver is None:
            return False
        return key == (None, held.event.conversation, held.event.tenant)

    def _tenant_filter(self, typed: str) -> Callable[[str | None], bool]:
        if not (patterns := self._patterns(typed)):
            return lambda tenant: True
        fits = glob_matcher(patterns)
        return lambda tenant: tenant is not None and bool(fits(tenant))

    def _patterns(self, typed: str) -> list[str]:
        """Patterns that match the typed text both literally and as a glob."""
        name = self._presenter.real(typed.strip())
        return list(dict.fromkeys(filter(None, (name, exactly(name)))))

    def _steps(self, rows: Iterable[Row], personal: bool) -> Iterator[Json]:
        for row in rows:
            # Its header parsed as a decision, but the rest does not.
            with suppress(ValidationError):
                yield self._presenter.step(row, personal)

    def _cited_elsewhere(self, key: Key, steps: list[Json]) -> list[Row]:
        """The evidence in other conversations, as far as it is in memory."""
        real = self._presenter.real
        places = dict.fromkeys(
            (real(cited["conversation"]), real(cited["event"]))
            for step in reversed(steps)
            for finding in step["findings"]
            for cited in finding["evidence"]
            if cited["conversation"] != step["conversation"]
        )
        rows = (
            self._recent.step((key[0], conversation, key[2]), event)
            for conversation, event in islice(places, _MAX_CITED)
        )
        return [row for row in rows if row is not None]

    def _outline(self, key: Key, conversation: Conversation, halts: list[HaltHistory]) -> Json:
        rows, name = conversation.steps.values(), self._presenter.name
        findings = (f for row in rows for f in row.head.findings) if conversation.notable else ()
        rules = dict.fromkeys(f.rule for f in sorted(findings, key=importance, reverse=True))
        rules.pop(HALTED, None)  # that halt may be over; "halted" says whether one is in force
        agents = dict.fromkeys(row.head.input.agent for row in rows)
        patterns = {each.agent for each in halts if not key[0] and bears_on(each, *key[1:])}
        return {
            "conversation": name(key[1]),
            "tenant": name(key[2]),
            "replay": name(key[0]),
            "agents": [*map(name, islice(agents, 6))],
            "halted": None in patterns,
            "haltedAgents": [
                name(agent)
                for agent in agents
                if any(p and names_agent(p, agent) for p in patterns)
            ][:6],
            "steps": len(rows),
            "held": conversation.held,
            "blocked": sum(row.head.verdict == "block" for row in rows),
            "rules": list(rules),
            "time": conversation.time,
        }


def _aged(backlog: Backlog | None) -> Json | None:
    if backlog is None:
        return None
    return {"records": backlog.records, "seconds": backlog.oldest and time.time() - backlog.oldest}


def _as_json(
    handler: Callable[[web.Request], Awaitable[Json]],
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=encode(await handler(request)), content_type="application/json")

    return handle
