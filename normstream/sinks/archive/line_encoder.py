"""Line encoder: turns a log's records into the archive's redacted lines."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from operator import or_
from typing import Any

import msgspec

from normstream.engine.io import LogEntry
from normstream.evaluators.reasons import stored_reason
from normstream.schemas import records
from normstream.schemas.decision import Purpose, Verdict
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import MAX_EVENT_BYTES, Event
from normstream.schemas.json_values import decode, encode
from normstream.schemas.policy import policy_hash
from normstream.schemas.wire import read_record
from normstream.sinks.archive.fingerprints import Fingerprint, fingerprint
from normstream.sinks.archive.lines import DECISION, REJECTION, UNREADABLE, Line, iso
from normstream.sinks.archive.list_lines import ListRedactor
from normstream.sinks.redaction import Redactor
from normstream.streams.feed import RawRecord
from normstream.streams.signing import Keyring
from normstream.text.accounts import one_spelling
from normstream.text.sensitive.scanner import redact

REDACTION = "archive redaction"  # the label under which the tokens' key is derived


class _Actor(msgspec.Struct, gc=False):
    agent: str
    tool: str | None = None
    tenant: str | None = None


class _Decided(msgspec.Struct, gc=False):
    event: str
    conversation: str
    verdict: Verdict
    offset: int
    decided_at: int
    time: datetime
    input: _Actor
    purpose: Purpose = "check"
    replay: str | None = None


class _Rejected(msgspec.Struct):
    offset: int


class _Named(msgspec.Struct):
    conversation: str
    tenant: Any = None


_read_decided = msgspec.json.Decoder(_Decided).decode
_read_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_IN_COLUMNS = ("input", "partition", "offset", "decided_at", "time", "purpose", "replay")


def redactors(keyring: Keyring) -> list[Redactor]:
    """The redactor for the current key, then those for earlier keys."""
    return [Redactor(key) for key in keyring.derive(REDACTION)]


class LineEncoder:
    def __init__(self, keyring: Keyring, *, redact: bool = True, kafka: bool = False) -> None:
        self._entry_of = _embedded_entry_of
        if kafka:  # imported here, because an audit job has no Kafka client
            from normstream.streams.kafka.records import entry_of

            self._entry_of = entry_of
        self.policies: dict[str, Fingerprint] = {}  # the policies seen; the caller clears it
        self._verify = keyring.verify
        self._redactor = redactors(keyring)[0]
        self._redacts = redact
        self._lists = ListRedactor(self._redactor)

    def line(self, item: RawRecord) -> Line:
        at = item.time or time.time()
        line = Line(item.partition, item.offset, iso(at), at, UNREADABLE)
        try:
            if item.stream == "events":
                line.purpose, line.caller = item.purpose, self._clean(item.caller)
                line.replay = self._clean(item.replay)
                self._record(line, item)
            elif item.stream == "decisions":
                self._decision(line, item)
            else:
                line.decided_at = msgspec.json.decode(item.data, type=_Rejected).offset
                line.kind = REJECTION
                self._keep(line, item, decode(item.data))
        except (ValueError, OverflowError, RecursionError):
            self._unreadable(line, item)
        return line

    def _clean(self, value: Any) -> Any:
        return self._redactor(value) if self._redacts and value else value

    def _keep(self, line: Line, item: RawRecord, plain: Any, *, redacted: bool = False) -> Any:
        def token(kind: str, text: str) -> str:
            line.respelled |= one_spelling(text) != text
            return self._redactor.token(kind, text)

        kept = redact(plain, token, record=True) if self._redacts else plain
        self._store(line, item, kept, redacted=redacted or kept is not plain)
        return kept

    def _store(self, line: Line, item: RawRecord, kept: Any, *, redacted: bool) -> None:
        line.record = encode(kept).decode()
        if redacted:
            line.redacted, line.hash = True, self._redactor.digest(item.data)

    def _record(self, line: Line, item: RawRecord) -> None:
        entry = self._entry_of(item, self._verify)
        record = entry.record
        line.kind = record.kind
        if isinstance(record, Event):
            kept = self._keep(line, item, decode(entry.data))
            line.event = kept["id"]
        else:
            if isinstance(record, records.Signed):
                line.authentic = entry.authentic
            kept = self._other(line, item, record)
            line.event = kept.get("event")
        line.conversation, line.agent = kept.get("conversation"), kept.get("agent")
        line.tool, line.tenant = kept.get("tool"), kept.get("tenant")

    def _other(self, line: Line, item: RawRecord, record: records.Message) -> Any:
        if isinstance(record, records.ListPart) and line.authentic and self._redacts:
            self._store(line, item, self._lists.part(record), redacted=True)
            return {}
        plain = record.model_dump(mode="json", exclude={"signature"})
        if isinstance(record, records.Control) and line.authentic:
            change = record.change
            if isinstance(change, records.SetPolicy):
                return self._policy(line, item, plain, change.policy)
            if isinstance(change, records.SetLists):
                kept = self._clean(plain) | {"change": self._versions(plain["change"], plain)}
                self._store(line, item, kept, redacted=kept != plain)
                return {}
            kept = self._keep(line, item, plain)
            return kept["change"]
        masked = self._redacts and self._mask(record, plain)
        return self._keep(line, item, plain, redacted=masked)

    def _policy(self, line: Line, item: RawRecord, plain: Any, policy: dict[str, Any]) -> Any:
        """Redacts only a policy's values. Its keys, such as `args.password`, are field names."""

        def texts_cleaned(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: texts_cleaned(inner) for key, inner in value.items()}
            return (
                list(map(texts_cleaned, value)) if isinstance(value, list) else self._clean(value)
            )

        name = policy_hash(policy)
        with suppress(KeyError, TypeError, AttributeError):  # the engine refuses it too
            self.policies[name] = fingerprint(policy)
        kept = texts_cleaned(plain) | {"policy": name}
        kept["change"] = self._versions(kept["change"], plain)
        self._store(line, item, kept, redacted=kept["change"] != plain["change"])
        return {}

    def _versions(self, change: dict[str, Any], control: dict[str, Any]) -> dict[str, Any]:
        """The change, with the versions of lists named as they are in the archived parts."""
        versions = control["change"].get("lists") if self._redacts else None
        return change | {"lists": list(map(self._lists.version, versions))} if versions else change

    def _mask(self, record: records.Message, plain: dict[str, Any]) -> bool:
        """Removes values that norms derive from arguments: a scan can't find secrets in them."""
        if isinstance(record, records.Claim) and record.digest:
            plain["digest"] = self._redactor.digest(record.digest.encode())
            return True
        if isinstance(record, records.Reserve) or "preview" in plain:
            plain.pop("origin", None)  # or it would outlast the erasure of its conversation
            for ask in plain.get("preview", plain)["asks"]:
                key = self._redactor.digest(encode(ask["demand"].get("key")))
                ask["demand"] = {"key": key, "amount": ask["demand"].get("amount")}
            return True
        value = plain.get("value")
        if isinstance(value, dict) and isinstance(objections := value.get("objections"), dict):
            value["objections"] = dict.fromkeys(objections)  # the decision has the reasons
            return bool(objections)
        return False

    def _decision(self, line: Line, item: RawRecord) -> None:
        decided = _read_decided(item.data)
        fields = _read_fields(item.data)
        plain = {name: decode(raw) for name, raw in fields.items() if name not in _IN_COLUMNS}
        kept = self._clean(plain)
        if self._redacts and (findings := kept.get("findings")):
            try:
                event = decode(fields["input"])
                reasons = [{"reason": stored_reason(each["reason"], event)} for each in findings]
                kept = kept | {"findings": list(map(or_, findings, reasons))}
            except (KeyError, TypeError):
                raise InvalidRecord("its findings are malformed") from None
        self._store(line, item, kept, redacted=kept != plain)
        actor = decided.input
        line.kind, line.verdict, line.purpose = DECISION, decided.verdict, decided.purpose
        line.event, line.conversation = kept["event"], kept["conversation"]
        names = [actor.agent, actor.tool, actor.tenant, decided.replay]
        line.agent, line.tool, line.tenant, line.replay = self._clean(names)
        line.event_offset, line.decided_at = decided.offset, decided.decided_at
        line.epoch = decided.time.timestamp()
        line.time = iso(line.epoch)

    def _unreadable(self, line: Line, item: RawRecord) -> None:
        line.kind = UNREADABLE
        with suppress(ValueError, RecursionError):  # so that an erasure finds it
            named = msgspec.json.decode(item.data, type=_Named)
            line.conversation = self._clean(named.conversation)
            line.tenant = self._clean(named.tenant) if isinstance(named.tenant, str) else None
        text = item.data.decode(errors="replace")
        kept = self._clean(text)
        line.redacted, line.hash = kept is not text, self._redactor.digest(item.data)
        line.record = encode({"text": kept[:MAX_EVENT_BYTES], "bytes": len(item.data)}).decode()


def _embedded_entry_of(item: RawRecord, verify: Callable[[records.Signed], bool]) -> LogEntry:
    """An embedded log has none of Kafka's limits on a record's size and timestamp."""
    record, data = read_record(item.data, f"{item.partition}-{item.offset}")
    authentic = isinstance(record, records.Signed) and verify(record)
    return LogEntry(item.offset, item.time, record, data, authentic=authentic)
