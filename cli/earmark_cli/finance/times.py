"""Times and periods as people type them. One with no zone is read in each root's own."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import Final

from earmark_schemas.errors import EarmarkError

# For a zone, the first moment and the one just after the last.
Span = Callable[[tzinfo], tuple[datetime, datetime]]

_TICK: Final = timedelta(milliseconds=1)
_UNITS: Final = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_PERIOD_FORMS: Final = "2027, 2027-Q1, 2027-01, 2027-W03, 2027-01-15, today or yesterday"


class Window:
    """From the start of `since` to the end of `until`, and within `period`."""

    def __init__(self, period: str | None = None, since: str | None = None, until: str | None = None) -> None:
        whole = [] if period is None else [read_period(period)]
        self._starts = whole + ([] if since is None else [read_time(since)])
        self._ends = whole + ([] if until is None else [read_time(until)])
        self._bounds = cache(self._bounds_in)

    def holds(self, moment: datetime, zone: tzinfo) -> bool:
        start, end = self._bounds(zone)
        return start <= moment < end

    def _bounds_in(self, zone: tzinfo) -> tuple[datetime, datetime]:
        start = max((span(zone)[0] for span in self._starts), default=datetime.min.replace(tzinfo=UTC))
        end = min((span(zone)[1] for span in self._ends), default=datetime.max.replace(tzinfo=UTC))
        if start >= end:
            raise EarmarkError("The time range is empty: it ends before it starts. Check --since and --until.")
        return start, end


def read_period(text: str) -> Span:
    if span := _calendar(text.strip().upper()):
        return span
    raise EarmarkError(f"{text!r} is not a period. Write it like {_PERIOD_FORMS}.")


def read_time(text: str) -> Span:
    """A period, a moment, or how long ago."""
    text = text.strip()
    if span := _calendar(text.upper()):
        return span
    try:
        if ago := re.fullmatch(r"(\d{1,4}) ?([smhdw])(?: ago)?", text):
            moment = datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        else:
            moment = datetime.fromisoformat(text.upper())
            if not re.match(r"(?:19[7-9]|[2-8]\d\d)\d-\d\d-\d\d[T ]", text.upper()):
                raise ValueError
    except ValueError:
        raise EarmarkError(
            f"{text!r} is not a time. Write it like 2027-01-15T09:30, 2027-01-15T09:30Z, 24h for that long ago, "
            f"or as a period: {_PERIOD_FORMS}."
        ) from None

    def instant(zone: tzinfo) -> tuple[datetime, datetime]:
        start = moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
        return start, start + _TICK

    return instant


def last_moment(span: Span, zone: tzinfo) -> datetime:
    return span(zone)[1] - _TICK


def show_time(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def _calendar(text: str) -> Span | None:
    if text in ("TODAY", "YESTERDAY"):
        now = datetime.now(UTC)

        def recent(zone: tzinfo) -> tuple[datetime, datetime]:
            day = now.astimezone(zone).date() - timedelta(text == "YESTERDAY")
            return _midnights(day, day + timedelta(1), zone)

        return recent
    try:
        days = _days(text)
    except ValueError:
        return None
    return days and (lambda zone: _midnights(*days, zone))


def _days(text: str) -> tuple[date, date] | None:
    """A period's first day, and the next one's."""
    found = re.fullmatch(r"(19[7-9]\d|[2-8]\d{3})(?:-?Q([1-4])|-?W(\d\d?)|[-/](\d\d?)(?:[-/](\d\d?))?)?", text)
    if not found:
        return None
    year, quarter, week, month, day = found.groups()
    if week or day:
        first = date.fromisocalendar(int(year), int(week), 1) if week else date(int(year), int(month), int(day))
        return first, first + timedelta(7 if week else 1)
    start, months = (int(month), 1) if month else (3 * int(quarter) - 2, 3) if quarter else (1, 12)
    years, following = divmod(start - 1 + months, 12)
    return date(int(year), start, 1), date(int(year) + years, following + 1, 1)


def _midnights(first: date, following: date, zone: tzinfo) -> tuple[datetime, datetime]:
    start, end = (datetime.combine(day, time(), zone).astimezone(UTC) for day in (first, following))
    return start, end
