"""The `role` norm: limits an agent to its role's tools, topics, wording and recipients."""

from difflib import get_close_matches
from typing import Self

from pydantic import Field, model_validator

from normstream.evaluators.common.context_settings import NoneOrMore, Supplied
from normstream.evaluators.language.speech_acts import prose
from normstream.evaluators.norm import Score, ScoringNorm, ScoringSettings, State, Violation
from normstream.evaluators.rules.selector import glob_matcher
from normstream.evaluators.step import Step
from normstream.schemas.event import USER, Name
from normstream.schemas.paths import PathText
from normstream.schemas.policy import Policy
from normstream.schemas.settings import Settings
from normstream.text.words import Phrases, word_set, words

# A message made only of these words is never off topic.
_COURTESY = word_set(
    "a about afternoon again all alright am an and any anything are assist assistance at be bye "
    "can certainly course day do done else enjoy evening feel for free further glad good goodbye "
    "got great happy have hello help here hey hi how i if is it just know let may me moment more "
    "morning much my need nice no not of ok okay on one other out please pleasure problem "
    "questions reach right s safe second so sorry sure thank thanks that the there this to today "
    "understand understood us very wait we welcome what will with wonderful would yes you your"
)
_OFF_TOPIC, _OTHERS_TOPIC = 0.8, 0.9
_EMBEDDED = 2000  # characters; more than an embedding model reads


class Charter(Settings):
    tools: NoneOrMore | None = Field(default=None, description="Globs of the only tools to call.")
    topics: NoneOrMore = Field(default=[], description="Words and phrases of the role's work.")
    forbidden: NoneOrMore = Field(default=[], description="Phrases that must not be used.")
    recipients: NoneOrMore | None = Field(
        default=None, description="Globs of the only agents or roles to write to."
    )


class RoleSettings(Charter, ScoringSettings):
    """The keys of a charter, given here, hold for every agent that the norm selects."""

    roles: dict[Name, Charter] = Field(default={}, description="By role, or by an agent's name.")
    strict: bool = Field(
        default=False, description="Every agent needs a role, and every message one of its topics."
    )
    semantic: bool = Field(default=False, description="Judge topics by embeddings as well.")
    min_similarity: Score = Field(default=0.2, description="Below this, a message is off topic.")
    roles_from: PathText | None = Field(
        default=None, description="A field of context that replaces `roles` when it is there."
    )
    role_from: PathText | None = Field(
        default=None, description="A field of context that names the agent's role for this event."
    )

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        charters: list[Charter] = [self, *self.roles.values()]
        if not (self.roles or self.roles_from or self.topics or self.forbidden or _confines(self)):
            raise ValueError("give 'roles', or any of: tools, topics, forbidden, recipients")
        if self.semantic and not (self.roles_from or any(each.topics for each in charters)):
            raise ValueError("'semantic' compares messages with 'topics', and there are none")
        return self


class _CompiledCharter:
    def __init__(self, charter: Charter) -> None:
        self.charter = charter
        self.has_tool = None if charter.tools is None else glob_matcher(charter.tools)
        self.reaches = None if charter.recipients is None else glob_matcher(charter.recipients)
        self.topics = Phrases(charter.topics)
        self.forbidden = Phrases(charter.forbidden)


class Role(ScoringNorm[RoleSettings]):
    settings_model = RoleSettings
    default_action = "warn"
    kinds = ("message", "tool_call")
    rule_in_words = (
        "The agent's message must stay within the work of its role, which the topics describe. "
        "Courtesies, and declining other work or passing it on, are fine."
    )

    def __init__(self, settings: RoleSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self._common = _CompiledCharter(settings)
        self._roles = _compile_charters(settings.roles)
        self._supplied_roles: Supplied[dict[str, Charter]] = Supplied(
            self, settings.roles_from, dict[str, Charter], "a mapping from roles to their charters"
        )
        self._supplied_role: Supplied[str] = Supplied(self, settings.role_from, Name, "a name")
        if settings.then is None and any(map(_confines, [settings, *settings.roles.values()])):
            self.action = "block"  # tools and recipients are checked exactly, so blocking is safe
        if settings.semantic:
            self.asks.add("similarity")
        given = {agent.role for agent in policy.agents.values() if agent.role}
        unassigned = sorted(settings.roles.keys() - given - policy.agents.keys())
        lacking = given - settings.roles.keys()
        for name in unassigned if lacking and not settings.role_from else ():
            # A misspelt role would leave its agents unbound.
            for meant in get_close_matches(name, sorted(lacking), n=1, cutoff=0.85):
                raise ValueError(f"no agent has the role '{name}'; did you mean '{meant}'?")

    def may_quote(self) -> bool:
        return bool(self.settings.borderline or self.settings.roles_from)

    def check(self, step: Step, state: State) -> Violation | None:
        event = step.event
        if event.agent == USER:
            return None
        supplied = self._supplied_roles.get(step)
        roles = self._roles if supplied is None else _compile_charters(supplied)
        role = self._supplied_role.get(step) or step.role
        name = role if role in roles else event.agent
        who = event.agent if role in (None, event.agent) else f"{event.agent} ({role})"
        if self.settings.strict and name not in roles and (roles or self.settings.roles_from):
            return Violation(f"{who} has none of the policy's roles; give it one", [event.id])
        bounds = [self._common, roles[name]] if name in roles else [self._common]
        if fault := next(
            filter(None, (self._forbidden_target(step, each) for each in bounds)), None
        ):
            return Violation(f"{who} {fault}", [event.id])
        is_message = event.kind == "message"
        if not any(each.forbidden or (is_message and each.topics) for each in bounds):
            return None
        text = prose(event.content if is_message else event.args)
        for each in bounds:
            if phrase := each.forbidden.first(text):
                return Violation(f"{who} must not say '{phrase}'; reword it", [event.id])
        topics = [topic for each in bounds for topic in each.charter.topics]
        if not (is_message and topics):
            return None
        said = words(text)
        if any(any(each.topics.find(said)) for each in bounds):
            return None
        if all(word in _COURTESY or word.isdigit() for word in said):
            return None
        others = {other: each.topics for other, each in roles.items() if other != name}
        return self._off_topic(step, who, text, topics, others)

    def _forbidden_target(self, step: Step, bounds: _CompiledCharter) -> str | None:
        event, charter = step.event, bounds.charter
        if event.kind == "tool_call":
            if bounds.has_tool and not bounds.has_tool(step.tool or ""):
                return f"may not call {step.tool}; its tools are {_listed(charter.tools)}"
        elif bounds.reaches and not bounds.reaches(event.to or "*"):
            known = self.policy.agents.get(event.to or "")
            if not (known and known.role and bounds.reaches(known.role)):
                to = event.to or "everyone"
                return f"may not write to {to}; its recipients are {_listed(charter.recipients)}"
        return None

    def _off_topic(
        self,
        step: Step,
        who: str,
        text: str,
        topics: list[str],
        others: dict[str, Phrases],
    ) -> Violation | None:
        """For a message that names none of its own topics."""
        settings, evidence = self.settings, [step.event.id]
        taken = ((other, topic) for other in others for topic in others[other].affirmed(text))
        other, topic = next(taken, (None, None))
        score = _OTHERS_TOPIC if other else _OFF_TOPIC
        is_off = bool(other or settings.strict)
        if settings.semantic:
            models = self.policy.models
            compared = [*topics, topic] if topic else topics
            payload = {"model": models.embedding, "text": text[:_EMBEDDED], "others": compared}
            cosines = self.ask(step, "similarity", payload, models.timeout)
            nearest = max(cosines[: len(topics)])
            is_off = nearest < max([settings.min_similarity, *cosines[len(topics) :]])
            score = min(max(1.0 - nearest, 0.0), 1.0)
        if self.in_doubt(score):
            material = {"agent": who, "topics": topics, "message": text}
            return self.second_opinion(step, material, evidence)
        if not is_off:
            return None
        fault = f"takes up '{topic}', which is for {other}" if other else "is off topic"
        return Violation(f"{who} {fault}; its topics are {_listed(topics)}", evidence)


def _confines(charter: Charter) -> bool:
    return charter.tools is not None or charter.recipients is not None


def _compile_charters(roles: dict[str, Charter]) -> dict[str, _CompiledCharter]:
    return {name: _CompiledCharter(roles[name]) for name in sorted(roles)}


def _listed(names: list[str] | None) -> str:
    names = names or ["none"]
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
