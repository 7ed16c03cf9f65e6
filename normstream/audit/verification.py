"""Integrity check: an archive holds all that was written to it, and nothing else."""

import gzip
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice

import msgspec

from normstream.sinks.archive import hash_chain
from normstream.sinks.archive.anchors import Anchor, Anchors
from normstream.sinks.archive.hash_chain import MARK_LENGTH, Link, link_path
from normstream.sinks.archive.lines import Line, iso
from normstream.sinks.archive.reader import Archive, Fault
from normstream.sinks.archive.stores import Location, open_store

_FAULTS_A_FILE = 10
_LONGEST_LINE = 1 << 28


class Verification(msgspec.Struct):
    """True only if everything was checked, and held."""

    archive: str
    ok: bool = False
    faults: list[str] = []
    unchecked: list[str] = []
    lost: list[str] = []  # dropped by the log before the archiver had them
    operations: list[str] = []
    notes: list[str] = []
    anchor: str | None = None
    key: str | None = None
    links: int = 0
    files: int = 0
    records: int = 0

    def __bool__(self) -> bool:
        return self.ok


def verify(
    location: Location, *, anchor: Location | None = None, accept_gaps: bool = False
) -> Verification:
    """Checks that an archive is complete and unaltered. The result is true only if it is."""
    store = open_store(location)
    # Read the anchor, the listing, then the chain, so a running archiver causes no false fault.
    anchors = Anchors(anchor, store.url)
    found = find_anchor(anchors, location)
    present = list(store.list())
    archive = Archive(location)
    result = check_chain(archive, present, found or anchors.find(archive.id), anchors.url)
    return conclude(check_files(archive, result), accept_gaps=accept_gaps)


def find_anchor(anchors: Anchors, location: Location) -> tuple[Anchor, str] | None:
    return anchors.find(None) or anchors.find(Archive(location, through=0).id)


def conclude(result: Verification, *, accept_gaps: bool = False) -> Verification:
    result.ok = not (result.faults or result.unchecked or (result.lost and not accept_gaps))
    return result


def check_chain(
    archive: Archive, present: list[str], anchored: tuple[Anchor, str] | None, looked_in: str
) -> Verification:
    """`present` lists the archive's files, as they were before its chain was read."""
    result = Verification(archive.store.url, links=len(archive.hashes))
    faults = list(archive.faults)
    head = archive.head.link if archive.head else None
    if anchored is not None:
        faults += _against_anchor(archive, anchored[0], result)
        result.anchor, result.key = anchored[1], head.key if head else None
    elif archive.hashes or faults:
        result.unchecked.append(
            f"there is no anchor for this archive in {looked_in}, so neither who signed it nor "
            "whether its end was cut off is checked; name the archiver's anchor with --anchor"
        )
    else:
        faults.append(Fault("", "there is no archive here: it was emptied, or never written"))
    for path in sorted(present):
        if path in archive.dropped:
            number = archive.dropped[path]
            if archive.head and archive.store.get(archive.head.bundle) is not None:
                result.unchecked.append(f"{path} is dropped by link {number}, and not deleted yet")
            elif archive.store.get(path) is not None:
                faults.append(Fault(path, f"link {number} removed this file, and it is back"))
        elif not (
            path in archive.parts
            or hash_chain.is_ignorable(path)
            or hash_chain.link_numbers([path])
        ):
            faults.append(Fault(path, "this file was added: no sound link names it"))
    for gap in archive.gaps:
        offsets = f"offsets {gap.first} to {gap.last} of {gap.shard}"
        if gap.at_start:
            result.notes.append(f"the archive begins after {offsets}")
        else:
            result.lost.append(f"{offsets} left the log before they were archived")
    result.faults = list(map(str, faults))
    result.operations = list(map(_describe, archive.operations))
    return result


def check_files(
    archive: Archive, result: Verification, partitions: Collection[int] | None = None
) -> Verification:
    for part in archive.parts.values():
        if partitions is not None and part.partition not in partitions:
            continue
        result.files, result.records = result.files + 1, result.records + part.records
        data = archive.fetch(part)
        if data is None:
            held = f"{part.records:,} records, offsets {part.first} to {part.last}"
            result.faults.append(f"{part.path}: this file was removed ({held})")
        elif not hash_chain.is_intact(part, data):
            found = list(islice(_locate(archive.marks(part), data), _FAULTS_A_FILE))
            found = found or ["this file was rewritten, though its records look the same"]
            result.faults += (f"{part.path}: {what}" for what in found)
    return result


def _against_anchor(archive: Archive, anchor: Anchor, result: Verification) -> Iterator[Fault]:
    last = max(archive.hashes, default=-1)
    written = f"link {anchor.number}, of {iso(anchor.time)}"
    if last < 0 and not archive.faults:
        yield Fault("", f"the archive was emptied: its anchor vouches for {written}")
    elif archive.id not in (None, anchor.archive):
        yield Fault("", f"the archive was replaced: its anchor is for the one that had {written}")
    elif last < anchor.number:
        what = f"the tail was cut from here: the anchor vouches for {written}"
        if archive.store.url != anchor.location:
            what += "; for an earlier copy, use the anchor as it was then"
        yield Fault(link_path(last + 1), what)
    elif archive.hashes.get(anchor.number, anchor.hash) != anchor.hash:
        yield Fault(link_path(anchor.number), "this is not the link that the anchor vouches for")
    elif last > anchor.number:
        result.notes.append(
            f"links after {anchor.number} are signed but newer than the anchor, so a cut among "
            "them would not show"
        )


def _locate(marks: str, data: bytes) -> Iterator[str]:
    """Compares a file's lines with the digests that its link has of them."""
    expected = [marks[at : at + MARK_LENGTH] for at in range(0, len(marks), MARK_LENGTH)]
    found: list[tuple[str, int | None]] = []
    try:
        with gzip.open(BytesIO(data)) as file:
            while len(found) <= 2 * len(expected) + 1000 and (line := file.readline(_LONGEST_LINE)):
                offset = None
                with suppress(ValueError):
                    offset = msgspec.json.decode(line, type=Line).log_offset
                found.append((hash_chain.mark(line.removesuffix(b"\n")), offset))
    except (OSError, EOFError, zlib.error):
        yield f"this file is damaged, and can't be read past line {len(found)}"
        return
    ranks = {mark: rank for rank, mark in enumerate(expected)}
    kept, taken = {mark for mark, _ in found}, set()
    due, after = 0, "at the start"
    for number, (mark, offset) in enumerate([*found, ("", None)], 1):
        record = f"line {number}" if offset is None else f"line {number} (offset {offset})"
        while due < len(expected) and expected[due] in taken:
            due += 1
        if mark and (mark not in ranks or mark in taken):
            edited = mark not in ranks and due < len(expected) and expected[due] not in kept
            due += edited
            yield f"{record} was {'edited' if edited else 'added'}"
            continue
        start = due
        while due < len(expected) and expected[due] not in kept:
            due += 1
        if due > start:
            yield f"{due - start} record{'s were' if due - start > 1 else ' was'} removed {after}"
        if mark and ranks[mark] > due:
            yield f"{record} was reordered: it was written as line {ranks[mark] + 1}"
        taken.add(mark)
        after = f"after {record}"


def _describe(link: Link) -> str:
    did = {"expire": "expired", "erase": "erased"}.get(link.action)
    what = f"{link.by} {did} {link.removed:,} records" if did else f"the key became {link.key}"
    return f"link {link.number}, {iso(link.time)}: {what}" + (
        f" ({link.note})" if link.note else ""
    )
