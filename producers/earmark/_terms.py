"""What can be set on a budget, as callers write it and as the commands carry it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, Final, TypedDict

from earmark._amounts import AmountSpec, counted, millis
from earmark._limits import LimitSpec, parse_limits
from earmark_schemas.commands import PolicyChange
from earmark_schemas.errors import EarmarkError
from earmark_schemas.vocabulary import PURPOSES, Corrections, Purpose

WRAPPING_UP: Final = "INTEGRATION"


class Terms(TypedDict, total=False):
    """A budget's settings. A bare amount is money; a mapping names resources, as in `{"tool_calls": 100}`."""

    limit: LimitSpec | None
    """A ceiling for the budget's life ("$5") or for each calendar period ("$500/hour"), or a list of them."""
    child_limit: AmountSpec | None
    """A cap on each task that is opened directly under it."""
    reserve: AmountSpec | None
    """A delegation: capacity that is guaranteed to this subtree."""
    keep: AmountSpec | None
    """Capacity that only `wrapping_up` may spend. Short for `protect={"integration": ...}`."""
    protect: Mapping[str, AmountSpec] | None
    """Capacity kept for a purpose: "validation", "integration" or "contingency"."""
    deadline: datetime | None
    """When the subtree's work must stop. It needs a time zone."""
    alert_at: Sequence[int] | None
    """The percentages of a limit at which the ledger emits an event."""
    labels: Mapping[str, str] | None
    """Copied to every settlement in the subtree."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """A root's policy. What is left out stays as it is, or takes its default in a new root."""

    attempt_timeout_seconds: float | None = None
    settlement_window_seconds: float | None = None
    reservation_ttl_seconds: float | None = None
    idle_seconds: float | None = None
    retention_seconds: float | None = None
    correction_window_seconds: float | None = None
    corrections: Corrections | None = None


def policy_change(policy: Policy | None) -> PolicyChange | None:
    if policy is None:
        return None
    if not isinstance(policy, Policy):
        raise EarmarkError("`policy` must be an `earmark.Policy`.")
    durations = {
        name.replace("_seconds", "_ms"): millis(name, seconds)
        for name, seconds in asdict(policy).items()
        if name.endswith("_seconds") and seconds is not None
    }
    return PolicyChange(**durations, corrections=policy.corrections)


def ttl_of(seconds: float | None) -> int | None:
    return None if seconds is None else millis("ttl_seconds", seconds)


def fields_of(terms: Terms, currency: str | None) -> dict[str, Any]:
    """The fields that creating a budget, opening a task and updating a budget have in common."""
    if unknown := sorted(terms.keys() - Terms.__optional_keys__):
        raise EarmarkError(f"A budget has no setting `{unknown[0]}`. It has {', '.join(Terms.__annotations__)}.")
    limits, period_limits = parse_limits(terms.get("limit"), currency)
    protect = terms.get("protect") or {}
    if not isinstance(protect, Mapping):
        raise EarmarkError('`protect` names purposes, as in {"validation": "$1"}. For wrapping up, use `keep`.')
    protected = {purpose_named(name): counted(amounts, currency) for name, amounts in protect.items()}
    if terms.get("keep") is not None:
        if WRAPPING_UP in protected:
            raise EarmarkError("`keep` is the reserve for integration, which `protect` names too. Give only one.")
        protected[WRAPPING_UP] = counted(terms["keep"], currency)
    as_given = {name: value for name in ("deadline", "alert_at", "labels") if (value := terms.get(name)) is not None}
    return {
        "limits": limits,
        "period_limits": period_limits,
        "child_limits": counted(terms.get("child_limit"), currency),
        "reserve": counted(terms.get("reserve"), currency),
        "protected": protected,
        **as_given,
    }


def purpose_named(name: str) -> Purpose:
    for purpose in PURPOSES:
        if purpose == name.upper():
            return purpose
    raise EarmarkError(f"Capacity can be protected for validation, integration or contingency, but not {name!r}.")
