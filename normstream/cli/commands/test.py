"""`normstream test`: runs files of cases, and names what they leave untested."""

import click

from normstream.cli.output.explanation import evidence_lines
from normstream.cli.output.terminal import printable, say
from normstream.policy.diagnostics import MAX_PROBLEMS
from normstream.policy.document import read_document
from normstream.schemas.errors import counted
from normstream.testing.case_file import has_cases
from normstream.testing.cases import CaseResult, CaseRunner


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="CASES...")
@click.option("--policy", metavar="POLICY", help="Test this policy, not the one that a file names.")
@click.option("--strict", is_flag=True, help="Also fail if no case reached some rule.")
@click.option("--live-judge", is_flag=True, help="Call the policy's judge, not a stand-in.")
def command(files: tuple[str, ...], policy: str | None, strict: bool, live_judge: bool) -> None:
    """Run a policy's test cases, native or enforra's. Exits 1 if any fails."""
    documents = list(map(read_document, files))
    others = [document for document in documents if not has_cases(document)]
    if policy is None and len(others) == 1 and len(documents) > 1:  # test POLICY CASES...
        policy = others[0].name
        documents.remove(others[0])
    elif others:
        raise others[0].error(
            "this file has no 'cases'; give a file of cases, such as the policy.cases.yaml that "
            "`normstream init` writes, and name its policy there or with --policy"
        )
    runner = CaseRunner(policy, live_judge=live_judge)
    results = []
    for document in documents:
        say(document.name or "")
        for result in runner.run(document):
            _report(result)
            results.append(result)
    covered = runner.coverage.values()
    unreached = [rule for coverage in covered for rule in coverage.unreached_rules()]
    _list("No case reached these rules:", unreached)
    _list("No case tripped these norms:", [n for each in covered for n in each.silent_norms()])
    if not live_judge and any("judge" in coverage.policy.asks for coverage in covered):
        click.echo("\nA stand-in answered for the judge; --live-judge calls the real one.")
    failed = sum(result.failure is not None for result in results)
    click.echo(
        f"\n{counted(len(results), 'case')}: {len(results) - failed} passed, {failed} failed"
    )
    click.get_current_context().exit(int(bool(failed or (strict and unreached))))


def _report(result: CaseResult) -> None:
    mark = click.style("FAIL", fg="red") if result.failure else click.style("ok  ", fg="green")
    click.echo(f"  {mark} {printable(result.name)}")
    if result.failure:
        evidence = evidence_lines(result.decision) if result.decision is not None else ()
        say(*(f"       {line}" for line in (result.failure, *evidence)))


def _list(heading: str, names: list[str]) -> None:
    if names:
        say("", heading, *(f"  {name}" for name in names[:MAX_PROBLEMS]))
        if len(names) > MAX_PROBLEMS:
            click.echo(f"  and {len(names) - MAX_PROBLEMS:,} more")
