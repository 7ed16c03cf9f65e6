"""Test runner: runs a file of cases, each on a fresh engine."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.policy.document import Document, read_document
from normstream.schemas.decision import Decision
from normstream.schemas.errors import InvalidRecord, Location, NormstreamError, Problem
from normstream.schemas.event import as_text
from normstream.streams.policy_source import PolicySource, open_policy
from normstream.testing.case_file import (
    Case,
    CaseFile,
    CaseStep,
    EnforraCase,
    Expectation,
    read_cases,
)
from normstream.testing.rule_coverage import Coverage, watching
from normstream.testing.scenario import Scenario


@dataclass(frozen=True)
class CaseResult:
    name: str
    failure: Problem | None = None
    decision: Decision | None = None  # the one that was not as expected


class CaseRunner:
    """`policy` replaces the one that a file names. No judge is called without `live_judge`."""

    def __init__(self, policy: PolicySource | None = None, *, live_judge: bool = False) -> None:
        self._policy = policy
        self._live_judge = live_judge
        self.coverage: dict[str, Coverage] = {}  # by the policy's hash

    def run(self, source: str | os.PathLike[str] | Document) -> list[CaseResult]:
        """Raises PolicyError for a mistake in the cases or in the policy."""
        document = source if isinstance(source, Document) else read_document(source)
        file = read_cases(document)
        answered = () if self._live_judge else ("judge",)
        policy = open_policy(self._policy or _policy_path(document, file.policy), answered)
        coverage = self.coverage.setdefault(policy.hash, Coverage(policy))
        agent = file.agent if isinstance(file, CaseFile) else ""
        cases: Sequence[Case | EnforraCase] = file.cases
        results = []
        with watching(policy, coverage.note):
            for index, case in enumerate(cases):
                start = case.steps[0].at if isinstance(case, Case) else None
                run = _CaseRun(policy, document, ("cases", index), self._live_judge, start)
                with run.scenario:
                    result = run.steps(case, agent) if isinstance(case, Case) else run.call(case)
                results.append(result)
                decisions = run.scenario.decisions
                coverage.findings.update(f.rule for made in decisions for f in made.findings)
        return results


class _CaseRun:
    """The state of one case while it runs."""

    def __init__(
        self,
        policy: CompiledPolicy,
        document: Document,
        at: Location,
        live_judge: bool,
        start: datetime | None,
    ) -> None:
        answers = None if live_judge else {"judge": self._judge}
        self.scenario = Scenario(policy, answers=answers, start=start)
        self._document, self._at = document, at
        self._objections: list[str] = []
        self._calls: list[Decision] = []

    def call(self, case: EnforraCase) -> CaseResult:
        given, expected = case.input, case.expect
        decision = self.scenario.call(given.agent, given.tool, given.args, context=given.context)
        logged = any(
            finding.action == "log" and finding.rule == (decision.rule or "default")
            for finding in decision.findings
        )
        names = {"pending": "require_approval", "allow": "log_only" if logged else "allow"}
        got = names.get(decision.verdict, decision.verdict)
        # In observe mode the rule that matched has no effect, and is only a finding.
        rule = decision.rule or next((f.rule for f in decision.findings if f.observed), None)
        if got != expected.decision:
            return self._failed(case.name, f"expected {expected.decision}, got {got}", decision)
        if expected.rule not in (None, rule):
            return self._failed(case.name, _wrong_rule(expected.rule, rule), decision)
        return CaseResult(case.name)

    def steps(self, case: Case, agent: str) -> CaseResult:
        for name, entries in case.lists.items():
            try:
                self.scenario.operator.replace_list(name, entries)
            except NormstreamError as error:
                raise self._document.error(str(error), *self._at, "lists", name) from None
        for index, step in enumerate(case.steps):
            if step.advance is not None:
                self.scenario.advance(step.advance)
                continue
            if step.at is not None:
                try:
                    self.scenario.advance(step.at)
                except ValueError as error:
                    message = f"{error}; make 'at' the first step, and keep later ones in order"
                    raise self._document.error(message, *self._at, "steps", index) from None
                continue
            for turn in range(1, step.repeat + 1):
                try:
                    decision = self._run_step(step, case, case.agent or agent)
                except InvalidRecord as error:
                    raise self._document.error(str(error), *self._at, "steps", index) from None
                except NormstreamError as error:  # such as an approver whom the rule doesn't name
                    return self._failed(case.name, str(error), None, "steps", index)
                unstated = Expectation(verdict="block" if step.deny else "allow")
                if mismatch := "; ".join(_mismatches(step.expect or unstated, decision)):
                    message = f"on turn {turn}, {mismatch}" if step.repeat > 1 else mismatch
                    return self._failed(case.name, message, decision, "steps", index)
        return CaseResult(case.name)

    def _run_step(self, step: CaseStep, case: Case, agent: str) -> Decision:
        scenario, self._objections = self.scenario, step.judge_objects
        if step.approve or step.deny:
            held = self._earlier(
                step.of, [d for d in scenario.decisions if d.approval], "held event"
            )
            if step.approve is None:
                return scenario.deny(held, by=step.deny or "")
            lasts = timedelta(seconds=step.lasts) if step.lasts else None
            return scenario.approve(held, step.approve, grant=step.grant, lasts=lasts)
        named = {"id", "conversation", "cites", "usage", "tenant", "maskable"}
        fields = step.model_dump(include=named, exclude_none=True)
        if step.context or (case.context and step.verb != "result"):  # a result has its call's
            fields["context"] = case.context | step.context
        if "identity" in step.model_fields_set:
            fields["identity"] = step.identity
        elif step.verb != "result":
            fields["identity"] = case.identity
        if step.verb == "message":
            return scenario.message(step.agent or agent, step.message, step.to, **fields)
        if step.call is None:
            call = self._earlier(step.of, self._calls, "call")
            return scenario.result(call, step.result, step.error, **fields)
        self._calls.append(scenario.call(step.agent or agent, step.call, step.args, **fields))
        return self._calls[-1]

    def _earlier(self, name: str | None, decisions: list[Decision], what: str) -> Decision:
        found = next((made for made in reversed(decisions) if name in (None, made.event)), None)
        if found is None:
            raise InvalidRecord(
                f"no {what}{f' with the id {name}' if name else ''} comes before this"
            )
        return found

    def _judge(self, payload: dict[str, Any]) -> dict[str, object]:
        rule = payload["rule"].casefold()
        violated = any(words.casefold() in rule for words in self._objections)
        return {"violated": violated, "reason": "the case says that the judge objects"}

    def _failed(
        self, name: str, message: str, decision: Decision | None, *keys: str | int
    ) -> CaseResult:
        line = self._document.line((*self._at, *keys, "expect"))
        return CaseResult(name, Problem(message, (), self._document.name, line), decision)


def _mismatches(expected: Expectation, decision: Decision) -> Iterator[str]:
    if decision.verdict != expected.verdict:
        yield f"expected {expected.verdict}, got {decision.verdict}"
    if "rule" in expected.model_fields_set and decision.rule != expected.rule:
        yield _wrong_rule(expected.rule, decision.rule)
    found = sorted({finding.rule for finding in decision.findings})
    if expected.findings is not None and found != sorted(set(expected.findings)):
        yield f"expected the findings {expected.findings}, got {found}"
    if expected.reason and not any(expected.reason in f.reason for f in decision.findings):
        yield f"no reason says '{expected.reason}'"
    if expected.masked not in (None, masked := dict(decision.masked or {})):
        yield f"expected the masked fields {as_text(expected.masked)}, got {as_text(masked)}"
    would_be = decision.would_be or decision.verdict
    if expected.would_be not in (None, would_be):
        yield f"expected that it would be {expected.would_be}, got {would_be}"


def _wrong_rule(expected: str | None, matched: str | None) -> str:
    one, other = (f"the rule '{name}'" if name else "no rule" for name in (expected, matched))
    return f"expected {one} to match, but {other} did"


def _policy_path(document: Document, named: str | None) -> str:
    path = document.beside(named or "policy.yaml")
    if named is None and not path.is_file():
        raise document.error("these cases name no policy; add 'policy: PATH', or pass --policy")
    return str(path)
