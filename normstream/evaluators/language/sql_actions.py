"""Action extraction from SQL: the verbs that a call's statements amount to."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from normstream.evaluators.step import Unevaluable
from normstream.text.words import name_words, word_set

_DATABASE_WORDS = word_set(
    "sql db database postgres postgresql pg mysql mariadb sqlite mssql oracle duckdb snowflake "
    "bigquery redshift athena warehouse"
)
_LOOKS_LIKE_SQL = re.compile(
    r"^[\s(;]*+(?:--|/\*|(?:SELECT|WITH|CALL|EXEC|EXECUTE|DO|COPY|GRANT|REVOKE|TRUNCATE|SET)\b)"
    r"|(?i:^[\s(;]*+select\b.*?(?:[;(*=]|\b(?:from|into)\s+\S++(?:\s*+$|\s+(?:where|limit|for)\b))"
    r"|\b(?:(?:insert|replace|merge)\s++(?:\w++\s++){0,2}into|delete\s++from|update\s++\S++\s++set"
    r"|(?:create|alter|drop|truncate)\s++(?:table|schema|database|view|index))\b)",
    re.DOTALL,
)
# The general verb that also names each kind of statement.
_BROADER = {"insert": "create", "merge": "update", "alter": "modify", "set": "modify"}
_BROADER |= {"drop": "delete", "truncate": "delete"}


class SqlAction(NamedTuple):
    wordings: list[list[str]]  # each starts with a verb, and the first is SQL's own
    needs_permission: bool


def holds_sql(tool: str, key: str, text: str) -> bool:
    """Whether an argument is SQL. A `query` may just as well be GraphQL or plain English."""
    if key == "sql":
        return True
    if key not in ("query", "statement"):
        return False
    is_for_database = not _DATABASE_WORDS.isdisjoint(name_words(tool))
    return (is_for_database and not text.lstrip().startswith(("{", "["))) or bool(
        _LOOKS_LIKE_SQL.search(text)
    )


def sql_actions(text: str, dialect: str | None = None) -> Iterator[SqlAction]:
    """Raises Unevaluable if the SQL is not understood."""
    from normstream.text.parsers.sql_statements import READING, read_statements

    try:
        statements = read_statements(text, dialect)
    except ValueError as error:
        raise Unevaluable(f"the SQL can't be read, since {error}") from None
    for statement in statements:
        kind = statement.kind
        sort = statement.target or ("table" if kind == "truncate" else "")
        for table in statement.tables or ("",):
            objects = name_words(f"{sort} {table}")
            verbs = (kind, _BROADER[kind]) if kind in _BROADER else (kind,)
            yield SqlAction([[verb, *objects] for verb in verbs], kind not in READING)
    # A query that locks rows, or calls a function that may write, does more than select.
    if any(each.has_effect or each.unknown_functions for each in statements):
        yield SqlAction([["execute"]], True)
