"""Resources, amounts and limits as operators type and read them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from earmark_schemas.errors import EarmarkError
from earmark_schemas.money import format_money
from earmark_schemas.views import Settings
from earmark_schemas.vocabulary import BUILT_IN, MONEY, PERIODS, Period


class Limit(NamedTuple):
    resource: str
    period: Period | None
    amount: int


def limits_of(settings: Settings) -> Iterator[Limit]:
    """From the lifetime's to the shortest period's."""
    for period in None, *reversed(PERIODS):
        for resource, amount in (settings.period_limits.get(period, {}) if period else settings.limits).items():
            yield Limit(resource, period, amount)


def known_resource(text: str, custom: Iterable[str]) -> str:
    """The ledger's spelling of a resource that was typed in any letter case."""
    from earmark._yaml import suggest

    known = [*custom, *sorted(BUILT_IN)]
    folded = {_fold(name): name for name in known}
    if found := text if text in known else folded.get(_fold(text)):
        return found
    remedy = suggest(text, known) or f"Use one of {', '.join(known)}, or add it to the root's `resources`."
    raise EarmarkError(f"{text!r} is not a resource. {remedy}")


def read_limit(resource: str, text: str, currency: str) -> Limit:
    """Reads `$500/hour`, and refuses what could be meant in two ways."""
    from earmark._limits import parse_limit

    if found := re.search(r"(?<![\d.,_])([1-9]\d{0,2})\.(\d{3})(?![\d.,eE])", text):
        whole, rest = found.groups()
        raise EarmarkError(
            f"{text!r} is ambiguous, as a point marks thousands in some countries. "
            f"Write {whole}{rest} for thousands, or {whole}.{rest}0 for decimals."
        )
    return Limit(resource, *parse_limit(resource, text, currency))


def typed_limit(resource: str, text: str, currency: str) -> Limit:
    """As `read_limit`, for an argument that a shell may have mangled."""
    if re.match(r"\s*(0\d|[,/]|$)", text):
        raise EarmarkError(
            f"{text!r} looks like an amount whose start the shell took for a variable. "
            "Put it in single quotes, or leave out the $."
        )
    return read_limit(resource, text, currency)


def show_amount(resource: str, amount: int, currency: str) -> str:
    """Exactly, and with its unit."""
    return format_money(amount, currency).removesuffix(".00") if resource == MONEY else f"{amount:,} {unit(resource)}"


def show_limit(limit: Limit, currency: str) -> str:
    return show_amount(limit.resource, limit.amount, currency) + per(limit.period)


def unit(resource: str) -> str:
    return resource.lower() if resource in BUILT_IN else resource


def per(period: Period | None) -> str:
    return f"/{period.lower()}" if period else ""


def _fold(name: str) -> str:
    return re.sub("[- ]", "_", name.casefold())
