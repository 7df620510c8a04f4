"""Looks for what commonly goes wrong with a ledger, and says what to do about it."""

from typing import Final, Literal

import msgspec

# Deadlines are minutes long, and NTP keeps clocks within milliseconds.
MOST_SKEW_SECONDS: Final = 5


class Check(msgspec.Struct):
    check: str
    status: Literal["ok", "wrong", "skipped"]
    found: str
    remedy: str | None = None


def verdict(check: str, found: str, remedy: str | None = None) -> Check:
    return Check(check, "wrong" if remedy else "ok", found, remedy)


def failed(check: str, error: Exception, remedy: str = "") -> Check:
    """Earmark's errors give the cause in their first sentence, and the remedy after it."""
    found, _, rest = str(error).partition(". ")
    return Check(check, "wrong", f"{found.rstrip('.')}.", rest or remedy)
