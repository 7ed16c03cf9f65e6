"""Path resolution for a policy's default log, which must outlast deploys.

The log is in `.normstream` beside the policy. Where the policy is in a release folder, as with
`current -> releases/7`, the log is beside the link instead, since old releases get deleted.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from normstream.schemas.errors import NormstreamError
from normstream.streams.embedded.group_commit import sync_folder

LOG_FOLDER = ".normstream"
_RELEASES, _CURRENT = "releases", "current"
_VERSION = re.compile(r"[0-9a-f]{7,}|[0-9][0-9.]*")  # a commit's hash, or a number

logger = logging.getLogger("normstream")


class _Route(NamedTuple):
    """A way to a folder through a symlink: `link` stands for `target`, and `rest` follows."""

    link: Path
    target: Path
    rest: Path

    @property
    def home(self) -> Path:
        """A folder that stays where it is when the link changes."""
        name = os.fsencode(self.link.name / self.rest)
        return self.link.parent / LOG_FOLDER / quote(name, safe="")

    def earlier(self, name: str | None = None) -> list[Path]:
        """The logs that are still inside releases: this release's, and then the newest."""
        releases = (each for each in self.target.parent.iterdir() if _alike(each, self.target))
        folders = (release / self.rest / LOG_FOLDER for release in releases)
        logs = [
            log
            for folder in folders
            if os.access(folder, os.R_OK) and not folder.is_symlink()
            for log in folder.glob("*.db")
            if name in (None, log.name)
        ]
        return sorted(logs, key=lambda log: (not log.is_relative_to(self.target), -_written(log)))


def default_log(policy_file: str | os.PathLike[str]) -> Path:
    """Makes its folder too. Raises rather than start an empty log in place of an earlier one."""
    path = Path(policy_file).absolute()
    folder, name = _real(path.parent) / LOG_FOLDER, f"{path.name}.db"
    release = _release_of(path.parent)
    if release is not None:
        return folder / name if _is_chosen(folder, release) else _release_log(release, folder, name)
    _make(folder)
    for route in _routes(path.parent):
        _refuse_if_rerouted(route, _real(folder) / name)
    return folder / name


def refuse_if_renamed(policy_file: Path, log: Path) -> None:
    """Raises if a default log would be new, beside the log of a policy file that is gone."""
    if log.exists() or log.stem != policy_file.name or LOG_FOLDER not in log.parts:
        return
    for other in sorted(log.parent.glob("*.db")):
        name = Path(other.stem)
        is_default = name.suffix in (".yaml", ".yml", ".json")
        if is_default and other != log and not policy_file.with_name(name.name).exists():
            raise NormstreamError(
                f"{log} would start with no charges, ids or halts, and beside it is the log of "
                f"{name}, which is gone. If you renamed that policy, pass log={str(other)!r}, or "
                "rename the log while nothing has it open. If not, move that log away"
            )


def logs_of(folder: Path) -> list[Path]:
    """The default logs of the policies in a folder, or in its releases. It changes nothing."""
    here, release = folder / LOG_FOLDER, _release_of(folder.absolute())
    if release is None or _is_chosen(here, release):
        return sorted(here.glob("*.db")) or sorted(here.glob("*/*.db"))
    if found := sorted(release.home.glob("*.db")):
        return found
    earlier = release.earlier()
    return sorted(log for log in earlier if log.parent == earlier[0].parent)


def current_path(folder: Path) -> Path:
    """A release's folder as spelled through its link; any other folder as it is given."""
    release = _release_of(folder)
    return folder if release is None else release.link / release.rest


def _release_log(release: _Route, beside: Path, name: str) -> Path:
    log = release.home / name
    earlier = [] if log.exists() else release.earlier(name)
    try:
        _make(release.home.parent)
        # Another policy's log goes along too, since its folder could not be moved afterwards.
        moving = earlier or ([] if release.home.exists() else release.earlier())
        if moving and not log.exists():
            # The whole folder in one step, so that processes which have the log open carry on.
            moving[0].parent.rename(release.home)
            _link(moving[0].parent, release.home)
            sync_folder(release.home.parent)
        release.home.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        if not log.exists():  # or another process has just moved it
            return _stay_in_release(beside / name, log, earlier, error)
    _link(beside, release.home)
    if _real(beside) != _real(release.home) and (beside / name).exists():
        logger.warning("going on with the log %s, and not with %s", log, beside / name)
    return log


def _stay_in_release(own: Path, wanted: Path, earlier: list[Path], error: OSError) -> Path:
    problem = f"the log can't be kept at {wanted}, where it would outlast releases ({error})"
    if earlier and not own.exists():
        raise NormstreamError(
            f"{problem}. The earlier log is {earlier[0]}, and {own} would start with no charges, "
            "ids or halts; move the earlier one out of its release, and pass its path as `log`"
        )
    logger.warning("%s; pass `log` a path outside the releases", problem)
    _make(own.parent)
    return own


def _refuse_if_rerouted(route: _Route, log: Path) -> None:
    """Nothing says that the link's targets are releases of one program, so nothing is moved."""
    note = route.home / f"{log.name}.path"
    try:
        earlier = note.readlink()
    except OSError:
        _make(route.home.parent)
        with suppress(OSError):
            route.home.mkdir(mode=0o700, exist_ok=True)
            note.symlink_to(log)
        return
    # A log that was moved along with its folder is the same log.
    if _real(earlier) != log and (earlier.exists() or not log.exists()):
        raise NormstreamError(
            f"{route.link} now leads to another folder, so the log would be {log} in place of "
            f"{earlier}, without its charges, ids and halts; pass `log` to choose one, or delete "
            f"{note} to accept the change"
        )
    if earlier != log:
        with suppress(OSError):
            note.unlink()
            note.symlink_to(log)


def _release_of(folder: Path) -> _Route | None:
    """Looks for the link too, since a process's working folder doesn't say how it was reached."""
    real = _real(folder)
    given = [route.link for route in _routes(folder)]
    for release in (real, *real.parents):
        parent = release.parent
        links = [*given, parent.parent / _CURRENT, parent / _CURRENT]
        if parent.name == _RELEASES:
            links += _links_in(parent.parent)
        elif not _VERSION.search(release.name):
            continue
        links = [each for each in links if each.parent in (parent, parent.parent)]
        links = [each for each in links if each.is_symlink() and _alike(_real(each), release)]
        routes = [_Route(link, release, real.relative_to(release)) for link in links]
        if routes:
            return min(routes, key=lambda route: _rank(route, given))
    return None


def _rank(route: _Route, given: list[Path]) -> tuple[bool, ...]:
    """Of several links to releases, such as `current` and `previous`, the lowest rank wins."""
    beside = _real(route.target / route.rest / LOG_FOLDER)
    return (
        route.link not in given,
        beside != _real(route.home),
        _real(route.link) != route.target,
        route.link.name != _CURRENT,
    )


def _routes(folder: Path) -> Iterator[_Route]:
    """The symlinks that a path goes through, also as the shell spells the working folder."""
    real, spellings = _real(folder), [folder]
    with suppress(OSError, ValueError, KeyError):
        if (shell := Path(os.environ["PWD"])).samefile("."):
            spellings.append(shell / folder.relative_to(Path.cwd()))
    for path in spellings:
        for link in (path, *path.parents):
            # Links at the top, such as macOS's /tmp, are the system's.
            if len(link.parts) > 2 and link.is_symlink() and real.is_relative_to(_real(link)):
                target = _real(link)
                yield _Route(_real(link.parent) / link.name, target, real.relative_to(target))


def _alike(one: Path, other: Path) -> bool:
    """Whether two folders are releases of one program."""
    same_name = _VERSION.sub("#", one.name) == _VERSION.sub("#", other.name)
    return one.parent == other.parent and (same_name or one.parent.name == _RELEASES)


def _is_chosen(folder: Path, release: _Route) -> bool:
    """Whether the deploy itself links or mounts the folder from a place that lasts."""
    is_ours = _real(folder).parent == _real(release.home.parent)
    return os.path.ismount(folder) or (folder.is_symlink() and not is_ours)


def _links_in(folder: Path) -> list[Path]:
    try:
        return sorted(each for each in folder.iterdir() if each.is_symlink())
    except OSError:
        return []


def _written(log: Path) -> float:
    times = [0.0]
    for file in (log, Path(f"{log}-wal")):
        with suppress(OSError):  # there is none, or another process has just moved it
            times.append(file.stat().st_mtime)
    return max(times)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _link(folder: Path, home: Path) -> None:
    """So that `.normstream` beside the policy still leads to the log."""
    with suppress(OSError):  # it is there, or the release is read-only
        folder.symlink_to(os.path.relpath(home, folder.parent), target_is_directory=True)


def _make(folder: Path) -> None:
    with suppress(OSError):  # it exists; or opening the log will say what is wrong
        folder.mkdir(mode=0o700)
        (folder / ".gitignore").write_text("*\n")
        sync_folder(folder.parent)
