"""Times, as milliseconds since the epoch, and calendar periods."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

PERIODS = ("HOUR", "DAY", "WEEK", "MONTH")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
HOUR = 3_600_000
DAY = 24 * HOUR
QUARTER = HOUR // 4  # Every zone's periods begin on a quarter of an hour.


def millis(text):
    return (datetime.fromisoformat(text) - EPOCH) // timedelta(milliseconds=1)


def stamp(ms):
    return (EPOCH + timedelta(milliseconds=ms)).isoformat()


def period_of(period, zone, ms):
    """A name for the period that holds this time."""
    return _names(zone, ms // QUARTER)[period]


@lru_cache(maxsize=100_000)
def _names(zone, quarter):
    local = datetime.fromtimestamp(quarter * QUARTER // 1000, ZoneInfo(zone))
    return {
        "HOUR": (local.date(), local.hour, local.utcoffset()),
        "DAY": local.date(),
        "WEEK": local.isocalendar()[:2],
        "MONTH": (local.year, local.month),
    }


def next_period(period, zone, ms):
    """When the next period begins, found by walking the clock forward."""
    return _next_period(period, zone, ms // QUARTER)


@lru_cache(maxsize=100_000)
def _next_period(period, zone, quarter):
    current = _names(zone, quarter)[period]
    while _names(zone, quarter)[period] == current:
        quarter += 1
    return quarter * QUARTER
