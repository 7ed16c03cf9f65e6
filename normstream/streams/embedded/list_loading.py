"""Change detection for lists: a gate loads a list's file only if that has changed."""

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.io import Output
from normstream.evaluators.named_list import NamedList
from normstream.schemas.records import ListPart, ListVersion, Probe
from normstream.streams import list_source
from normstream.streams.embedded.publications import PolicyFile
from normstream.streams.embedded.runner import Runner
from normstream.streams.list_source import ListFile


class GateLists:
    """The files of the policy that a gate opens with."""

    def __init__(self, policy: CompiledPolicy, runner: Runner) -> None:
        self._runner = runner
        # One file may hold several lists, so each is noted under a path of its own.
        self._files = [
            (file, PolicyFile(f"{file.path}#{file.name.replace('/', '%2F')}"))
            for file in list_source.list_files(policy)
        ]
        self._parsed: list[NamedList] = []  # while these are held, `parse` needn't run again

    def parse_changed(self) -> None:
        """Parses ahead, so that other processes don't wait for the write lock meanwhile."""
        try:
            self._runner.begin()
            changed = self._changed()
        except BaseException as error:
            raise self._runner.abort(error) from None
        self._runner.abort(Exception())  # so that a file with a mistake is not noted as loaded
        self._parsed = [file.parse() for file in changed]

    def append_changed(self, outputs: list[Output]) -> list[ListVersion]:
        """In a transaction, whose control record must then put these versions in force."""
        runner, versions = self._runner, []
        statuses = [runner.engine.status(Probe(lists=True))]

        def append(part: ListPart) -> None:
            outputs.extend(runner.append_own(part))

        for entries in (file.parse() for file in self._changed()):
            if list_source.is_new(entries, statuses):
                versions.append(list_source.send(entries, statuses, append, from_file=True))
        return versions

    def _changed(self) -> list[ListFile]:
        loaded = self._runner.engine.lists
        return [
            file
            for file, noted in self._files
            if self._runner.is_due(file.hash, noted) or file.name not in loaded
        ]
