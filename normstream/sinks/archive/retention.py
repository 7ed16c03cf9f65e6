"""Retention: expires and erases archived records, with a signed link for each removal."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from normstream.sinks.archive.erasure import Erasure
from normstream.sinks.archive.errors import ArchiveError
from normstream.sinks.archive.hash_chain import Part, pack_part
from normstream.sinks.archive.line_encoder import redactors
from normstream.sinks.archive.lines import ERASED, Line, encode_line, iso
from normstream.sinks.archive.reader import Archive
from normstream.sinks.archive.stores import Location, open_store
from normstream.sinks.archive.writer import Writer
from normstream.streams.target import Target

_BYTES_A_LINK = 32_000_000


class Removed(NamedTuple):
    records: int
    files: int
    conversations: int = 0
    unmatched: tuple[str, ...] = ()  # what was asked for and is not in the archive


class Retention:
    """It needs the log's key to sign links. An archiver may run at the same time."""

    def __init__(
        self,
        target: Target,
        location: Location,
        *,
        anchor: Location | None = None,
        kms_key: str | None = None,
    ) -> None:
        self._writer = Writer(open_store(location, kms_key), target, anchor)
        self._writer.open(create=False)
        self._keys = redactors(target.keyring())
        self._read_at = 0

    def expire(self, before: float, by: str, note: str = "", *, dry_run: bool = False) -> Removed:
        """Drops the files whose records are all older than `before`, in epoch seconds."""
        old = [part for part in self._archive().parts.values() if part.end < before]
        removed = Removed(sum(part.records for part in old), len(old))
        if old and not dry_run:
            note = ": ".join(filter(None, (f"before {iso(before)}", note)))
            self._sign([], old, action="expire", by=by, note=note, removed=removed.records)
        return removed

    def erase(
        self,
        by: str,
        note: str = "",
        *,
        conversations: Collection[str] = (),
        tenants: Collection[str] = (),
        containing: Collection[str] = (),
        dry_run: bool = False,
    ) -> Removed:
        """Empties every record of the conversations that are named or hold a text.

        `tenants` narrows that, or alone erases all their records. `""` stands for no tenant.
        """
        if not (conversations or tenants or containing):
            raise ArchiveError("say whose records to erase")
        archive = self._archive()
        erasure = Erasure(
            lambda: _all_lines(archive),
            self._keys,
            conversations=conversations,
            tenants=tenants,
            containing=containing,
        )
        records = files = 0
        for batch, count in _emptied(archive, erasure):
            records, files = records + count, files + len(batch)
            if not dry_run:
                old = [part for part, _ in batch]
                self._sign(batch, old, action="erase", by=by, note=note, removed=count)
        return Removed(records, files, len(erasure.conversations), tuple(erasure.unmatched))

    def _archive(self) -> Archive:
        self._writer.catch_up()
        archive = Archive(self._writer.store.url, self._writer.head.link.number).require_sound()
        self._read_at = self._writer.head.link.number
        return archive

    def _sign(self, files: list[tuple[Part, bytes]], old: list[Part], **fields: Any) -> None:
        writer = self._writer
        fields["note"] = self._keys[0](fields["note"])
        while not writer.append(files, drops=[part.path for part in old], **fields):
            if any(op.number > self._read_at for op in Archive(writer.store.url).operations):
                raise ArchiveError("someone else is erasing or expiring too; run this again")
        self._read_at = writer.head.link.number


def _all_lines(archive: Archive) -> Iterator[Line]:
    for part in archive.parts.values():
        yield from archive.lines(part)


def _emptied(archive: Archive, erasure: Erasure) -> Iterator[tuple[list[tuple[Part, bytes]], int]]:
    """Batches of rewritten files, each with the number of records that it empties."""
    batch: list[tuple[Part, bytes]] = []
    count = size = 0
    for part in archive.parts.values():
        lines = list(archive.lines(part))
        erased = {index for index, line in enumerate(lines) if erasure.covers(line)}
        kept = [
            _tombstone(line) if index in erased else erasure.uncited(line)
            for index, line in enumerate(lines)
        ]
        if kept != lines:
            batch.append(pack_part(part, list(map(encode_line, kept))))
            count, size = count + len(erased), size + len(batch[-1][1])
        if size >= _BYTES_A_LINK:
            yield batch, count
            batch, count, size = [], 0, 0
    if batch:
        yield batch, count


def _tombstone(line: Line) -> Line:
    """Keeps the offset and the time, so the archive still shows that a record was there."""
    return Line(line.log_partition, line.log_offset, line.time, line.epoch, ERASED)
