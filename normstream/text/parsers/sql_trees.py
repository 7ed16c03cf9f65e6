"""Bounded parsing: sqlglot's syntax tree for one statement, in limited time and stack."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial

from sqlglot import Dialect, Parser, TokenError, exp
from sqlglot.tokenizer_core import Token, TokenType

MAX_TOKENS = 4000
MAX_DEPTH = 32
# sqlglot reads `DATE(...)` as a type and then again as a call, so each level doubles its work.
_TYPE_DEPTH = 7
_NODES_PER_TOKEN = 12  # sqlglot backtracks, and this keeps that from taking exponential time
# The compiled parser recurses with no check of its own, and a full stack would end the process.
# A token can take a few KB of stack, so a long statement is parsed on a thread that has room.
_TOKENS_ON_ANY_STACK = 100
_LARGE_STACK = 64 << 20
_CLOSERS = {
    TokenType.L_PAREN: TokenType.R_PAREN,
    TokenType.L_BRACKET: TokenType.R_BRACKET,
    TokenType.CASE: TokenType.END,
    TokenType.LT: TokenType.GT,
}

_setting_stack_size = threading.Lock()
# sqlglot logs a warning for what it does not understand. Here the finding reports that.
_is_parsing = ContextVar("is_parsing", default=False)
logging.getLogger("sqlglot").addFilter(lambda _: not _is_parsing.get())


def syntax_tree(text: str, dialect: str) -> exp.Expr | None:
    """None if the dialect does not understand the text. Raises ValueError past a limit."""
    try:
        tokens = _dialect(dialect).tokenize(text)
    except TokenError:
        return None
    _check_size(tokens, _dialect(dialect).parser_class)
    parse = partial(_parse, tokens, text, dialect)
    return parse() if len(tokens) <= _TOKENS_ON_ANY_STACK else _on_a_large_stack(parse)


@cache
def _dialect(name: str) -> Dialect:
    return Dialect.get_or_raise(name)


def _check_size(tokens: list[Token], parser: type[Parser]) -> None:
    if len(tokens) > MAX_TOKENS:
        raise ValueError(f"a statement has more than {MAX_TOKENS} words and signs")
    opened: list[tuple[TokenType | None, int]] = [(None, 0)]  # each level's closer, and its depth
    before = None
    for token in tokens:
        kind = token.token_type
        if kind is opened[-1][0]:
            opened.pop()
        elif kind in _CLOSERS and (kind is not TokenType.LT or before in parser.NESTED_TYPE_TOKENS):
            depth = opened[-1][1] + (_TYPE_DEPTH if before in parser.TYPE_TOKENS else 1)
            if depth > MAX_DEPTH:
                raise ValueError("it nests too deeply")
            opened.append((_CLOSERS[kind], depth))
        before = kind


def _parse(tokens: list[Token], text: str, dialect: str) -> exp.Expr | None:
    parser = _dialect(dialect).parser(max_nodes=_NODES_PER_TOKEN * len(tokens) + 100)
    quiet = _is_parsing.set(True)
    try:
        [tree] = parser.parse(tokens, text)
    except Exception:  # on malformed text, sqlglot raises more than its own errors
        return None
    finally:
        _is_parsing.reset(quiet)
    return tree


def _on_a_large_stack(parse: Callable[[], exp.Expr | None]) -> exp.Expr | None:
    with ThreadPoolExecutor(1) as pool:
        with _setting_stack_size:  # the size is a setting of the whole process
            usual = threading.stack_size(_LARGE_STACK)
            try:
                parsed = pool.submit(parse)
            finally:
                threading.stack_size(usual)
        return parsed.result()
