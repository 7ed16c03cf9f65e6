"""Three-valued logic: true, false and unknown."""

from collections.abc import Iterable


class Unknown:
    """A value that can't be read, or a test that can't be evaluated, with the reason."""

    __slots__ = ("absent", "why")

    def __init__(self, why: str, *, absent: bool = False) -> None:
        self.why = why
        self.absent = absent  # known not to be there, as opposed to unreadable


Truth = bool | Unknown
# The truth of a test on a hidden value. It may be true or false, so it does not fail closed.
HIDDEN = Unknown("it depends on a hidden value")


def combine(truths: Iterable[Truth], settles: bool) -> Truth:
    """Three-valued `any` if `settles` is True, and `all` if it is False."""
    result: Truth = not settles
    for truth in truths:
        if truth is settles:
            return settles
        if type(truth) is Unknown and (type(result) is bool or truth is HIDDEN):
            result = truth
    return result
