"""Parse trees from tree-sitter's bash grammar, in time that is linear in the text."""

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from normstream.text.parsers.shell.words import Unreadable

_BASH = Language(tree_sitter_bash.language())
_SHORT = 1024  # bytes; below this even quadratic time is brief
_CHUNK = 256
_MAX_PASSES = 64
_MALFORMED = "is not shell syntax that can be read; check its quotes and brackets"


def parse_tree(source: bytes) -> Node:
    root = Parser(_BASH).parse(source).root_node if len(source) <= _SHORT else _metered(source)
    if root.has_error:
        raise Unreadable(_MALFORMED)
    return root


def _metered(source: bytes) -> Node:
    """The grammar reads some texts over and over, and is slow to recover from an error.

    The limit is on bytes read and not on time, so that every machine reaches the same verdict.
    """
    left = _MAX_PASSES * len(source)

    def read(offset: int, _: Point) -> bytes:
        nonlocal left
        left -= _CHUNK
        return source[offset : offset + _CHUNK] if left > 0 else b""

    try:
        tree = Parser(_BASH).parse(read, progress_callback=lambda _, has_error: has_error)
    except ValueError:  # it was stopped at the first error
        tree = None
    if left <= 0:
        raise Unreadable("takes too much work to parse; split it into shorter lines")
    if tree is None:
        raise Unreadable(_MALFORMED)
    return tree.root_node
