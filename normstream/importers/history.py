"""History deduplication. Each model span repeats the conversation, but a part counts once."""

from collections import Counter
from dataclasses import replace

from normstream.importers.authorship import RUNTIME
from normstream.importers.transcript import OpenCalls, Part
from normstream.schemas.event import USER


def _as_tool_result(part: Part) -> Part:
    """Turns a ReAct observation, which is logged in the user's role, into a tool result."""
    if part.agent == RUNTIME and str(part.content).startswith("Observation:"):
        return Part("tool_result", part.content)
    return part


class History:
    """The parts seen so far in one conversation. Methods return the parts that are new."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._calls: dict[str, list[Part]] = {}  # by fingerprint
        self._by_id: dict[tuple[str, str | None], Part] = {}
        self._results: dict[Part, Part] = {}  # by call
        self._unanswered = OpenCalls()
        self._not_run: dict[str | None, list[Part]] = {}  # by tool

    def prompt(self, parts: list[Part], *, opens_turn: bool) -> list[Part]:
        """`opens_turn` marks a new trace, whose last user message is new even if it repeats."""
        new: list[Part] = []
        here: Counter[str] = Counter()
        asked = OpenCalls()
        known: dict[Part, Part] = {}
        for part in map(_as_tool_result, parts):
            fingerprint = part.fingerprint()
            here[fingerprint] += 1
            if part.kind == "tool_call":
                asked.add(part)
                known[part] = self._earlier(part, fingerprint, here[fingerprint]) or part
                if known[part] is part:
                    new.append(self._call(part))
            elif part.kind == "tool_result" and (call := asked.take(part)):
                new += self.result(known[call], part)
            elif here[fingerprint] > self._seen[fingerprint] or (
                opens_turn and part is parts[-1] and part.agent == USER
            ):
                self._seen[fingerprint] += 1
                new += self._unpaired(part)
        return new

    def answer(self, parts: list[Part]) -> list[Part]:
        new = []
        for part in parts:
            if part.kind == "tool_call":
                self._not_run.setdefault(part.tool, []).append(self._call(part))
            else:
                self._seen[part.fingerprint()] += 1
            new += self._unpaired(part)
        return new

    def run(self, ran: Part) -> Part:
        """The model's call that a tool's span carries out; or `ran`, if no model asked for it."""
        waiting = self._not_run.get(ran.tool, [])
        waiting[:] = [call for call in waiting if call not in self._results]
        possible = [
            c for c in waiting if None in (c.call_id, ran.call_id) or c.call_id == ran.call_id
        ]
        call = next((c for c in possible if c.args == ran.args), next(iter(possible), None))
        if call is None:
            return self._call(ran)
        waiting.remove(call)
        if ran.call_id:
            self._by_id[ran.call_id, call.tool] = call
        return call

    def result(self, call: Part, result: Part) -> list[Part]:
        if (earlier := self._results.get(call)) is not None:
            if earlier.content is None:
                earlier.content = result.content
            return []
        self._results[call] = result = replace(result, call=call)
        return [result]

    def _call(self, call: Part) -> Part:
        self._calls.setdefault(call.fingerprint(), []).append(call)
        self._unanswered.add(call)
        if call.call_id:
            self._by_id[call.call_id, call.tool] = call
        return call

    def _earlier(self, call: Part, fingerprint: str, occurrence: int) -> Part | None:
        """The earlier call that this one repeats. Some providers reuse ids, so arguments count."""
        same = self._calls.get(fingerprint, [])
        named = self._by_id.get((call.call_id or "", call.tool))
        if named is not None and named.args is None:
            named.args = call.args
            self._calls.setdefault(fingerprint, []).append(named)
            return named
        if named is not None and named.args == call.args and occurrence == 1:
            return next((each for each in same if each.call_id == call.call_id), named)
        return same[occurrence - 1] if occurrence <= len(same) else None

    def _unpaired(self, part: Part) -> list[Part]:
        """A message, or a result whose call is not beside it."""
        answered = None
        while part.kind == "tool_result" and (call := self._unanswered.take(part)):
            if call not in self._results:
                return self.result(call, part)
            if part.call_id or self._results[call].content in (None, part.content):
                answered = call
        return self.result(answered, part) if answered else [part]
