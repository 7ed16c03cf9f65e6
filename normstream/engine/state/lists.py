"""List state: the versions of named lists that a partition holds, and which are in force.

A version arrives in parts, which change nothing. One control record then puts it in force.
"""

from datetime import UTC, datetime

from normstream.engine.state.store import Store, Stored
from normstream.evaluators.named_list import NamedList
from normstream.schemas.records import ListPart, ListVersion
from normstream.schemas.replies import ListStatus

_REMEMBERED = 100  # replacements of one list


class StoredPart(Stored):
    """Its key is the version's digest, a slash and the part's number."""

    name: str
    text: str


class CurrentList(Stored):
    digest: str
    parts: int
    entries: int
    by: str
    since: float
    control: int
    seen: list[str]  # the digest of the policy's file as last loaded, then of each replacement


class Lists:
    def __init__(self, parts: Store[StoredPart], current: Store[CurrentList]) -> None:
        self.parts, self.current = parts, current
        self.loaded: dict[str, NamedList] = {}  # by name: those in force that have every part
        self.changed_at = 0  # the number of the last control record that changed a list
        self._held: dict[str, NamedList] = {}  # by digest, also those that are still arriving

    def add_part(self, part: ListPart, now: float) -> None:
        stored = StoredPart(0.0, part.name, "\n".join(part.entries))
        self.parts.put(f"{part.digest}/{part.number}", stored, now)
        self.refresh()

    def replace(self, version: ListVersion, by: str, control: int, now: float) -> None:
        old, digest = self.current.get(version.name), version.digest
        seen = [digest]
        if old is not None and not version.from_file:
            seen = [*old.seen[:1], *old.seen[1:][-_REMEMBERED:], digest]
        new = CurrentList(0.0, digest, version.parts, version.entries, by, now, control, seen)
        self.current.put(version.name, new, now)
        if old is not None and old.digest != digest:
            for number in range(old.parts):
                self.parts.remove(f"{old.digest}/{number}")
        self.refresh()

    def start_with(self, entries: NamedList) -> None:
        """Puts a list in force with no record of it, so only for replaying history."""
        name, digest = entries.name, entries.digest
        for number, text in entries.parts.items():
            self.parts.put(f"{digest}/{number}", StoredPart(0.0, name, text), 0.0)
        version = ListVersion(name=name, digest=digest, parts=len(entries.parts), entries=0)
        self.replace(version, "", 0, 0.0)

    def is_in_force(self, key: str) -> bool:
        """Whether the part with this key belongs to a version in force."""
        return any(key.startswith(f"{each.digest}/") for _, each in self.current.items())

    def refresh(self) -> None:
        """Call it after any change to the stores."""
        held: dict[str, NamedList] = {}
        for key, part in self.parts.items():
            digest, _, number = key.rpartition("/")
            shared = held[digest] = NamedList.shared(part.name, digest)
            # Every partition of a worker then refers to one copy of the text.
            part.text = shared.parts.setdefault(int(number), part.text)
        self._held, self.loaded, self.changed_at = held, {}, 0
        for name, each in self.current.items():
            self.changed_at = max(self.changed_at, each.control)
            # Another partition's parts don't count, or a verdict would depend on its progress.
            if all(f"{each.digest}/{number}" in self.parts.values for number in range(each.parts)):
                self.loaded[name] = NamedList.shared(name, each.digest)

    def status(self) -> list[ListStatus]:
        return [
            ListStatus(
                name=name,
                digest=each.digest,
                entries=each.entries,
                loaded=name in self.loaded,
                by=each.by,
                since=datetime.fromtimestamp(each.since, UTC),
                seen=each.seen,
            )
            for name, each in self.current.items(sorted(self.current.values))
        ]
