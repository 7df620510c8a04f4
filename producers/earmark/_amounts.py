"""Amounts and durations as callers write them, and as the ledger counts them."""

from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import TypeAlias

from earmark_schemas.errors import EarmarkError
from earmark_schemas.money import from_nanos, parse_amount
from earmark_schemas.vocabulary import BUILT_IN, MAX_DURATION_MS, MONEY, Amounts

Amount: TypeAlias = Decimal | int | str
# Money alone, or amounts by resource.
AmountSpec: TypeAlias = Amount | Mapping[str, Amount]

# Attempts state the same few amounts again and again.
_parse_plain = lru_cache(1024)(parse_amount)


def resource_named(name: str) -> str:
    """Built-in resources may be written in any case. A custom one is written as its root declares it."""
    return upper if (upper := name.upper()) in BUILT_IN else name


def counted(amounts: AmountSpec | None, currency: str | None, *, signed: bool = False) -> Amounts:
    if amounts is None:
        return {}
    result = {}
    for name, value in amounts.items() if isinstance(amounts, Mapping) else [(MONEY, amounts)]:
        resource = resource_named(name)
        parse = _parse_plain if type(value) in (str, int) else parse_amount
        result[resource] = count = parse(resource, value, currency)
        if count < 0 and not signed:
            raise EarmarkError(f"{resource} cannot be negative, as {value} is.")
    return result


def shown(resource: str, count: int) -> Decimal | int:
    return from_nanos(count) if resource == MONEY else count


def millis(name: str, seconds: float) -> int:
    if not isinstance(seconds, int | float) or not 0 <= seconds <= MAX_DURATION_MS / 1000:
        raise EarmarkError(f"`{name}` must be a number of seconds, from zero to ten years, not {seconds!r}.")
    return round(seconds * 1000)
