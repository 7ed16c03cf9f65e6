"""Text output of the audit commands."""

from collections.abc import Iterator, Mapping

from normstream.audit import Backtest, Hit, Verification
from normstream.audit.backtesting.result import Change
from normstream.cli.output.events import event_text
from normstream.cli.output.terminal import printable
from normstream.schemas.errors import counted
from normstream.schemas.event import KINDS, Event, as_text

_FAULTS_SHOWN = 100


def verification(checked: Verification) -> Iterator[str]:
    size = f"{counted(checked.records, 'record')} in {counted(checked.files, 'file')}"
    if checked.ok:
        yield f"Verified {checked.archive}: {size}, chained and signed."
    elif checked.faults:
        yield f"FAILED: {checked.archive} has {counted(len(checked.faults), 'fault')}."
    elif checked.unchecked:
        yield f"NOT VERIFIED: {checked.archive} agrees with itself ({size}), which proves little."
    else:
        yield f"INCOMPLETE: {checked.archive} is as it was written, but lacks records."
    yield from (f"  fault: {fault}" for fault in checked.faults[:_FAULTS_SHOWN])
    if len(checked.faults) > _FAULTS_SHOWN:
        yield "  --json lists the rest."
    for label, lines in (
        ("unchecked", checked.unchecked),
        ("lost", checked.lost),
        ("signed", checked.operations),
        ("note", checked.notes),
        ("anchor", filter(None, [checked.anchor])),
        ("key", filter(None, [checked.key])),
    ):
        yield from (f"  {label}: {line}" for line in lines)


def left_out(counts: Mapping[str, int]) -> Iterator[str]:
    if counts:
        hint = " --replays takes in replayed events." if "replayed" in counts else ""
        yield f"Left out: {', '.join(f'{n:,} {why}' for why, n in counts.items())}.{hint}"


def backtest(tested: Backtest) -> Iterator[str]:
    yield (
        f"{counted(tested.events, 'event')}{tested.period} under policy {tested.policy}: "
        f"{tested.changed:,} changed, {tested.unknown:,} unknown, {tested.same:,} the same."
    )
    if tested.from_record:
        yield (
            f"For {tested.from_record:,}, a clause that this policy keeps can't be run again on "
            "what is archived, so its recorded finding stands."
        )
    if tested.counterfactual:
        yield (
            f"{tested.counterfactual:,} are counterfactual: they follow a change, after which the "
            "agents might have acted otherwise."
        )
    yield from left_out(tested.left_out)
    for change in (*tested.changes, *tested.unknowns):
        yield ""
        yield from _change(change)
    for found in tested.across_conversations:
        yield ""
        yield f"{found.rule}: would find across conversations, at {found.place}"
        yield f"  {printable(found.reason, 400)}"


def _change(change: Change) -> Iterator[str]:
    after = f", {change.counterfactual:,} counterfactual" if change.counterfactual else ""
    why = f", because {change.why}" if change.why else ""
    verdicts = f"{change.was} -> {change.now or 'unknown'}"
    yield f"{change.rule}: {verdicts} for {counted(change.count, 'event')}{after}{why}"
    for example in change.examples:
        who = " ".join(filter(None, (example.agent, example.tool)))
        mark = " (counterfactual)" if example.counterfactual else ""
        yield f"  {example.time}  {example.place}  {example.event}  {who}{mark}"
        if example.reason:
            yield f"    {printable(example.reason, 200)}"


def hit(found: Hit) -> Iterator[str]:
    if found.kind not in KINDS:
        forged = " (forged)" if found.authentic is False else ""
        yield f"{found.time}  {found.kind}{forged}  {printable(as_text(found.record), 200)}"
        return
    event, last = Event.model_construct(**found.record), (found.decisions or [{}])[-1]
    what = f"{event.conversation}  {event.id}  {event.agent} {event_text(event, 160, ())}"
    yield f"{found.time}  {last.get('verdict', 'undecided'):7}  {what}"
    for finding in last.get("findings", ()):
        action = f"would {finding['action']}" if finding.get("observed") else finding["action"]
        yield f"    {finding['rule']} ({action}): {finding['reason']}"
    for signoff in last.get("signoffs", ()):
        said = f"{'approved' if signoff['approve'] else 'denied'} by {signoff['by']}"
        said += f", under the grant {signoff['grant']}" if signoff.get("grant") else ""
        yield "    " + ": ".join(filter(None, (said, signoff.get("note"))))
