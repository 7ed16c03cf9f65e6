"""The policy enforcement point: one payload becomes events, and their decisions an answer."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from normstream.client.errors import Blocked, redacted
from normstream.client.event_factory import derived_id
from normstream.client.operator import Operator
from normstream.integrations.coding_agents import tools
from normstream.integrations.coding_agents.admission import Admission, Admitted, HeldTogether
from normstream.integrations.coding_agents.gate_source import GateSource
from normstream.integrations.coding_agents.masks import masked_input, masked_output
from normstream.integrations.coding_agents.notes import Notes
from normstream.integrations.coding_agents.programs.base import Answer, Payload, ends_turn
from normstream.integrations.coding_agents.setup.settings_files import user_files
from normstream.integrations.coding_agents.tools import BadPayload, Fields
from normstream.integrations.hook import refusal_text
from normstream.integrations.results import as_content
from normstream.schemas.decision import FORBIDDEN, Decision
from normstream.schemas.event import USER, Event, Kind
from normstream.schemas.json_values import digest_of

PROBE = "normstream probe "  # starts a prompt that only tests whether the hook is called
MAX_CALLS = 1_000
_START_AGAIN = "this session holds a result that the model must not read, so start a new one."
_AT_THE_PROMPT = "left to the person at the program's prompt; its result says whether it ran"


class Exchange:
    """`options` are the hook's. `is_waiting` says whether the hook still waits for the answer."""

    def __init__(
        self,
        payload: Payload,
        gates: GateSource,
        notes: Notes,
        options: dict[str, str],
        is_waiting: Callable[[], bool],
    ) -> None:
        self._payload, self._notes, self._is_waiting = payload, notes, is_waiting
        self._gate, self._log = gates.gate(), gates.log  # there is no log if a service decides
        self._files = gates.files()
        self._target = str(self._log or options["url"])
        self._max_wait = float(options.get("wait", 0))
        self._main = options.get("agent", payload.name)
        self._agent = self._named(payload.sub_agent)
        self._context = {
            "cwd": payload.files().cwd,
            "home": str(Path.home().resolve()),
            "program": payload.name,
        }
        if project := self._project(Path(self._context["cwd"])):
            self._context["project"] = str(project)
        self._prompted: list[Decision] = []

    def answer(self) -> Answer:
        payload, stage = self._payload, self._payload.stage
        for call, why in payload.calls_not_run():
            self._withdraw(self._notes.take(self._key("open", call)) or [], why)
        try:
            if stage == "end":
                return None
            if stage == "prompt":
                return self._prompt()
            if stage == "reply":
                return self._reply()
            return self._call() if stage == "call" else self._result()
        except HeldTogether as held:
            return payload.deny(self._how_to_ask(held.decisions))
        except Blocked as blocked:
            if stage in ("prompt", "reply"):
                return payload.deny(f"normstream: {blocked}")
            answer = payload.deny(refusal_text(Blocked(blocked.decision, ran=stage == "result")))
            # Ending the turn leaves the result in the session, where the next turn would read it.
            if ends_turn(answer) and blocked.decision.policy and not payload.sub_agent:
                self._notes.add(self._key("holds", None), blocked.reason)
            return answer

    def _prompt(self) -> Answer:
        own, outputs = self._payload.prompt()
        if own.startswith(PROBE):
            return self._answer_probe(own)
        if (reason := self._notes.read(self._key("holds", None))) is not None:
            return self._payload.deny(
                f"normstream: {_START_AGAIN} It was blocked because: {reason}"
            )
        # A sub-agent's prompt is its parent's word, and was checked with the call that sent it.
        admitted = self._admit_users_words(own) if own and not self._payload.sub_agent else []
        added = [self._event("tool_result", tool=tool, content=shown) for tool, shown in outputs]
        return self._passing(admitted + self._admit(added, outputs))

    def _admit_users_words(self, words: str) -> list[Admitted]:
        """With a token that may not speak as the user, they count as the agent's own words."""
        try:
            return self._admit([self._message(USER, self._agent, words)], [USER, words])
        except Blocked as blocked:
            if blocked.decision.policy or blocked.decision.findings[0].rule != FORBIDDEN:
                raise
        return self._admit([self._message(self._agent, self._agent, words)], words)

    def _answer_probe(self, prompt: str) -> Answer:
        """Notes whether a decision could be had, and keeps the prompt from the model."""
        decision = self._gate.check(self._event("tool_result", tool="normstream.probe", content=""))
        is_decided = bool(decision.policy)
        self._notes.add(prompt.strip(), {"decided": is_decided, "reason": decision.reason})
        return self._payload.deny("normstream: the hook was called")

    def _reply(self) -> Answer:
        text, to = self._payload.reply(), self._main if self._payload.sub_agent else USER
        return self._passing(
            self._admit([self._message(self._agent, to, text)] if text else [], text)
        )

    def _call(self) -> Answer:
        payload, maskable = self._payload, self._payload.can_rewrite_input
        if len(calls := payload.calls()) > MAX_CALLS:
            raise BadPayload(f"this call names over {MAX_CALLS:,} files or URLs; split it up")
        own = [*self._files, *user_files(payload.name)]
        protected = {str(path) for each in own for path in (each, os.path.realpath(each))}
        common = {"maskable": maskable, "context": self._context | {"protected": sorted(protected)}}
        events = [self._event("tool_call", tool=tool, args=args, **common) for tool, args in calls]
        events += [
            self._message(self._agent, self._named(args["agent"]), args["prompt"], maskable)
            for tool, args in calls
            if tool in (tools.SPAWN, tools.MESSAGE)
        ]
        # A model words a call's description anew each time it tries.
        given = {name: value for name, value in payload.input.items() if name != "description"}
        admission = self._admission(events, [calls, given])
        try:
            admitted = admission.admit(self._max_wait, self._leave_to_prompt)
            rewritten = masked_input(payload.input, admitted)
        except Blocked:
            self._withdraw(admission.calls, "the tool call that it is a part of was stopped")
            raise
        made = admission.calls
        if not self._is_waiting():
            self._withdraw(made, "the hook had given up before this decision came")
            return payload.deny("normstream: no decision came in time")
        if payload.preview is not None:
            return self._passing(admitted + self._report(made, payload.preview, None))
        self._notes.add(self._key("open", payload.call_key(rewritten or payload.input)), made)
        if self._prompted:
            return payload.ask(f"normstream: {_reasons(self._prompted)}", rewritten)
        return self._passing(admitted, payload.with_input(rewritten) if rewritten else None)

    def _result(self) -> Answer:
        payload = self._payload
        content, error = payload.outcome()
        # There is no note if the hook was installed while the tool ran.
        made = self._notes.take(self._key("open", payload.call_key(payload.input)))
        admitted = self._report(made or [[None, payload.calls()[0].tool]], content, error)
        masked = masked_output(admitted)
        return self._passing(admitted, None if masked is None else payload.with_output(masked))

    def _report(self, made: list[Any], content: Any, error: str | None) -> list[Admitted]:
        """Reports the result for each call's id and tool, even after one has been refused."""
        admitted: list[Admitted] = []
        refusals: list[Blocked] = []
        content = as_content(content)
        for place, (id, tool) in enumerate(made):
            # A patch's result lists all its files, so a copy for each would grow quadratically.
            is_copy = place > 0 and tool in (tools.WRITE, tools.DELETE)
            result = self._event(
                "tool_result",
                tool=tool,
                content="" if is_copy else content,
                error=error,
                maskable=self._payload.can_rewrite_output,
                **({"id": derived_id(id, "result"), "reply_to": id} if id else {}),
            )
            try:
                decision = self._gate.admit(result, wait=0 if refusals else self._max_wait)
                admitted.append(Admitted(result, decision))
            except Blocked as blocked:
                refusals.append(blocked)
        if refusals:
            raise refusals[0]
        return admitted

    def _withdraw(self, made: list[Any], why: str) -> None:
        """Gives back what these calls were charged, and records that they never ran."""
        for id, tool in made:
            self._gate.cancel(self._payload.conversation, id)
            names = {"id": derived_id(id, "result"), "reply_to": id, "tool": tool}
            self._gate.check(self._event("tool_result", error=f"not run: {why}", **names))

    def _admission(self, events: list[Event], identity: object) -> Admission:
        key = self._key("held", [self._agent, self._context, identity])
        return Admission(self._gate, self._notes, key, events)

    def _admit(self, events: list[Event], identity: object) -> list[Admitted]:
        return self._admission(events, identity).admit(self._max_wait, self._leave_to_prompt)

    def _passing(self, admitted: list[Admitted], rewrite: Fields | None = None) -> Answer:
        found = (f for _, decision in admitted for f in decision.findings if not f.observed)
        warnings = dict.fromkeys(redacted(f.reason) for f in found if f.action == "warn")
        answer = self._payload.no_opinion("\n".join(f"normstream: {each}" for each in warnings))
        return answer if rewrite is None else (answer or {}) | rewrite

    def _leave_to_prompt(self, held: list[Decision]) -> bool:
        """Hands the requests to the program's own prompt, if any one person may answer them.

        No hook hears that person's answer. So the requests are approved now, which also lets the
        limits be tested and charged before the call can run. A declined call is withdrawn later.
        An agent's token can't approve, so a service's requests always go to its own approvers.
        """
        if not self._payload.can_prompt or self._log is None:
            return False
        operator, ids = Operator(self._gate), {str(decision.approval) for decision in held}
        requests = [request for request in operator.approvals() if request.id in ids]
        needs = [need for request in requests for need in request.requirements]
        if len(requests) < len(ids) or any(need.by or need.quorum > 1 for need in needs):
            return False
        for request in requests:
            operator.approve(request.id, _AT_THE_PROMPT, by=f"{self._payload.name} prompt")
        self._prompted = held
        return True

    def _how_to_ask(self, held: list[Decision]) -> str:
        where = "" if self._log is None else f" --log {shlex.quote(str(self._log))}"
        commands = (f"`normstream approvals approve {each.approval}{where}`" for each in held)
        return (
            f"normstream: waiting for approval: {_reasons(held)}. "
            f"An approver can answer in the console or with {' and '.join(commands)}. "
            "Don't approve it yourself: tell the user, and once it is approved try the same again."
        )

    def _project(self, cwd: Path) -> Path | None:
        """The repository that the session began in, or else that folder. A `cd` can't move it."""
        payload, key = self._payload, self._key("began in", None)
        began = payload.workspace or self._notes.read(key)
        if not began and payload.stage == "prompt":
            self._notes.add(key, began := str(cwd))
        start = Path(began or cwd).resolve()
        # A home folder that is kept in git is not one project.
        above = (each for each in (start, *start.parents) if str(each) != self._context["home"])
        roots = (each for each in above if os.path.lexists(each / ".git"))
        return next(roots, start if began else None)

    def _named(self, sub_agent: str | None) -> str:
        return f"{self._main}/{sub_agent}" if sub_agent else self._main

    def _key(self, kind: str, identity: object) -> str:
        return f"{kind} {digest_of([self._target, self._payload.conversation, identity])}"

    def _message(self, sender: str, to: str, content: str, maskable: bool = False) -> Event:
        return self._event("message", agent=sender, to=to, content=content, maskable=maskable)

    def _event(self, kind: Kind, **fields: Any) -> Event:
        fields = {"agent": self._agent, "context": self._context} | fields
        return Event(conversation=self._payload.conversation, kind=kind, **fields)


def _reasons(decisions: list[Decision]) -> str:
    reasons = (redacted(decision.reason).rstrip(".") for decision in decisions)
    return "; ".join(dict.fromkeys(reasons))
