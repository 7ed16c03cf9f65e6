"""The interface of an adapter, with what most of the programs have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from normstream.integrations.coding_agents.tools import BadPayload, Call, Fields, Files, text

Answer = Fields | None
# A reply ends an agent's turn: the main agent's goes to the user, a sub-agent's to its parent.
# A batch is the end of the calls that a model made together, before it reads their results.
# The end is that of the session.
Stage = Literal["prompt", "call", "result", "batch", "reply", "end"]
Stages = dict[str, Stage]


class Payload(ABC):
    """One payload of one program. The class also describes that program."""

    name: ClassVar[str]
    title: ClassVar[str]
    stages: ClassVar[Stages]  # by the event's name; the hook is installed for each
    renamed: ClassVar[dict[str, str]] = {}  # tools that keep their arguments as they are

    def __init__(self, fields: Fields, environment: dict[str, str]) -> None:
        self.fields = fields
        self.environment = environment  # the few variables that the shim passes on
        self.event = text(fields, "hook_event_name")
        self.stage = self.stage_of(self.event)

    def stage_of(self, event: str) -> Stage | None:
        """None for an event with nothing to decide."""
        if event not in self.stages and self.fields.keys() & {"tool_input", "command"}:
            raise BadPayload(f"{event!r} is not an event of {self.title} that this hook knows")
        return self.stages.get(event)

    @property
    def conversation(self) -> str:
        return text(self.fields, "session_id")

    @property
    def sub_agent(self) -> str | None:
        """The kind of sub-agent that acts, or None for the main agent."""
        return text(self.fields, "agent_type", "agent_id") if self.fields.get("agent_id") else None

    @property
    def cwd(self) -> str:
        if not (cwd := text(self.fields, "cwd")).startswith("/"):
            raise BadPayload("the payload's 'cwd' is not an absolute path")
        return cwd

    @property
    def workspace(self) -> str | None:
        """The folder that the session was started in, if the program says."""
        return None

    @property
    def tool(self) -> str:
        return text(self.fields, "tool_name")

    @property
    def input(self) -> Fields:
        if not isinstance(given := self.fields.get("tool_input"), dict):
            raise BadPayload("the payload's 'tool_input' is missing or is not an object")
        return given

    def call_key(self, given: Fields) -> object:
        """What a call has in common with its result. `given` is the input that the tool gets."""
        return self.fields.get("tool_use_id") or [self.tool, given]

    @property
    def has_specific_hook(self) -> bool:
        """Whether the program shows the same in another event, which says more about it."""
        return False

    @property
    def preview(self) -> str | None:
        """A call's result, if the program already has it."""
        return None

    def files(self) -> Files:
        return Files(self.cwd)

    def calls(self) -> list[Call]:
        unknown = self.renamed.get(self.tool, f"{self.name}.{self.tool}")
        return self.known_calls(self.tool, self.input, self.files()) or [Call(unknown, self.input)]

    @abstractmethod
    def known_calls(self, tool: str, given: Fields, files: Files) -> list[Call] | None: ...

    @abstractmethod
    def outcome(self) -> tuple[Any, str | None]:
        """The result as the model would read it, and the error."""

    def prompt(self) -> tuple[str, list[tuple[str, str]]]:
        """The user's own words, and the output of tools that the program added, by tool."""
        return text(self.fields, "prompt"), []

    def reply(self) -> str:
        return text(self.fields, "last_assistant_message", default="")

    def calls_not_run(self) -> Iterable[tuple[object, str]]:
        """The key of each earlier call that the program is known not to have run, and why."""
        return ()

    @property
    def can_prompt(self) -> bool:
        """Whether `ask` would put this call to a person."""
        return False

    def ask(self, reason: str, rewritten: Fields | None) -> Answer:
        return self.deny(reason)

    @property
    def can_rewrite_input(self) -> bool:
        """Whether `with_input` works, and leaves the program's own permissions in force."""
        return False

    def with_input(self, rewritten: Fields) -> Answer:
        return self.deny("normstream: this call must be masked, and that can't be done here")

    @property
    def can_rewrite_output(self) -> bool:
        return self.stage == "result"

    def with_output(self, shown: str) -> Answer:
        """Where a result is withheld, the model reads the reason in its place."""
        return self.deny(shown)

    @abstractmethod
    def deny(self, reason: str) -> Answer: ...

    def undecided(self, cause: str) -> Answer:
        """A model that took a withheld result for a refusal would run the tool again."""
        ran = ". The tool ran, but its result is withheld." if self.stage == "result" else ""
        return self.deny(f"normstream could not decide: {cause}{ran}")

    def no_opinion(self, warning: str) -> Answer:
        """Never an allow, which would skip the program's own permissions."""
        return {"systemMessage": warning} if warning else None

    def _specific(self, **output: Any) -> Fields:
        return {"hookSpecificOutput": {"hookEventName": self.event, **output}}


def failure(output: str) -> tuple[str, str]:
    """A failed call's output is its content too, since the model reads it like any result."""
    return output, output.partition("\n")[0] or "failed"


def end_turn(reason: str) -> Fields:
    """Blocking a reply would make the agent go on working, so its turn is ended instead."""
    return {"continue": False, "stopReason": reason}


def ends_turn(answer: Answer) -> bool:
    return answer is not None and "stopReason" in answer
