"""How a budget or a hold is shown, in decisions and events."""

from typing import Annotated

from msgspec import Struct

from earmark_schemas.vocabulary import (
    Accounting,
    Amounts,
    BudgetState,
    Corrections,
    Execution,
    Period,
    Purpose,
    ReservationKind,
    Time,
    doc,
)

_MINUTE = 60_000
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR


class Policy(Struct, gc=False):
    """A root's policy in force."""

    attempt_timeout_ms: Annotated[int, doc("How long an attempt may run, unless it says.")] = 15 * _MINUTE
    settlement_window_ms: Annotated[int, doc("How long after an execution ends its cost may come.")] = 15 * _MINUTE
    reservation_ttl_ms: Annotated[int, doc("How long a reservation lasts, unless it says.")] = _HOUR
    idle_ms: Annotated[int, doc("When an executor's idle budget gives up its reserves.")] = _DAY
    retention_ms: Annotated[int, doc("How long finished things stay to answer repeats.")] = 7 * _DAY
    correction_window_ms: Annotated[int, doc("How long conservatively settled attempts stay.")] = 90 * _DAY
    corrections: Annotated[Corrections, doc("Which corrections are allowed.")] = "NONE"


class Settings(Struct, kw_only=True, gc=False):
    """All that has been set on a budget."""

    parent_id: Annotated[str | None, doc("Its parent. Null for a root.")]
    managed: Annotated[bool, doc("Whether it was made on the operators' topic.")]
    limits: Annotated[Amounts, doc("Its lifetime limits.")]
    period_limits: Annotated[dict[Period, Amounts], doc("Its limits by period.")]
    child_limits: Annotated[Amounts, doc("Its caps on executors' children.")]
    reserve: Annotated[Amounts, doc("Its delegation's size: unused, lent out and spent.")]
    protected: Annotated[dict[Purpose, Amounts], doc("Its protected reserves' sizes.")]
    deadline: Annotated[Time | None, doc("Its own deadline.")]
    alert_at: Annotated[list[int], doc("Its thresholds, in percent.")]
    labels: Annotated[dict[str, str], doc("Its own labels.")]
    frozen: Annotated[bool, doc("Whether it is frozen itself.")]
    currency: Annotated[str, doc("The root's currency.")]
    zone: Annotated[str, doc("The root's time zone.")]
    resources: Annotated[list[str], doc("The custom resources. Given for a root only.")]
    policy: Annotated[Policy | None, doc("The policy. Given for a root only.")]


class PeriodBalance(Struct, gc=False):
    """One resource in the current calendar period."""

    limit: Annotated[int, doc("The period's limit.")]
    actual: Annotated[int, doc("Spent in this period.")]
    ends_at: Annotated[Time, doc("When the next period starts.")]


class Balance(Struct, kw_only=True, gc=False):
    """One resource over a budget's whole subtree."""

    limit: Annotated[int | None, doc("The budget's own lifetime limit.")]
    actual: Annotated[int, doc("Spent.")]
    reserved: Annotated[int, doc("Unused in delegations and reservations.")]
    committed: Annotated[int, doc("Held for attempts.")]
    protected: Annotated[int, doc("Unused in protected reserves.")]
    reclaimed: Annotated[int, doc("All the unused capacity ever returned.")]
    contingent: Annotated[int, doc("The exposure that running attempts declared.")]
    available: Annotated[int | None, doc("The most that an ordinary attempt could commit now. Null if unlimited.")]
    periods: Annotated[dict[Period, PeriodBalance], doc("The periods that this budget limits.")]


class BudgetView(Struct, kw_only=True, gc=False):
    """A budget as it stands."""

    node_id: Annotated[str, doc("Its id.")]
    state: Annotated[BudgetState, doc("Whether it admits new holds, its ancestors considered.")]
    children: Annotated[int, doc("How many open children it has.")]
    settings: Annotated[Settings, doc("What has been set on it.")]
    balances: Annotated[dict[str, Balance], doc("Each resource limited on its path or used in its subtree.")]


class HoldView(Struct, kw_only=True, gc=False):
    """A reservation, or an attempt that is running or unsettled."""

    hold_id: Annotated[str, doc("The reservation's or the attempt's id.")]
    node_id: Annotated[str, doc("Its budget.")]
    amounts: Annotated[Amounts, doc("What it holds now.")]
    since: Annotated[Time, doc("When it was granted.")]
    due: Annotated[Time, doc("When it expires, times out or is settled conservatively.")]
    kind: Annotated[ReservationKind | None, doc("A reservation's kind. Null for an attempt.")] = None
    executor_id: Annotated[str | None, doc("An attempt's executor.")] = None
    execution: Annotated[Execution | None, doc("An attempt's execution state.")] = None
    accounting: Annotated[Accounting | None, doc("An attempt's accounting state.")] = None
