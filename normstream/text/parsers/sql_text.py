"""SQL normaliser: drops comments and replaces each literal with a placeholder, before parsing.

Dialects disagree on where a string or a comment ends, and that is how a write hides from a parser.
So such text is read only under a named dialect. What remains is the same for statements that differ
only in their values, which lets their reading be cached, and keeps values out of error messages.
"""

import re
from functools import cache
from typing import NamedTuple

MAX_LENGTH = 131_072
PLACEHOLDER = re.compile(r"__\d+__")
WILDCARD = "%"  # stands for a string of nothing but %, which LIKE matches with anything


class _Syntax(NamedTuple):
    backslash: bool = False  # escapes the next character of a string
    comments: str = "--"  # a regular expression for what starts a line comment
    dollars: str = ""  # the same for what opens a dollar-quoted string
    brackets: bool = False  # quote a name


_POSTGRES = _Syntax(dollars=r"\$(?:[^\W\d]\w*+)?\$")
_SYNTAX = {
    "bigquery": _Syntax(backslash=True, comments="--|#"),
    "duckdb": _POSTGRES,
    "mysql": _Syntax(backslash=True, comments=r"--(?![^ \t\r\n])|#"),
    "oracle": _Syntax(),
    "postgres": _POSTGRES,
    "snowflake": _Syntax(backslash=True, comments="--|//", dollars=r"\$\$"),
    "sqlite": _Syntax(brackets=True),
    "tsql": _Syntax(brackets=True),
    None: _Syntax(comments=r"--(?![^ \t\r\n])"),
}
_PLAIN = r"'(?:[^']++|'')*+'"
_ESCAPED = r"'(?:[^'\\]++|\\.|'')*+'"
_IN_ANY_DIALECT = re.compile(r"'(?:[^'\\]++|\\[^']|'')*+'")
# A name that stays one name whichever quotes a dialect knows.
_PLAIN_NAME = re.compile(r"(?:[^'\"`\[\]\\;#$(){}/\-\r\n]|-(?!-)|/(?![/*]))*+")
_IN_BRACKETS = re.compile(r"\[[^\[\]]*+")
_VALUE = r"(?:(?:-\s*+)?\d+|'__\d+__'|(?i:null|true|false|default)|\?)"
_LONG_LIST = re.compile(rf"(\(\s*+{_VALUE}\s*+,\s*+{_VALUE})(?:\s*+,\s*+{_VALUE})++(?=\s*+\))")
_ROW = rf"\(\s*+{_VALUE}(?:\s*+,\s*+{_VALUE})*+\s*+\)"
_MANY_ROWS = re.compile(rf"({_ROW})(?:\s*+,\s*+{_ROW})++")


def normalise(text: str, dialect: str | None) -> str:
    """Equal literals get equal placeholders. Raises ValueError, with a phrase that says why."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    if "\x00" in text:
        raise ValueError("it has a NUL character, where some databases stop reading")
    numbers: dict[str, int] = {}

    def replace(found: re.Match[str]) -> str:
        token, kind = found[0], found.lastgroup
        if kind == "number":
            return f" {numbers.setdefault(token, len(numbers) + 1)}"
        if kind == "comment":
            return " "
        if kind == "name":
            return _checked_name(token, dialect)
        if kind == "unclear":
            raise _unclear(token[:3] if token.isprintable() else ascii(token)[1:-1], dialect)
        if dialect is None and "\\" in token and not _IN_ANY_DIALECT.fullmatch(token):
            raise _unclear("\\'", dialect)
        if dialect in (None, "bigquery") and "'''" in token:
            raise _unclear("'''", dialect)
        if "%" in token and not token.strip("'%"):
            return f" '{WILDCARD}'"
        return f" '__{numbers.setdefault(token, len(numbers) + 1)}__'"

    shape = _scanner(dialect).sub(replace, text)
    if dialect is None and "[" in shape:
        _check_brackets(text)
    # A long list of values says no more than a short one.
    return _MANY_ROWS.sub(r"\1", _LONG_LIST.sub(r"\1", shape))


def _checked_name(token: str, dialect: str | None) -> str:
    if "\\" in token or token.startswith('"""'):
        raise ValueError("it has a backslash or three quotes in a quoted name")
    if dialect is None and token[0] == "`" and not _PLAIN_NAME.fullmatch(token[1:-1]):
        raise _unclear("`", dialect)
    return token


def _check_brackets(text: str) -> None:
    """Brackets hold an index or an array in some dialects, and a name in others."""
    for found in _IN_BRACKETS.finditer(text):
        inside = found[0]
        if any(inside.count(quote) % 2 for quote in "'\"`") or "--" in inside or "/*" in inside:
            raise _unclear("[", None)


def _unclear(what: str, dialect: str | None) -> ValueError:
    hint = "" if dialect else ", and no dialect is named"
    return ValueError(f"it is malformed at {what}, or databases differ on what that means{hint}")


@cache
def _scanner(dialect: str | None) -> re.Pattern[str]:
    syntax = _SYNTAX[dialect]
    strings = [rf"(?:(?<![\w$])[nNxXbB])?{_ESCAPED if syntax.backslash else _PLAIN}"]
    names = [r'"(?:[^"]++|"")*+"', r"`(?:[^`]++|``)*+`"]
    # An opening quote or comment gets here only if it is not closed, or is nested or executable.
    unclear = [r"['\"`\\{]", r"/\*", "--", r"[^\S \t\r\n]", r"[\x01-\x08\x0e-\x1f]"]
    unclear += [r"(?<![\w$])(?:[nN]?[qQ]|[bB]?[rR][bB]?|[uU]&)['\"]", r"(?<![\w$])\$(?!\d)"]
    # A number that runs into a word, as in `1into`, is one name to some and two words to others.
    unclear.append(r"(?<![\w$])\d")
    if syntax is _POSTGRES:
        strings.append(rf"(?<![\w$])[eE]{_ESCAPED}(?!\s*+(?:'|--))")
        unclear.append(r"(?<![\w$])[eE]'")  # a string that goes on in the next line keeps escaping
    elif dialect is None:
        strings.append(rf"(?<![\w$])[eE]{_PLAIN}")
        unclear += ["#", "//"]
    if syntax.dollars:
        strings.append(rf"(?<![\w$])(?P<tag>{syntax.dollars}).*?(?P=tag)")
    if dialect == "mysql":
        strings.append(_ESCAPED.replace("'", '"'))
    if syntax.brackets:
        names.append(r"\[[^\]]*+\](?!\])")
        unclear.append(r"\[")
    elif dialect in ("postgres", "duckdb", "oracle", "snowflake"):
        names.pop()
    comments = rf"(?:{syntax.comments})[^\r\n]*+(?=\r?\n|\Z)|/\*(?!M?!)(?:(?!/\*|\*/).)*+\*/"
    unclear.append(syntax.comments)
    number = r"(?<![\w$.])(?:0x[0-9a-fA-F]++|(?:\d++(?:\.\d*+)?+|\.\d++)(?:[eE][+-]?\d++)?+)(?!\w)"
    return re.compile(
        # The first test is only for speed: it skips the letters that start none of these.
        r"(?:(?![a-zA-Z_ ,()=])|(?=[a-zA-Z]{1,3}+&?['\"]))"
        rf"(?:(?P<number>{number})|(?P<string>{'|'.join(strings)})|(?P<comment>{comments})"
        rf"|(?P<name>{'|'.join(names)})|(?P<unclear>{'|'.join(unclear)}))",
        re.DOTALL,
    )
