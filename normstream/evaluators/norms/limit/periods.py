"""Fixed windows: the calendar day, week or month that a moment falls in."""

from datetime import date, datetime, timedelta

from normstream.schemas.calendar import Period, zone_named


class Periods:
    def __init__(self, period: Period, zone: str) -> None:
        self._period, self._zone = period, zone_named(zone)

    def label(self, moment: float) -> str:
        """The period's name in ISO 8601: 2027-03-01, 2027-W09 or 2027-03."""
        day = self._day(moment)
        if self._period == "week":
            return "{:04}-W{:02}".format(*day.isocalendar())
        return day.isoformat()[: 7 if self._period == "month" else None]

    def next_start(self, moment: float) -> str:
        day = self._day(moment)
        if self._period == "month":
            day = (day.replace(day=1) + timedelta(31)).replace(day=1)
        else:
            day += timedelta(7 - day.weekday() if self._period == "week" else 1)
        return f"{day} in {self._zone.key}"

    def _day(self, moment: float) -> date:
        return datetime.fromtimestamp(moment, self._zone).date()
