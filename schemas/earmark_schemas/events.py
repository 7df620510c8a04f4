"""What the ledger records. Read in order, the events rebuild every limit and balance."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from earmark_schemas import topics
from earmark_schemas.views import Settings
from earmark_schemas.vocabulary import (
    Amounts,
    Basis,
    Code,
    Execution,
    Held,
    Period,
    ReservationKind,
    Status,
    Time,
    doc,
)

Actor = Annotated[str | None, doc("Who asked for it.")]
Note = Annotated[str | None, doc("Why they asked.")]
Authority = Annotated[str | None, doc("The budget on whose authority it was done.")]
Currency = Annotated[str, doc("What MONEY counts, in billionths.")]
MergedLabels = Annotated[dict[str, str], doc("Its budgets' labels, with the nearer over the farther, then its own.")]
BookedAt = Annotated[Time, doc("The time whose periods the amounts belong to.")]
Cause = Annotated[Literal["REQUEST", "DEADLINE", "IDLE"], Meta(title="Cause")]


class Lender(Struct, frozen=True, gc=False):
    """A delegation, reservation or protected reserve that capacity was drawn from, or went back to."""

    node_id: Annotated[str, doc("Its budget.")]
    status: Annotated[Held, doc("What it is counted as there.")]


class Entry(Struct, gc=False):
    """One movement of capacity for each resource in `amounts`. Ancestors' totals are sums of these."""

    node_id: Annotated[str, doc("The budget that it is recorded at.")]
    status: Annotated[Status, doc("What the capacity became.")]
    amounts: Annotated[Amounts, doc("How much. Only ACTUAL can be negative.")]
    was: Annotated[Held | None, doc("The hold at node_id that it came out of, if any.")] = None
    lender: Annotated[
        Lender | None, doc("What gave the capacity, or for RECLAIMED got it back. Null for free capacity.")
    ] = None


class Event(Struct, kw_only=True, gc=False, tag_field="type"):
    id: Annotated[str, doc("Unique: the root's id, a colon, and the event's number under that root, from 1.")]
    at: Annotated[Time, doc("When it happened, by the broker's clock.")]
    root_id: Annotated[str, doc("The root budget.")]
    node_id: Annotated[str, doc("The budget that it concerns.")]
    ancestor_path: Annotated[list[str], doc("The ids from the root down to that budget.")]
    entries: Annotated[list[Entry], doc("The capacity that it moved.")]


class Requested(Event, kw_only=True):
    actor: Actor = None
    note: Note = None


class BudgetCreated(Requested, kw_only=True, tag="BUDGET_CREATED"):
    """A budget was made."""

    settings: Annotated[Settings, doc("What it starts with, its parent's caps applied.")]


class BudgetUpdated(Requested, kw_only=True, tag="BUDGET_UPDATED"):
    """An operator changed a budget."""

    settings: Annotated[Settings, doc("All its settings after the change.")]
    authority: Authority


class BudgetReallocated(Requested, kw_only=True, tag="BUDGET_REALLOCATED"):
    """Limit moved from this budget to a sibling."""

    to: Annotated[str, doc("The sibling.")]
    amounts: Annotated[Amounts, doc("How much limit moved.")]
    period: Annotated[Period | None, doc("The limit's period. Null for the lifetime limit.")]
    authority: Authority


class BudgetClosed(Requested, kw_only=True, tag="BUDGET_CLOSED"):
    """A budget closed and gave up its reserves. Each of its descendants gets an event of its own."""

    cause: Annotated[Cause, doc("What closed it or its ancestor.")]


class BudgetRetired(Event, kw_only=True, tag="BUDGET_RETIRED"):
    """A closed budget left the state, and its id is free again. Its ancestors' totals stay."""


class ReservesReleased(Requested, kw_only=True, tag="RESERVES_RELEASED"):
    """A budget gave up its delegation on request, or all its reserves for being idle."""

    cause: Annotated[Cause, doc("Which of the two.")]


class ReservesRenewed(Event, kw_only=True, tag="RESERVES_RENEWED"):
    """A period began, and a budget drew again what had been spent from its delegation and protected reserves."""


class BudgetThresholdCrossed(Event, kw_only=True, tag="BUDGET_THRESHOLD_CROSSED"):
    """An actual reached a share of a limit, for the first time in that limit's period."""

    resource: Annotated[str, doc("The resource.")]
    percent: Annotated[int, doc("The share.")]
    period: Annotated[Period | None, doc("The limit's period. Null for the lifetime limit.")]
    limit: Annotated[int, doc("The limit.")]
    actual: Annotated[int, doc("The actual that counts against it.")]


class BudgetAdjusted(Requested, kw_only=True, tag="BUDGET_ADJUSTED"):
    """Spend that had no attempt was booked."""

    actual: Annotated[Amounts, doc("The signed amounts.")]
    booked_at: BookedAt
    authority: Authority
    currency: Currency
    labels: MergedLabels


class ExecutorReinstated(Requested, kw_only=True, tag="EXECUTOR_REINSTATED"):
    """A suspended executor may commit again."""

    executor_id: Annotated[str, doc("The executor.")]


class ReservationEvent(Requested, kw_only=True):
    reservation_id: Annotated[str, doc("The reservation.")]


class ReservationMade(ReservationEvent, kw_only=True, tag="RESERVATION_MADE"):
    """Capacity was reserved."""

    kind: Annotated[ReservationKind, doc("Whether it yields.")]
    action_class: Annotated[str | None, doc("The only class of attempt that it serves.")]
    expires_at: Annotated[Time, doc("When it ends by itself.")]


class ReservationReleased(ReservationEvent, kw_only=True, tag="RESERVATION_RELEASED"):
    """A reservation ended on request, or because its budget closed."""


class ReservationExpired(ReservationEvent, kw_only=True, tag="RESERVATION_EXPIRED"):
    """A reservation's time, or its budget's, ran out."""


class ReservationPreempted(ReservationEvent, kw_only=True, tag="RESERVATION_PREEMPTED"):
    """A soft reservation yielded to another hold."""


class AttemptEvent(Event, kw_only=True):
    attempt_id: Annotated[str, doc("The attempt.")]
    action_id: Annotated[str, doc("Its action.")]
    executor_id: Annotated[str, doc("Its executor.")]
    reason: Annotated[str, doc("Why it was made.")]


class AttemptRefused(AttemptEvent, kw_only=True, tag="ATTEMPT_REFUSED"):
    """A commitment was refused. If its budget is unknown, the event is recorded at the root."""

    code: Annotated[Code, doc("The decision's code.")]
    message: Annotated[str, doc("The decision's message.")]


class AttemptCommitted(AttemptEvent, kw_only=True, tag="ATTEMPT_COMMITTED"):
    """An attempt was granted."""

    retry_of: Annotated[str | None, doc("The attempt that it retries.")]
    reservation_id: Annotated[str | None, doc("The reservation that it named.")]
    contingent: Annotated[Amounts, doc("Its exposure, which counts until an event shows that its execution ended.")]


class ExecutionEvent(AttemptEvent, kw_only=True):
    execution: Annotated[Execution, doc("Its execution state after this event.")]


class AttemptFinished(ExecutionEvent, kw_only=True, tag="ATTEMPT_FINISHED"):
    """The execution of an attempt that was settled already has ended."""


class AttemptCostProvisionallySettled(ExecutionEvent, kw_only=True, tag="ATTEMPT_COST_PROVISIONALLY_SETTLED"):
    """An execution ended with no cost known, so its whole commitment stays held."""

    settles_at: Annotated[Time, doc("The settlement deadline.")]


class AttemptCharge(ExecutionEvent, kw_only=True):
    actual: Annotated[Amounts, doc("What is charged. For a correction, the signed difference.")]
    provider_usage_id: Annotated[str | None, doc("The provider's id for the call.")] = None
    payload_hash: Annotated[str | None, doc("The hash of the provider's usage object.")] = None
    observed_at: Annotated[Time | None, doc("When the executor says that it measured the cost.")] = None
    details: Annotated[Amounts, doc("Further counts, such as tokens by class.")]
    retry_of: Annotated[str | None, doc("The attempt that it retries.")]
    currency: Currency
    labels: MergedLabels


class AttemptCostSettled(AttemptCharge, kw_only=True, tag="ATTEMPT_COST_SETTLED"):
    """An attempt was charged its measured cost."""

    reclaimed: Annotated[Amounts, doc("The part of the commitment that was returned.")]


class AttemptCostSettledConservatively(AttemptCharge, kw_only=True, tag="ATTEMPT_COST_SETTLED_CONSERVATIVELY"):
    """No cost came in time, so the whole commitment was charged."""

    reclaimed: Annotated[Amounts, doc("Any RISK that it held.")]


class AttemptCostCorrected(AttemptCharge, kw_only=True, tag="ATTEMPT_COST_CORRECTED"):
    """A settled charge was corrected. It goes to the same settlement topic as that charge."""

    basis: Annotated[Basis, doc("How the attempt was settled.")]
    booked_at: BookedAt
    authority: Authority = None
    actor: Actor = None
    note: Note = None


class AttemptCostOverrun(ExecutionEvent, kw_only=True, tag="ATTEMPT_COST_OVERRUN"):
    """An attempt cost more of a limited resource than it committed, and its executor is suspended."""

    excess: Annotated[Amounts, doc("How much more.")]


class ObservationRetained(Event, kw_only=True, tag="OBSERVATION_RETAINED"):
    """An observation that changed nothing, kept for audit. With no attempt to go by, it is recorded at the root."""

    attempt_id: Annotated[str, doc("The attempt that it named.")]
    code: Annotated[Code, doc("Why it was not applied.")]
    observed: Annotated[Amounts, doc("The cost that it reported.")]
    provider_usage_id: Annotated[str | None, doc("The provider's id for the call.")]
    payload_hash: Annotated[str | None, doc("The hash of the provider's usage object.")]
    observed_at: Annotated[Time | None, doc("When the executor says that it measured the cost.")]
    details: Annotated[Amounts, doc("Further counts, such as tokens by class.")]


class Rejected(Struct, kw_only=True, gc=False, tag_field="type", tag="REJECTED"):
    """An input record that was unreadable or misrouted. Its bytes are left out, as they may hold a token."""

    at: Annotated[Time, doc("When it was appended.")]
    topic: Annotated[str, doc("Its topic, without the prefix.")]
    partition: Annotated[int, doc("Its partition.")]
    offset: Annotated[int, doc("Its offset.")]
    cause: Annotated[
        Literal["UNREADABLE", "OVERSIZED", "MISROUTED"], Meta(title="RejectionCause"), doc("The kind of fault.")
    ]
    reason: Annotated[str, doc("What was wrong with it.")]


# What the two settlement topics carry. Together they add up to every consumed resource's actual.
Settlement = AttemptCostSettled | AttemptCostSettledConservatively | AttemptCostCorrected | BudgetAdjusted
AnyEvent = (
    BudgetCreated
    | BudgetUpdated
    | BudgetReallocated
    | BudgetClosed
    | BudgetRetired
    | ReservesReleased
    | ReservesRenewed
    | BudgetThresholdCrossed
    | ExecutorReinstated
    | ReservationMade
    | ReservationReleased
    | ReservationExpired
    | ReservationPreempted
    | AttemptRefused
    | AttemptCommitted
    | AttemptFinished
    | AttemptCostProvisionallySettled
    | AttemptCostOverrun
    | ObservationRetained
    | Settlement
)

_SETTLEMENT_TOPICS: dict[type[Event], str] = {
    AttemptCostSettled: topics.SETTLED,
    BudgetAdjusted: topics.SETTLED,
    AttemptCostSettledConservatively: topics.SETTLED_CONSERVATIVELY,
}


def settlement_topic(event: Event) -> str | None:
    """The topic that carries this event as well as `ledger`, if one does."""
    if type(event) is AttemptCostCorrected:
        return topics.SETTLED if event.basis == "MEASURED" else topics.SETTLED_CONSERVATIVELY
    return _SETTLEMENT_TOPICS.get(type(event))
