"""Fixed windows: the calendar day, week or month that a moment falls in."""

from datetime import datetime

from normstream.schemas.calendar import Period, zone_named


class Periods:
    def __init__(self, period: Period, zone: str) -> None:
        self._period, self._zone = period, zone_named(zone)

    def label(self, moment: float) -> str:
        """The period's name in ISO 8601: 2027-03-01, 2027-W09 or 2027-03."""
        day = datetime.fromtimestamp(moment, self._zone).date()
        if self._period == "week":
            return "{:04}-W{:02}".format(*day.isocalendar())
        return day.isoformat()[: 7 if self._period == "month" else None]
