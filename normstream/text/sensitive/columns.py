"""Column detectors: values that are identified by their column's heading."""

import re
from collections.abc import Iterator

from normstream.text.pairs import COLUMN_KEY
from normstream.text.search import Spans, searcher
from normstream.text.sensitive.embedded_json import find_in_json
from normstream.text.sensitive.field_names import NAME_ANCHORS, NAME_CUE, key_kind
from normstream.text.sensitive.keywords import NAMED_KINDS, QUOTE, SPACE, classify_named
from normstream.text.sensitive.patterns import Detector, Hit, end_of

_HEADING = (
    rf"(?i){NAME_CUE}(?:(?:{QUOTE})?[,;](?:{QUOTE})?\w| *\||\t|\\t)"
    rf"|(?:[,;\t]|\\t|\| *)[\\\"]*[\w-]*{NAME_CUE}[ \\\"]*(?:[\r\n]|\\[rn])"
)
_COLUMN = re.compile(r" *\"?(?:[^\W\d][\w .-]{0,63})?\"? *\r?")
_RULE = re.compile(r"[\s|:+=-]*")
_CELLS = {
    mark: re.compile(rf'(?:^|(?<=[{mark}]))(?:"(?:[^"]|"")*+"|[^{mark}]*)') for mark in ",;|\t"
}


def _find_in_tables(text: str, windows: Spans | None) -> Iterator[Hit]:
    """Cells under a sensitive heading, in CSV, Markdown or a database shell's output."""
    search, position = searcher(_HEADING, text, windows), 0
    while place := search(position):
        start = text.rfind("\n", 0, place.start()) + 1
        position = _line_end(text, place.start())
        mark = max(_CELLS, key=text[start:position].count)
        names = _column_names(text[start:position], mark)
        if sum(map(bool, names)) < 2 or not any(map(key_kind, names)):
            continue
        while position < len(text):
            start, end = position + 1, _line_end(text, position + 1)
            if not _RULE.fullmatch(line := text[start:end]):
                cells = list(_CELLS[mark].finditer(line))
                if len(cells) != len(names):
                    break
                for name, cell in zip(names, cells, strict=True):
                    value = cell[0].strip(' "\r')
                    if classified := classify_named(name, value):
                        at = start + cell.start() + cell[0].index(value)
                        yield Hit(classified[0], at, at + len(value), classified[1])
            position = end


def _column_names(line: str, mark: str) -> list[str]:
    """Read from the right, because a table may begin within a line."""
    names = []
    for cell in reversed(line.split(mark)):
        if _COLUMN.fullmatch(cell):
            names.append(cell.strip(' "\r'))
            continue
        *before, first = re.split('[=:>"]', re.sub(r'(?<=\w)"$', "", cell))
        if not before or not _COLUMN.fullmatch(first):
            return names[::-1] if '"' in line else []
        return [first.strip(), *reversed(names)]
    return [] if line[:1] == "\t" else names[::-1]  # code is indented with tabs


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


_ALIGNED = rf"(?i){NAME_CUE}  +[a-z_]|\w  +[\w-]*{NAME_CUE} *(?:[\r\n]|\\+[rn])"
_ALIGNED_HEADING = re.compile(r" *+[A-Za-z_][\w.-]*+(?: ++[A-Za-z_][\w.-]*+)++ *\r?")
_WORD = re.compile(r"\S+")


def _find_in_aligned(text: str, windows: Spans | None) -> Iterator[Hit]:
    """Cells that line up with a heading on the left or the right, as a dataframe prints them."""
    search, position = searcher(_ALIGNED, text, windows), 0
    while place := search(position):
        start = text.rfind("\n", 0, place.start()) + 1
        position = _line_end(text, place.start())
        if not _ALIGNED_HEADING.fullmatch(heading := text[start:position]):
            continue
        names = list(_WORD.finditer(heading))
        lefts = {name.start(): name[0] for name in names}
        rights = {name.end(): name[0] for name in names}
        while position < len(text):
            start, end = position + 1, _line_end(text, position + 1)
            cells = list(_WORD.finditer(text[start:end]))
            under = [lefts.get(cell.start()) or rights.get(cell.end()) for cell in cells]
            if len(set(under) - {None}) < len(names):
                break
            for name, cell in zip(under, cells, strict=True):
                if name and (classified := classify_named(name, cell[0])):
                    # Prose may line up by chance.
                    sure = classified[1] and not cell[0].isalpha()
                    yield Hit(classified[0], start + cell.start(), start + cell.end(), sure)
            position = end


_LISTED_NAME = rf"(?i){NAME_CUE}{QUOTE}{SPACE}*[,\]}})]"
_COLUMNS = rf"(?i)(?:{COLUMN_KEY})(?:{QUOTE})? ?[:=] ?([\[(][^\[\]()]+[\])])"
_ITEM = re.compile(
    r"""[,\s]*+(?:(?P<quote>\\*+["'])(?P<quoted>.{0,1024}?)(?P=quote)"""
    r"""|(?P<bare>[^\s,\[\]()"']++(?:\([^()]{0,200}\))?))"""
)
_ROW_START = re.compile(r"""[\s\w,:=\\"']{0,40}[\[(](?:\s*[\[(])?""")
_ROW_END = re.compile(r"[,\s]*+[\])]")


_INSERT = r"(?i)insert into [^\s(]+ ?(\([^()]+\))\s*values"


def _find_in_inserts(text: str, _: Spans | None) -> Iterator[Hit]:
    """Quoted values of an SQL INSERT. The others are parameters, numbers and functions."""
    return (hit for hit in _find_in_lists(text, _INSERT) if text[hit.start - 1] in "'\"")


def _find_in_lists(text: str, heading: str = _COLUMNS) -> Iterator[Hit]:
    """Rows after a list of columns, where they are not JSON: Python's repr, or a cut result."""
    search, position = searcher(heading, text), 0
    while columns := search(position):
        listed = _items(text, columns.start(1) + 1)
        names = [item["quoted"] or (heading is _INSERT and item["bare"]) or "" for item in listed]
        position = columns.end()
        is_telling = any(map(key_kind, names))
        while is_telling and (row := _ROW_START.match(text, position)):
            position = row.end()
            for name, item in zip(names, _items(text, position), strict=False):
                group, position = "quoted" if item["quote"] else "bare", item.end()
                if classified := classify_named(name, item[group]):
                    yield Hit(classified[0], *item.span(group), classified[1])
            position = end_of(_ROW_END, text, position)


def _items(text: str, position: int) -> Iterator[re.Match[str]]:
    while item := _ITEM.match(text, position):
        yield item
        position = item.end()


COLUMN_DETECTORS = (
    Detector(NAMED_KINDS, _HEADING, _find_in_tables, NAME_ANCHORS),
    Detector(NAMED_KINDS, _ALIGNED, _find_in_aligned, NAME_ANCHORS),
    Detector(NAMED_KINDS, "(?i)insert into ", _find_in_inserts),
    Detector(
        NAMED_KINDS,
        rf"{_LISTED_NAME}|{NAME_CUE}{QUOTE} ?: ?[\[{{]|kty{QUOTE}",
        find_in_json,
        NAME_ANCHORS,
    ),
    Detector(NAMED_KINDS, _LISTED_NAME, lambda text, _: _find_in_lists(text), NAME_ANCHORS),
)
