"""SQL parser: the parts of each statement that a condition can test."""

import re
from fnmatch import translate
from typing import TYPE_CHECKING

from normstream.text.parsers import Parts, PartTest, Place
from normstream.text.unknown import Unknown, combine

if TYPE_CHECKING:
    from normstream.text.parsers.sql_statements import Statement

_DEFAULT_SCHEMAS = ("public", "dbo", "main")
_OTHER_TABLES = Unknown("the statement may use tables that it does not name")


def parse(
    text: str, place: Place, dialect: str | None = None, pure_functions: tuple[str, ...] = ()
) -> list[Parts] | Unknown:
    # Imported here, since SQLGlot is slow to load and the coding starter seldom meets any SQL.
    from normstream.text.parsers.sql_statements import read_statements

    try:
        statements = read_statements(text, dialect)
    except ValueError as error:
        return Unknown(f"the SQL can't be read, since {error}")
    return [
        {
            "kind": statement.kind,
            "read_only": _is_read_only(statement, pure_functions),
            "all_rows": statement.all_rows,
            "tables": [*statement.tables, *[_OTHER_TABLES] * statement.hides_tables],
        }
        for statement in statements
    ]


def tables(names: tuple[str, ...], lets_through: bool) -> PartTest:
    """Whether the statement's tables fit the globs: all to let it through, and any to stop it."""
    patterns = [[re.compile(translate(part)) for part in name.lower().split(".")] for name in names]

    def listed(table: str | Unknown) -> bool | Unknown:
        if isinstance(table, Unknown):
            return table
        parts = table.split(".")
        result: bool | Unknown = False
        for pattern in patterns:
            if all(map(re.Pattern.match, reversed(pattern), reversed(parts))):
                extra = parts[: -len(pattern)]
                # A bare name stops that table in any schema, but permits it only in the usual one.
                is_usual = not extra or (len(parts) == 2 and extra[0] in _DEFAULT_SCHEMAS)
                if len(parts) >= len(pattern) and (is_usual or not lets_through):
                    return True
                result = Unknown(f"the database decides which table '{table[:80]}' is")
        return result

    return lambda statement: combine(map(listed, statement["tables"]), not lets_through)


def _is_read_only(statement: "Statement", pure_functions: tuple[str, ...]) -> bool | Unknown:
    if statement.writes or statement.has_effect:
        return False
    for name in statement.unknown_functions:
        if name not in pure_functions:
            return Unknown(f"only the database knows what {name[:80]}() does")
    return True
