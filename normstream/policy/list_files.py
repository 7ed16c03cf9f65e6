"""List reader: the entries of a text file, or of one column of a CSV file."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from normstream.schemas.errors import PolicyError, Problem, counted, suggest

MAX_FILE_BYTES = 200_000_000
MAX_ENTRIES = 5_000_000
MAX_ENTRY_LENGTH = 2000
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows; a title and notes may stand above it
_PADDING = " \t\r\n\u00a0\u202f\u3000\u200b\u200e\u200f\u2060\ufeff"
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# What a spreadsheet saves in place of a long number, or of a formula that failed.
_LOST = re.compile(r"\d(?:[.,]\d+)?E\+\d\d|#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)|#{3,}")
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # a formula that keeps leading zeros
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

Cell = tuple[int, str]  # its line, and its text
_Row = tuple[int, list[str]]


class _Mistake(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        self.message, self.line = message, line


def parse_entries(data: bytes, path: Path, column: str | int | None) -> list[str]:
    """Sorted, and each once. Raises PolicyError, with the line."""
    try:
        return _entries(_cells(_text_of(data), path.suffix.lower() in (".csv", ".tsv"), column))
    except _Mistake as mistake:
        raise PolicyError([Problem(mistake.message, (), str(path), mistake.line)]) from None


def checked_entries(values: Iterable[object]) -> list[str]:
    """Like `parse_entries`, for values from Python."""

    def cells() -> Iterator[Cell]:
        for number, value in enumerate(values, 1):
            if isinstance(value, bool) or not isinstance(value, str | int):
                raise _Mistake(f"give text or a whole number, not {type(value).__name__}", number)
            yield number, value if isinstance(value, str) else str(value)

    try:
        return _entries(cells())
    except _Mistake as mistake:
        raise PolicyError(f"entry {mistake.line}: {mistake.message}") from None


def _text_of(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise _Mistake("this is a workbook; save its sheet as 'CSV UTF-8'")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _Mistake("not UTF-8 text; save the file as UTF-8, or as 'CSV UTF-8'", line) from None


def _entries(cells: Iterable[Cell]) -> list[str]:
    entries: dict[str, None] = {}
    for line, cell in cells:
        entry = cell.strip(_PADDING)
        if not entry:
            continue
        # These few tests pass nearly every entry, and are far quicker than those in `_repaired`.
        is_plain = entry.isascii() and entry.isprintable() and len(entry) <= MAX_ENTRY_LENGTH
        if not is_plain or entry[0] in "=#" or "E+" in entry:
            entry = _repaired(entry, line)
        entries[entry] = None
        if len(entries) > MAX_ENTRIES:
            raise _Mistake(f"a list holds at most {MAX_ENTRIES:,} entries", line)
    return sorted(filter(None, entries))


def _repaired(entry: str, line: int) -> str:
    if len(entry) > MAX_ENTRY_LENGTH:
        raise _Mistake(f"an entry is at most {MAX_ENTRY_LENGTH:,} characters long", line)
    if found := _CONTROL.search(entry):
        raise _Mistake(f"an entry is one line of text, and this one has {found[0]!a} in it", line)
    if _LOST.fullmatch(entry):
        raise _Mistake(
            f"the spreadsheet saved {entry!r} in place of a value; format the column as text, "
            "enter the value again, and save",
            line,
        )
    formula = _KEPT_AS_TEXT.fullmatch(entry)
    return normalize("NFC", formula[1].strip(_PADDING) if formula else entry)


def _cells(text: str, is_csv: bool, column: str | int | None) -> Iterable[Cell]:
    if isinstance(column, str):
        return _under_heading(text, column)
    if is_csv and column is None:
        raise _Mistake(
            "say which column holds the entries: give its heading as 'column', or 'column: 1' "
            "if the first row is not a header"
        )
    if column is not None and (is_csv or column > 1):
        return _by_number(text, column)
    if '"' in text or "\t" in text:  # as a spreadsheet saves text
        return _only_cells(_rows(text, "\t"))
    return enumerate(StringIO(text, newline=None), 1)


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    lines = StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 0
    try:
        for row in reader:
            yield line + 1, row
            line = reader.line_num
    except csv.Error as error:
        advice = 'put the whole cell in quotes, and write a quote inside it as ""'
        raise _Mistake(f"this row can't be read ({error}); {advice}", line + 1) from None


def _first_rows(text: str, delimiter: str) -> list[_Row]:
    rows: list[_Row] = []
    with suppress(_Mistake):  # quotes seem misplaced under the wrong delimiter
        for row in islice(_rows(text[:1_000_000], delimiter), _HEADER_WITHIN):
            rows.append(row)
    return rows


def _width(row: list[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    return max((at for at, cell in enumerate(row, 1) if cell.strip(_PADDING)), default=0)


def _only_cells(rows: Iterable[_Row]) -> Iterator[Cell]:
    for line, row in rows:
        if len(filled := [cell for cell in row if cell.strip(_PADDING)]) > 1:
            raise _Mistake("this line has several cells; give the heading of one as 'column'", line)
        yield line, "".join(filled)


def _by_number(text: str, column: int) -> Iterator[Cell]:
    if hint := re.match(r"sep=(.)\r?\n", text):  # Excel's way to name the delimiter
        text, fitting = "\n" + text[hint.end() :], [hint[1]]
    else:
        fitting = [
            delimiter
            for delimiter in _DELIMITERS
            if all(len(row) > 1 for _, row in _first_rows(text, delimiter) or [(0, [""])] if row)
            and delimiter in text
        ]
    if len(fitting) > 1:
        raise _Mistake(
            f"{fitting[0]!r} or {fitting[1]!r} could separate these cells; add a header, and give "
            "the column's heading as 'column'"
        )
    width = None
    for line, row in _rows(text, fitting[0] if fitting else ","):
        if not "".join(row).strip(_PADDING):
            continue
        if len(row) < column:
            raise _Mistake(f"this row has no column {column}", line)
        width = width or len(row)
        is_uneven = len(row) != width or (not fitting and re.search(r"[;\t]", row[0]))
        if is_uneven:
            raise _Mistake(
                "the rows have different numbers of cells; add a header, and give the column's "
                "heading as 'column'",
                line,
            )
        yield line, row[column - 1]


def _under_heading(text: str, column: str) -> Iterator[Cell]:
    delimiter, start, header = _find_header(text, column)
    headings = list(map(_heading, header))
    if headings.count(_heading(column)) > 1:
        raise _Mistake(f"two columns have the heading {column!r}; rename one", start)
    index, width, after_gap = headings.index(_heading(column)), _width(header), False
    for line, row in _rows(text, delimiter):
        if line <= start or row == header:  # files that were joined repeat their header
            continue
        if len(row) > len(header) and _width(row) > len(header):
            raise _Mistake(
                f"this row has {_width(row)} cells, and the header has {len(header)}; put a cell "
                f"that holds {delimiter!r} in quotes",
                line,
            )
        if len(row) < width or after_gap or not row[index]:
            if not _width(row):
                after_gap = True
                continue
            if len(row) <= index or (after_gap and _width(row) == 1 < width):
                raise _Mistake(
                    f"this row has {counted(_width(row), 'cell')}, and the header has {width}; "
                    "complete it, or remove it if it is a note or a total",
                    line,
                )
            after_gap = False
        yield line, row[index]


def _find_header(text: str, column: str) -> tuple[str, int, list[str]]:
    """The delimiter, and the header's line and cells."""
    rows = [(each, *row) for each in _DELIMITERS for row in _first_rows(text, each)]
    found = [row for row in rows if _heading(column) in map(_heading, row[2])]
    # The header is the widest of them, since a title above it may have the same word.
    widest = max(found or rows, key=lambda row: _width(row[2]), default=(",", 1, []))
    if found:
        return widest
    headings = [cell.strip(_PADDING)[:40] for cell in widest[2][:20] if cell.strip(_PADDING)]
    hint = f"{suggest(column, headings)}; " if headings else ""
    raise _Mistake(
        f"no column has the heading {column!r}; {hint}without a header, give the column's number"
    )


def _heading(cell: str) -> str:
    return " ".join(normalize("NFKC", cell).strip(_PADDING).casefold().split())
