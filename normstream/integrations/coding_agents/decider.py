"""The request handler of the daemon: it reads the shim's request, and always gives an answer."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from time import time

from pydantic import ValidationError

from normstream.integrations.coding_agents.exchange import PROBE, Exchange
from normstream.integrations.coding_agents.gate_source import GateSource
from normstream.integrations.coding_agents.notes import Notes
from normstream.integrations.coding_agents.programs import encode_answer, read_payload
from normstream.integrations.coding_agents.programs.base import Answer, Payload, ends_turn
from normstream.integrations.coding_agents.shim import DEFAULT_TIMEOUT, PASSED_ON, UNREADABLE
from normstream.integrations.coding_agents.tools import BadPayload
from normstream.schemas.errors import NormstreamError
from normstream.schemas.wire import describe

log = logging.getLogger("normstream.hooks")


class Decider:
    """`options` are the hook's. Safe across threads."""

    def __init__(self, options: dict[str, str], run_folder: Path) -> None:
        self._options = options
        # The gate gives up a little before the shim does, so that it can cancel the event.
        self._gates = GateSource(options, 0.8 * float(options.get("timeout", DEFAULT_TIMEOUT)))
        self._notes = Notes(run_folder)

    def answer(self, request: bytes, is_waiting: Callable[[], bool] = lambda: True) -> bytes:
        """What the shim prints. If the payload can't be read, the cause instead."""
        *header, data = request.split(b"\0", 2 + len(PASSED_ON))
        program, specific_hooks, *values = map(os.fsdecode, header)
        try:
            payload = read_payload(program, data, dict(zip(PASSED_ON, values, strict=True)))
        except BadPayload as error:
            return UNREADABLE + str(error).encode(errors="replace")
        # Claude Code goes on after a failed tool whatever that hook says, but obeys the next one.
        stopping = f"stop {payload.fields.get('session_id')} {payload.fields.get('agent_id')}"
        if payload.stage == "batch":
            return encode_answer(self._notes.take(stopping))
        answer = self._decide(payload, bool(specific_hooks), is_waiting)
        if payload.event == "PostToolUseFailure" and ends_turn(answer):
            self._notes.replace(stopping, answer)
        return encode_answer(answer)

    def _decide(
        self, payload: Payload, specific_hooks: bool, is_waiting: Callable[[], bool]
    ) -> Answer:
        try:
            if not str(payload.fields.get("prompt")).startswith(PROBE):
                self._notes.replace(f"called {payload.name}", time())
            if payload.stage is None or (specific_hooks and payload.has_specific_hook):
                return payload.no_opinion("")
            return Exchange(payload, self._gates, self._notes, self._options, is_waiting).answer()
        except Exception as error:
            return payload.undecided(_cause(error))

    def close(self) -> None:
        self._gates.close()
        self._notes.close()


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return describe(error)
    if isinstance(error, BadPayload | NormstreamError | OSError):
        return str(error)
    log.exception("the hook failed")
    return f"the hook failed with {type(error).__name__}; see the log in ~/.normstream/run"
