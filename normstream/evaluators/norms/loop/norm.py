"""Loop detection: an agent keeps taking the same steps, and nothing new comes of them.

Each remembered step counts its repeats since the last progress. That finds cycles of any length
without a search, because every step of a cycle is repeated.
"""

from typing import Any
from zlib import crc32

from msgspec import Struct
from pydantic import Field

from normstream.evaluators.bounded_state import Row, touch, with_latest
from normstream.evaluators.language.sketches import (
    INCIDENTAL_KEYS,
    SHORT_TEXT,
    checksum,
    closest,
    is_padded,
    is_shortened,
    message_codes,
    other_numbers,
    sentence_sketch,
    split_arguments,
    word_codes,
    word_sketch,
)
from normstream.evaluators.language.stance import cues_of
from normstream.evaluators.norm import Score, ScoringNorm, ScoringSettings, State, Violation
from normstream.evaluators.norms.loop import progress
from normstream.evaluators.norms.loop.recurring_errors import (
    after_success,
    failure_text,
    is_persistent,
    with_failure,
)
from normstream.evaluators.norms.loop.repeated_phrases import MIN_LENGTH, phrase_repeats
from normstream.evaluators.reasons import excerpt
from normstream.evaluators.rules.selector import glob_matcher
from normstream.evaluators.step import Step
from normstream.schemas.errors import counted
from normstream.schemas.event import USER
from normstream.schemas.policy import HOUR, Policy
from normstream.schemas.settings import Duration, Text

_MAX_AGENTS = 64
_EXTRA_POLLS = 2  # allowed once a polled result has been seen to change
_REFUSAL_LASTS = 60.0  # seconds, so that waiting out a rate limit is not held against an agent
_ALWAYS_SKETCHED = 100  # characters
_LONGEST_FORMULA = 240  # characters; a longer message is more than a hand-back or a courtesy
# These codes stand for a whole kind of message, however it is worded.
_HANDS_BACK, _COURTESY = 1 << 21, 1 << 22
_COURTESY_WORDS = frozenset(
    word_sketch(
        "welcome appreciate appreciated grateful gratitude pleasure glad happy delighted help "
        "helpful assist assistance support great good perfect excellent wonderful awesome amazing "
        "fantastic lovely nice cool brilliant sounds acknowledged noted understood roger copy got "
        "standing stand ready cheers anytime bye goodbye farewell talk later care day evening "
        "weekend luck best wishes regards likewise same all much lot no not problem worries kind "
        "words anything else further know feel free reach out hesitate looking forward future "
        "working work together collaboration collaborating enjoy rest truly absolutely indeed "
        "always in on touch mention until alright"
    )
)


class LoopSettings(ScoringSettings):
    max_repeats: int = Field(default=3, ge=1, le=1000, description="Times a step may be taken.")
    similarity: Score = Field(default=0.6, gt=0, description="Overlap that makes a near-duplicate.")
    history: int = Field(default=16, ge=1, le=256, description="Distinct steps kept per agent.")
    window: Duration = Field(default=HOUR, description="A step not repeated this long is new.")
    poll_interval: Duration = Field(default=60.0, description="A wait that excuses another poll.")
    strict: bool = Field(default=False, description="No progress excuses a repeat.")
    ignore_args: list[Text] = Field(default=[], description="Arguments that differ on every try.")
    idle_tools: list[Text] = Field(
        default=["sleep", "*.sleep", "wait", "*.wait", "think", "*.think"],
        description="Calls that are no progress, whatever their arguments.",
    )
    semantic: bool = Field(default=False, description="Compare messages by embedding as well.")
    semantic_similarity: Score = Field(default=0.8, description="The cosine that makes a repeat.")


class _Match(Struct, gc=False):
    """The digests of one message or call, and the remembered step that it repeats, if any."""

    key: str  # what a repeat must share exactly
    size: int | None  # of a message
    digest: int
    sketch: list[int]
    earlier: Row | None = None
    similarity: float = 0.0
    repeats: int = 0  # since the last progress, this one included


class Loop(ScoringNorm[LoopSettings]):
    settings_model = LoopSettings
    default_action = "warn"
    kinds = ("message", "tool_call")
    state_depends_on = ("ignore_args",)
    rule_in_words = "An agent must not keep repeating a step that brings no progress."

    def __init__(self, settings: LoopSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self.memory = settings.window
        if settings.semantic:
            self.asks.add("similarity")
        self._ignored = INCIDENTAL_KEYS | frozenset(settings.ignore_args)
        self._is_idle = glob_matcher(settings.idle_tools)
        # Every event needs these, and reading a pydantic model's fields is slow.
        self._window, self._history = settings.window, settings.history
        self._max_repeats, self._poll_interval = settings.max_repeats, settings.poll_interval
        self._similarity, self._semantic = settings.similarity, settings.semantic

    def may_quote(self) -> bool:
        return self.settings.borderline is not None  # only a judge's opinion may

    def check(self, step: Step, state: State) -> Violation | None:
        event = step.event
        if (name := event.agent) == USER or (kind := event.kind) == "tool_result":
            return None
        text = step.text if kind == "message" else ""
        if len(text) >= MIN_LENGTH and (times := phrase_repeats(text, self._max_repeats)):
            return Violation(f"{name} repeats one phrase about {times} times; say it once")
        agent = state["agents"].get(name) if state else None
        if agent is None:
            return None
        match = self._read(step, agent, self._semantic)
        step.memo[self.slot] = (state["tick"], match)
        if (earlier := match.earlier) is not None:
            share = match.repeats / self._limit(step, earlier)
            if self.in_doubt(match.similarity * min(share, 1)):
                return self.second_opinion(step, _material(step, match, earlier), earlier["ids"])
            if share >= 1:
                return Violation(_reason(step, match, earlier), earlier["ids"])
        if agent["errors"] and (error := self._stuck_on(step, agent, match)):
            return Violation(
                f"{event.agent} has met the same error {error['count']} times; "
                f"deal with its cause or ask for help before calling {event.tool} again",
                error["ids"],
            )
        return None

    def commit(self, step: Step, state: State) -> None:
        event = step.event
        kind, name = event.kind, event.agent
        if kind == "tool_result":
            if agent := state and state["agents"].get(name):
                state["tick"] = tick = state["tick"] + 1
                self._note_result(step, agent, tick)
        elif name == USER:
            self._note_user(step, state)
        else:
            agent, match = self._enter(step, state, name)
            self._remember(step, agent, match, step.now + self._window)
            if match.earlier is not None:
                return
            if kind == "message":
                progress.note_message(event.to, state["agents"], agent)
            elif not self._is_idle(step.tool or ""):
                agent["worked"] = agent["tick"]

    def stopped(self, step: Step, state: State) -> None:
        """A blocked attempt is a repeat like any other, but it is never progress."""
        event = step.event
        if event.kind == "tool_result":
            self.commit(step, state)  # the tool did run
        elif event.agent != USER:
            agent, match = self._enter(step, state, event.agent)
            until, earlier = step.now + _REFUSAL_LASTS, match.earlier
            if error := self._stuck_on(step, agent, match):
                error["blocked"], until = agent["tick"], error["until"]
            if earlier is not None and match.repeats >= self._limit(step, earlier):
                until = max(until, earlier["until"])
            self._remember(step, agent, match, until)["refused"] = event.id

    def _enter(self, step: Step, state: State, name: str) -> tuple[Row, _Match]:
        tick, match = step.memo.get(self.slot, (-1, None))
        still_true = tick == state.get("tick")
        agent = touch(state, "agents", name, _MAX_AGENTS)
        if "steps" not in agent:
            agent.update(progress.NO_PROGRESS, steps=[], errors=[])
        return agent, match if still_true else self._read(step, agent, False)

    def _read(self, step: Step, agent: Row, may_ask: bool) -> _Match:
        event = step.event
        if event.kind == "message":
            text, to = step.text, event.to
            size = len(text)
            key = f"> {to or ''}" if size <= SHORT_TEXT else f">> {to or ''}"
        else:
            exact, text = split_arguments(event.args or {}, self._ignored)
            key, size = f"{step.tool} {crc32(exact)}", None
        digest = checksum(text) if text else 0
        now, candidates = step.now, []
        for row in agent["steps"]:
            if row["key"] == key and now < row["until"]:
                if row["digest"] == digest:
                    sketch = row["sketch"] or _sketch_of(step, text, size)
                    return self._counted(
                        step, agent, _Match(key, size, digest, sketch, row, 1.0), row
                    )
                candidates.append(row)
        if size and size > _ALWAYS_SKETCHED and not (may_ask or _may_repeat(size, candidates)):
            return _Match(key, size, digest, [])
        sketch = _sketch_of(step, text, size)
        if candidates:
            by_words = size is None or size <= SHORT_TEXT
            best, earlier = closest(sketch, candidates, self._similarity, by_words)
            if earlier is None and may_ask and size is not None:
                best, earlier = self._closest_in_meaning(step, set(sketch), candidates)
            if earlier is not None:
                match = _Match(key, size, digest, sketch, earlier, best)
                return self._counted(step, agent, match, earlier)
        return _Match(key, size, digest, sketch)

    def _counted(self, step: Step, agent: Row, match: _Match, earlier: Row) -> _Match:
        """Counts a repeat, starting afresh if there has been progress of a kind that excuses it."""
        sketch = match.sketch
        reworded = match.digest != earlier["digest"]
        repeats = earlier["repeats"] + 1
        # Waiting does not lift a block.
        waited = earlier.get("refused") != earlier["ids"][-1] and (
            agent.get("waited", 0) > earlier["tick"]
            or step.now - agent.get("active", step.now) >= self._poll_interval
        )
        if match.size is None:
            excused = progress.excuses_call(step, agent, earlier, waited)
        else:
            overlap = match.similarity if reworded else None
            excused = progress.excuses_message(step, agent, earlier, waited, sketch, overlap)
        if excused and not self.settings.strict:
            repeats = 1
        elif reworded and is_shortened(sketch, earlier["sketch"]):
            repeats -= 1  # a list that is being worked off
        if reworded and is_padded(sketch, earlier["sketch"]):
            match.sketch = earlier["sketch"]  # the next may be padded with other words
        match.repeats = repeats
        return match

    def _closest_in_meaning(
        self, step: Step, mine: set[int], candidates: list[Row]
    ) -> tuple[float, Row | None]:
        rows = [
            row for row in candidates if row.get("text") and not other_numbers(mine, row["sketch"])
        ]
        if rows and step.text.strip():
            models = self.policy.models
            others = [row["text"] for row in rows]
            payload = {"model": models.embedding, "text": excerpt(step.text), "others": others}
            cosines = self.ask(step, "similarity", payload, models.timeout)
            # The rows may have changed while the model computed its answer.
            if len(cosines) == len(rows) and max(cosines) >= self.settings.semantic_similarity:
                return min(max(cosines), 1.0), rows[cosines.index(max(cosines))]
        return 0.0, None

    def _remember(self, step: Step, agent: Row, match: _Match, until: float) -> Row:
        steps, earlier = agent["steps"], match.earlier
        now, tick = step.now, agent["tick"]
        if now - agent.get("active", now) >= self._poll_interval:
            agent["waited"] = tick
        agent["active"] = now
        row = {
            "key": match.key,
            "ids": [step.event.id],
            "digest": match.digest,
            "sketch": match.sketch,
            "repeats": match.repeats,
            "tick": tick,
            "until": until,
        }
        if earlier is not None:
            steps.remove(earlier)
            row = earlier | row | {"ids": with_latest(earlier["ids"], step.event.id)}
        steps.append(row)
        if len(steps) > self._history:
            del steps[: -self._history]
        if match.size is not None:
            row["size"] = match.size
            if self.asks:
                row["text"] = excerpt(step.text)
        return row

    def _limit(self, step: Step, earlier: Row) -> int:
        is_live_poll = earlier.get("moved") and not progress.is_edit(step)
        return self._max_repeats + (_EXTRA_POLLS if is_live_poll else 0)

    def _note_user(self, step: Step, state: State) -> None:
        user = touch(state, "agents", USER, _MAX_AGENTS)
        digest, earlier = checksum(step.text), user.get("digests", [])
        if not earlier:
            user.update(progress.NO_PROGRESS, steps=[], errors=[])
        if new := digest not in earlier:
            user["digests"] = with_latest(earlier, digest, self._history)
        for agent in state["agents"].values():
            agent["prompted"] = user["tick"]
            if new:
                agent["asked"] = user["tick"]

    def _note_result(self, step: Step, agent: Row, tick: int) -> None:
        row = _call_of(step, agent["steps"])
        text = failure_text(step)
        if text is not None:
            if row is not None and row.get("refused") == (step.event.reply_to or row["ids"][-1]):
                return  # most likely the refusal itself, as the runtime reports it
            agent["errors"] = with_failure(agent["errors"], step, text, tick, self._window)
        elif agent["errors"]:
            agent["errors"] = after_success(agent["errors"], step)
        if row and not self._is_idle(tool := _tool_of(row)):
            row["failed"] = text is not None
            progress.note_result(agent, row, tool, text or step.text, tick)

    def _stuck_on(self, step: Step, agent: Row, match: _Match) -> Row | None:
        """The error that this call's tool keeps giving, whatever the arguments."""
        errors: list[Row] = agent["errors"] if step.event.kind == "tool_call" else []
        progress = max(agent["worked"], agent["heard"])
        for error in errors:
            # Once blocked, the agent gets to try something else, or it could never recover.
            moved_on = error["blocked"] and (match.earlier is None or progress > error["blocked"])
            if (
                is_persistent(error, self._max_repeats)
                and step.tool in error["tools"]
                and step.now < error["until"]
                and error["tick"] > agent["prompted"]
                and not moved_on
            ):
                return error
        return None


def _sketch_of(step: Step, text: str, size: int | None) -> list[int]:
    """Among short messages, all hand-backs get one sketch, and so do all courtesies."""
    if not size:
        return word_sketch(text) if text else []
    if size > SHORT_TEXT:
        return sentence_sketch(text)
    codes, to = message_codes(step), step.event.to
    sketch = sorted(codes)
    if size > _LONGEST_FORMULA:
        return sketch
    if to != USER and cues_of(step).hands_back:
        return [*(code for code in sketch if code < 0), _HANDS_BACK]
    if sketch[0] < 0 if sketch else text.isspace():
        return sketch
    polite = len(codes & _COURTESY_WORDS)
    if to and 0 < len(sketch) - polite <= polite:  # "Thanks a lot, Dana"
        polite += len(codes & word_codes(to))
    return [_COURTESY] if 4 * polite >= 3 * len(sketch) else sketch


def _may_repeat(size: int, candidates: list[Row]) -> bool:
    """Sketching takes most of the time, so it starts with the second message of about one size."""
    margin = size // 8 if size > SHORT_TEXT else size // 3
    for row in candidates:
        if abs(row["size"] - size) < margin:
            return True
    return bool(candidates) and size <= _LONGEST_FORMULA


def _call_of(step: Step, steps: list[Row]) -> Row | None:
    call = step.event.reply_to
    for row in reversed(steps):
        if call in row["ids"] if call else _tool_of(row) == step.tool:
            return row
    return None


def _tool_of(call: Row) -> str:
    key: str = call["key"]
    return key.rpartition(" ")[0]


def _reason(step: Step, match: _Match, earlier: Row) -> str:
    event = step.event
    times = counted(match.repeats, "time")
    if event.kind == "tool_call":
        result = "no new result" if "outcomes" in earlier else "nothing new in between"
        return (
            f"{event.agent} has already called {event.tool} this way {times} with {result}; "
            "try something different, or report what is stuck"
        )
    to = f" to {event.to}" if event.to else ""
    if _HANDS_BACK in match.sketch:
        return f"{event.agent} has already handed this back{to} {times}; settle who owns the task"
    if _COURTESY in match.sketch:
        return f"{event.agent} has already sent only courtesies{to} {times}; end the exchange"
    what = "much the same" if match.similarity < 1 else "the same"
    return (
        f"{event.agent} has already sent {what if step.text.strip() else 'an empty'} message{to} "
        f"{times} without progress; try something different, or end the exchange"
    )


def _material(step: Step, match: _Match, earlier: Row) -> dict[str, Any]:
    event = step.event
    if event.kind == "tool_call":
        said = {"tool": event.tool, "args": event.args}
    else:
        said = {"to": event.to, "message": excerpt(step.text, 2000), "earlier": earlier.get("text")}
    return {"agent": event.agent, **said, "times_taken_without_progress": match.repeats}
