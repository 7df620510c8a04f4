"""Amounts as people type and read them, and the integers that the ledger counts. No float touches either."""

import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, ROUND_CEILING, Context, Decimal

from earmark_schemas.errors import EarmarkError

_LARGEST = 2**63 - 1
_LONGEST_TEXT = 100
# The caller's own decimal context may be set to round after a few digits, so it is never used.
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)

_SYMBOLS = {
    "$": {"USD", "AUD", "CAD", "HKD", "MXN", "NZD", "SGD", "TWD"},
    "€": {"EUR"},
    "£": {"GBP"},
    "¥": {"JPY", "CNY"},
    "₹": {"INR"},
}
_MARK = f"[{''.join(_SYMBOLS)}]|[A-Za-z]{{3}}"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)\s*(?P<before>{_MARK})?\s*(?P<late_sign>[-+]?)"
    rf"(?P<number>[0-9.,][0-9.,_]*(?:[eE][-+]?[0-9]{{1,2}})?)\s*(?P<after>{_MARK})?"
)
_NUMBER = re.compile(r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")


def parse_amount(resource: str, value: Decimal | int | str, currency: str | None = None) -> int:
    """Return what the ledger counts for `value`: billionths for `MONEY`, else a whole number. The sign is kept."""
    if isinstance(value, bool) or not isinstance(value, Decimal | int | str):
        raise EarmarkError(
            f"{resource} cannot be the {type(value).__name__} {value!r}: an amount must be exact. "
            'Give a string such as "0.25", a Decimal or an int.'
        )
    number, marks = _parse(value) if isinstance(value, str) else (Decimal(value), [])
    if resource == "MONEY":
        for mark in marks:
            if currency and currency.upper() not in _SYMBOLS.get(mark, {mark.upper()}):
                raise EarmarkError(
                    f"{value!r} is not in {currency}, the budget's currency, and Earmark converts nothing. "
                    f"Give the amount in {currency}."
                )
        return to_nanos(number)
    if marks:
        raise EarmarkError(f"{resource} is a count, but {value!r} has the unit {marks[0]!r}. Give a plain number.")
    count = _count(number, places=0)
    if count != number:
        raise EarmarkError(f"{resource} is counted in whole numbers, which {value} is not.")
    return count


def to_nanos(amount: Decimal) -> int:
    """Return billionths of a currency unit, rounded up."""
    return _count(amount, places=9)


def from_nanos(nanos: int) -> Decimal:
    """Return currency units exactly, with two decimals or as many more as it takes."""
    units, fraction = divmod(abs(nanos), 10**9)
    decimals = f"{fraction:09}".rstrip("0").ljust(2, "0")
    return Decimal(f"{'-' if nanos < 0 else ''}{units}.{decimals}")


def format_money(nanos: int, currency: str) -> str:
    """Write an amount exactly, in a form that `parse_amount` reads back: `$1,012.50`, `$0.000123`, `EUR 3.00`."""
    mark = "$" if currency == "USD" else f"{currency} "
    return f"{'-' if nanos < 0 else ''}{mark}{from_nanos(abs(nanos)):,f}"


def _count(amount: Decimal, places: int) -> int:
    if not amount.is_finite():
        raise EarmarkError(f"{amount} is not an amount. Give a finite number.")
    largest = Decimal(_LARGEST).scaleb(-places, _EXACT)
    if amount.copy_abs() > largest:
        raise EarmarkError(f"{amount:.6g} is too large: the ledger counts up to {largest:,f}.")
    return int(amount.scaleb(places, _EXACT).to_integral_value(ROUND_CEILING, _EXACT))


def _parse(text: str) -> tuple[Decimal, list[str]]:
    """Return the number, and the currency symbols or codes written beside it."""
    found = _AMOUNT.fullmatch(text.strip()) if len(text) <= _LONGEST_TEXT else None
    if found and not (found["sign"] and found["late_sign"]):
        number = found["number"]
        if _NUMBER.fullmatch(number):
            marks = [mark for mark in found.group("before", "after") if mark]
            return Decimal(found["sign"] + found["late_sign"] + number.replace(",", "")), marks
        if "," in number or number.count(".") > 1:
            raise EarmarkError(
                f"{text!r} is ambiguous: a comma may only group thousands, and one point marks the decimals. "
                "Write it like 1.5 or 1,000.50."
            )
    raise EarmarkError(f"{text[:_LONGEST_TEXT]!r} is not a number. Write it like 1000, 1,000 or 12.50.")
