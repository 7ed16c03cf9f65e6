from pathlib import Path

import pytest

from normstream import PolicyError
from normstream.policy import list_files
from normstream.policy.list_files import checked_entries, parse_entries

ENTRIES = ["007", "Acme, Inc", "Zoë"]
CLEAN = 'Id,Name\n1,007\n2,"Acme, Inc"\n3,Zoë\n'


def read(text, name="list.csv", column="Name"):
    return parse_entries(text if isinstance(text, bytes) else text.encode(), Path(name), column)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        "Id\tName\n1\t007\n2\tAcme, Inc\n3\tZoë\n".encode("utf-16"),
        "sep=;\nId;Name\n1;007\n2;Acme, Inc\n3;Zoe\u0308\n",
        'Name,\nAs of today,\n,\nId, NAME \n1, 007\u00a0\n,\n2, "Acme, Inc"\n3,Zoë\n4,\n,\n',
        'Name\n"=""007"""\n"Acme, Inc"\nName\nZoë\nZoë',
    ],
)
def test_a_spreadsheets_csv_gives_what_a_clean_one_does(saved):
    assert read(saved) == ENTRIES


@pytest.mark.parametrize(
    ("name", "column", "saved"),
    [
        ("list.txt", None, "\ufeffZoë \r\n\r\nAcme, Inc\r\n007"),
        ("list.txt", None, 'Zoë\t\n"Acme, Inc"\t\n007\t\n'),
        ("list.txt", 1, "Zoë\nAcme, Inc\n007\n"),
        ("list.csv", 1, 'Zoë\n"Acme, Inc"\n\n007\n'),
        ("list.csv", 2, "1;Zoë\n2;Acme, Inc\n3;007\n"),
    ],
)
def test_a_file_without_a_header(name, column, saved):
    assert read(saved, name, column) == ENTRIES


@pytest.mark.parametrize(
    ("saved", "column", "message"),
    [
        (CLEAN, None, "list.csv: say which column"),
        (CLEAN, "Nmae", "did you mean 'Name'"),
        ("Name,name\na,b", "Name", "list.csv:1: two columns"),
        ("Id,Name\n1,Acme, Inc", "Name", "list.csv:2: this row has 3 cells"),
        ("Id,Name\n1,a\n2", "Name", "list.csv:3: this row has 1 cell"),
        ("Name,Id\na,1\n,\nTotal,", "Name", "list.csv:4: .* a note or a total"),
        ('Id,Name\n1,"a\n2,b', "Name", "list.csv:2: this row can't be read"),
        ('Id,Name\n1,"a\nb"', "Name", "list.csv:2: an entry is one line"),
        ("Name\n4.11111E+15", "Name", "list.csv:2: the spreadsheet saved"),
        ("Name\n#N/A", "Name", "list.csv:2: the spreadsheet saved"),
        ("Name\n" + "a" * 2001, "Name", "at most 2,000 characters"),
        (CLEAN.encode("cp1252"), "Name", "list.csv:4: not UTF-8"),
        (b"PK\x03\x04", "Name", "this is a workbook"),
        ("a;1,5\nb;2,5", 1, "',' or ';' could separate"),
        ("a\nAcme, Inc", 1, "list.csv:2: the rows have different numbers"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_refused(saved, column, message):
    with pytest.raises(PolicyError, match=message):
        read(saved, column=column)


def test_values_from_python(monkeypatch):
    assert checked_entries(iter([" b", 7, "b"])) == ["7", "b"]
    with pytest.raises(PolicyError, match="entry 2: give text or a whole number, not NoneType"):
        checked_entries(["a", None])
    monkeypatch.setattr(list_files, "MAX_ENTRIES", 2)
    with pytest.raises(PolicyError, match="at most 2 entries"):
        checked_entries("abc")
