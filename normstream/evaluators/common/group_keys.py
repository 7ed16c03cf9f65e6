"""Group-by keys for a tally's buckets. Long keys are replaced by a digest."""

from collections.abc import Iterable, Sequence

from normstream.evaluators.rules.fields import key_text, reader
from normstream.evaluators.step import Step, Unevaluable
from normstream.schemas.json_values import decode, digest, encode
from normstream.schemas.paths import EACH, Path, parse_path
from normstream.text.accounts import one_spelling

Row = tuple[str, ...]
MAX_KEYS = 1000
_LONGEST = 80


class Keys:
    """Reads the values of some paths. Paths with [*] give one row for each element."""

    def __init__(self, paths: Iterable[Path], *, fold: bool) -> None:
        self._fields = [(path, reader(path)) for path in paths]
        self._fold = fold
        self.paths = [path for path, _ in self._fields]
        lists = {list_of(path) for path in self.paths if path.fans_out}
        if len(lists) > 1:
            names = " and ".join(path.text for path in self.paths if path.fans_out)
            raise ValueError(f"{names} step through different lists; use [*] on one list only")
        self.through = lists.pop() if lists else None

    def rows(self, step: Step) -> list[Row]:
        if not self._fold:
            return self._as_written(step)
        return [row for owner in self.owners(step) for row in owner]

    def owners(self, step: Step) -> list[list[Row]]:
        """For each element, the rows to count it under. An account number has one spelling.

        A long row is also counted as it was written. Release 0.2.0 stored such rows that way,
        under a digest, which `current_key` cannot respell.
        """
        if not self._fields:
            return [[()]]
        owners = []
        for written in self._as_written(step):
            row = tuple(map(_one_spelling, written))
            is_digest = row != written and len(encode(written)) > _LONGEST
            owners.append([row, written] if is_digest else [row])
        return owners

    def _as_written(self, step: Step) -> list[Row]:
        fold = self._fold
        if self.through is None:
            return [tuple([key_text(read(step), path, fold=fold) for path, read in self._fields])]
        columns: list[list[str] | str] = [
            [key_text(value, path, fold=fold) for value in read(step)]
            if path.fans_out
            else key_text(read(step), path, fold=fold)
            for path, read in self._fields
        ]
        size = next(len(column) for column in columns if isinstance(column, list))
        if size > MAX_KEYS:
            raise Unevaluable(f"{self.listed} has over {MAX_KEYS} elements; send fewer at a time")
        filled = ([column] * size if isinstance(column, str) else column for column in columns)
        return list(zip(*filled, strict=True))

    @property
    def listed(self) -> str:
        return next(path.text for path in self.paths if path.fans_out)


def owner_paths(per: Iterable[str]) -> list[Path]:
    """Conversations and tenants have separate state anyway."""
    return [parse_path(text) for text in sorted(set(per) - {"conversation", "tenant"})]


def list_of(path: Path) -> tuple[object, ...]:
    """The path up to its last [*]."""
    last = max((index for index, key in enumerate(path.keys) if key is EACH), default=-1)
    return (path.root, *path.keys[: last + 1])


def bucket_key(values: Sequence[object]) -> str:
    data = encode(values)
    return data.decode() if len(data) <= _LONGEST else digest(data)


def call_key(step: Step) -> str:
    """The same for a call and its result, and different in every conversation."""
    return bucket_key((step.event.conversation, (step.call or step.event).id))


def current_key(key: str) -> str:
    """The key that a bucket stored by release 0.2.0 or earlier has now, if its tally folds."""
    if not key.startswith("["):
        return key
    return bucket_key([value and _one_spelling(value) for value in decode(key)])


def _one_spelling(text: str) -> str:
    return text if text.isalnum() else one_spelling(text).lower()
