"""The policy enforcement point: a coding agent's payload becomes events, and those an answer."""

import logging
import os
import shlex
from pathlib import Path
from time import time
from typing import Any

from pydantic import ValidationError

from normstream.client.errors import Blocked, redacted
from normstream.client.gate import Gate
from normstream.client.operator import Operator
from normstream.integrations.coding_agents import tools
from normstream.integrations.coding_agents.admission import Admission, Admitted, HeldTogether
from normstream.integrations.coding_agents.gate_source import GateSource
from normstream.integrations.coding_agents.notes import Notes
from normstream.integrations.coding_agents.programs import encode_answer, read_payload
from normstream.integrations.coding_agents.programs.base import Answer, Payload
from normstream.integrations.coding_agents.shim import DEFAULT_TIMEOUT, UNREADABLE
from normstream.integrations.coding_agents.tools import BadPayload
from normstream.integrations.hook import refusal_text
from normstream.integrations.results import as_content
from normstream.schemas.decision import Decision, refusal
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import USER, Event
from normstream.schemas.json_values import digest_of
from normstream.schemas.wire import describe

PROBE = "normstream probe "  # starts a prompt that only tests whether the hook is called
MAX_CALLS = 1_000
_AT_THE_PROMPT = "left to the person at the program's prompt; it ran only if a result follows"
log = logging.getLogger("normstream.hooks")


class Decider:
    """`options` are the hook's. Safe across threads."""

    def __init__(self, options: dict[str, str], run_folder: Path) -> None:
        # The gate gives up a little before the shim does, so that it can cancel the event.
        self.gates = GateSource(options, 0.8 * float(options.get("timeout", DEFAULT_TIMEOUT)))
        self.notes = Notes(run_folder)
        self.max_wait = float(options.get("wait", 0))
        self.agent = options.get("agent")
        self.target = [options.get(name) for name in ("policy", "log", "url")]

    def answer(self, request: bytes) -> bytes:
        """The answer to the shim's request. Where the payload can't be read, that is the cause."""
        *header, data = request.split(b"\0", 3)
        program, entry_point, specific_hooks = map(os.fsdecode, header)
        try:
            payload = read_payload(program, data)
        except BadPayload as error:
            return UNREADABLE + str(error).encode(errors="replace")
        try:
            if not str(payload.fields.get("prompt")).startswith(PROBE):
                self.notes.replace(f"called {payload.name}", time())
            if payload.stage is None or (specific_hooks and payload.has_specific_hook):
                return encode_answer(payload.no_opinion(""))
            return encode_answer(_Exchange(self, payload, entry_point).answer())
        except Exception as error:
            return encode_answer(payload.deny(f"normstream could not decide: {_cause(error)}"))

    def close(self) -> None:
        self.gates.close()
        self.notes.close()


class _Exchange:
    """One payload, from its events to its answer."""

    def __init__(self, decider: Decider, payload: Payload, entry_point: str) -> None:
        self._decider, self._notes, self._payload = decider, decider.notes, payload
        self._can_prompt = payload.stage == "call" and payload.can_prompt(entry_point)
        self._prompted: list[Decision] = []
        self._main = decider.agent or payload.name
        self._agent = self._named(payload.sub_agent)
        self._context = {"cwd": payload.files().cwd, "home": str(Path.home().resolve())}
        self._context["program"] = payload.name

    def answer(self) -> Answer:
        payload = self._payload
        stages = {"prompt": self._prompt, "call": self._call, "result": self._result}
        try:
            decisions = stages.get(str(payload.stage), self._reply)(self._decider.gates.gate())
        except HeldTogether as held:
            return payload.deny(self._how_to_ask(held))
        except Blocked as blocked:
            is_message = payload.stage in ("prompt", "reply")
            return payload.deny(f"normstream: {blocked}" if is_message else refusal_text(blocked))
        if self._prompted:
            return payload.ask(f"normstream: {_reasons(self._prompted)}")
        found = (f for decision in decisions for f in decision.findings if not f.observed)
        warnings = dict.fromkeys(redacted(f.reason) for f in found if f.action == "warn")
        return payload.no_opinion("\n".join(f"normstream: {each}" for each in warnings))

    def _prompt(self, gate: Gate) -> list[Decision]:
        own, outputs = self._payload.prompt()
        if own.startswith(PROBE):
            self._answer_probe(gate, own)
        # A sub-agent's prompt is its parent's word, and was checked with the call that sent it.
        said = (
            [self._message(USER, self._agent, own)] if own and not self._payload.sub_agent else []
        )
        added = [self._event("tool_result", tool=tool, content=shown) for tool, shown in outputs]
        return [each.decision for each in self._admit(gate, said + added, [own, outputs])]

    def _answer_probe(self, gate: Gate, prompt: str) -> None:
        """Notes that a decision could be had, and keeps the prompt from the model."""
        decision = gate.check(self._event("tool_result", tool="normstream.probe", content=""))
        self._notes.add(
            prompt.strip(), {"decided": bool(decision.policy), "reason": decision.reason}
        )
        raise Blocked(
            refusal(decision.event, decision.conversation, "probe", "the hook was called")
        )

    def _reply(self, gate: Gate) -> list[Decision]:
        text, to = self._payload.reply(), self._main if self._payload.sub_agent else USER
        events = [self._message(self._agent, to, text)] if text else []
        return [each.decision for each in self._admit(gate, events, text)]

    def _call(self, gate: Gate) -> list[Decision]:
        payload = self._payload
        if len(calls := payload.calls()) > MAX_CALLS:
            raise BadPayload(f"this call names over {MAX_CALLS:,} files or URLs; split it up")
        events = [self._event("tool_call", tool=tool, args=args) for tool, args in calls]
        events += [
            self._message(self._agent, self._named(args["agent"]), args["prompt"])
            for tool, args in calls
            if tool in (tools.SPAWN, tools.MESSAGE)
        ]
        # A model words a call's description anew each time it tries.
        given = {name: value for name, value in payload.input.items() if name != "description"}
        admitted = self._admit(gate, events, [calls, given])
        made = [[event.id, event.tool] for event, _ in admitted if event.tool]
        decisions = [each.decision for each in admitted]
        if payload.preview is not None:
            return decisions + self._report(gate, made, payload.preview, None)
        self._notes.add(self._key("open", payload.call_key), made)
        return decisions

    def _result(self, gate: Gate) -> list[Decision]:
        content, error = self._payload.outcome()
        content = as_content(content)
        made = self._notes.take(self._key("open", self._payload.call_key))
        if made is None:  # the hook was installed while the tool ran
            tool = self._payload.calls()[0].tool
            result = self._event("tool_result", tool=tool, content=content, error=error)
            return [each.decision for each in self._admit(gate, [result], [content, error])]
        return self._report(gate, made, content, error)

    def _report(
        self, gate: Gate, made: list[Any], content: Any, error: str | None
    ) -> list[Decision]:
        """Reports the result of each call in `made`, even after one has been refused."""
        decisions: list[Decision] = []
        refusals: list[Blocked] = []
        for place, (id, tool) in enumerate(made):
            # A patch's result lists all its files, so a copy for each would grow quadratically.
            is_copy = place > 0 and tool in (tools.WRITE, tools.DELETE)
            call = self._event("tool_call", id=id, tool=tool)
            try:
                shown = "" if is_copy else content
                wait = 0 if refusals else self._decider.max_wait
                decisions.append(gate.report(call, shown, error=error, wait=wait))
            except Blocked as blocked:
                refusals.append(blocked)
        if refusals:
            raise refusals[0]
        return decisions

    def _admit(self, gate: Gate, events: list[Event], identity: object) -> list[Admitted]:
        key = self._key("held", [self._agent, self._context, identity])
        admission = Admission(gate, self._notes, key, events)
        return admission.admit(
            self._decider.max_wait, lambda held: self._leave_to_prompt(gate, held)
        )

    def _leave_to_prompt(self, gate: Gate, held: list[Decision]) -> bool:
        """Hands the requests to the program's own prompt, if any one person may answer them.

        No hook hears that person's answer. So the requests are approved now, which also lets the
        limits be tested and charged before the call can run.
        """
        if not self._can_prompt or self._decider.gates.log is None:
            return False
        operator, ids = Operator(gate), [str(decision.approval) for decision in held]
        requests = [request for request in operator.approvals() if request.id in ids]
        needs = [need for request in requests for need in request.requirements]
        if len(requests) < len(ids) or any(need.by or need.quorum > 1 for need in needs):
            return False
        for id in ids:
            operator.approve(id, _AT_THE_PROMPT, by=f"{self._payload.name} prompt")
        self._prompted = held
        return True

    def _how_to_ask(self, held: HeldTogether) -> str:
        log = self._decider.gates.log
        where = "" if log is None else f" --log {shlex.quote(str(log))}"
        commands = (f"`normstream approvals approve {d.approval}{where}`" for d in held.decisions)
        return (
            f"normstream: waiting for approval: {_reasons(held.decisions)}. "
            f"An approver can answer in the console or with {' and '.join(commands)}. "
            "Don't approve it yourself: tell the user, and once it is approved try the same again."
        )

    def _named(self, sub_agent: str | None) -> str:
        return f"{self._main}/{sub_agent}" if sub_agent else self._main

    def _key(self, kind: str, identity: object) -> str:
        return f"{kind} {digest_of([self._decider.target, self._payload.conversation, identity])}"

    def _message(self, sender: str, to: str, content: str) -> Event:
        return self._event("message", agent=sender, to=to, content=content)

    def _event(self, kind: Any, **fields: Any) -> Event:
        fields = {"agent": self._agent, "context": self._context} | fields
        return Event(conversation=self._payload.conversation, kind=kind, **fields)


def _reasons(decisions: list[Decision]) -> str:
    reasons = (redacted(decision.reason).rstrip(".") for decision in decisions)
    return "; ".join(dict.fromkeys(reasons))


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return describe(error)
    if isinstance(error, BadPayload | NormstreamError | OSError):
        return str(error)
    log.exception("the hook failed")
    return f"the hook failed with {type(error).__name__}; see the log in ~/.normstream/run"
