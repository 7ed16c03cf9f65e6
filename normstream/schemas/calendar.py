"""Civil time: time zones, and the parts of a moment that a condition can test."""

import re
from collections.abc import Callable
from datetime import date, datetime
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator

from normstream.schemas.errors import suggest

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

TIME = "time"  # the key in a condition, and the root of its paths, whose keys are a zone and a part
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
CLOCK = re.compile(r"(?:[01][0-9]|2[0-3]):[0-5][0-9]|24:00")
Period = Literal["day", "week", "month"]
# The longest that each can last, with a day to spare for a change of the clocks.
LONGEST: dict[Period, float] = {"day": 2 * 86_400.0, "week": 8 * 86_400.0, "month": 32 * 86_400.0}


class TimePart(NamedTuple):
    read: Callable[[datetime], int | str]
    accepts: Callable[[Any], object]
    example: str  # of the values that it accepts
    is_ordered: bool = True


def _between(low: int, high: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and low <= value <= high


def _is_date(value: Any) -> bool:
    try:
        return bool(date.fromisoformat(value).isoformat() == value)
    except (TypeError, ValueError):
        return False


TIME_PARTS = {
    "hour": TimePart(lambda at: at.hour, _between(0, 24), "a whole number from 0 to 24"),
    "clock": TimePart(
        lambda at: f"{at.hour:02}:{at.minute:02}",
        lambda value: type(value) is str and CLOCK.fullmatch(value),
        'a time of day such as "09:30"',
    ),
    "weekday": TimePart(
        lambda at: WEEKDAYS[at.weekday()], WEEKDAYS.__contains__, ", ".join(WEEKDAYS), False
    ),
    "date": TimePart(lambda at: at.date().isoformat(), _is_date, "a date such as 2027-03-01"),
    "day": TimePart(lambda at: at.day, _between(1, 31), "a whole number from 1 to 31"),
    "month": TimePart(lambda at: at.month, _between(1, 12), "a whole number from 1 to 12"),
}


@cache
def zone_named(name: str) -> "ZoneInfo":
    """From the tzdata package, since machines' own zone files differ and may be missing."""
    from importlib.resources import files
    from zoneinfo import ZoneInfo

    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    if name not in names:
        cities = {each.rpartition("/")[2].lower(): each for each in names}
        meant = cities.get(name.rpartition("/")[2].lower().replace(" ", "_"))
        hint = f"did you mean '{meant}'?" if meant else suggest(name, names)
        if not hint.startswith("did you"):
            hint = "write an IANA name, such as Europe/Stockholm or UTC"
        raise ValueError(f"unknown time zone '{name}'; {hint}")
    if name in ("EST", "MST"):
        raise ValueError(f"'{name}' has no daylight saving; name a city, as in America/New_York")
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


def _checked(name: str) -> str:
    zone_named(name)
    return name


ZoneName = Annotated[str, AfterValidator(_checked)]
