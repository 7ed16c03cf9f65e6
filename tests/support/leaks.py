"""Text in which to look for a leaked number."""

import re

# It needs a letter, so that a card's sixteen digits are never taken for an id.
_RANDOM_ID = re.compile(r"(?=\d*[a-f])[0-9a-f]{12,}")


def without_ids(text):
    """A random id can hold any few digits by chance."""
    return _RANDOM_ID.sub("", text)
