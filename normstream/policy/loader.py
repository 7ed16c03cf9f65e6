"""Policy loader: reads a policy in any dialect, with everything that it includes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from normstream.policy.accents import refuse_split_accents
from normstream.policy.diagnostics import explain_errors, show_value
from normstream.policy.dialects import agentcontract, enforra, guardian_angel
from normstream.policy.dialects.agentcontract import ParentPolicy
from normstream.policy.dialects.translation import Translation
from normstream.policy.document import Document, read_document
from normstream.policy.source_map import Origin
from normstream.schemas.errors import Location
from normstream.schemas.lists import ListSource
from normstream.schemas.policy import Policy

MAX_INCLUDES = 200
MAX_INCLUDE_DEPTH = 10


def load_policy(source: str | os.PathLike[str] | Policy | Mapping[str, Any]) -> Policy:
    """Raises PolicyError. Norms' own settings are checked later, when the policy is compiled."""
    if isinstance(source, Policy):
        return _Loader().resolve(source, Document(None), ())
    document = Document(source) if isinstance(source, Mapping) else read_document(source)
    return _Loader().load(document, document.data, ())


class _Loader:
    def __init__(self) -> None:
        self._open: list[Path | None] = []  # the chain of files that is being read
        self._count = 0
        self._observed = False
        self._included: set[tuple[Path, bool]] = set()
        self._has_judge = False
        self._norm_names: set[str] = set()

    def load(self, document: Document, data: object, at: Location) -> Policy:
        if not isinstance(data, Mapping):
            message = f"a policy is a mapping that starts 'normstream: 1', not {show_value(data)}"
            raise document.error(message, *at)
        if "cases" in data:
            message = "these are test cases, not a policy; run them with `normstream test`"
            raise document.error(message, *at, "cases")
        if not at:
            refuse_split_accents(document)
        translation = self._translate(document, data, at)
        native = translation.native if translation else dict(data)
        origin = translation.origin if translation else Origin(document, prefix=at)
        if self._open:
            native.setdefault("default", "block")  # never used: only the main file's applies
        includes = native.pop("include", [])
        policy = _validate(native, origin)
        listed = includes if isinstance(includes, list | tuple) else [includes]
        return self.resolve(policy.model_copy(update={"include": listed}), document, at)

    def resolve(self, policy: Policy, document: Document, at: Location) -> Policy:
        if not self._open:
            self._has_judge = policy.judge is not None
        self._norm_names.update(norm.name for norm in policy.norms)
        self._open.append(Path(document.name).resolve() if document.name else None)
        outer, self._observed = self._observed, self._observed or policy.mode == "observe"
        included = [
            part
            for index, entry in enumerate(policy.include)
            if (part := self._include(entry, document, (*at, "include", index))) is not None
        ]
        self._observed = outer
        self._open.pop()
        # Run records carry the main policy's version. Without one, use that of its includes.
        versions = {part.version for part in included if part.version}
        version = policy.version or (versions.pop() if len(versions) == 1 else None)
        resolved: dict[str, Any] = {"include": included, "version": version}
        if policy.lists:
            resolved["lists"] = {
                name: _located(each, document) for name, each in policy.lists.items()
            }
        return policy.model_copy(update=resolved)

    def _translate(
        self, document: Document, data: Mapping[str, Any], at: Location
    ) -> Translation | None:
        """None for a native policy."""
        if "normstream" in data:
            return None
        if enforra.recognises(data):
            return enforra.translate(document, data, at)
        if guardian_angel.recognises(data):
            return guardian_angel.translate(document, data, at)
        if agentcontract.recognises(data):
            around = ParentPolicy(bool(self._open), self._has_judge, self._norm_names)
            return agentcontract.translate(document, data, at, around)
        return None

    def _include(self, entry: object, document: Document, at: Location) -> Policy | None:
        """Returns None for a file that has already been included in the same mode."""
        self._count += 1
        if self._count > MAX_INCLUDES or len(self._open) > MAX_INCLUDE_DEPTH:
            limits = f"{MAX_INCLUDES} files, {MAX_INCLUDE_DEPTH} deep"
            raise document.error(f"too many includes; the limit is {limits}", *at)
        if isinstance(entry, Policy):
            return self.resolve(entry, document, at)
        if isinstance(entry, Mapping):
            return self.load(document, entry, at)
        if not isinstance(entry, str | os.PathLike):
            raise document.error("give the path of a policy file", *at)
        included = document.read_beside(os.fspath(entry), *at)
        path = Path(included.name or "").resolve()
        if path in self._open:
            raise document.error(f"'{entry}' includes this file in turn; break the cycle", *at)
        if (path, self._observed) in self._included:
            return None
        self._included.add((path, self._observed))
        return self.load(included, included.data, ())


def _located(source: ListSource, document: Document) -> ListSource:
    """A list's file is read later, and only if its entries are needed."""
    if source.file is None or source.path is not None:
        return source
    located = source.model_copy()
    located._path = document.beside(source.file).absolute()
    return located


def _validate(native: dict[str, Any], origin: Origin) -> Policy:
    try:
        policy = Policy.model_validate(native)
    except ValidationError as error:
        raise origin.errors(explain_errors(error, Policy)) from None
    if origin.document.name:
        policy._locate = origin
    return policy
