"""Block Kit layout of an announcement.

Whatever an agent can influence goes in rich text's `text` elements. Slack shows those as they are,
and finds no markup, mentions or links in them.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from slack_sdk.models.blocks import (
    ActionsBlock,
    ButtonElement,
    ConfirmObject,
    HeaderBlock,
    PlainTextObject,
    RichTextBlock,
    RichTextElement,
    RichTextPreformattedElement,
    RichTextSectionElement,
)
from slack_sdk.models.blocks import RichTextElementParts as Parts
from yarl import URL

from normstream.engine.pending import grants
from normstream.evaluators.reasons import stored_findings
from normstream.schemas.policy import GrantScope
from normstream.schemas.records import Approval, Message
from normstream.schemas.settings import show_duration
from normstream.slack.excerpt import ROOM, excerpt_of, one_line

Json = dict[str, Any]
_LISTED = 5  # reasons, and rules
_WOULD_BLOCK = "If you approve it now, it is blocked for good."
_GRANTS: dict[GrantScope, str] = {
    "call": "this exact call again",
    "tool": "this tool again, with any arguments,",
}


class Choice(Message):
    """A button's value, which Slack sends back with a click."""

    approval: str
    approve: bool
    grant: GrantScope | None = None
    lasts: str | None = None
    anyway: bool | None = None  # the button warned that the approved event would be blocked


class Notice(NamedTuple):
    """What came of a click."""

    member: str
    text: str


class Details(NamedTuple):
    block: Json  # stays in the message after the request has ended
    caveats: Sequence[str] = ()


def details_of(request: Approval, console: URL | None, room: int = ROOM) -> Details:
    shown = excerpt_of(request.event, room)
    findings = [each for each in request.findings if not each.observed and each.action != "log"]
    findings.sort(key=lambda each: each.action != "approve")
    reasons = stored_findings(findings[:_LISTED], request.event)
    if more := len(findings) - len(reasons):
        shown.caveats.append(f"Findings left out: {more:,}.")
    where: RichTextElement = _text(f"See all of it with: normstream approvals show {request.id}")
    if console is not None:
        url = f"{console}#/inbox?{URL.build(query={'id': request.id}).raw_query_string}"
        where = Parts.Link(url=url, text="Open it in the console")
    lines = [_line(_text(one_line(f"{each.rule}: {each.reason}"))) for each in reasons]
    if shown.caveats:
        warning = " ".join(["⚠ Read this request in full before you approve it.", *shown.caveats])
        lines.append(_line(_text(warning, bold=True)))
    fields = RichTextPreformattedElement(elements=[_text(shown.text)])
    return Details(RichTextBlock(elements=[fields, *lines, _line(where)]).to_dict(), shown.caveats)


def open_message(
    request: Approval, details: Details, notices: Iterable[Notice], obstacles: Sequence[str] = ()
) -> Json:
    """`obstacles` are the reasons for which the event would be blocked, even if approved."""
    lines = [
        f"{needed.rule} needs {needed.quorum} of: {', '.join(needed.by or ['any approver'])}"
        for needed in request.requirements[:_LISTED]
    ]
    if request.signoffs:
        lines.append(f"Approved so far by {', '.join(each.by for each in request.signoffs)}.")
    deadline = Parts.Date(
        timestamp=int(request.expires.timestamp()),
        format="{date_short} {time}",
        fallback=f"{request.expires:%Y-%m-%d %H:%M} UTC",
    )
    status = [*(_line(_text(one_line(line))) for line in lines), _line(_text("Expires "), deadline)]
    if obstacles:
        status.append(_line(_text(f"⚠ {_WOULD_BLOCK}", bold=True)))
        status += [_line(_text(one_line(reason))) for reason in obstacles[:_LISTED]]
    message = _message("Approval needed", details, status, notices)
    buttons = _buttons(request, details.caveats, would_block=bool(obstacles))
    message["blocks"].append(ActionsBlock(elements=buttons).to_dict())
    return message


def closed_message(ending: Mapping[str, Any], details: Details, notices: Iterable[Notice]) -> Json:
    """`ending` is the console's account of it, and empty if the log no longer has one."""
    who, blocked = ", ".join(ending.get("by", ())), ending.get("blocked")
    title, line = {
        "approved": ("Approved", f"Approved by {who}."),
        "denied": ("Denied", f"Denied by {who}."),
        "expired": ("Expired", "It was not approved in time, so it is blocked."),
        "withdrawn": ("Withdrawn", "It was withdrawn, and needs no answer."),
        "replaced": ("Replaced", "Another rule now holds it, so there is a new request."),
        None: ("Closed", "It is no longer open. The archive has how it ended."),
    }[ending.get("how")]
    if blocked:
        title, line = "Approved, but blocked", f"Approved by {who}, but blocked: {blocked}"
    return _message(title, details, [_line(_text(one_line(line, 600), bold=True))], notices)


def read_back(message: Mapping[str, Any]) -> tuple[str, Details] | None:
    """The request's id and its details, from one of our messages that still has its buttons."""
    match message.get("blocks"):
        case [_, dict(block), _, {"type": "actions", "elements": [{"value": value}, *_]}]:
            block.pop("block_id", None)  # Slack's own, which an update should not repeat
            return Choice.model_validate_json(value).approval, Details(block)
    return None


def _message(
    title: str, details: Details, status: list[RichTextElement], notices: Iterable[Notice]
) -> Json:
    clicks = [
        _line(Parts.User(user_id=each.member), _text(f" {one_line(each.text)}")) for each in notices
    ]
    header, below = HeaderBlock(text=_plain(title)), RichTextBlock(elements=[*status, *clicks])
    # `text` is for notifications. Slack finds markup in it, so it has only our own words.
    return {"text": title, "blocks": [header.to_dict(), details.block, below.to_dict()]}


def _buttons(request: Approval, caveats: Sequence[str], would_block: bool) -> list[ButtonElement]:
    def button(
        action: str,
        label: str,
        warnings: Sequence[str],
        style: Literal["primary", "danger"] | None,
        **terms: Any,
    ) -> ButtonElement:
        choice = Choice(approval=request.id, approve=style != "danger", **terms)
        confirm = None
        if warnings:
            title = "Approve without reading all of it?" if caveats else "Approve later calls too?"
            title = "Approve anyway?" if would_block else title
            words = _plain(" ".join(warnings))
            confirm = ConfirmObject(title=title, text=words, confirm="Approve", deny="Go back")
        return ButtonElement(
            text=_plain(label),
            action_id=action,
            value=choice.model_dump_json(exclude_none=True),
            style=style,
            confirm=confirm,
        )

    deny = button("deny", "Deny", (), "danger")
    if would_block:
        warnings = [_WOULD_BLOCK, *caveats]
        return [button("approve", "Approve anyway", warnings, None, anyway=True), deny]
    buttons = [button("approve", "Approve", caveats, "primary"), deny]
    for scope, covered in _GRANTS.items():
        if seconds := _longest_grant(request, scope):
            lasts = show_duration(seconds)
            label = f"Approve the same {scope} for {lasts}"
            warning = f"This agent may use {covered} in this conversation."
            warnings = [warning, *caveats]
            buttons.append(button(scope, label, warnings, None, grant=scope, lasts=lasts))
    return buttons


def _longest_grant(request: Approval, scope: GrantScope) -> float | None:
    """None if nobody could make this grant. It takes every rule that the person may answer."""
    permitting = [each for each in request.requirements if grants.permits(each, scope)]
    barred = [each.by for each in request.requirements if each not in permitting]
    if request.event.kind != "tool_call" or None in barred:
        return None
    if all(each.by in barred for each in permitting):
        return None
    return min(each.grant_lasts or 0 for each in permitting)


def _line(*parts: RichTextElement) -> RichTextElement:
    return RichTextSectionElement(elements=parts)


def _text(text: str, *, bold: bool = False) -> RichTextElement:
    return Parts.Text(text=text, style=Parts.TextStyle(bold=True) if bold else None)


def _plain(text: str) -> PlainTextObject:
    return PlainTextObject(text=text, emoji=False)
