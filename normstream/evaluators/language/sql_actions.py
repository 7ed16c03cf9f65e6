"""Action extraction from SQL: the verbs that a call's statements amount to."""

import re
from collections.abc import Iterator
from typing import Any

from normstream.evaluators.language.action_mentions import ActionMatcher, ActionMention, code_words
from normstream.evaluators.step import Unevaluable
from normstream.text.words import name_words, word_set

_DATABASE_WORDS = word_set(
    "sql db database postgres postgresql pg mysql mariadb sqlite mssql oracle duckdb snowflake "
    "bigquery redshift athena warehouse"
)
_MAYBE_SQL = word_set("query queries statement statements")
_LOOKS_LIKE_SQL = re.compile(
    r"^[\s(;]*+(?:--|/\*|(?:SELECT|WITH|CALL|EXEC|EXECUTE|DO|COPY|GRANT|REVOKE|TRUNCATE|SET)\b)"
    r"|(?i:^[\s(;]*+select\b.*?(?:[;(*=]|\b(?:from|into)\s++\S++\s*+(?:$|where|limit|for|from))"
    r"|\b(?:(?:insert|replace|merge)\s++(?:\w++\s++){0,2}into|delete\s++from|update\s++\S++\s++set"
    r"|(?:create|alter|drop|truncate)\s++(?:table|schema|database|view|index))\b)",
    re.DOTALL,
)
# The general verb that also names each kind of statement.
_BROADER = {"insert": "create", "merge": "update", "alter": "modify", "set": "modify"}
_BROADER |= {"drop": "delete", "truncate": "delete"}


def split_sql(tool: str, value: Any, found: list[str], key: str = "") -> Any:
    """The arguments without their SQL, which is added to `found`."""
    if isinstance(value, dict):
        return {name: split_sql(tool, item, found, name.lower()) for name, item in value.items()}
    if isinstance(value, list):
        return [split_sql(tool, item, found, key) for item in value]
    if isinstance(value, str) and value.strip() and _is_sql(tool, key, value):
        found.append(value)
        return ""
    return value


def forbidden_in_sql(
    text: str, dialect: str | None, forbidden: ActionMatcher
) -> Iterator[ActionMention]:
    """Like `unpermitted_in_sql`, it raises Unevaluable if the SQL is not understood."""
    from normstream.text.parsers.sql_text import normalise

    for wordings, _ in _actions(text, dialect):
        for said in wordings:
            yield from (ActionMention(action, "order", said, 0) for action in forbidden.at(said, 0))
    # A phrase such as "delete from" is sought in the statement's own words, outside its strings.
    said = code_words(normalise(text, dialect))
    for index in range(len(said)):
        phrases = (action for action in forbidden.at(said, index) if " " in action)
        yield from (ActionMention(action, "order", said, index) for action in phrases)


def unpermitted_in_sql(
    text: str, dialect: str | None, governed: ActionMatcher, own: ActionMatcher
) -> Iterator[ActionMention]:
    """Every write needs permission. A read needs it only if its verb is governed."""
    for wordings, writes in _actions(text, dialect):
        first = wordings[0]
        is_covered = any(any(own.at(said, 0)) for said in wordings)
        if not is_covered and (writes or any(governed.at(first, 0))):
            yield ActionMention(first[0], "order", first, 0)


def _is_sql(tool: str, key: str, text: str) -> bool:
    """A `query` may just as well be GraphQL, JSON or plain English."""
    if key not in _MAYBE_SQL:
        return key in ("sql", "sql_query", "sql_statement")
    if not _DATABASE_WORDS.isdisjoint(tool_words := name_words(tool)):
        return "search" not in tool_words and not text.lstrip().startswith(("{", "["))
    return "search" not in tool_words and _LOOKS_LIKE_SQL.search(text) is not None


def _actions(text: str, dialect: str | None) -> Iterator[tuple[list[list[str]], bool]]:
    """The ways to word each action, of which SQL's own comes first, and whether it writes."""
    from normstream.text.parsers.sql_statements import READING, read_statements

    try:
        statements = read_statements(text, dialect)
    except ValueError as error:
        raise Unevaluable(f"the SQL can't be read, since {error}") from None
    for statement in statements:
        kind = statement.kind
        verbs = (kind, _BROADER[kind]) if kind in _BROADER else (kind,)
        sort = statement.target or ("table" if kind == "truncate" else "")
        for table in statement.tables or ("",):
            yield [[verb, *name_words(f"{sort} {table}")] for verb in verbs], kind not in READING
    # A query that locks rows, or calls a function that may write, does more than select.
    if any(each.has_effect or each.unknown_functions for each in statements):
        yield [["execute"]], True
