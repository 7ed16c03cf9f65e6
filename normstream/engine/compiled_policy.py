"""Compiled policy: a policy made ready to decide. It holds no state, so engines share it."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

from pydantic import ValidationError

from normstream.evaluators.aggregator import Aggregator
from normstream.evaluators.norm import Norm, State
from normstream.evaluators.reasons import quotable
from normstream.evaluators.registry import BUILT_IN, find_norm
from normstream.evaluators.rules.clause import CompiledClause
from normstream.evaluators.rules.lookups import CompiledLookup
from normstream.evaluators.rules.matcher import RuleSet
from normstream.evaluators.step import Step
from normstream.evaluators.tally import Tally
from normstream.policy.diagnostics import explain_errors
from normstream.schemas.decision import Finding
from normstream.schemas.definitions import PIN_SLOT
from normstream.schemas.errors import PolicyError, Problem, suggest
from normstream.schemas.event import KINDS
from normstream.schemas.json_values import decode, digest_of, encode, encode_sorted
from normstream.schemas.lists import ListSource, lists_named_in
from normstream.schemas.paths import Path
from normstream.schemas.policy import HOUR, Clause, NormSpec, Policy, policy_hash

LEDGER = "ledger"  # the kind of question that shared norms ask
_MAX_DETAILS = 4096
T = TypeVar("T")

_in_use: WeakValueDictionary[str, "CompiledPolicy"] = WeakValueDictionary()


class BoundNorm(CompiledClause):
    """A norm as the engine applies it."""

    def __init__(self, norm: Norm[Any], *, observed: bool) -> None:
        # As a clause, a norm that masks is one that blocks: that is the fate of what isn't masked.
        self.masks = norm.action == "mask"
        super().__init__(norm.settings, "block" if self.masks else norm.action, observed=observed)
        self.norm = norm
        self.slot = norm.slot
        self.lists: set[str] = set()  # the named lists that it uses
        self.selects = norm.selects if norm.selects.narrows else None
        self.check: Callable[[Step, State], Any] = norm.check
        self.commit: Callable[[Step, State], None] = norm.commit
        self.stopped: Callable[[Step, State], None] = norm.stopped
        if norm.settings.use not in BUILT_IN:
            self.check = _on_a_copy(norm.check, keep=False)
            self.commit = _on_a_copy(norm.commit, keep=True)
            self.stopped = _on_a_copy(norm.stopped, keep=True)


class BoundTally(BoundNorm):
    norm: Tally[Any]


class CompiledPolicy:
    """Raises PolicyError, with every problem that it finds."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.plain = policy.plain()
        self.hash = policy_hash(self.plain)
        self.observing = policy.mode == "observe"
        self.retention = policy.retention
        # Copied out, since a pydantic model's attributes are several times slower to read.
        self.allow_lasts = self.retention.allow_lasts
        self.notifies = policy.notify is not None
        self.default = CompiledClause(Clause(name="default"), policy.default)
        parts = list(_parts(policy, observed=False))
        self._merged = policy.model_copy(
            update={
                "agents": {k: v for part, _ in reversed(parts) for k, v in part.agents.items()},
                "results": {k: v for part, _ in reversed(parts) for k, v in part.results.items()},
                "prices": {k: v for part, _ in reversed(parts) for k, v in part.prices.items()},
            }
        )
        self.roles = {name: agent.role for name, agent in self._merged.agents.items()}
        self.files: list[RuleSet] = []
        self.norms: list[BoundNorm] = []
        self._paths: list[Path] = []
        self._problems: list[Problem] = []
        self.lists: dict[str, ListSource] = {}
        self.used_lists: set[str] = set()
        for part, _ in parts:
            self._declare_lists(part)
        for part, observed in parts:
            self._add(part, observed)
        if self._problems:
            raise PolicyError(self._problems)
        self._build_indexes()
        self.keeps_args_of = lru_cache(maxsize=10_000)(self._keeps_args_of)
        self.trusts_results_of = lru_cache(maxsize=10_000)(self._trusts_results_of)
        self.uncovered = lru_cache(maxsize=10_000)(self._uncovered)
        self._details: dict[int, dict[str, Any]] = {}  # by the finding's `id`
        _in_use[self.hash] = self

    def _add(self, part: Policy, observed: bool) -> None:
        if part.rules:
            self._add_rules(part, observed)
        for index, spec in enumerate(part.norms):
            try:
                norm = self._build(spec)
            except ValidationError as error:
                self._problems += [
                    part.problem(message, "norms", index, *location)
                    for location, message in explain_errors(
                        error, find_norm(spec.use).settings_model
                    )
                ]
            except ValueError as error:
                self._problems.append(part.problem(str(error), "norms", index))
            else:
                self._note_paths(norm.paths, part, "norms", index)
                bind = BoundTally if isinstance(norm, Tally) else BoundNorm
                self.norms.append(bind(norm, observed=observed))
                written = {"when": spec.when, **(spec.model_extra or {})}
                self.norms[-1].lists = self._note_lists(written, part, "norms", index)

    def _add_rules(self, part: Policy, observed: bool) -> None:
        try:
            self.files.append(RuleSet(part.rules, observed=observed))
        except ValueError:  # a parser refused a value, such as a domain; find the rules at fault
            for index, written in enumerate(part.rules):
                try:
                    RuleSet([written])
                except ValueError as error:
                    self._problems.append(part.problem(str(error), "rules", index, "when"))
            raise PolicyError(self._problems) from None
        for index, rule in enumerate(self.files[-1].rules):
            self._note_paths(rule.selects.paths, part, "rules", index)
            self._note_lists(rule.rule.when, part, "rules", index, "when")

    def _declare_lists(self, part: Policy) -> None:
        for name, source in part.lists.items():
            if self.lists.setdefault(name, source) != source:
                message = f"another file has a different list named '{name}'; rename or remove one"
                self._problems.append(part.problem(message, "lists", name))

    def _note_lists(self, written: Any, part: Policy, *at: str | int) -> set[str]:
        names = set()
        for name, location in lists_named_in(written, at):
            names.add(name)
            if name not in self.lists:
                hint = suggest(name, self.lists) if self.lists else "give its file under 'lists'"
                self._problems.append(part.problem(f"no list is named '{name}'; {hint}", *location))
        self.used_lists |= names
        return names

    def _build(self, spec: NormSpec) -> Norm[Any]:
        if any(spec.name == other.name for other in self.norms):
            raise ValueError(f"another norm is named '{spec.name}'; give each its own name")
        if spec.use == "pin" and any(other.slot == PIN_SLOT for other in self.norms):
            raise ValueError("a policy has only one 'pin' norm; remove one")
        kind = find_norm(spec.use)
        # With keys sorted, as they come back from a log, so that every process decides alike.
        written = decode(encode_sorted(spec.model_dump(mode="json", exclude_defaults=True)))
        norm = kind(kind.settings_model.model_validate(written), self._merged)
        if not norm.selects.kinds & set(norm.kinds):
            checks = " and ".join(norm.kinds)
            raise ValueError(f"'{spec.use}' checks only {checks} events, and this selects none")
        if spec.approval.grant and isinstance(norm, Tally):
            raise ValueError(f"a grant never lifts a {spec.use}; remove 'grant' from its approval")
        if "judge" in norm.asks and self.policy.judge is None:
            raise ValueError(
                f"'{spec.name}' needs a judge; add 'judge: {{model: ...}}' to the main policy, "
                "which may include this file"
            )
        return norm

    def _note_paths(self, paths: list[Path], part: Policy, section: str, index: int) -> None:
        known = self._merged.results
        for path in paths:
            if path.root == "results" and path.keys[0] not in known:
                hint = suggest(path.keys[0], known) if known else "describe it under 'results'"
                message = f"no earlier result is named '{path.keys[0]}'; {hint}"
                self._problems.append(part.problem(message, section, index))
        self._paths += paths

    def _build_indexes(self) -> None:
        self.tallies = {n.slot: n for n in self.norms if isinstance(n, BoundTally)}
        self.quotes = any(bound.norm.may_quote() for bound in self.norms)
        plain = [n for n in self.norms if not isinstance(n, BoundTally)]
        by_kind = {kind: [n for n in plain if kind in n.norm.selects.kinds] for kind in KINDS}
        self.checks = {kind: [n for n in norms if not n.masks] for kind, norms in by_kind.items()}
        self.masks = {
            kind: masks
            for kind, norms in by_kind.items()
            if (masks := [n for n in norms if n.masks])
        }
        self.committers = [n for n in plain if type(n.norm).commit is not Norm.commit]
        self.aggregators: dict[str, tuple[BoundNorm, Aggregator]] = {
            n.slot: (n, n.norm)
            for n in plain
            if isinstance(n.norm, Aggregator) and n.norm.aggregates
        }
        self.stop_watchers = [n for n in plain if type(n.norm).stopped is not Norm.stopped]
        read = [path for path in self._paths if path.root == "results"]
        self.lookups = {
            name: CompiledLookup(name, lookup, (path for path in read if path.keys[0] == name))
            for name, lookup in self._merged.results.items()
        }
        self.asks = {kind for bound in self.norms for kind in bound.norm.asks}
        if any(bound.norm.shared for bound in self.tallies.values()):
            self.asks.add(LEDGER)
        rules = [rule for file in self.files for rule in file.rules]
        self._result_rules_read_args = any(
            "tool_result" in rule.selects.kinds and path.root == "args"
            for rule in rules
            for path in rule.selects.paths
        )
        holders = (p for p in (self.default, *rules, *self.norms) if p.action == "approve")
        needs = [
            *(bound.norm.memory for bound in self.norms),
            *(2 * p.terms.expires for p in holders),
        ]
        self.lifetime = max([self.retention.horizon, *needs])
        self.brief_lifetime = min(max(HOUR, self.allow_lasts), self.lifetime)
        # The slots whose state must outlast any idle time, since losing it could allow something.
        self.endless = {PIN_SLOT} | {
            bound.slot
            for bound in self.norms
            if not bound.norm.memory and (bound.stops or bound.slot in self.tallies)
        }

    @cached_property
    def default_pin(self) -> BoundTally:
        """Pins an MCP server's definitions under a policy that has no `pin` norm of its own."""
        kind = find_norm("pin")
        settings = kind.settings_model(name="pin", use="pin")
        return BoundTally(kind(settings, self._merged), observed=False)

    @cached_property
    def norm_digests(self) -> dict[str, str]:
        """By slot. Two policies give a norm the same digest if it decides alike in both."""
        around = self._merged.model_dump(
            mode="json", include={"mode", "agents", "results", "judge", "models"}
        )
        if self.masks:  # they decide what the other norms read
            around["masks"] = [
                n.norm.settings.model_dump(mode="json") for n in self.norms if n.masks
            ]
        common = digest_of(around)
        return {
            n.slot: digest_of([n.norm.settings.model_dump(mode="json"), n.observed, common])[:16]
            for n in self.norms
        }

    def verdicts_only(self, *, redacted: bool) -> Self:
        """A copy for backtests, without webhooks or the checks that can't affect a verdict.

        Events that are `redacted` already are not scanned for secrets again.
        """

        def needed(norms: list[BoundNorm]) -> list[BoundNorm]:
            return [bound for bound in norms if bound.stops or bound.norm.asks]

        lean = copy(self)
        lean.checks = {kind: needed(norms) for kind, norms in self.checks.items()}
        lean.committers, lean.stop_watchers = needed(self.committers), needed(self.stop_watchers)
        lean.committers += (b for b, _ in self.aggregators.values() if b not in lean.committers)
        lean.notifies, lean.quotes = False, self.quotes and not redacted
        return lean

    def details_of(self, finding: Finding) -> dict[str, Any]:
        """What an id's record keeps of a decision with this one enforced finding.

        A rule gives the same finding each time, so its records share one copy. Don't change it.
        """
        if (known := self._details.get(id(finding))) is None:
            if len(self._details) >= _MAX_DETAILS:
                self._details.clear()
            # While the entry holds the finding, no other object can get its `id`.
            known = self._details[id(finding)] = {"findings": [finding], "would_be": None}
        return known

    def _uncovered(self, agent: str, tool: str | None) -> Finding:
        return self.default.finding(
            f"no rule covers {quotable(f'{agent} calling {tool}', 600)}, and the policy's default "
            f"is to {self.default.action} such calls"
        )

    def _trusts_results_of(self, tool: str) -> bool:
        is_looked_up = any(lookup.covers(tool) for lookup in self.lookups.values())
        return is_looked_up or any(bound.norm.trusts_results_of(tool) for bound in self.norms)

    def _keeps_args_of(self, tool: str) -> bool:
        return (
            self._result_rules_read_args
            or any(lookup.covers(tool) for lookup in self.lookups.values())
            or any(bound.norm.reads_args_of(tool) for bound in self.norms)
        )


def compile_logged(plain: dict[str, Any]) -> CompiledPolicy:
    """Compiles a policy that was read from a log. Raises PolicyError."""
    compiled = _in_use.get(policy_hash(plain))
    if compiled is not None:
        return compiled
    try:
        return CompiledPolicy(Policy.model_validate(plain))
    except ValidationError as error:
        found = explain_errors(error, Policy)
        raise PolicyError([Problem(message, location) for location, message in found]) from None
    except PolicyError:
        raise
    except Exception as error:  # from a user's own norm
        raise PolicyError(f"the policy cannot be compiled: {error}") from None


def _parts(policy: Policy, *, observed: bool) -> Iterator[tuple[Policy, bool]]:
    yield policy, observed
    for included in policy.include:
        if isinstance(included, str):
            raise PolicyError(f"the include '{included}' has not been loaded")
        yield from _parts(included, observed=observed or included.mode == "observe")


def _on_a_copy(method: Callable[[Step, State], T], *, keep: bool) -> Callable[[Step, State], T]:
    """Runs a user's norm on a JSON copy of its state, just as a checkpoint would restore it."""

    def run(step: Step, state: State) -> T:
        draft = decode(encode(state))
        result = method(step, draft)
        if keep:
            plain = decode(encode(draft))
            state.clear()
            state.update(plain)
        return result

    return run
