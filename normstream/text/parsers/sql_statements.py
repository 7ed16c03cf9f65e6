"""SQL analysis: what each statement of a text does, read from sqlglot's syntax tree."""

import re
from functools import lru_cache
from typing import NamedTuple

from sqlglot import Tokenizer, exp

from normstream.text.parsers import sql_functions
from normstream.text.parsers.sql_filters import narrows
from normstream.text.parsers.sql_text import PLACEHOLDER, normalise
from normstream.text.parsers.sql_trees import syntax_tree
from normstream.text.words import word_set

_MAX_CACHED = 2000  # characters

_KINDS: dict[type[exp.Expr], str] = {
    exp.Insert: "insert",
    exp.Update: "update",
    exp.Delete: "delete",
    exp.Merge: "merge",
    exp.TruncateTable: "truncate",
    exp.Create: "create",
    exp.Alter: "alter",
    exp.Comment: "alter",
    exp.Drop: "drop",
    exp.Grant: "grant",
    exp.Revoke: "revoke",
    exp.Copy: "copy",
    exp.LoadData: "copy",
    exp.Set: "set",
    exp.Use: "set",
    exp.Pragma: "set",
    exp.Show: "show",
    exp.Describe: "show",
}
READING = ("select", "show", "transaction")
# SQL Server needs no semicolon between statements. sqlglot reads `SELECT 1 DELETE FROM t` as a
# query with a column named DELETE, so these words are never taken for names.
_STATEMENT_WORDS = word_set(
    "alter backup begin checkpoint commit create dbcc declare delete deny drop exec execute grant "
    "insert into kill merge reconfigure restore revert revoke rollback set setuser shutdown table "
    "truncate update updatetext use waitfor writetext"
)
_LOCKING_HINTS = word_set("updlock xlock tablock tablockx holdlock serializable repeatableread")
_TRANSACTION = re.compile(
    r"(?i)(?:(?:begin|start\s+transaction)(?:\s+(?:transaction|tran|work))?(?:\s+read\s+only)?"
    r"|(?:commit|rollback|end)(?:\s+(?:transaction|tran|work))?"
    r"|(?:savepoint|release\s+savepoint|rollback\s+to(?:\s+savepoint)?)\s+\w+)"
)
_SHOW = re.compile(
    r"(?i)show\s+[\w.]+|pragma\s+(?:table_list|database_list|(?:table_x?info|index_list"
    r"|foreign_key_list)\s*\(\s*(?:(?P<text>'\w+')|\"?(?P<table>\w+)\"?)\s*\))"
)
_EXPLAIN = re.compile(
    r"(?i)(?:explain|describe|desc)\b(?:\s*+(?:analy[sz]e\b|verbose\b|query\s+plan\b|format\s*=\s*\w+"
    r"|\((?!\s*(?:select|with|values|table)\b)[\w\s,]*\)))*+"
    r"\s*+(?=\(|(?:select|with|insert|update|delete|merge|create|replace|execute)\b)"
)
_REPLACE = re.compile(r"(?i)replace(?=\s+into\b)")
_STATEMENT = re.compile(r"""(?:[^;"`]++|"[^"]*+"|`[^`]*+`|["`])++""")
_CODE_IN_BRACKETS = re.compile(r"\[[^\[\](]*+[(\[]")
_NAME_IN_BRACKETS = re.compile(r"(?i)(?:\b(?:from|join|into|update|table|in)|[,.(])\s*+\[")
_FILE = re.compile(r"/|\.(?:csv|tsv|json|jsonl|ndjson|parquet|xlsx|gz|zst|db|duckdb)$")


class Statement(NamedTuple):
    kind: str
    all_rows: bool = False  # it changes or removes rows, and nothing narrows down which
    target: str = ""  # the sort of object that it creates, alters or drops, such as "table"
    tables: tuple[str, ...] = ()  # in lower case, with their schema if it is written
    hides_tables: bool = False  # it may use others too, such as one that is named in a string
    writes: bool = False  # itself, or through a statement inside it
    has_effect: bool = False  # it locks rows, or calls a function such as nextval
    unknown_functions: tuple[str, ...] = ()  # whose effects only the database knows


def read_statements(text: str, dialect: str | None = None) -> tuple[Statement, ...]:
    """A write inside a statement, as in a CTE, is listed as a statement of its own too.

    Raises ValueError, with a phrase that says why, if any part is not understood.
    """
    shape = normalise(text, dialect)
    return (_read_cached if len(shape) <= _MAX_CACHED else _read)(shape, dialect)


def _read(shape: str, dialect: str | None) -> tuple[Statement, ...]:
    statements: list[Statement] = []
    for part in dict.fromkeys(map(str.strip, _STATEMENT.findall(shape))):
        if _TRANSACTION.fullmatch(part):
            statements.append(Statement("transaction"))
        elif show := _SHOW.fullmatch(part):
            tables = (show["table"].lower(),) if show["table"] else ()
            statements.append(Statement("show", tables=tables, hides_tables=bool(show["text"])))
        elif part:
            statements += _read_statement(part, dialect)
    if not statements:
        raise ValueError("it holds no statement")
    return tuple(statements)


_read_cached = lru_cache(maxsize=2048)(_read)


def _read_statement(text: str, dialect: str | None) -> list[Statement]:
    if explain := _EXPLAIN.match(text):  # it may run the statement, so it counts as that
        text = text[explain.end() :]
    if replace := _REPLACE.match(text):  # sqlglot knows only SQLite's longer spelling
        text = "INSERT OR REPLACE" + text[replace.end() :]
    for name in (dialect,) if dialect else _usual_dialects(text):
        tree = syntax_tree(text, name)
        if isinstance(tree, exp.Query | exp.Values) or type(tree) in _KINDS:
            assert tree is not None
            return _Walk(tree, dialect).statements()
    # Any other word is the caller's own text, and may be a secret.
    first = text.split()[0].upper()
    which = f"the {first} statement" if first in Tokenizer.KEYWORDS else "a statement in it"
    raise ValueError(f"{which} is not understood")


def _usual_dialects(text: str) -> tuple[str, ...]:
    """Without a named dialect, the first of these that understands a statement reads it."""
    has_name, has_code = _NAME_IN_BRACKETS.search(text), _CODE_IN_BRACKETS.search(text)
    if has_name:  # a table must not pass for an array, nor a call for a name
        return () if has_code else ("sqlite", "tsql")
    if has_code:
        return ("postgres",)
    return ("postgres", "mysql", "sqlite", "tsql")


# The names that WITH has defined at some place in a statement, each with whether it is quoted.
_Scope = frozenset[tuple[str, bool]]


class _Walk:
    """One pass over a statement's tree. It uses no recursion, since a long sum is a deep tree."""

    def __init__(self, tree: exp.Expr, dialect: str | None) -> None:
        self._tree = tree
        self._reserved = _STATEMENT_WORDS if dialect in (None, "tsql") else ("table", "into")
        self._tables: dict[str, None] = {}
        self._unknown: dict[str, None] = {}
        self._actions: dict[tuple[str, bool, str], None] = {}  # kind, all rows, target
        self._has_effect = self._hides_tables = False

    def statements(self) -> list[Statement]:
        if type(self._tree) not in _KINDS:
            self._add("select")
        stack: list[tuple[exp.Expr, _Scope]] = [(self._tree, frozenset())]
        while stack:
            node, scope = stack.pop()
            if isinstance(node, exp.Identifier):
                self._name(node)
                continue
            if with_ := node.args.get("with_"):
                for cte in with_.expressions:
                    wider = scope | {_spelling(cte.args["alias"].this)}
                    stack.append((cte, wider if with_.args.get("recursive") else scope))
                    scope = wider
            self._visit(node, scope)
            stack += [(child, scope) for child in node.iter_expressions() if child is not with_]
        writes = any(kind not in READING for kind, _, _ in self._actions)
        tables, unknown = tuple(self._tables), tuple(self._unknown)
        return [
            Statement(*action, tables, self._hides_tables, writes, self._has_effect, unknown)
            for action in self._actions
        ]

    def _add(self, kind: str, all_rows: bool = False, target: str = "") -> None:
        self._actions[kind, all_rows, target] = None

    def _name(self, name: exp.Identifier) -> None:
        word, parent = name.name.lower(), name.parent
        if isinstance(parent, exp.Column) and parent.table and name is parent.this:
            self._has_effect |= word == "nextval"  # Oracle's sequence.NEXTVAL
        elif word in self._reserved and not name.quoted:
            raise _may_start_a_statement(word)

    def _visit(self, node: exp.Expr, scope: _Scope) -> None:
        if isinstance(node, exp.Column | exp.Literal):
            if node.arg_key == "field" and isinstance(node.parent, exp.In):  # SQLite's `IN table`
                self._tables[".".join(part.name for part in node.iter_expressions()).lower()] = None
        elif isinstance(node, exp.Var):
            if node.name.lower() in self._reserved and node.find_ancestor(exp.Select):
                raise _may_start_a_statement(node.name)
        elif isinstance(node, exp.Table):
            self._table(node, scope)
        elif kind := _KINDS.get(type(node)):
            self._statement(node, kind)
        elif isinstance(node, exp.Func):
            self._function(node)
        elif isinstance(node, exp.Into):
            self._add("create", target="table")
        elif isinstance(node, exp.Lock):
            self._has_effect = True
        elif isinstance(node, exp.PropertyEQ):
            # `@x := 1` sets a variable, and `f(x := 1)` only names an argument.
            self._has_effect |= not isinstance(node.this, exp.Identifier | exp.Column | exp.Literal)
        elif isinstance(node, exp.WithTableHint):
            self._has_effect |= any(h.name.lower() in _LOCKING_HINTS for h in node.expressions)
        elif isinstance(node, exp.OnConflict) and node.expressions:
            self._add("update")
        elif isinstance(node, exp.When) and node.args["then"].name.upper() == "DELETE":
            self._add("delete", not _merge_narrows(node))
        elif isinstance(node, exp.TableFromRows):
            self._hides_tables = True
        elif isinstance(node, exp.Operator):
            self._unknown["operator"] = None
        elif isinstance(node, exp.Command):
            raise ValueError("part of a statement is not understood")

    def _statement(self, node: exp.Expr, kind: str) -> None:
        target = str(node.args.get("kind") or "").lower()
        if kind in ("update", "delete"):
            when = node.parent
            narrowed = _merge_narrows(when) if isinstance(when, exp.When) else narrows(node)
            self._add(kind, not narrowed)
        elif kind in ("create", "alter", "drop"):
            self._add(kind, target=target)
            if target == "table" and node.args.get("replace"):
                self._add("drop", target=target)
            # A schema holds tables, a routine may use any, and CASCADE reaches those that depend.
            self._hides_tables |= target not in ("table", "view", "index", "column", "constraint")
            self._hides_tables |= bool(node.args.get("cascade"))
        else:
            self._add(kind, kind == "truncate")
        if node.args.get("overwrite") or str(node.args.get("alternative")).upper() == "REPLACE":
            self._add("delete", bool(node.args.get("overwrite")))
        self._has_effect |= bool(node.args.get("into_outfile"))
        if kind in ("grant", "revoke"):
            self._hides_tables |= target not in ("", "table")
        elif kind == "truncate":
            self._hides_tables |= node.args.get("option") == "CASCADE"
        elif isinstance(node, exp.Show) and (shown := node.args.get("target")):
            self._tables[".".join(filter(None, (node.text("db"), shown.name))).lower()] = None

    def _table(self, table: exp.Table, scope: _Scope) -> None:
        parts = table.parts
        if not all(isinstance(part, exp.Identifier) for part in parts):
            # A function's rows are judged as its call is. Anything else is a variable or a string.
            is_call = isinstance(table.this, exp.Func)
            self._hides_tables |= not is_call or isinstance(table.this, exp.DynamicIdentifier)
            return
        # A write goes to the real table even if WITH has defined its name.
        is_read = isinstance(table.parent, exp.From | exp.Join)
        if is_read and len(parts) == 1 and _spelling(parts[0]) in scope:
            return
        name = ".".join(part.name for part in parts).lower()
        if PLACEHOLDER.search(name) or _FILE.search(name):  # DuckDB reads a file by its name
            self._hides_tables = self._has_effect = True
        elif name:
            # Oracle's `pay@link` is in another database, and BigQuery's `pay_*` is many tables.
            self._tables[name.partition("@")[0]] = None
            self._hides_tables |= "@" in name or "*" in name

    def _function(self, call: exp.Func) -> None:
        is_known = not isinstance(call, exp.Anonymous | exp.AnonymousAggFunc)
        name = (call.sql_name() if is_known else call.name).lower()
        parent = call.parent
        schema = ""
        if isinstance(parent, exp.Dot) and call is parent.expression:
            schema = parent.this.name.lower() or "?"
        elif isinstance(parent, exp.Table):
            schema = parent.db.lower()
        if name in sql_functions.SIDE_EFFECTS or name.startswith(
            sql_functions.SIDE_EFFECT_PREFIXES
        ):
            self._has_effect = True
            self._hides_tables |= name.startswith(("dblink", "open", "external", "read_"))
        elif schema not in ("", "pg_catalog"):
            self._unknown[f"{schema}.{name}"] = None
            self._hides_tables |= isinstance(parent, exp.Table)
        elif name in sql_functions.RUN_TEXT:
            self._unknown[name] = None
            self._hides_tables = True
        elif not is_known and name not in sql_functions.ONLY_COMPUTE:
            self._unknown[name] = None
            self._hides_tables |= isinstance(parent, exp.Table | exp.Lateral)


def _may_start_a_statement(word: str) -> ValueError:
    return ValueError(f"'{word}' may be a name or the start of another statement")


def _spelling(name: exp.Expr) -> tuple[str, bool]:
    return name.name, bool(name.args.get("quoted"))


def _merge_narrows(when: exp.When) -> bool:
    merge = when.find_ancestor(exp.Merge)
    return merge is not None and narrows(merge, when)
