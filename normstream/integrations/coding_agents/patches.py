"""A parser for the patch format of Codex's `apply_patch`, which finds the files that it changes."""

import re

from normstream.integrations.coding_agents.tools import BadPayload, Call, Files

BEGIN = "*** Begin Patch"
# Codex trims a line before it looks for a header, so an indented one counts.
_HEADER = re.compile(r"\s*\*\*\* (Add File|Update File|Delete File|Move to):(.*)", re.S)


def patch_calls(patch: str, files: Files) -> list[Call]:
    """A write to each file, whose content is the added lines. A move also deletes its source."""
    sections: list[tuple[str, str, list[str]]] = []
    for line in patch.split("\n"):
        if header := _HEADER.match(line):
            if header[1] == "Move to" and sections and sections[-1][0] == "Update File":
                sections[-1] = ("Delete File", *sections[-1][1:])
            sections.append((header[1], header[2].removeprefix(" ").rstrip(), []))
        elif sections and line.startswith("+"):
            sections[-1][2].append(line[1:] + "\n")
    if not sections:
        raise BadPayload("the patch names no file")
    return [
        call
        for verb, written, added in sections
        for path in dict.fromkeys([written.lstrip(), written])
        for call in (
            files.delete(path) if verb == "Delete File" else files.write(path, "".join(added))
        )
    ]
