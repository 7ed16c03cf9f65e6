"""Tautology check: whether the conditions of an UPDATE or DELETE could leave any row alone."""

from sqlglot import exp

from normstream.text.parsers.sql_text import WILDCARD

_OPPOSITES: dict[type[exp.Expr], tuple[type[exp.Expr], ...]] = {
    exp.EQ: (exp.NEQ,),
    exp.GT: (exp.LTE,),
    exp.GTE: (exp.LT, exp.LTE),
}
_MAX_DEPTH = 40


def narrows(write: exp.Expr, when: exp.When | None = None) -> bool:
    """False with no condition, or one that ignores the row or plainly holds for every row."""
    where = write.args.get("where")
    conditions = [where and where.this, write.args.get("on"), when and when.args.get("condition")]
    # An inner join drops the rows that have no partner, as a WHERE would.
    for holder in (write.this, write.args.get("from_")):
        table = holder.this if isinstance(holder, exp.From) else holder
        joins = table.args.get("joins") or () if isinstance(table, exp.Table) else ()
        conditions += [join.args.get("on") for join in joins if not join.side]
    return any(isinstance(each, exp.Expr) and _narrows(each, False, 0) for each in conditions)


def _narrows(condition: exp.Expr, negated: bool, depth: int) -> bool:
    condition = condition.unnest()
    if depth > _MAX_DEPTH:
        return False
    if isinstance(condition, exp.Not):
        return _narrows(condition.this, not negated, depth + 1)
    # MySQL reads || as OR.
    if isinstance(condition, exp.And | exp.Or | exp.DPipe):
        parts = list(condition.flatten())
        narrowing = (_narrows(part, negated, depth + 1) for part in parts)
        if isinstance(condition, exp.And) != negated:
            return any(narrowing)
        return all(narrowing) and not _has_opposites(parts)
    if isinstance(condition, exp.Is | exp.EQ) and isinstance(condition.expression, exp.Boolean):
        is_inverted = bool(condition.args.get("negate")) == condition.expression.this
        return _narrows(condition.this, negated != is_inverted, depth + 1)
    if not _reads_the_row(condition) or _selects_itself(condition):
        return False
    if isinstance(condition, exp.Like | exp.ILike) and condition.expression.name == WILDCARD:
        return negated != bool(condition.args.get("negate"))
    if isinstance(condition, exp.Predicate):
        others = (condition.args.get(key) for key in ("expression", "low", "high"))
        return not any(
            isinstance(other, exp.Expr) and _is_same(other.unnest(), condition.this.unnest())
            for other in (*others, *condition.expressions)
        )
    return True


def _is_same(one: exp.Expr, other: exp.Expr) -> bool:
    if isinstance(one, exp.Column) and isinstance(other, exp.Column):
        tables = {one.table.lower(), other.table.lower()} - {""}
        return one.name.lower() == other.name.lower() and len(tables) < 2
    return one == other


def _selects_itself(condition: exp.Expr) -> bool:
    """As `id IN (SELECT id FROM t)` does in a write to t."""
    query = condition.args.get("query") if isinstance(condition, exp.In) else None
    if query is None or not isinstance(select := query.unnest(), exp.Select):
        return False
    write, source = select.find_ancestor(exp.Update, exp.Delete), select.args.get("from_")
    return (
        write is not None
        and source is not None
        and source.name.lower() == write.this.name.lower()
        and not any(select.args.get(key) for key in ("where", "limit", "joins", "group"))
        and any(_is_same(column, condition.this) for column in select.expressions)
    )


def _reads_the_row(condition: exp.Expr) -> bool:
    """Inside a subquery, only a column of a table that it does not define is the outer row's."""
    for node in condition.walk(prune=lambda node: isinstance(node, exp.Select)):
        if isinstance(node, exp.Column):
            return True
        if isinstance(node, exp.Select):
            own = {"", *(table.alias_or_name.lower() for table in node.find_all(exp.Table))}
            if any(column.table.lower() not in own for column in node.find_all(exp.Column)):
                return True
    return False


def _has_opposites(parts: list[exp.Expr]) -> bool:
    """Whether two of them together cover every value, as `a = 1` and `a <> 1` do."""
    tests = set()
    for part in parts:
        holds = not part.args.get("negate")
        while isinstance(part, exp.Not):
            part, holds = part.this.unnest(), not holds
        operands = tuple(part.iter_expressions()) or (part,)
        tests.add((type(part), operands, holds))
    return any(
        (kind, operands, not holds) in tests
        or any((other, operands, holds) in tests for other in _OPPOSITES.get(kind, ()))
        for kind, operands, holds in tests
    )
