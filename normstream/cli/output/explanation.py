"""Rule explanations: why a rule did or didn't match, using the engine's own matcher."""

from collections.abc import Iterator

from normstream.evaluators.rules.conditions import compile_condition, describe_condition
from normstream.evaluators.rules.fields import reader
from normstream.evaluators.rules.matcher import CompiledRule, Hit, RuleSet
from normstream.evaluators.rules.parsed import parser_of, settings_of
from normstream.evaluators.rules.selector import CompiledSelector, glob_matcher
from normstream.evaluators.step import Step
from normstream.schemas.conditions import Group, Node, comparisons_in, paths_in
from normstream.schemas.decision import Decision
from normstream.schemas.event import KINDS
from normstream.schemas.json_values import encode
from normstream.schemas.parsers import PARSERS
from normstream.schemas.paths import PART
from normstream.text.unknown import Unknown

_MAX_VALUE = 60
_MAX_ITEMS = 5


def explain_rules(
    file: RuleSet, step: Step, hits: list[Hit], *, use_description: bool
) -> list[str]:
    """One sentence per rule. `use_description` shows its description, not its condition."""
    by_rule = {hit.rule: hit for hit in hits}
    decided: CompiledRule | None = None
    sentences = []
    for rule in file.rules:
        condition = rule.rule.description if use_description else None
        hit = by_rule.get(rule)
        if hit is not None:
            sentences.append(_matched(hit, step, condition))
            decided = rule if hit.decides and not rule.observed else decided
        elif (
            miss := why_not(rule.selects, step, every=not rule.stops, description=condition)
        ) is None:
            sentences.append(
                f"not reached: it would match, but '{decided and decided.name}' comes first"
            )
        elif decided is not None:
            sentences.append(f"not reached; {miss}")
        else:
            sentences.append(f"no match: {miss}")
    return sentences


def why_not(
    selects: CompiledSelector, step: Step, *, every: bool = False, description: str | None = None
) -> str | None:
    """Why the selector leaves this event out; None if it picks it."""
    truth = selects(step)
    if truth is True:
        return None
    if type(truth) is Unknown:
        return f"it cannot be evaluated, as {truth.why}"
    event, selector = step.event, selects.selector
    if event.kind not in selects.kinds:
        return f"it is for {' and '.join(kind for kind in KINDS if kind in selects.kinds)} events"
    for what, globs, name in (
        ("tool", selector.tool, step.tool),
        ("agent", selector.agent, event.agent),
        ("role", selector.role, step.role),
        ("recipient", selector.recipient, event.to),
    ):
        if globs and not (name and glob_matcher(globs)(name)):
            return f"it is for the {what} {' or '.join(globs)}, not {name or 'none'}"
    assert selects.condition is not None
    failed = selects.condition if description else _first_false(selects.condition, step, every)
    facts = _facts(failed, step, ", but")
    return f"it applies when {description or describe_condition(failed)}{facts}"


def evidence_lines(decision: Decision) -> Iterator[str]:
    """Each finding in full, for the author of a policy: nothing is redacted."""
    for finding in decision.findings:
        effect = f"{finding.action}, observed only" if finding.observed else finding.action
        events = finding.evidence
        if finding.conversations:
            events = list(map("{} in {}".format, events, finding.conversations))
        evidence = f" [{', '.join(events)}]" if events else ""
        yield f"{finding.rule} ({effect}): {finding.reason}{evidence}"


def _matched(hit: Hit, step: Step, description: str | None) -> str:
    rule, condition = hit.rule, hit.rule.selects.condition
    head = "MATCHED" if hit.decides else "noted, and later rules decide"
    head += ", observed only" if rule.observed else ""
    if type(hit.truth) is Unknown:
        return f"{head}: it cannot be evaluated, as {hit.truth.why}"
    if condition is None:
        return f"{head}: it has no condition"
    facts = _facts(condition, step, ", and")
    return f"{head}: it applies when {description or describe_condition(condition)}{facts}"


def _first_false(node: Node, step: Step, every: bool) -> Node:
    if isinstance(node, Group) and node.joiner == "all":
        for part in node.parts:
            if compile_condition(part, every=every)(step) is False:
                return _first_false(part, step, every)
    return node


def _facts(node: Node, step: Step, joiner: str) -> str:
    """The values that the event has for the fields that the condition reads."""
    facts = []
    for path in dict.fromkeys(paths_in(node)):
        value = reader(path)(step)
        if path.fans_out:
            value = [item for item in value if type(item) is not Unknown]
        if type(value) is not Unknown:
            facts.append(f"{path.text} = {_shown(value)}")
    read_as = "".join(f", read as {parts}" for parts in dict.fromkeys(_parsed(node, step)))
    return f"{joiner} the event has {', '.join(facts) or 'no such field'}{read_as}"


def _parsed(node: Node, step: Step) -> Iterator[str]:
    """For each field that the condition parses, the parts that it tests."""
    for comparison in comparisons_in(node):
        path = comparison.path
        for name, condition in comparison.tests:
            if name not in PARSERS or path.root == PART:
                continue
            tested = (each.path.keys for each in comparisons_in(condition))
            names = [keys[1] for keys in tested if keys[0] == name and keys[1:]]
            used = {test for each in comparisons_in(condition) for test, _ in each.tests}
            names += [part for test, part in PARSERS[name].shown_for.items() if test in used]
            names = list(dict.fromkeys([PARSERS[name].parts[0], *names]))
            values = reader(path)(step)
            for value in values[:_MAX_ITEMS] if path.fans_out else [values]:
                items = parser_of(name, path, settings_of(condition))(value, step)
                for item in [] if isinstance(items, Unknown) else items[:_MAX_ITEMS]:
                    yield "(" + ", ".join(f"{n} = {_shown(item[str(n)])}" for n in names) + ")"


def _shown(value: object) -> str:
    if type(value) is Unknown:
        return "unknown"
    if type(value) is list and Unknown in map(type, value):
        text = f"[{','.join(map(_shown, value))}]"
    else:
        text = encode(value).decode()
    return text if len(text) <= _MAX_VALUE else f"{text[: _MAX_VALUE - 3]}..."
