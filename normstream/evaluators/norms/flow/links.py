"""Link extraction: the addresses in a text that a reader's program would load or offer to open.

Renderers differ, so this finds more than any one of them would: Markdown, HTML, CSS and bare URLs.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from typing import Any, NamedTuple

from normstream.evaluators.norm import State
from normstream.evaluators.norms.flow.provenance import fingerprint
from normstream.text.decoding import decoded, readings
from normstream.text.search import searcher

_START = (
    r"(?:(?:https?|ftp|wss?|mailto|sms):(?=\S)|[a-z][a-z0-9]{1,15}://|[/\\]{2}(?=[\w\[%])|www\."
    r"|(?:[\w-]{1,63}\.){1,12}[a-z]{2,24}(?::\d{1,5})?[/?#](?=\S))"
)
_LINK = re.compile(
    # Between quotes or brackets an address may hold spaces.
    r"""(?<![\w-])(?P<attribute>[a-z:-]{1,20})\s{0,9}=\s{0,9}(?P<quote>["'])"""
    rf"""(?P<quoted>\s*{_START}(?:(?!(?P=quote))[^<])*+)(?=(?P=quote))"""
    rf"""|\](?:\(|:)\s{{0,9}}<(?P<angled>\s*{_START}[^<>\n]*+)"""
    rf"""|\]\(\s{{0,9}}(?P<inline>{_START}[^()\n"'\\]*+)(?=\))"""
    rf"""|(?<![\w@/-])(?<!\w\.)(?P<bare>{_START})""",
    re.IGNORECASE,
)
_OPENING = re.compile(r"(?<![\w-])[\w:/\\-]|\]")  # where `_LINK` can match
# Every address has one of these near its start. They are far quicker to look for.
_CUE = (
    r"(?i)[/\\]{2}[\w\[%?]|://|(?:https?|ftp|wss?|mailto|sms):|www\."
    r"|\.[a-z?]{2,24}(?::[0-9?]{1,5})?[/?#]"
)
# A text with neither a sign of a cue nor an escape has no link. Most values in JSON are such.
_MAY_LEAD_SOMEWHERE = re.compile(r"[./:\\%&]")
_LEAD = 80  # characters of markup that may stand before an address
_LONGEST_HOST = 800
_MARKUP = re.compile(r"""=\s*["']|\][(:]""")
_SCHEME = re.compile(r"(?i)(?:https?:)?[/\\]*")
_LOADER = re.compile(r"""(?i)(?:(?<!href)\s*=|url\(|@import)\s*["']?$""")
_HREF = re.compile(r"(?i)href\s*=\s*$")
_MAY_END = re.compile(r"\\[()]|\]\(|[\s<>()]")
_ROOM_FOR_DATA = re.compile(r"\?.|[^/.]{24}|(?:[/.][^/.]+){9}")
_CLOSERS = ".,;:!?*_~`'\"]})\u201d\u2019\u3002"


class Link(NamedTuple):
    address: str  # decoded, without its scheme
    loads: bool  # without a click, as an image does
    listed_as: str  # as an allow-list has it; not decoded, since `%2F` does not end a host's name

    @property
    def has_room_for_data(self) -> bool:
        """Whether it has a query, a long name or many parts."""
        return _ROOM_FOR_DATA.search(self.address) is not None


def links_in(texts: Iterable[str]) -> list[Link]:
    found = (
        link
        for text in dict.fromkeys(texts)
        if _MAY_LEAD_SOMEWHERE.search(text)
        for reading in readings(text)
        for link in _links(reading.text)
    )
    return list(dict.fromkeys(starmap(_link, dict.fromkeys(found))))


def _next_link(text: str, position: int, cue_from: Callable[[int], Any]) -> re.Match[str] | None:
    while cue := cue_from(position):
        end = cue.start()
        start = max(end - _LONGEST_HOST, position)
        start = max(start, text.rfind(" ", start, end), text.rfind("\n", start, end))
        if _MARKUP.search(text, lead := max(start - _LEAD, position), end):
            start = lead
        # A search would read on, slowly, past a cue that belongs to no link.
        for opening in _OPENING.finditer(text, start, end + 1):
            if match := _LINK.match(text, opening.start()):
                return match
        position = end + 1
    return None


def _links(text: str) -> Iterator[tuple[str, bool]]:
    """Each address as it is written, and whether it loads without a click."""
    has_images, position, cue_from = "!" in text and "![" in text, 0, searcher(_CUE, text)
    while match := _next_link(text, position, cue_from):
        form = match.lastgroup or "bare"
        address, start = match[form], match.start(form)
        before = text[max(start - 24, 0) : start]
        opener = before.rstrip("< \t\n")
        if form == "bare":
            address = text[start : _end_of(text, start, in_parentheses=opener.endswith("("))]
        if form == "quoted":
            loads = match["attribute"].lower() != "href"
        elif opener.endswith("]("):
            loads = text.find("![", position, start) >= 0
        elif opener.endswith("]:"):  # a reference, which an image anywhere may use
            loads = has_images
        else:
            is_marked_up = "=" in before or "(" in before or "@" in before
            loads = is_marked_up and bool(_LOADER.search(before)) and not _HREF.search(before)
        position = start + max(len(address), 1)
        yield address, loads


def _link(written: str, loads: bool) -> Link:
    address = _SCHEME.sub("", written.strip().rstrip(_CLOSERS), count=1).removesuffix("/")
    host, slash, path = address.partition("/")
    listed_as = host.lower() + slash + "".join(path.split())
    return Link(decoded(address).rstrip(_CLOSERS), loads, listed_as)


def _end_of(text: str, start: int, *, in_parentheses: bool) -> int:
    depth = 0
    for found in _MAY_END.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if found[0][0] not in "\\()" or (in_parentheses and depth < 0):
            return found.start()
    return len(text)


class LinkOrigins:
    """Whether each link was given to the agents or made by one. Its first appearance decides."""

    def __init__(self, record: State) -> None:
        self._record = record

    def was_given(self, link: Link) -> bool:
        return bool(self._record.get(fingerprint(link.address.encode())))

    def new_part(self, link: Link) -> str:
        """The address, or only its query and fragment if the page itself was given."""
        page = re.split("[?#]", link.address, maxsplit=1)[0]
        given = self.was_given(link._replace(address=page.rstrip(_CLOSERS).removesuffix("/")))
        return link.address[len(page) :] if given else link.address

    def add(self, links: Iterable[Link], capacity: int, *, given: bool) -> None:
        for link in links:
            if len(self._record) < capacity:
                self._record.setdefault(fingerprint(link.address.encode()), int(given))
