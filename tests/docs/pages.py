"""The docs, and the blocks of code in them."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"  # its steps depend on each other; test_tutorial.py runs them
TYPESCRIPT = ("ts", "typescript")
_PRINTING = ("sh", "python", *TYPESCRIPT)


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str
    output: str = ""  # the `text` block that comes next

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines()
        return [line for line in lines if line.strip() and not line.startswith("#")]

    def check_output(self, printed):
        """The lines shown must come in that order. `...` stands for any text."""
        lines = iter(printed.splitlines())
        for shown in self.output.splitlines():
            pattern = ".*".join(map(re.escape, shown.split("...")))
            assert any(re.fullmatch(pattern, line) for line in lines), (
                f"{self} does not print {shown!r}, but:\n{printed}"
            )


def _read(page):
    blocks, spans = [], []
    for token in MarkdownIt().enable("table").parse(page.read_text()):
        spans += [each.content for each in token.children or () if each.type == "code_inline"]
        if token.type not in ("fence", "code_block"):
            continue
        last = blocks[-1] if blocks else None
        if token.info == "text" and last and last.language in _PRINTING and not last.output:
            last.output = token.content
        else:
            blocks.append(Block(page, token.map[0] + 1, token.info, token.content))
    return blocks, spans


BLOCKS = [block for page in PAGES for block in _read(page)[0]]
# They are for LiteLLM, and tests/service/litellm runs them in it.
LITELLM_FILES = [b for b in BLOCKS if b.page.name == "litellm.md" and b.language != "sh"]
INLINE = sorted({span for page in PAGES for span in _read(page)[1]})


def each_block(language):
    found = [b for b in BLOCKS if b.language == language and b not in LITELLM_FILES]
    return pytest.mark.parametrize("block", [b for b in found if b.page != TUTORIAL], ids=str)


def policy_of(page):
    """What the page means by policy.yaml."""
    if page.name == "README.md":
        return next(b.text for b in BLOCKS if (b.page, b.language) == (page, "yaml"))
    return (ROOT / "examples" / ("mcp" if page.stem == "mcp" else "") / "policy.yaml").read_text()
