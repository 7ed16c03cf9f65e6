"""Shell state that a line's own commands set: the working folder and the variables."""

from collections.abc import Iterator
from contextlib import contextmanager

from normstream.text.parsers.shell.words import MANY, ONE, SOME_OUTPUT

_MAX_FOLDERS = 4
_MAX_VARIABLES = 32
_MAX_PATH = 4096
_ROOTED = ("/", "~", ONE, MANY)


class Scope:
    __slots__ = ("_branches", "_earlier", "_unsure", "folders", "home", "is_blind", "variables")

    def __init__(self, folders: tuple[str, ...] = ("",), home: str | None = "~") -> None:
        self.folders = folders  # where it may be; "" is where the line starts
        self.home = home
        self.variables: dict[str, str] = {}
        self.is_blind = False  # once a function is defined, any command may set any variable
        self._earlier: tuple[str, ...] = ()  # where it still is if a `cd` failed
        self._unsure: tuple[str, ...] = ()  # variables that were set only if a branch was taken
        self._branches = 0

    def copy(self) -> "Scope":
        inner = Scope(self.folders, self.home)
        inner.variables, inner.is_blind = dict(self.variables), self.is_blind
        return inner

    def merge(self, inner: "Scope") -> None:
        """Takes in a copy whose changes may or may not have reached this shell."""
        inner.settle()
        if inner.folders != self.folders:
            self.folders = _few((*self.folders, *inner.folders))
        self.variables = dict(self.variables.items() & inner.variables.items())

    def locate(self, path: str) -> list[str]:
        """The path from where the line starts, once for each folder that it may be in."""
        if self.folders == ("",) or path.startswith(_ROOTED) or path[1:2] == ":":
            return [path]
        return [f"{folder}/{path}" if folder else path for folder in self.folders]

    def change_folder(self, path: str) -> None:
        self._earlier = _few((*self._earlier, *self.folders))
        self.folders = _few(tuple(self.locate(path)))

    def assign(self, name: str, value: str | None) -> None:
        self.variables.pop(name, None)
        if name == "HOME":
            self.home = None
        if value is not None and not self.is_blind and len(self.variables) < _MAX_VARIABLES:
            self.variables[name] = value
            self._unsure += (name,) * bool(self._branches)

    def forget(self, *, for_good: bool = False) -> None:
        self.variables = {}
        self.is_blind |= for_good

    @contextmanager
    def branch(self) -> Iterator[None]:
        self._branches += 1
        yield
        self._branches -= 1

    def settle(self) -> None:
        """Called where the next command runs whether or not those before it succeeded."""
        if self._earlier:
            self.folders, self._earlier = _few((*self.folders, *self._earlier)), ()
        for name in self._unsure:
            self.variables.pop(name, None)
        self._unsure = ()


def _few(folders: tuple[str, ...]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(folders))
    is_few = len(distinct) <= _MAX_FOLDERS and max(map(len, distinct)) < _MAX_PATH
    return distinct if is_few else (SOME_OUTPUT,)
