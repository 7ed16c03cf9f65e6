"""Pattern matching: finds secrets, personal data and your own regular expressions in events."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from normstream.evaluators.common.content_norm import ContentNorm, ContentSettings
from normstream.evaluators.norm import FixedViolation, State, Violation
from normstream.evaluators.reasons import quotable
from normstream.evaluators.step import Step
from normstream.schemas.decision import MASKABLE_FIELDS, Action
from normstream.schemas.event import as_text
from normstream.schemas.paths import EACH, parse_path
from normstream.schemas.policy import Policy
from normstream.schemas.regex import Regex, compile_regex
from normstream.schemas.settings import OneOrMore
from normstream.text.decoding import parse_container, texts
from normstream.text.sensitive.expressions import ExpressionScanner
from normstream.text.sensitive.scanner import KINDS, SETS, kinds_in, name_of_kind, redact
from normstream.text.words import unmask

if TYPE_CHECKING:
    SetName = str
else:
    SetName = Literal[(*SETS, *KINDS)]

# Addresses, phone numbers and IBANs are the daily work of many agents, so they are opt-in.
_DEFAULT_SETS = ("secrets", "ssn", "card")
_SQL_WRITE = compile_regex(r"(?i)\b(delete\s+from|update\s+\S+\s+set)\s")
_UNQUOTED_MARKER = compile_regex(r"(?i)([=<>]|\b(in|like)\b)[\s(]*\[[a-z_]+\]")


class PatternSettings(ContentSettings):
    sets: OneOrMore[SetName] | None = Field(
        default=None,
        description="Built-in sets or single kinds. With no regex either: secrets, ssn and card.",
    )
    must_not_match: OneOrMore[Regex] | None = Field(
        default=None, description="RE2 expressions, none of which may be found."
    )
    must_match: OneOrMore[Regex] | None = Field(
        default=None, description="RE2 expressions, each of which must be found."
    )
    ignore: OneOrMore[Regex] | None = Field(
        default=None,
        description="A find of a built-in set passes if one of these matches it all.",
    )
    then: Action | None = None

    @model_validator(mode="after")
    def _can_mask(self) -> Self:
        if self.then != "mask":
            return self
        if self.must_match and not (self.sets or self.must_not_match):
            raise ValueError("'must_match' finds nothing to mask; add 'sets' or 'must_not_match'")
        root = self.field and parse_path(self.field).root
        if root and root not in MASKABLE_FIELDS:
            raise ValueError(f"'{self.field}' can't be masked; only args, content and error can")
        if root == "args" and "tool_result" in (self.kind or ()):
            raise ValueError(f"'{self.field}' can't be masked once the call has a result")
        return self


class Pattern(ContentNorm[PatternSettings]):
    settings_model = PatternSettings

    def __init__(self, settings: PatternSettings, policy: Policy) -> None:
        forbids = settings.sets or settings.must_not_match
        super().__init__(settings, policy, demands_form=bool(settings.must_match and not forbids))
        self._sets = tuple(settings.sets or ())
        if not (forbids or settings.must_match):
            self._sets = _DEFAULT_SETS
        if settings.ignore and not self._sets:
            raise ValueError("'ignore' applies to built-in sets, and there are no 'sets'")
        self._forbidden, self._required, self._ignored = (
            [compile_regex(regex) for regex in regexes or ()]
            for regexes in (settings.must_not_match, settings.must_match, settings.ignore)
        )
        masks = self.action == "mask"
        self._expressions = ExpressionScanner(self._forbidden) if masks else None
        # `must_match` applies to messages only, unless the settings choose other events.
        self._requires_of_all = bool(
            settings.kind or settings.field or len(self.selects.kinds) == 1
        )

    def may_quote(self) -> bool:
        return False

    def check(self, step: Step, state: State) -> Violation | None:
        event = step.event
        values = self.values(step)
        everything = values
        if self.settings.field is None:
            beside = event.content if event.kind == "tool_call" else event.args
            everything = [*values, *filter(None, (beside, event.error))]
        problem = self._sensitive(everything) or self._forbidden_match(everything)
        if problem is None:
            self.require_whole(step)
            if (self._requires_of_all or event.kind == "message") and self.owes_form(step):
                problem = self._missing_match(values)
        return FixedViolation(f"{self.subject(step)} {problem}", [event.id]) if problem else None

    def mask(self, step: Step) -> dict[str, Any]:
        path, changed = self._path, {}
        keys = path.keys if path else ()
        fields = {n: getattr(step.event, n) for n in ((path.root,) if path else MASKABLE_FIELDS)}
        # The sets go first, since a marker in the middle of a key would hide the rest from them.
        # They read the fields together, since one may repeat a secret that another names.
        partly = _change_at(fields, (path.root, *keys) if path else (), self._without_sets)
        for name, value in fields.items():
            if (masked := _change_at(partly[name], keys, self._without_matches)) is value:
                continue
            # What is left unmasked is found again, and so the call is blocked.
            if step.event.kind != "tool_call" or _sql_columns(masked) <= _sql_columns(value):
                changed[name] = masked
        return changed

    def _without_sets(self, value: Any) -> Any:
        return redact(value, self._marker, self._sets, sure=True) if self._sets else value

    def _without_matches(self, value: Any) -> Any:
        if self._forbidden and self._expressions is not None:
            return self._expressions.redact(value, name_of_kind)
        return value

    def _marker(self, kind: str, text: str) -> str | None:
        return None if self._is_ignored(text) else name_of_kind(kind, text)

    def _is_ignored(self, text: str) -> bool:
        return any(regex.fullmatch(text) for regex in self._ignored)

    def _sensitive(self, values: list[Any]) -> str | None:
        if not self._sets:
            return None
        kinds = dict.fromkeys(
            KINDS[kind]
            for value in values
            for kind, text in kinds_in(value, self._sets, sure=True)
            if not self._is_ignored(text)
        )
        remedy = "masked" if self.action == "mask" else "left out"
        return f"holds {' and '.join(kinds)}, which must be {remedy}" if kinds else None

    def _forbidden_match(self, values: list[Any]) -> str | None:
        if not self._forbidden:
            return None
        read = dict.fromkeys([*map(as_text, values), *texts(values)])
        read |= dict.fromkeys(map(unmask, read))
        encoded = [text.encode() for text in read]  # RE2 then has no offsets to convert
        for number, regex in enumerate(self._forbidden, 1):
            if any(map(regex.search, encoded)):
                # The expression is not quoted, because it may contain the secret itself.
                remedy = ", which must be masked" if self._expressions else "; leave that text out"
                return f"matches forbidden pattern {number} of '{self.name}'{remedy}"
        return None

    def _missing_match(self, values: list[Any]) -> str | None:
        for regex in self._required:
            if not all(regex.search(as_text(value).encode()) for value in values):
                return f"must match /{quotable(regex.pattern, 80)}/"
        return None


def _sql_columns(value: Any) -> int:
    """Counts what looks like a marker in SQL that writes, where a database may read it as a column.

    In SQLite and SQL Server, `DELETE FROM users WHERE phone = [phone]` deletes every row.
    """
    writes = filter(_SQL_WRITE.search, texts([value]))
    return sum(len(_UNQUOTED_MARKER.findall(text)) for text in writes)


def _change_at(value: Any, keys: tuple[str | int | None, ...], change: Callable[[Any], Any]) -> Any:
    """A copy with `change` made to what the keys lead to; the value itself if nothing changes."""
    if not keys:
        return change(value)
    if isinstance(value, str) and (data := parse_container(value)):
        changed = _change_at(data, keys, change)
        return value if changed is data else as_text(changed)
    key = keys[0]
    places: list[Any] = []
    if isinstance(value, dict) and key in value:
        places = [key]
    elif isinstance(value, list) and key is EACH:
        places = list(range(len(value)))
    elif isinstance(value, list) and isinstance(key, int) and -len(value) <= key < len(value):
        places = [key]
    result = value
    for place in places:
        if (item := _change_at(value[place], keys[1:], change)) is not value[place]:
            result = value.copy() if result is value else result
            result[place] = item
    return result
