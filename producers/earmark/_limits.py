"""Limits as people write them: `$500`, `$500/hour`, `1,000,000 per day`."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from earmark._amounts import Amount, counted, resource_named
from earmark_schemas.errors import EarmarkError
from earmark_schemas.vocabulary import MONEY, PERIODS, Amounts, Period

# Limits on money alone, or by resource. A list puts several on one resource, such as an hour's and a month's.
LimitSpec: TypeAlias = Amount | Sequence[Amount] | Mapping[str, Amount | Sequence[Amount]]

_PER = re.compile(r"/|\sper\s", re.IGNORECASE)


def parse_limit(resource: str, value: Amount, currency: str | None = None) -> tuple[Period | None, int]:
    """Return the limit's calendar period, or None for a whole life, and its amount as the ledger counts it."""
    period = None
    if isinstance(value, str):
        value, period = split_period(value)
    [amount] = counted({resource: value}, currency).values()
    return period, amount


def split_period(text: str) -> tuple[str, Period | None]:
    before, *after = _PER.split(text, maxsplit=1)
    return before.strip(), period_named(after[0]) if after else None


def period_named(name: str) -> Period:
    for period in PERIODS:
        if period == name.strip().upper():
            return period
    raise EarmarkError(f"{name.strip()[:40]!r} is not a period. A limit can be per hour, day, week or month.")


def parse_limits(limits: LimitSpec | None, currency: str | None) -> tuple[Amounts, dict[Period, Amounts]]:
    """Return the lifetime limits, and the others by period."""
    lifetime: Amounts = {}
    periods: dict[Period, Amounts] = {}
    for name, values in limits.items() if isinstance(limits, Mapping) else [] if limits is None else [(MONEY, limits)]:
        resource = resource_named(name)
        for value in values if isinstance(values, Sequence) and not isinstance(values, str) else [values]:
            period, amount = parse_limit(resource, value, currency)
            amounts = periods.setdefault(period, {}) if period else lifetime
            if resource in amounts:
                raise EarmarkError(f"{resource} has two limits for one {(period or 'life').lower()}. Keep one.")
            amounts[resource] = amount
    return lifetime, periods
