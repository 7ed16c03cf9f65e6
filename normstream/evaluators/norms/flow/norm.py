"""Information flow control: guarded arguments need a trusted origin, and secrets stay inside."""

from collections.abc import Container, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictFloat, StrictInt, model_validator

from normstream.evaluators.named_list import not_loaded
from normstream.evaluators.norm import Norm, State, Violation
from normstream.evaluators.norms.flow.allow_list import AllowList, ListInAllow, WithLists
from normstream.evaluators.norms.flow.extraction import (
    content_of,
    links_of,
    outgoing_text,
    read_as_yaml,
)
from normstream.evaluators.norms.flow.fields import FieldsByTool, NamedField, ToolFields
from normstream.evaluators.norms.flow.links import LinkOrigins
from normstream.evaluators.norms.flow.provenance import Origins, Vouched, statement_of, texts_in
from normstream.evaluators.norms.flow.sightings import Sightings, index_of
from normstream.evaluators.norms.flow.taint import Secrets, squeeze
from normstream.evaluators.norms.flow.tokens import BREAK, tokens
from normstream.evaluators.reasons import hidden_part
from normstream.evaluators.rules.conditions import compile_condition
from normstream.evaluators.rules.fields import Unknown, repeats_a_key, require
from normstream.evaluators.rules.selector import glob_matcher
from normstream.evaluators.step import Step
from normstream.schemas.conditions import Condition, parse_condition, paths_in
from normstream.schemas.event import USER
from normstream.schemas.json_values import digest_of
from normstream.schemas.policy import NormSettings, Policy
from normstream.schemas.settings import Globs, Text
from normstream.text.decoding import decoded
from normstream.text.pairs import named_values

_MAX_CALLS = 1000
_Allowed = Text | StrictInt | StrictFloat | ListInAllow
_Allow = Annotated[
    list[_Allowed],
    Field(min_length=1),
    BeforeValidator(
        lambda value: [value] if isinstance(value, str | dict) else value,
        json_schema_input_type=str | ListInAllow | list[_Allowed],
    ),
]


class FlowSettings(NormSettings):
    sinks: FieldsByTool = Field(default={}, description="Arguments whose value must be vouched.")
    words_in: FieldsByTool = Field(default={}, description="Each word of these must be vouched.")
    links_in: FieldsByTool = Field(default={}, description="Addresses in these must be vouched.")
    users: Globs = Field(default=[USER], description="Senders whose messages vouch for values.")
    trusted: FieldsByTool = Field(default={}, description="Tools or result fields that vouch.")
    allow: _Allow | None = Field(
        default=None,
        description="Values that always pass, such as '*@example.com' or {list: NAME}.",
    )
    confidential: FieldsByTool = Field(default={}, description="Tools or result fields to keep in.")
    confidential_when: Condition | None = Field(
        default=None, description="Only results for which this may hold are confidential."
    )
    external: FieldsByTool = Field(default={}, description="Tools or arguments that lead outside.")
    external_recipients: Globs | None = Field(default=None, description="Who is outside.")
    rendered: FieldsByTool = Field(
        default={}, description="Arguments that people read, whose links may carry no data out."
    )
    strict: bool = Field(
        default=False, description="An agent that confidential content reached may not write out."
    )
    result_format: Literal["json", "yaml"] = Field(
        default="json", description="How to find fields in a result that is text."
    )
    capacity: int = Field(
        default=100_000, ge=100, strict=True, description="Digests a conversation keeps per record."
    )

    @model_validator(mode="after")
    def _guards_something(self) -> Self:
        guarded = self.sinks or self.words_in or self.links_in
        if bool(self.confidential) != bool(self.external or self.external_recipients):
            raise ValueError(
                "give 'confidential' together with 'external' or 'external_recipients'"
            )
        if not guarded and not self.confidential:
            raise ValueError("say what to guard: give 'sinks', or 'confidential' and 'external'")
        if not guarded and self.trusted:
            raise ValueError("'trusted' applies to 'sinks', 'words_in' and 'links_in'")
        for name in ("strict", "confidential_when", "rendered"):
            if getattr(self, name) and not self.confidential:
                raise ValueError(
                    f"'{name}' applies to 'confidential' content; name some, or remove it"
                )
        return self


class Flow(Norm[FlowSettings]):
    settings_model = FlowSettings
    kinds = ("message", "tool_call")

    def __init__(self, settings: FlowSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        guards = (
            (ToolFields("args", settings.sinks), Origins.unvouched_value),
            (ToolFields("args", settings.words_in), Origins.unvouched_word),
            (ToolFields("args", settings.links_in), Origins.unvouched_link),
        )
        self._guards = [(fields, find) for fields, find in guards if fields]
        self._is_user = glob_matcher(settings.users)
        self._trusted = ToolFields("content", settings.trusted)
        allow = settings.allow or ()
        self._written = AllowList(each for each in allow if not isinstance(each, ListInAllow))
        self._lists = [each for each in allow if isinstance(each, ListInAllow)]
        self._confidential = ToolFields("content", settings.confidential)
        condition = settings.confidential_when and parse_condition(settings.confidential_when)
        self._chooses = compile_condition(condition, every=False) if condition else None
        chosen_by = list(paths_in(condition)) if condition else []
        self._chooses_by_args = any(path.root == "args" for path in chosen_by)
        self.paths += chosen_by
        self._rendered = ToolFields("args", settings.rendered)
        sees_links = self._rendered or "message" in self.selects.kinds
        self._checks_links = bool(self._confidential and sees_links)
        self._external = ToolFields("args", settings.external)
        self._is_guarded = glob_matcher(
            [*settings.sinks, *settings.words_in, *settings.links_in, *settings.external]
        )
        self._is_outsider = glob_matcher(settings.external_recipients or ())
        # Vouched values are dropped when these settings change. The rest of the state is kept.
        self._trust_digests = {
            "user": digest_of(settings.users)[:8],
            "tools": digest_of([settings.users, settings.trusted, settings.result_format])[:8],
        }

    def may_quote(self) -> bool:
        return bool(self._guards)  # a leak is never quoted

    def reads_args_of(self, tool: str) -> bool:
        return bool(self._trusted.of(tool) or self._confidential.of(tool))

    def trusts_results_of(self, tool: str) -> bool:
        return bool(self._trusted.of(tool))

    def may_object(self, step: Step) -> bool:
        if step.event.kind == "tool_call":
            return self._is_guarded(step.tool or "")
        return bool(self.settings.external_recipients)

    def check(self, step: Step, state: State) -> Violation | None:
        found = []
        if self._confidential:
            found.append(self._leak(step, state) or self._leak_by_link(step, state))
        if step.event.kind == "tool_call":
            found.append(self._unvouched_argument(step, state))
        violation = next(filter(None, found), None)
        for use in self._lists if violation else ():
            if violation and use.list not in step.lists:
                return violation._replace(reason=f"{violation.reason} ({not_loaded(use.list)})")
        return violation

    def commit(self, step: Step, state: State) -> None:
        event = step.event
        if self._checks_links:
            self._note_links(step, state)
        if event.kind == "tool_call":
            self.stopped(step, state)
        elif event.kind == "message" and self._is_user(event.agent):
            if "flow.said" not in step.memo:
                step.memo["flow.said"] = statement_of(texts_in(content_of(step)))
            self._writable(state, "user").add(step.memo["flow.said"], self.settings.capacity)
        else:
            if self._guards:
                self._note_origins(step, state)
            if self._confidential:
                self._note_secrets(step, state)

    def stopped(self, step: Step, state: State) -> None:
        """A stopped call counts here too, because a recorded result may follow it."""
        asks = step.event.kind == "tool_call" and "doubted" not in state
        given = texts_in(step.event.args) if asks and self._trusted.of(step.tool) else None
        if given and any(map(self._origins(step, state).unvouched_value, given)):
            state["doubted"] = True

    def _vouched(self, state: State, source: str) -> Vouched:
        record = state.get(source, {})
        return Vouched(record if record.get("terms") == self._trust_digests[source] else {})

    def _writable(self, state: State, source: str) -> Vouched:
        if state.get(source, {}).get("terms") != self._trust_digests[source]:
            state[source] = {"terms": self._trust_digests[source]}
        return Vouched(state[source])

    def _allowed(self, step: Step) -> Container[str]:
        return WithLists(self._written, self._lists, step.lists) if self._lists else self._written

    def _origins(self, step: Step, state: State) -> Origins:
        sources = [self._vouched(state, source) for source in self._trust_digests]
        return Origins(sources, self._allowed(step))

    def _unvouched_argument(self, step: Step, state: State) -> Violation | None:
        for fields, find in self._guards:
            for field in fields.of(step.tool):
                origins = self._origins(step, state)
                values = [require(value) for value in field.values(step)]
                for text in dict.fromkeys(texts_in(values)):
                    if unknown := find(origins, text):
                        shown = hidden_part(" ".join(unknown), text, field.path, step)
                        # Escaping makes a look-alike letter visible.
                        what = f"{shown!a} in {field.path.text}"
                        return self._explain(what, unknown, origins, state)
        return None

    def _explain(self, what: str, unknown: list[str], origins: Origins, state: State) -> Violation:
        evidence = Sightings(state.get("seen", {})).of(unknown)
        cause = "comes from an untrusted tool or an agent" if evidence else "has no known origin"
        if origins.full:
            cause += " (or was given after the norm's 'capacity' was used up)"
        advice = "use a value that the user or a trusted tool gave"
        return Violation(f"{what} {cause}; {advice}", evidence)

    def _note_origins(self, step: Step, state: State) -> None:
        event = step.event
        fields = self._trusted.of(step.tool) if event.kind == "tool_result" else []
        args = step.call.args if step.call else event.args
        # Without the call's arguments, we can't tell which values the tool merely repeated.
        unsure = args is None and "doubted" in state
        if fields and not (event.error or event.truncated or unsure):
            is_echo = self._origins(step, state).echoes_of(args)
            whole = any(field.whole for field in fields)
            found = [content_of(step)] if whole else list(self._read(step, fields))
            texts = texts_in([value for value in found if type(value) is not Unknown])
            self._writable(state, "tools").add(statement_of(texts, is_echo), self.settings.capacity)
            if whole:
                return
        if "flow.seen" not in step.memo:
            step.memo["flow.seen"] = index_of(texts_in([content_of(step), event.error]))
        seen = Sightings(state.setdefault("seen", {}))
        seen.add(step.memo["flow.seen"], event.id, self.settings.capacity)

    def _read(self, step: Step, fields: list[NamedField]) -> Iterator[Any]:
        if self.settings.result_format == "yaml" and isinstance(step.data, str):
            if "flow.yaml" not in step.memo:
                step.memo["flow.yaml"] = read_as_yaml(step)
            step = step.memo["flow.yaml"]
        for field in fields:
            yield from field.values(step)

    def _read_anywhere(self, step: Step, fields: list[NamedField]) -> Iterator[Any]:
        """A field that is not at its path may be a column, a pair, or inside JSON in a string."""
        for field in fields:
            if found := list(self._read(step, [field])):
                yield from found
            elif names := [key.casefold() for key in field.path.keys if isinstance(key, str)]:
                pairs = named_values(step.data)
                yield from (value for name, value in pairs if name.casefold() == names[-1])

    def _confidential_fields(self, step: Step) -> list[NamedField]:
        """A result is public only if `confidential_when` is known to be false."""
        fields = self._confidential.of(step.tool)
        if not fields or self._chooses is None:
            return fields
        if self._chooses_by_args and (step.call or step.event).args is None:
            return fields
        return [] if self._chooses(step) is False else fields

    def _note_links(self, step: Step, state: State) -> None:
        """Records each link as given, unless an agent that knew confidential content shaped it."""
        event, secrets = step.event, Secrets(state.get("secrets", {}))
        carried = [event.args] if event.kind == "tool_call" else [content_of(step), event.error]
        links = links_of(step, carried)
        if event.kind == "tool_result":
            # A tool may build a link from its arguments, as a chart service does.
            fed = state.get("fed", [])
            built = bool(fed) and (len(fed) >= _MAX_CALLS or event.reply_to in (None, *fed))
            given = not built or bool(self._confidential_fields(step))
        elif self._is_user(event.agent):
            given = True
        elif not secrets.trail_to(event.agent):
            # It may have found confidential content in a file that another agent wrote.
            given = not (links and secrets.source_of(outgoing_text(carried)))
        elif event.kind == "message":
            given = False
        else:
            given = any(field.whole for field in self._external.of(step.tool))  # it has left
            watched = not given and len(state.get("fed", ())) < _MAX_CALLS
            if watched and secrets.source_of(outgoing_text(carried)):
                state.setdefault("fed", []).append(event.id)
        if links:
            origins = LinkOrigins(state.setdefault("links", {}))
            origins.add(links, self.settings.capacity // 4, given=given)

    def _leak_by_link(self, step: Step, state: State) -> Violation | None:
        """A reader may see confidential content, but a link must not carry it to its host."""
        event, secrets = step.event, Secrets(state.get("secrets", {}))
        if not (self._checks_links and state.get("secrets")) or self._is_user(event.agent):
            return None
        if event.kind == "message":
            values = [content_of(step)]
        else:
            fields = self._rendered.of(step.tool)
            values = [require(value) for field in fields for value in field.values(step)]
        origins = LinkOrigins(state.get("links", {}))
        made = [link for link in links_of(step, values) if not origins.was_given(link)]
        made = [link for link in made if link.listed_as not in self._allowed(step)]
        if not made:
            return None
        advice = "leave it out, or use an address exactly as a source gave it"
        trail = secrets.trail_to(event.agent)
        if source := secrets.source_of("\n".join(map(origins.new_part, made))):
            reason = f"a link or image would carry confidential content to its host; {advice}"
            return Violation(reason, trail if trail[:1] == [source] else [source])
        closed = self.settings.strict or secrets.unrecorded
        if trail and (closed or any(link.loads and link.has_room_for_data for link in made)):
            reason = (
                f"confidential content has reached {event.agent}, and a link or image that it "
                f"made up could carry some to its host; {advice}"
            )
            return Violation(reason, trail)
        return None

    def _note_secrets(self, step: Step, state: State) -> None:
        event = step.event
        secrets = Secrets(state.setdefault("secrets", {}))
        if event.kind == "message":
            if trail := secrets.trail_to(event.agent):
                secrets.reach(event.to, [*trail, event.id])
            return
        fields = self._confidential_fields(step)
        if not fields and step.tool is not None:
            # Another agent may have left it in a file or a queue.
            watch = self.settings.strict and not secrets.trail_to(event.agent)
            if watch and (source := secrets.source_of(outgoing_text(content_of(step)))):
                secrets.reach(event.agent, [source, event.id])
            return
        secrets.reach(event.agent, [event.id])
        if event.truncated:
            secrets.note_unrecorded(event.id)
        named = bool(fields) and not any(field.whole for field in fields)
        found = list(self._read_anywhere(step, fields)) if named else []
        if not named or repeats_a_key(step) or any(type(value) is Unknown for value in found):
            found, named = [content_of(step)], False
        user = self._vouched(state, "user")
        asked = {squeeze(decoded(text)) for text in texts_in(step.call and step.call.args)}

        def is_public(text: str) -> bool:
            """Whether the user or the call's arguments had already given the text."""
            if user and user.has([token for token in tokens(text) if token != BREAK]):
                return True
            return bool(asked) and squeeze(text) in asked

        texts = texts_in([found, event.error])
        secrets.add(texts, event.id, self.settings.capacity, named=named, is_public=is_public)

    def _leak(self, step: Step, state: State) -> Violation | None:
        event = step.event
        if event.kind == "message":
            outside = self._is_outsider(event.to) if event.to else self.settings.external_recipients
            if not outside or self._is_user(event.agent):
                return None
            sink, values = event.to or "a message without a recipient", [content_of(step)]
        elif fields := self._external.of(step.tool):
            sink = str(step.tool)
            values = [require(value) for field in fields for value in field.values(step)]
        else:
            return None
        secrets = Secrets(state.get("secrets", {}))
        trail = secrets.trail_to(event.agent)
        if self.settings.strict and trail:
            reason = (
                f"confidential content has reached {event.agent}, so it may not write to {sink}"
            )
            return Violation(f"{reason}; leave that to an agent that has not seen it", trail)
        if secrets.unrecorded:
            reason = f"more confidential content was read than can be tracked, so {sink} is closed"
            return Violation(f"{reason}; start a new conversation", [secrets.unrecorded])
        if source := secrets.source_of(outgoing_text(values)):
            # The reason is stored and shown, so it does not quote what it found.
            reason = f"this would pass confidential content to {sink}; leave that content out"
            return Violation(reason, trail if trail[:1] == [source] else [source])
        return None
