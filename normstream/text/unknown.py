"""The third truth value, beside true and false."""


class Unknown:
    """A value that can't be read, or a test that can't be evaluated, with the reason."""

    __slots__ = ("absent", "why")

    def __init__(self, why: str, *, absent: bool = False) -> None:
        self.why = why
        self.absent = absent  # known not to be there, as opposed to unreadable
