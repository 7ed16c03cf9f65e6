import posixpath
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normstream.text.parsers import NOWHERE, Place
from normstream.text.parsers.paths import glob, inside, parse
from normstream.text.parsers.wildcards import Globs
from normstream.text.unknown import Unknown

HERE = Place("/home/kim/app")


def truth(test, value, text, place, lets_through=False):
    found = parse(text, place)
    result = found if type(found) is Unknown else test((value,), lets_through)(found[0])
    return None if type(result) is Unknown else result


@pytest.mark.parametrize(
    ("text", "place", "full"),
    [
        ("src/./a//b/../c.py", HERE, "/home/kim/app/src/a/c.py"),
        ("../../../../etc", HERE, "/etc"),
        ("~/.ssh", HERE, "/home/kim/.ssh"),
        ("$HOME/a", Place("/srv", "/var/me"), "/var/me/a"),
        ("./~/a", NOWHERE, "./~/a"),
        ("a/../../b", NOWHERE, "../b"),
        ("a", Place("relative"), "a"),
        ("..\\b", Place("c:\\work\\app"), "C:/work/b"),
        ("\\\\?\\C:\\a", HERE, "C:/a"),
    ],
)
def test_a_path_is_normalised(text, place, full):
    assert parse(text, place)[0]["full"] == full


@pytest.mark.parametrize(
    "text", ["", "a\0", "a" * 5000, "~root/a", "$X/a", "%TEMP%/a", "file:///a", " /a", "a/.. /b"]
)
def test_a_path_that_tools_read_differently_is_unknown(text):
    assert type(parse(text, HERE)) is Unknown


@pytest.mark.parametrize(
    ("text", "folder", "place", "expected"),
    [
        ("a/b", ".", HERE, True),
        (".", ".", HERE, True),
        ("../app/a", ".", HERE, True),
        ("../app2/a", ".", HERE, False),
        ("/etc", "/", HERE, True),
        ("/e*/passwd", "/etc", HERE, None),
        ("*.py", "/etc", HERE, False),
        ("a", ".", NOWHERE, True),
        ("a", "src", NOWHERE, False),
        ("../a", ".", NOWHERE, None),
        ("/a", ".", NOWHERE, None),
        ("passwd", "/etc", NOWHERE, None),
        ("/home/kim/.ssh/a", "~/.ssh", NOWHERE, None),
        ("~/a", "/home", NOWHERE, None),
        ("~/../../etc", "/etc", NOWHERE, None),
        ("~/a", "/etc", NOWHERE, False),
    ],
)
def test_inside(text, folder, place, expected):
    assert truth(inside, folder, text, place) is expected


@pytest.mark.parametrize(
    ("text", "pattern", "place", "expected"),
    [
        ("a/b/.env", ".env", NOWHERE, True),
        ("a/x.env", ".env", NOWHERE, False),
        ("src/a.py", "src/*.py", HERE, True),
        ("src/a/b.py", "src/*.py", HERE, False),
        ("b/src/a.py", "src/*.py", HERE, False),
        ("src/a/b.py", "src/**/*.py", NOWHERE, True),
        ("/a/.git", "**/.git/**", NOWHERE, True),
        ("a1", "a[0-9]", HERE, True),
        ("src/a", "src/*", Place("/srv/[x]*"), True),
        ("/a/policy.yaml", "./policy.yaml", NOWHERE, None),
        ("/a/other.yaml", "./policy.yaml", NOWHERE, False),
        (".e?v", ".env", HERE, None),
        ("*", ".env", HERE, False),
        ("**/*.py", "**/.ssh/**", HERE, False),
        ("~/.s*/id", "~/.ssh/**", HERE, None),
    ],
)
def test_glob(text, pattern, place, expected):
    assert truth(glob, pattern, text, place) is expected


@pytest.mark.parametrize("text", ["KEYS/a", "keys./a", "keys /a", "keys::$INDEX_ALLOCATION/a"])
@pytest.mark.parametrize(("test", "value"), [(inside, "keys"), (glob, "keys/**")])
def test_another_spelling_is_stopped_but_gains_no_permission(text, test, value):
    assert truth(test, value, text, HERE) is True
    assert truth(test, value, text, HERE, lets_through=True) is False


@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["a", "app", "kim", ".", "..", "/", "/"]), min_size=1).map("".join))
def test_paths_agree_with_the_standard_library(text):
    full = "/" + posixpath.normpath(posixpath.join(HERE.cwd, text)).lstrip("/")
    assert parse(text, HERE)[0]["full"] == full
    assert truth(inside, ".", text, HERE, True) is f"{full}/".startswith(f"{HERE.cwd}/")


@settings(max_examples=200, deadline=None)
@given(*(st.text(letters, min_size=1, max_size=4) for letters in ("ab", "ab*?", "ab*?")))
def test_globs_agree_with_the_standard_library(name, one, other):
    globs = Globs([one], fold=False)
    assert globs.match(name) is fnmatchcase(name, one)
    assert globs.overlap(other) or not (fnmatchcase(name, one) and fnmatchcase(name, other))
