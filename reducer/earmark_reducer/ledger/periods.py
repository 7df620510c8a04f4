"""Calendar periods in a time zone."""

from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from earmark_schemas.vocabulary import from_millis, to_millis

# Every zone's offset, and every change of one, falls on a quarter of an hour.
_STEP: Final = 900_000


class Calendar(NamedTuple):
    """When the hour, day, week and month around some moment start and end."""

    starts: tuple[int, ...]
    ends: tuple[int, ...]


def calendar(zone: str, moment: int) -> Calendar:
    return _calendar(zone, moment - moment % _STEP)


@lru_cache(maxsize=1024)
def _calendar(zone_name: str, moment: int) -> Calendar:
    zone = ZoneInfo(zone_name)

    def hour_of(millis: int) -> tuple[int, timedelta | None]:
        local = from_millis(millis).astimezone(zone)
        return local.hour, local.utcoffset()  # An hour that the clocks repeat is two periods.

    def midnight(day: date) -> int:
        return to_millis(datetime.combine(day, time(), zone))

    start, end = moment, moment + _STEP
    while hour_of(start - _STEP) == hour_of(moment):
        start -= _STEP
    while hour_of(end) == hour_of(moment):
        end += _STEP
    today = from_millis(moment).astimezone(zone).date()
    monday, first = today - timedelta(today.weekday()), today.replace(day=1)
    following = today + timedelta(1), monday + timedelta(7), (first + timedelta(31)).replace(day=1)
    return Calendar((start, *map(midnight, (today, monday, first))), (end, *map(midnight, following)))
