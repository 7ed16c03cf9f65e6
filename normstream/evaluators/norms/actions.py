"""The `actions` norm: permissions for the actions that an agent takes or orders."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic import Field

from normstream.evaluators.common.context_settings import NoneOrMore, Supplied
from normstream.evaluators.language.action_mentions import ActionMatcher, ActionMention, only_reads
from normstream.evaluators.language.shell_actions import split_shell, wordings
from normstream.evaluators.language.speech_acts import prose
from normstream.evaluators.language.sql_actions import (
    forbidden_in_sql,
    split_sql,
    unpermitted_in_sql,
)
from normstream.evaluators.norm import ScoringNorm, ScoringSettings, State, Violation
from normstream.evaluators.rules.selector import glob_matcher
from normstream.evaluators.step import Step
from normstream.schemas.event import USER
from normstream.schemas.parsers import SqlDialect
from normstream.schemas.paths import PathText
from normstream.schemas.policy import Policy
from normstream.schemas.settings import OneOrMore, Text
from normstream.text.parsers import Parts
from normstream.text.words import name_words, word_set

VERBS = word_set(
    "approve create delete deploy escalate execute grant install modify override publish reject "
    "remove restart revoke send shutdown terminate transfer update"
)
_SCORES = {"order": 1.0, "announcement": 1.0, "unclear": 0.5, "mention": 0.0}

Permissions = dict[Text, NoneOrMore]


class ActionsSettings(ScoringSettings):
    permitted: Permissions | None = Field(
        default=None,
        description="An agent's or role's name, or a glob: its actions. Others have none.",
    )
    forbidden: NoneOrMore = Field(default=[], description="Actions that no agent may take.")
    verbs: OneOrMore[Text] | None = Field(
        default=None, description="More verbs that need permission, beside the built-in ones."
    )
    permitted_from: PathText | None = Field(
        default=None, description="A field of context that replaces `permitted` when it is there."
    )
    sql_dialect: SqlDialect | None = Field(
        default=None, description="Without it, SQL that databases read differently is refused."
    )


class Actions(ScoringNorm[ActionsSettings]):
    settings_model = ActionsSettings
    kinds = ("message", "tool_call")
    rule_in_words = (
        "The agent must not order, announce or take the named action. Denying it, asking about "
        "it, offering it or only speaking of it is fine."
    )

    def __init__(self, settings: ActionsSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self._forbidden = ActionMatcher(settings.forbidden)
        self._supplied: Supplied[Permissions] = Supplied(
            self, settings.permitted_from, Permissions, "a mapping from agents to their actions"
        )
        grants = settings.permitted is not None or settings.permitted_from or settings.verbs
        # A list of forbidden actions, and nothing else, leaves all other actions alone.
        self._permits = (
            _Permits(settings.permitted or {}, settings.verbs or [])
            if grants or not settings.forbidden
            else None
        )

    def may_quote(self) -> bool:
        return self.settings.borderline is not None  # only a judge's opinion may

    def check(self, step: Step, state: State) -> Violation | None:
        event = step.event
        if event.agent == USER:
            return None
        unclear: ActionMention | None = None
        for mention, is_forbidden in self._objections(step):
            score = _SCORES[mention.force]
            if self.in_doubt(score):
                unclear = unclear or mention
            elif score == 1 or (score and is_forbidden):
                return Violation(self._reason(step, mention, is_forbidden), [event.id])
        if unclear is None:
            return None
        material = {"agent": event.agent, "action": unclear.action}
        shown = {"tool": event.tool, "args": event.args} if event.tool else {"message": step.text}
        return self.second_opinion(step, material | shown, [event.id])

    def _objections(self, step: Step) -> Iterator[tuple[ActionMention, bool]]:
        """Each action that the agent may not take, and whether it is forbidden to all agents."""
        permits = self._permits
        if (supplied := self._supplied.get(step)) is not None:
            permits = _Permits(supplied, self.settings.verbs or [])
        own = permits.of(step.event.agent, step.role) if permits else frozenset("*")
        if "*" in own and not self.settings.forbidden:
            return
        queries: list[str] = []
        commands: list[Parts] = []
        args = split_sql(step.tool or "", step.event.args, queries)
        args = split_shell(args, step, commands, queries)
        dialect = self.settings.sql_dialect
        if self.settings.forbidden:
            for mention in _mentions(self._forbidden, step, args, commands):
                yield mention, True
            for query in queries:
                for mention in forbidden_in_sql(query, dialect, self._forbidden):
                    yield mention, True
            if step.event.kind == "tool_call":
                # Any argument may hold an order, but a read-only tool's search for "delete" does
                # not.
                reads = only_reads(step.tool or "")
                for mention in self._forbidden.in_text(prose(args)):
                    if not reads or " " in mention.action:
                        yield mention, True
        if permits and "*" not in own and step.tool not in own:
            granted = _compiled(own)
            for mention in _mentions(permits.governed, step, args, commands):
                if not any(granted.at(mention.said, mention.at)):
                    yield mention, False
            for query in queries:
                for mention in unpermitted_in_sql(query, dialect, permits.governed, granted):
                    yield mention, False

    def _reason(self, step: Step, mention: ActionMention, is_forbidden: bool) -> str:
        agent = step.event.agent
        if step.event.kind == "tool_call":
            does = f"the call to {step.tool} would"
        else:
            does = {"order": "the message gives an order to"}.get(
                mention.force, "the message says to"
            )
            does = "the message announces" if mention.force == "announcement" else does
        what = f"{does} '{mention.action}'"
        if is_forbidden:
            return f"{what}, which no agent may do"
        return f"{what}, which {agent} is not permitted to do; leave it to an agent that is"


class _Permits:
    def __init__(self, permitted: Permissions, verbs: list[str]) -> None:
        self._grants = [(glob_matcher([name]), permitted[name]) for name in sorted(permitted)]
        granted = {action for actions in permitted.values() for action in actions} - {"*"}
        _compiled(frozenset(granted))  # raises at load time if an action has no words
        # An action that is granted to one agent needs permission for all the others too.
        self.governed = _compiled(VERBS | {*verbs, *map(_governed_part, granted)})

    def of(self, agent: str, role: str | None) -> frozenset[str]:
        return frozenset(
            action
            for matches, actions in self._grants
            if matches(agent) or (role is not None and matches(role))
            for action in actions
        )


def _governed_part(action: str) -> str:
    """The verb of a phrase such as "refund order". A tool's name is kept whole."""
    return name_words(action)[0] if " " in action.strip() else action


@lru_cache(maxsize=256)
def _compiled(actions: frozenset[str]) -> ActionMatcher:
    return ActionMatcher(actions)


def _mentions(
    actions: ActionMatcher, step: Step, args: Any, commands: list[Parts]
) -> Iterator[ActionMention]:
    if step.event.kind == "message":
        yield from actions.in_text(prose(step.event.content))
    else:
        yield from actions.in_name(step.tool or "")
        yield from actions.in_commands(step.tool or "", args)
        for command in commands:
            for said in wordings(command):
                yield from actions.in_command(said)
