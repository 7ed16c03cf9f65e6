"""Path normalisation, by text alone: no disk is read, so symbolic links are not followed."""

import re
from functools import lru_cache

from normstream.text.parsers import Parts, PartTest, Place
from normstream.text.parsers.wildcards import Globs, has_wildcard
from normstream.text.unknown import Unknown

MAX_LENGTH = 4096  # PATH_MAX on Linux

_DRIVE = re.compile(r"(?://[?.]/)?([A-Za-z]):")
_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\}|%USERPROFILE%)(?=/|$)")
_USUAL_HOME = re.compile(r"(?i)(?:/root|(?:/var)?/home/[^/]+|(?:[a-z]:)?/Users/[^/]+)(?=/|$)")
_ABOVE_HOMES = re.compile(r"(?i)(?:[a-z]:)?/(?:var|home|var/home|Users)?")
# A tool may expand these to anywhere: another user's home, a variable, or a URL.
_EXPANDED = re.compile(r"~[\w.+-]+(?:/|$)|\$\{?\w+\}?/|%\w+%|[A-Za-z][A-Za-z0-9+.-]+:/")
_NO_CWD = Unknown("where the path leads depends on the working folder, and context.cwd is missing")
_NO_HOME = Unknown("where the path leads depends on the home folder, and context.home is missing")
_WILDCARD = Unknown("the path has a wildcard, and which files that stands for can't be known")


def parse(text: str, place: Place) -> list[Parts] | Unknown:
    if len(text) > MAX_LENGTH:
        return Unknown(f"the path is longer than {MAX_LENGTH} characters")
    if not text or "\0" in text:
        return Unknown("the path is empty or has a null character")
    place = _settled(place)
    text = text.replace("\\", "/")
    if _EXPANDED.match(text) and not _HOME.match(text):
        return Unknown("the path starts with a variable, a user's name or a URL scheme")
    if text[0].isspace() or (
        " " in text and ".." in (n.strip() for n in text.split("/") if n != "..")
    ):
        return Unknown("the path has spaces that a tool may or may not strip")
    full = _resolve(text, place)
    name = full.rpartition("/")[2]
    stem, _, extension = name.rpartition(".")
    return [
        {
            "full": full,
            "name": name,
            "extension": extension.lower() if stem else "",
            "absolute": _root(full) != "",
            "place": place,
        }
    ]


def inside(folders: tuple[str, ...], lets_through: bool) -> PartTest:
    """Whether the path is one of the folders, or lies below one."""

    @lru_cache(maxsize=64)
    def resolved(place: Place) -> list[str]:
        return [_resolve(folder.replace("\\", "/"), place) for folder in folders]

    def test(path: Parts) -> bool | Unknown:
        result: bool | Unknown = False
        for folder in resolved(path["place"]):
            truth = _is_inside(path["full"], folder, lets_through)
            if truth is True:
                return True
            result = result or truth
        return result

    return test


def glob(patterns: tuple[str, ...], lets_through: bool) -> PartTest:
    """Whether the path fits a pattern. As in .gitignore, a bare name fits at any depth."""
    spelt = [pattern.replace("\\", "/") for pattern in patterns]
    anywhere = [p if "/" in p else f"**/{p}" for p in spelt if "/" not in p or p.startswith("**/")]
    anchored = [p for p in spelt if "/" in p and not p.startswith("**/")]
    # Many disks ignore case, so another spelling is stopped but gains no permission.
    loose = Globs(anywhere, fold=not lets_through)

    @lru_cache(maxsize=64)
    def resolved(place: Place) -> tuple[Globs, list[tuple[str, Globs]]]:
        # The names of the caller's folders are not patterns.
        literal = Place(*(folder and re.sub(r"[*?[]", r"[\g<0>]", folder) for folder in place))
        full = [_resolve(pattern, literal) for pattern in anchored]
        # Wherever a pattern's folder turns out to be, a match has the pattern's last name.
        stems = [(_stem(each), _last_name(each.rpartition("/")[2])) for each in full]
        return Globs(full, fold=not lets_through), stems

    def test(path: Parts) -> bool | Unknown:
        full = path["full"] if lets_through else _as_windows_opens(path["full"])
        wild = has_wildcard(full)
        if loose.match(full):
            return True
        result: bool | Unknown = _WILDCARD if wild and loose.overlap(full) else False
        if not anchored:
            return result
        globs, stems = resolved(path["place"])
        root = _root(full)
        if root or not full.startswith(".."):
            # Without this, a relative pattern such as `*/*` would fit an absolute path.
            if globs.match(full) and any(_root(stem) == root for stem, _ in stems):
                return True
            if wild and globs.overlap(full):
                return _WILDCARD
        if root == "/" and all(path["place"]):  # the usual case, where nothing is left open
            return result
        name = full.rpartition("/")[2]
        for stem, last in stems:
            doubt = _doubt(full, stem)
            if doubt and (name in (".", "..") or last.match(name) or (wild and last.overlap(name))):
                return doubt
        return result

    return test


@lru_cache(maxsize=256)
def _settled(place: Place) -> Place:
    """The folders in normal form. One that isn't absolute says nothing."""
    cwd, home = (
        normal
        if folder
        and len(folder) <= MAX_LENGTH
        and _root(normal := _normal(folder.replace("\\", "/")))
        else None
        for folder in place
    )
    usual = _USUAL_HOME.match(cwd or "")
    return Place(cwd, home or (usual[0] if usual else None))


def _resolve(text: str, place: Place) -> str:
    if home := _HOME.match(text):
        text = (place.home or "~") + text[home.end() :]
    elif place.cwd and text[0] != "/" and not _DRIVE.match(text):
        text = f"{place.cwd}/{text}"
    return _normal(text)


def _normal(text: str) -> str:
    """Without `.`, `..` and doubled slashes. It starts with `/`, `C:/`, `~` or a relative name."""
    root = ""
    if drive := _DRIVE.match(text):
        root, text = f"{drive[1].upper()}:/", text[drive.end() :]
    elif text[0] == "/":
        root = "/"
    elif text == "~" or text.startswith("~/"):
        root, text = "~/", text[1:]
    names: list[str] = []
    for name in text.split("/"):
        if name == "..":
            if names and names[-1] != "..":
                names.pop()
            elif root in ("", "~/"):
                names.append(name)
        elif name and name != ".":
            names.append(name)
    if not names:
        return "~" if root == "~/" else root or "."
    # A file that is named `~` must not be taken for the home folder.
    return (root or "./" * (names[0] == "~")) + "/".join(names)


def _root(full: str) -> str:
    if full[0] == "/" or full[1:3] == ":/":
        return "/"
    return "~" if full == "~" or full.startswith("~/") else ""


@lru_cache(maxsize=1024)
def _last_name(pattern: str) -> Globs:
    return Globs([pattern], fold=True)


def _stem(pattern: str) -> str:
    """The folder that all matches of a pattern are in."""
    fixed = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    return pattern if fixed == pattern else _normal(fixed[: fixed.rfind("/") + 1] or ".")


def _as_windows_opens(full: str) -> str:
    """Windows drops the dots and spaces that end a name, and reads `name::$DATA` as `name`."""
    if full[-1] in ". " or "./" in full or " /" in full or "::" in full:
        names = full.partition("::$")[0].split("/")
        return "/".join(name.rstrip(". ") or name for name in names) or full
    return full


def _is_inside(full: str, folder: str, lets_through: bool) -> bool | Unknown:
    if not lets_through:
        full, folder = _as_windows_opens(full).casefold(), folder.casefold()
    if _root(full) == _root(folder):
        prefix = "" if folder == "." else folder if folder[-1] == "/" else f"{folder}/"
        below = full.startswith(prefix) and not f"{full[len(prefix) :]}/".startswith("../")
        if below or full == folder:
            return True
        if has_wildcard(full) and Globs([f"{prefix}**"], fold=not lets_through).overlap(full):
            return _WILDCARD
    return _doubt(full, folder)


def _doubt(full: str, folder: str) -> bool | Unknown:
    """For a path that is not in the folder as written: whether it may be so all the same."""
    roots = _root(full), _root(folder)
    if roots == ("/", "/"):
        return False
    if "" in roots:
        climbs = ".." in (full.partition("/")[0], folder.partition("/")[0])
        return _NO_CWD if climbs or roots != ("", "") else False
    if f"{full}/".startswith("~/../"):
        return _NO_HOME
    if roots == ("~", "~"):
        return False
    if roots[0] == "/":
        home = _USUAL_HOME.match(full)
        near = home and f"~{full[home.end() :]}/".casefold().startswith(f"{folder}/".casefold())
    else:
        home = _USUAL_HOME.match(folder)
        near = home and f"{full}/".casefold().startswith(f"~{folder[home.end() :]}/".casefold())
    return _NO_HOME if near or (roots[0] == "~" and _ABOVE_HOMES.fullmatch(folder)) else False
