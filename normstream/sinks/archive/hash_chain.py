"""Hash chain: each signed link names the files that it adds and drops, and the link before it.

The structs here are stored as JSON, so their field names can't change.
"""

import re
from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Raw, Struct

from normstream.sinks.archive.errors import ArchiveError
from normstream.sinks.archive.fingerprints import Fingerprint
from normstream.sinks.archive.lines import pack
from normstream.sinks.archive.stores import PARTIAL, Store
from normstream.streams.feed import Stream
from normstream.streams.signing import Keyring

FORMAT = 1
CHAIN, DATA, PENDING = "chain/", "data/", "pending/"
MARK_LENGTH = 8
_LINK_PATH = re.compile(r"chain/(\d{12})\.json")
_BUNDLE_PATH = re.compile(r"pending/\d{12}-[0-9a-f]{16}")
_SYSTEM_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")  # file managers create these


class Part(Struct):
    """A data file: consecutive records of one shard and one day."""

    stream: Stream
    partition: int
    first: int  # offsets
    last: int
    start: float  # times
    end: float
    records: int = 0
    size: int = 0
    sha256: str = ""
    marks: str = ""  # a short digest of each line, to tell which line was changed
    path: str = ""


class Place(Struct, omit_defaults=True):
    """How far a shard is archived."""

    next: int = 0
    time: float = 0.0
    witness: tuple[int, str] | None = None  # the last event's offset and digest
    decided_at: int = -1  # the offset of the latest record that led to a decision
    decided: list[str] = []  # the decisions that it led to, to detect resent ones


class Gap(Struct):
    """Offsets that the log had dropped before they were archived."""

    shard: str
    first: int
    last: int
    at_start: bool  # the archive began after them


class Link(Struct, kw_only=True):
    format: int = FORMAT
    archive: str
    number: int
    previous: str
    time: float
    action: Literal["open", "segment", "key", "expire", "erase"]
    log: str
    key: str  # the public key that signs the next link; the first link signs itself
    places: dict[str, Place]
    adds: list[Part] = []
    drops: list[str] = []
    gaps: list[Gap] = []
    policies: dict[str, Fingerprint] = {}
    by: str = ""
    note: str = ""
    removed: int = 0  # records that were erased or expired
    redacted: bool = False  # its lines passed redaction; unset by 0.2.0, which found less


class _Envelope(Struct, forbid_unknown_fields=True):
    link: Raw
    signature: str


class _Versioned(Struct):
    format: int


class SignedLink:
    """A link as it is stored. Raises ValueError for bytes that are no link."""

    def __init__(self, data: bytes) -> None:
        self.data, self.hash = data, sha256(data).hexdigest()
        self._envelope = msgspec.json.decode(data, type=_Envelope)
        if (found := msgspec.json.decode(self._envelope.link, type=_Versioned).format) > FORMAT:
            raise ArchiveError(f"this archive has format {found}; upgrade normstream to open it")
        self.link = msgspec.json.decode(self._envelope.link, type=Link)

    @property
    def bundle(self) -> str:
        """The path of the staging file, which holds the link's files until they are in place."""
        return f"{PENDING}{self.link.number:012}-{self.hash[:16]}"

    def is_signed_by(self, key: str) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(
                bytes.fromhex(self._envelope.signature), bytes(self._envelope.link)
            )
        except (InvalidSignature, ValueError):
            return False
        return True


class Signer:
    """Ed25519 keys derived from the log's. Auditors get the public half, which can't sign."""

    def __init__(self, keyring: Keyring) -> None:
        secrets = keyring.require_master("write an archive").derive("archive signature")
        keys = (Ed25519PrivateKey.from_private_bytes(bytes.fromhex(s.decode())) for s in secrets)
        self.keys = {key.public_key().public_bytes_raw().hex(): key for key in keys}
        self.current = next(iter(self.keys))

    def sign(self, link: Link, key: str) -> SignedLink:
        body = msgspec.json.encode(link)
        return SignedLink(
            msgspec.json.encode(_Envelope(Raw(body), self.keys[key].sign(body).hex()))
        )


def link_path(number: int) -> str:
    return f"{CHAIN}{number:012}.json"


def link_numbers(paths: Iterable[str]) -> list[int]:
    return sorted(int(found[1]) for path in paths if (found := _LINK_PATH.fullmatch(path)))


def is_ignorable(path: str) -> bool:
    """Whether a file is harmless in an archive although no link names it."""
    name = path.rpartition("/")[2]
    return name in _SYSTEM_FILES or path.startswith(PARTIAL) or bool(_BUNDLE_PATH.fullmatch(path))


def shard_name(stream: str, partition: int) -> str:
    return f"{stream}/{partition}"


def mark(line: bytes) -> str:
    return b64encode(sha256(line).digest()[:6]).decode()


def pack_part(part: Part, lines: list[bytes]) -> tuple[Part, bytes]:
    """The file for these lines, and its description."""
    data = pack(lines)
    described = msgspec.structs.replace(
        part,
        records=len(lines),
        size=len(data),
        sha256=sha256(data).hexdigest(),
        marks="".join(map(mark, lines)),
    )
    return described, data


def is_intact(part: Part, data: bytes) -> bool:
    return sha256(data).hexdigest() == part.sha256


def unbundle(store: Store, signed: SignedLink) -> dict[str, bytes] | None:
    """A link's files by path; None once they are all in place."""
    bundle = store.get(signed.bundle)
    if bundle is None:
        return None
    files, start = {}, 0
    for part in signed.link.adds:
        files[part.path] = bundle[start : start + part.size]
        start += part.size
    return files
