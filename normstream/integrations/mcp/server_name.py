"""The default name of a server, under which its definitions are pinned.

It comes from the user's own settings, never from the server. It leaves out versions and arguments,
so that neither an upgrade nor a new flag makes a changed definition look like a first one.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

_LAUNCHER = re.compile(
    r"(python[\d.]*|py|uvx?|pipx|poetry|node|npx|npm|pnpm|yarn|bunx?|deno|tsx|java|dotnet|ruby"
    r"|docker|podman|env|cmd|sh|bash|run|exec|dlx|tool|c)(\.exe|\.cmd)?"
)
_TAKES_A_VALUE = re.compile(
    r"-[evpuw]|--(env|env-file|volume|mount|name|network|user|with|from|directory|project|python)"
)
_VARIABLE = re.compile(r"\w+=(?!=)")
_VERSION = re.compile(r"(?<=\w)(@|==|:(?!.*[/\\])).*")


def default_name(arguments: Sequence[str]) -> str:
    """A URL's host and path, or the first word of a command that is more than a launcher."""
    if is_url(arguments[0]):
        url = urlsplit(arguments[0])
        return f"{url.hostname}{url.path.rstrip('/')}"
    for before, word in zip(["", *arguments], arguments, strict=False):
        if before == "-c":  # a program's text, which may hold a secret
            break
        if word.startswith("-") or _TAKES_A_VALUE.fullmatch(before) or _VARIABLE.match(word):
            continue
        if not _LAUNCHER.fullmatch(Path(word).name):
            with suppress(OSError):  # a word may be too long for a path
                if Path(word).is_file():
                    return str(Path(word).absolute())
            return _VERSION.sub("", word)
    return Path(arguments[0]).name


def is_url(word: str) -> bool:
    return word.lower().startswith(("http://", "https://"))
