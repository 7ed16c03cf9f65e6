"""List redaction: the form in which a named list's entries and versions are archived."""

from typing import Any

from cachetools import LRUCache

from normstream.schemas.records import ListPart
from normstream.sinks.redaction import Redactor

_PARTS_KEPT = 128  # every partition has the same parts, and scanning them is slow


class ListRedactor:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._scanned: LRUCache[tuple[str, int], str] = LRUCache(_PARTS_KEPT)

    def part(self, part: ListPart) -> dict[str, Any]:
        """Each entry is redacted as it would be in an event, in a field with the list's name."""
        key = part.digest, part.number
        if key not in self._scanned:
            self._scanned[key] = "\n".join(self._entries(part))
        plain = part.model_dump(exclude={"signature", "entries"})
        return self.version(plain) | {"entries": self._scanned[key].split("\n")}

    def version(self, plain: dict[str, Any]) -> dict[str, Any]:
        """Keys the digest, or a short list's entries could be found by trying every value."""
        return plain | {"digest": self._redactor.digest(plain["digest"].encode())}

    def _entries(self, part: ListPart) -> list[str]:
        (kept,) = self._redactor({part.name: part.entries}).values()
        return kept if isinstance(kept, list) else [kept]
