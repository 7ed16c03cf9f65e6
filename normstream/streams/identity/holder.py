"""Authorisation: checks a record against its sender's permissions, and filters the replies."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from normstream.evaluators.rules.selector import glob_matcher
from normstream.schemas.decision import Decision, Finding, Purpose
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import USER, Event, replace_unchecked
from normstream.schemas.identity import (
    ANY_CONVERSATION,
    EXECUTOR,
    SUBJECT,
    TEAM,
    UnverifiedIdentity,
    VerifiedClaims,
)
from normstream.schemas.json_values import encode_sorted
from normstream.schemas.records import AboutEvent, Probe, Record, Run
from normstream.schemas.replies import Status
from normstream.streams.identity.errors import Forbidden
from normstream.streams.identity.permissions import Permissions

R = TypeVar("R", bound=Record)
T = TypeVar("T")
_MAX_TOOL_NAMES = 16  # each is matched against the whole policy
_SHARED = "this is over a limit that other callers' conversations count against too"


class Holder:
    """An authenticated caller. `id` stays the same across its requests, for rate limits.

    `origin` holds the claims that say where the token came from.
    """

    def __init__(self, id: str, permissions: Permissions, **origin: str) -> None:
        self.id, self.permissions = id, permissions
        self.identity = VerifiedClaims(permissions.claims, **origin)
        self.identity.update({SUBJECT: permissions.subject, TEAM: permissions.team})
        if permissions.any_conversation:
            self.identity[ANY_CONVERSATION] = True
        if permissions.executes:
            self.identity[EXECUTOR] = permissions.executes
        self._is_agent = glob_matcher(permissions.agents)
        self._reports = glob_matcher(permissions.reports)
        self._executes = glob_matcher(permissions.executes)
        self._reports_all = "*" in permissions.reports

    def authorize(self, record: R, purpose: Purpose = "check") -> R:
        """A copy with the holder's identity, tenant and context. Raises Forbidden."""
        if record.__dict__.get("identity") is not None:
            raise Forbidden(str(UnverifiedIdentity()))
        if isinstance(record, Event):
            return cast(R, replace_unchecked(record, **self._fields_of(record, purpose)))
        if isinstance(record, AboutEvent | Run):
            if isinstance(record, Run):
                self._require_agent(record.agent)
            tenant = self._tenant(record.tenant)
            return cast(R, _copy(record, {"identity": self.identity, "tenant": tenant}))
        if isinstance(record, Probe):
            if len(record.tool_names or ()) > _MAX_TOOL_NAMES:
                raise InvalidRecord(f"a probe asks about {_MAX_TOOL_NAMES} names of a tool at most")
            upcoming = record.upcoming
            upcoming = upcoming and _copy(upcoming, {"tenant": self._tenant(upcoming.tenant)})
            # Whatever else a probe can ask is for operators.
            asked = {"conversation": record.conversation, "tool_names": record.tool_names}
            return cast(R, _copy(Probe(upcoming=upcoming, **asked), {"identity": self.identity}))
        raise Forbidden(f"no token may send a record of the kind '{record.kind}'")

    def require_executor(self, tool: str | None) -> None:
        if tool is None or not self._executes(tool):
            what = "speak for agents" if tool is None else f"be the executor of {tool}"
            raise Forbidden(f"this token may not {what}; see `normstream tokens new --executes`")

    def may_read(self, identity: Mapping[str, Any]) -> bool:
        """Whether an event of its tenant that has this identity is its own."""
        return self.permissions.any_conversation or identity.get(TEAM) == self.permissions.team

    def view(self, reply: T) -> T:
        """A reply without what it says of other callers."""
        if isinstance(reply, Decision):
            if reply.findings and any(each.conversations for each in reply.findings):
                own = (self._shown(each, reply.conversation) for each in reply.findings)
                return cast(T, reply.model_copy(update={"findings": list(filter(None, own))}))
        elif isinstance(reply, Status):
            shown = reply.model_dump(include={"policy", "version", "could_stop", "tool_names"})
            blank = {"partition": 0, "offset": 0, "control": 0, "policy_error": None}
            return cast(T, Status(halts=[], budgets=[], **blank, **shown))
        return reply

    def _shown(self, finding: Finding, conversation: str) -> Finding | None:
        places, foreign = finding.conversations or [], finding.foreign
        if self.permissions.any_conversation or foreign == []:
            return finding.model_copy(update={"foreign": None})
        if foreign is None:  # what is found across conversations is for a supervisor
            return finding if set(places) <= {conversation} else None
        own = [at for at in range(len(places)) if at not in foreign]
        # The reason goes too, since its total includes what the others have used.
        shown = {"reason": _SHARED, "foreign": None, "agents": None}
        evidence = {"evidence": [finding.evidence[at] for at in own]}
        named = {"conversations": [places[at] for at in own] or None}
        return finding.model_copy(update=shown | evidence | named)

    def _fields_of(self, event: Event, purpose: Purpose) -> dict[str, Any]:
        permissions = self.permissions
        # An executor acts for any agent, but the engine lets it only follow up that agent's calls.
        if permissions.executes:
            self.require_executor(None if event.kind == "message" else event.tool)
        else:
            self._require_agent(event.agent)
            if event.kind == "tool_result" and not self._reports_all:
                self._require_reporter(event.tool)
        if purpose == "observe" and not self._reports_all:
            raise Forbidden(
                "this token may not observe: that records an event as done whatever the verdict, "
                "so it takes a token that may report every tool's result"
            )
        fields: dict[str, Any] = {"identity": self.identity}
        if event.tenant != permissions.tenant:
            fields["tenant"] = self._tenant(event.tenant)
        if permissions.context or permissions.only_context:
            fields["context"] = self._context(event.context or {}) or None
        return fields

    def _require_agent(self, agent: str) -> None:
        # No glob covers the user, whose words norms trust.
        if not (self.permissions.user if agent == USER else self._is_agent(agent)):
            allowed = [name for name in self.permissions.agents if name != USER]
            allowed += [USER] * self.permissions.user
            only = f"; it speaks for {', '.join(allowed)}" if allowed else ""
            how = ", and one that may is made with --user" if agent == USER else ""
            raise Forbidden(f"this token may not speak as {agent!r}{only}{how}")

    def _require_reporter(self, tool: str | None) -> None:
        if tool is None and self.permissions.reports:
            raise Forbidden("this token reports only some tools' results, so name the 'tool'")
        if tool is None or not self._reports(tool):
            what = "results" if tool is None else f"the results of {tool}"
            raise Forbidden(f"this token may not report {what}")

    def _tenant(self, named: str | None) -> str | None:
        own = self.permissions.tenant
        if named is None or named == own:
            return own
        if self.permissions.any_tenant or self.permissions.executes:
            return named
        has = "it has no tenant" if own is None else f"its tenant is {own!r}"
        raise Forbidden(f"this token may not speak for the tenant {named!r}; {has}")

    def _context(self, given: dict[str, Any]) -> dict[str, Any]:
        fixed = self.permissions.context
        for key, value in given.items():
            if key not in fixed:
                if self.permissions.only_context:
                    raise Forbidden(f"this token may not set the context key {key[:80]!r}")
            elif encode_sorted(value) != encode_sorted(fixed[key]):  # in Python, 1 equals True
                raise Forbidden(f"this token fixes the context key {key!r} at another value")
        return given | fixed


def _copy(record: T, fields: dict[str, Any]) -> T:
    """Without validation, which would turn the verified claims into a plain dict."""
    return cast(T, BaseModel.model_copy(cast(BaseModel, record), update=fields))
