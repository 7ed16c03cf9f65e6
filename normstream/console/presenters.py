"""Presenters: redact records and turn them into the JSON that the page shows.

Values go out as text, because JavaScript would round a large integer.
"""

import json
import secrets
import threading
from collections.abc import Iterable
from typing import Any

from cachetools import LRUCache

from normstream.console.rows import FindingHead, Row
from normstream.engine.pending.endings import ending_of
from normstream.evaluators.reasons import stored_reason, stored_reasons
from normstream.schemas.decision import STOPPING, STRENGTH, DecisionRecord, Finding, Signoff
from normstream.schemas.event import Event, as_text
from normstream.schemas.json_values import encode
from normstream.schemas.records import Approval, Grant
from normstream.schemas.replies import Budget, HaltHistory, Order
from normstream.sinks.redaction import Redactor
from normstream.text.sensitive.scanner import REDACTED, free_fields, kinds_in, redact

Json = dict[str, Any]
_SECRETS = ("secrets",)
_EXCERPT = 600  # characters
_EXCERPT_LINES = 8
_MAX_INDENTED = 100_000  # characters; indenting deep JSON multiplies its size
_FEW, _MANY = 20, 200  # limits on fields shown as rows; more would stall a browser
_MAX_ALIASES = 10_000


class Presenter:
    """With `personal`, only secrets are hidden: an approver must see the account in a call."""

    def __init__(self) -> None:
        self._token = Redactor(secrets.token_bytes(32)).token
        self._aliases: LRUCache[str, str] = LRUCache(_MAX_ALIASES)
        self._lock = threading.Lock()

    def hide(self, value: Any, personal: bool = False) -> Any:
        return redact(value, self._token, _SECRETS if personal else REDACTED)

    def hide_event(self, event: Json, personal: bool = False) -> Json:
        sets = _SECRETS if personal else REDACTED
        shown: Json = redact(event, self._token, sets, record=True)
        return shown

    def name(self, name: str | None) -> str | None:
        """Redacts a name, and remembers the original so that `real` can look it up again."""
        shown: str | None = self.hide(name, personal=True)
        if shown != name and shown and name:
            with self._lock:
                self._aliases[shown] = name
        return shown

    def real(self, shown: str) -> str:
        with self._lock:
            return self._aliases.get(shown, shown)

    def step(self, row: Row, personal: bool = False) -> Json:
        """A decision, with the start of its event."""
        known = row.shown or {}
        if personal not in known:
            record = _record_of(row)
            step = self.summary(record.input, personal) | {
                "place": row.place,
                "offset": record.offset,
                "time": record.time.timestamp(),
                "verdict": record.verdict,
                "wouldBe": row.would_be,
                "haltedBy": row.halted_by,
                "rule": record.rule,
                "findings": self.findings(record.findings, record.input),
                "signoffs": self._signoffs(record.signoffs or [], personal),
                "approval": record.approval,
                "repeat": record.repeat,
                "replay": self.name(record.replay),
            }
            row.shown = known = known | {personal: step}
        return known[personal]

    def summary(self, event: Event, personal: bool) -> Json:
        shown = self.hide_event(free_fields(event), personal)
        args = shown["args"] or {}
        listed = ", ".join(f"{name}: {encode(value).decode()}" for name, value in args.items())
        parts = (listed, shown["error"], shown["content"])
        text = "\n".join(filter(None, map(as_text, parts)))
        start = "\n".join(text[:_EXCERPT].split("\n")[:_EXCERPT_LINES])
        return {
            "event": self.name(event.id),
            "conversation": self.name(event.conversation),
            "tenant": self.name(event.tenant),
            "kind": event.kind,
            "agent": self.name(event.agent),
            "to": self.name(event.to),
            "tool": self.name(event.tool),
            "replyTo": self.name(event.reply_to),
            "failed": event.error is not None,
            "text": start,
            "cut": len(text) > len(start),
        }

    def whole(self, event: Event, personal: bool) -> Json:
        """Every argument and every other field, uncut."""
        fields = event.model_dump(mode="json", exclude_none=True, exclude={"args", "content"})
        for name in ("conversation", "kind", "agent", "to", "tool"):
            fields.pop(name, None)
        fields |= {"args": event.args or {}, "content": event.content}
        hidden = kinds_in(fields, _SECRETS if personal else REDACTED)
        shown = self.hide_event(fields, personal)
        args, content = shown.pop("args"), shown.pop("content")
        return {
            "args": _fields(args),
            "said": _fields({} if content is None else {"content": content}),
            "others": _fields(shown),
            "hidden": len(hidden),
        }

    def request(self, approval: Approval, personal: bool) -> Json:
        return self.summary(approval.event, personal) | {
            "id": approval.id,
            "asked": approval.asked.timestamp(),
            "expires": approval.expires.timestamp(),
            "findings": self.findings(approval.findings, approval.event),
            "needs": [needed.model_dump() for needed in approval.requirements],
            "signoffs": self._signoffs(approval.signoffs, personal),
        }

    def closed_request(self, approval: str, rows: list[Row]) -> Json:
        """From the decisions on its event. Nobody has to check an account in it any more."""
        own = next(row for row in rows if row.head.approval == approval)
        first, last = _record_of(own), _record_of(rows[-1])
        shown = self.summary(first.input, personal=False) | self.whole(first.input, personal=False)
        return shown | {
            "id": approval,
            "asked": first.time.timestamp() if own.is_held else None,
            "findings": self.findings(first.findings, first.input),
            "needs": [],
            "signoffs": self._signoffs(last.signoffs or [], personal=False),
            "closed": True,
            "ending": self.ending(approval, rows),
        }

    def ending(self, approval: str, rows: list[Row]) -> Json | None:
        """How a request ended, if the decisions on its event show that yet."""
        if not rows or (rows[-1].head.approval == approval and rows[-1].is_held):
            return None
        last = _record_of(rows[-1])
        signoffs = last.signoffs or []
        how = ending_of([each.approve for each in signoffs], {f.rule for f in last.findings})
        by = [each.by for each in signoffs if each.approve == (how == "approved")]
        ending = {"how": how, "by": by, "time": last.time.timestamp()}
        if last.approval != approval:
            return ending | {"how": "replaced", "by": [], "next": last.approval}
        if how == "withdrawn":
            return ending | {"by": [self.name(last.input.agent)]}
        if how == "approved" and last.verdict == "block":
            return ending | {"blocked": stored_reason(last.reason, last.input)}
        return ending

    def halt(self, halt: HaltHistory) -> Json:
        def shown(order: Order) -> Json:
            return order.model_dump() | {"note": self.hide(order.note)}

        return self._names(halt, "conversation", "agent", "tenant") | {
            "byRule": halt.by_rule,
            "orders": list(map(shown, halt.orders)),
            "resumed": halt.resumed and shown(halt.resumed),
        }

    def grant(self, grant: Grant) -> Json:
        return self._names(grant, "id", "conversation", "tenant", "agent", "tool", "by") | {
            "arguments": self.hide(grant.arguments),
            "note": self.hide(grant.note),
            "expires": grant.expires.timestamp(),
        }

    def budget(self, budget: Budget) -> Json:
        return budget.model_dump() | {
            "key": self.hide(budget.key),
            "tenant": self.name(budget.tenant),
            "conversations": list(map(self.name, budget.conversations or ())),
        }

    def findings(self, findings: list[Finding], event: Event) -> list[Json]:
        """The strongest first, so that a list which is cut short still shows what decided."""
        findings = sorted(findings, key=importance, reverse=True)
        reasons = stored_reasons([finding.reason for finding in findings], event)
        return [
            finding.model_dump(include={"rule", "action", "to", "observed"})
            | {
                "reason": reason,
                "importance": importance(finding),
                "agents": list(map(self.name, finding.agents or ())),
                "evidence": [
                    {"event": self.name(cited), "conversation": self.name(place)}
                    for cited, place in _evidence(event.conversation, finding)
                ],
            }
            for finding, reason in zip(findings, reasons, strict=True)
        ]

    def _names(self, record: object, *fields: str) -> Json:
        return {field: self.name(getattr(record, field)) for field in fields}

    def _signoffs(self, signoffs: Iterable[Signoff], personal: bool) -> list[Json]:
        return [each.model_dump() | {"note": self.hide(each.note, personal)} for each in signoffs]


def own_signoffs(request: Approval, rows: list[Row]) -> list[Signoff]:
    """Answers to an earlier request for the same event don't count for this one."""
    if not (request.signoffs and rows):
        return request.signoffs
    opened = _record_of(next(row for row in rows if row.head.approval == request.id))
    earlier = opened.signoffs or () if opened.verdict == "pending" else ()
    return request.signoffs[sum(each.grant is None for each in earlier) :]


def _fields(shown: Json) -> list[Json]:
    if len(shown) > _FEW and (len(shown) > _MANY or len(encode(shown)) > _MAX_INDENTED):
        shown = {f"all {len(shown):,}": shown}
    return [
        {"name": name, "quoted": isinstance(value, str), "text": _written(value)}
        for name, value in shown.items()
    ]


def _written(value: object) -> str:
    if isinstance(value, str):
        return value
    compact = json.dumps(value, ensure_ascii=False)
    if len(compact) < 60 or len(compact) > _MAX_INDENTED:
        return compact
    return json.dumps(value, ensure_ascii=False, indent=2)


def importance(finding: Finding | FindingHead) -> int:
    """What stopped the event ranks first, then what would have, and then the rest."""
    stopped = finding.action in STOPPING and not finding.observed
    return stopped * len(STRENGTH) + STRENGTH[finding.action]


def _evidence(conversation: str, finding: Finding) -> Iterable[tuple[str, str]]:
    """Each cited id, with its conversation. That is empty if release 0.2.0 did not record it."""
    places = finding.conversations or [conversation] * len(finding.evidence)
    return zip(finding.evidence, places, strict=False)


def _record_of(row: Row) -> DecisionRecord:
    return DecisionRecord.model_validate_json(row.data)
