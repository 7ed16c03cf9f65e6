"""Archive reader: checks the hash chain, and reads only files that match their link."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from normstream.sinks.archive import hash_chain
from normstream.sinks.archive.errors import ArchiveError
from normstream.sinks.archive.fingerprints import Fingerprint
from normstream.sinks.archive.hash_chain import Gap, Link, Part, SignedLink, link_path
from normstream.sinks.archive.lines import Line, unpack
from normstream.sinks.archive.stores import Location, open_store
from normstream.streams.feed import Shard


class Fault(NamedTuple):
    path: str
    what: str

    def __str__(self) -> str:
        return f"{self.path}: {self.what}" if self.path else self.what


class Archive:
    """A snapshot of the chain, whole or up to link `through`. `faults` lists any damage."""

    def __init__(self, location: Location, through: int | None = None) -> None:
        self.store = open_store(location)
        self.id: str | None = None
        self.head: SignedLink | None = None
        self.hashes: dict[int, str] = {}
        self.faults: list[Fault] = []
        self.parts: dict[str, Part] = {}  # by path, without their marks
        self.dropped: dict[str, int] = {}  # path: the link that dropped it
        self.operations: list[Link] = []
        self.gaps: list[Gap] = []
        self.policies: dict[str, Fingerprint] = {}
        self.missing_until = 0.0  # history before this time has expired or was lost, in part
        self.is_redacted = True  # every line has passed redaction
        numbers = hash_chain.link_numbers(self.store.list(hash_chain.CHAIN))
        expected = 0
        for number in numbers:
            if through is not None and number > through:
                break
            if number > expected:
                others = f", with those up to {number - 1}" if number > expected + 1 else ""
                self.faults.append(Fault(link_path(expected), f"this link was removed{others}"))
            expected = number + 1
            self._read_link(number)

    def require_sound(self) -> "Archive":
        if self.faults:
            raise ArchiveError(f"{self.faults[0]}; see `normstream audit verify {self.store.url}`")
        if self.head is None:
            raise ArchiveError(f"there is no archive at {self.store.url}")
        return self

    def shards(self) -> dict[Shard, list[Part]]:
        """Each shard's files, in order."""
        found: dict[Shard, list[Part]] = defaultdict(list)
        for part in sorted(self.parts.values(), key=lambda part: part.first):
            found[part.stream, part.partition].append(part)
        return found

    def fetch(self, part: Part) -> bytes | None:
        data = self.store.get(part.path)
        if data is None and self.head and any(p.path == part.path for p in self.head.link.adds):
            pending = hash_chain.unbundle(self.store, self.head)
            return pending[part.path] if pending else self.store.get(part.path)
        return data

    def lines(self, part: Part) -> Iterator[Line]:
        data = self.fetch(part)
        if data is None or not hash_chain.is_intact(part, data):
            raise ArchiveError(
                f"{part.path} is {'missing' if data is None else 'not what was archived'}; see "
                f"`normstream audit verify {self.store.url}`"
            )
        return unpack(data)

    def marks(self, part: Part) -> str:
        number = int(part.path.rpartition("/")[2].partition("-")[0])
        signed = SignedLink(self.store.get(link_path(number)) or b"")
        return next(each.marks for each in signed.link.adds if each.path == part.path)

    def _read_link(self, number: int) -> None:
        path, before = link_path(number), self.head
        try:
            signed = SignedLink(self.store.get(path) or b"")
        except ValueError as error:
            self.faults.append(Fault(path, f"this link was altered and can't be read ({error})"))
            return
        link = signed.link
        self.hashes[number] = signed.hash
        if not signed.is_signed_by(before.link.key if before else link.key):
            self.faults.append(Fault(path, "this link was altered or forged: its signature fails"))
            return
        if link.number != number:
            self.faults.append(Fault(path, f"link {link.number} was moved or copied here"))
            return
        if before and before.link.number == number - 1 and link.previous != before.hash:
            self.faults.append(Fault(path, "this link does not follow from the one before it"))
        self.id, self.head = self.id or link.archive, signed
        for dropped in link.drops:
            self.dropped[dropped] = number
            if (gone := self.parts.pop(dropped, None)) and link.action == "expire":
                self.missing_until = max(self.missing_until, gone.end)
        self.parts |= {part.path: replace(part, marks="") for part in link.adds}
        self.policies |= link.policies
        self.is_redacted &= link.redacted or link.action != "segment"
        self.gaps += link.gaps
        for gap in link.gaps:
            after = (
                p for p in link.adds if hash_chain.shard_name(p.stream, p.partition) == gap.shard
            )
            resumed = min((part.start for part in after if part.last > gap.last), default=link.time)
            self.missing_until = max(self.missing_until, resumed)
        if link.action in ("expire", "erase") or (before and link.key != before.link.key):
            self.operations.append(replace(link, adds=[], places={}))
