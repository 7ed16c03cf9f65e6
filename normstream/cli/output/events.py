"""Text output of events, verdicts and findings."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from normstream.cli.output.terminal import VERDICT_STYLES, printable
from normstream.evaluators.reasons import stored_reason
from normstream.schemas.decision import Decision, Finding
from normstream.schemas.event import Event, as_text
from normstream.text.sensitive.scanner import REDACTED, free_fields, redact


def event_text(event: Event, width: int | None = 100, hide: Iterable[str] = REDACTED) -> str:
    """One redacted line that describes the event, without the agent's name."""
    shown = redact(free_fields(event), sets=hide)
    body = shown["args"] if event.kind == "tool_call" else shown["error"] or shown["content"]
    head = {
        "message": f"to {event.to or 'everyone'}:",
        "tool_call": f"calls {event.tool}",
        "tool_result": f"{'error' if event.error else 'result'} from {event.tool or 'a tool'}:",
    }[event.kind]
    return printable(f"{head} {as_text(body)}".rstrip(), width)


def verdict_text(decision: Decision) -> Text:
    return Text(decision.verdict.ljust(7), VERDICT_STYLES[decision.verdict])


def finding_lines(findings: Iterable[Finding], event: Event | None = None) -> Iterator[Text]:
    for finding in findings:
        action = f"would {finding.action}" if finding.observed else finding.action
        head = f"{finding.rule} ({action}{f' to {finding.to}' if finding.to else ''}): "
        reason = stored_reason(finding.reason, event)
        yield Text.assemble((printable(head), "bold"), printable(reason))
