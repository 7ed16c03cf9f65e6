"""`normstream check`: loads policies, summarises them and warns of what can have no effect."""

from collections import Counter
from collections.abc import Iterator

import click

from normstream.cli.output.terminal import say
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.evaluators.named_list import NamedList
from normstream.evaluators.rules.unreachable import unreachable_rules
from normstream.judges.availability import NEED_EXTRAS
from normstream.policy.diagnostics import MAX_PROBLEMS
from normstream.policy.source_map import NATIVE, dialect_of, parts_with_rules, written_rules
from normstream.schemas.decision import STRENGTH
from normstream.schemas.errors import PolicyError, Problem, counted
from normstream.schemas.policy import Policy
from normstream.streams.list_source import read_lists
from normstream.streams.policy_source import open_policy


@click.command()
@click.argument("policies", nargs=-1, required=True, metavar="POLICY...")
@click.option("--strict", is_flag=True, help="Exit 1 if there is a warning.")
@click.option("--no-extras", is_flag=True, help="Don't need its extras: it is decided elsewhere.")
def command(policies: tuple[str, ...], strict: bool, no_extras: bool) -> None:
    """Load policies, summarise them and report mistakes. Exits 2 if any has one."""
    status = 0
    for path in policies:
        try:
            compiled = open_policy(path, NEED_EXTRAS if no_extras else ())
            lists = read_lists(compiled)
        except PolicyError as error:
            for problem in error.problems:
                say(f"error: {problem}", fg="red", err=True)
            status = 2
            continue
        say(*_summary(path, compiled), *_list_lines(compiled, lists))
        warnings = list(_warnings(compiled))
        for warning in warnings[:MAX_PROBLEMS]:
            say(f"warning: {warning}", fg="yellow")
        if len(warnings) > MAX_PROBLEMS:
            click.echo(f"and {counted(len(warnings) - MAX_PROBLEMS, 'more warning')}")
        status = max(status, int(strict and bool(warnings)))
    click.get_current_context().exit(status)


def _summary(path: str, compiled: CompiledPolicy) -> Iterator[str]:
    policy = compiled.policy
    yield f"{path}: ok{_form(policy)}, hash {compiled.hash}"
    yield f"  mode: {policy.mode}" + (" (nothing is stopped)" if compiled.observing else "")
    yield f"  default: {policy.default}, for tool calls that no rule matches"
    for part in list(policy.parts())[1:]:
        observed = ", observed only" if part.mode == "observe" else ""
        yield f"  includes: {part.problem('').file or 'a policy'}{_form(part)}{observed}"
    actions = Counter(rule.then for part in policy.parts() for _, rule in written_rules(part))
    each = ", ".join(f"{actions[action]:,} {action}" for action in STRENGTH if actions[action])
    yield f"  {counted(actions.total(), 'rule')}" + (f": {each}" if each else "")
    yield f"  {counted(len(compiled.norms), 'norm')}" + (":" if compiled.norms else "")
    for bound in compiled.norms:
        notes = [
            bound.norm.settings.use,
            bound.norm.action,
            *(["observed"] if bound.observed else []),
        ]
        notes += [f"asks for {kind}" for kind in sorted(bound.norm.asks - {"judge"})]
        notes += ["asks the judge"] if "judge" in bound.norm.asks else []
        yield f"    {bound.name}: {', '.join(notes)}"


def _list_lines(compiled: CompiledPolicy, lists: list[NamedList]) -> Iterator[str]:
    if compiled.lists:
        yield f"  {counted(len(compiled.lists), 'list')}:"
    for entries in lists:
        size = counted(len(entries), "entry", "entries")
        file = compiled.lists[entries.name].file
        yield f"    {entries.name}: {size} in {file}, version {entries.digest[:16]}"
    for name in (name for name, source in compiled.lists.items() if source.file is None):
        yield f"    {name}: no file, so it fails closed until `normstream lists replace` loads it"


def _form(policy: Policy) -> str:
    return "" if dialect_of(policy) == NATIVE else f" ({dialect_of(policy)})"


def _warnings(compiled: CompiledPolicy) -> Iterator[Problem]:
    policy = compiled.policy
    roles = {role for role in compiled.roles.values() if role}
    for part, file in zip(parts_with_rules(policy), compiled.files, strict=True):
        written = dict(written_rules(part))
        named: dict[str, int] = {}
        for index, rule in written.items():
            if named.setdefault(rule.name, index) != index:
                message = f"another rule is named '{rule.name}', so findings can't tell them apart"
                yield part.problem(message, "rules", index)
        for index, why in unreachable_rules(file, roles):
            if index in written:
                found = part.problem(
                    f"the rule '{written[index].name}' is unreachable: {why}", "rules", index
                )
                yield Problem(found.message, (), found.file, found.line)
    for part in policy.parts():
        for name in (name for name in part.lists if name not in compiled.used_lists):
            yield part.problem("no rule or norm uses this list", "lists", name)
    for part in list(policy.parts())[1:]:
        for key in ("judge", "models", "notify", "retention"):
            if key in part.model_fields_set and getattr(part, key) != getattr(policy, key):
                yield part.problem(
                    "this has no effect in an included file; move it to the main one", key
                )
