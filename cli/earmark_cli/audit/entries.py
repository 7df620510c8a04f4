"""Which entries each kind of event may carry, and their sums."""

from collections.abc import Mapping
from typing import Final

from earmark_cli.audit.books import Books, Wrong, require
from earmark_schemas import events
from earmark_schemas.events import Event
from earmark_schemas.vocabulary import Amounts, Held, Status

# What capacity became, and the hold that it came out of.
Move = tuple[Status, Held | None]
RESERVE: Final[Move] = "RESERVED", None
PROTECT: Final[Move] = "PROTECTED", None
COMMIT: Final[Move] = "COMMITTED", None
CHARGE: Final[Move] = "ACTUAL", None
SPEND: Final[Move] = "ACTUAL", "COMMITTED"
UNRESERVE: Final[Move] = "RECLAIMED", "RESERVED"
UNPROTECT: Final[Move] = "RECLAIMED", "PROTECTED"
UNCOMMIT: Final[Move] = "RECLAIMED", "COMMITTED"

_ALLOWED: Final[dict[type[Event], set[Move]]] = {
    events.BudgetCreated: {CHARGE, RESERVE, PROTECT},
    events.BudgetUpdated: {RESERVE, PROTECT, UNRESERVE, UNPROTECT},
    events.BudgetReallocated: {RESERVE},
    events.BudgetClosed: {UNRESERVE, UNPROTECT},
    events.ReservesReleased: {UNRESERVE, UNPROTECT},
    events.ReservesRenewed: {RESERVE, PROTECT},
    events.BudgetAdjusted: {CHARGE},
    events.ReservationMade: {RESERVE},
    events.ReservationReleased: {UNRESERVE},
    events.ReservationExpired: {UNRESERVE},
    events.ReservationPreempted: {UNRESERVE},
    events.AttemptCommitted: {COMMIT, CHARGE},
    events.AttemptFinished: {UNCOMMIT},
    events.AttemptCostProvisionallySettled: {UNCOMMIT},
    events.AttemptCostSettled: {SPEND, CHARGE, UNCOMMIT},
    events.AttemptCostSettledConservatively: {SPEND, UNCOMMIT},
    events.AttemptCostCorrected: {CHARGE},
}
_SIGNED: Final = events.BudgetAdjusted, events.AttemptCostCorrected


def check_entries(books: Books, event: Event) -> None:
    """What can be told from each entry alone."""
    for entry in event.entries:
        if (entry.status, entry.was) not in _ALLOWED.get(type(event), ()):
            raise Wrong(f"such an event cannot make capacity {entry.status} that was {entry.was or 'not held'}")
        require(isinstance(event, _SIGNED) or min(entry.amounts.values(), default=0) >= 0, "an entry is negative")
        path, lender = books.budget(entry.node_id).path, entry.lender
        if isinstance(event, events.BudgetReallocated):
            placed = entry.node_id == event.to and lender == events.Lender(event.node_id, "RESERVED")
        elif isinstance(event, events.BudgetCreated) and entry.status == "ACTUAL":
            placed = path == event.ancestor_path[:-1]
        elif isinstance(event, events.AttemptEvent):  # Its shares lie below it.
            placed = event.node_id in path
        else:
            placed = entry.node_id == event.node_id
        require(placed, "an entry is recorded at the wrong budget")
        if lender is not None and not isinstance(event, events.BudgetReallocated):
            may_lend = lender.node_id in path and lender.status != "COMMITTED" and (entry.status, entry.was) != SPEND
            require(may_lend, "an entry names a lender that it cannot draw on")


def total(event: Event, *moves: Move) -> Amounts:
    """The sum of its entries of these kinds, without zeros."""
    amounts: Amounts = {}
    for entry in event.entries:
        if (entry.status, entry.was) in moves:
            for resource, amount in entry.amounts.items():
                amounts[resource] = amounts.get(resource, 0) + amount
    return _without_zeros(amounts)


def minus(amounts: Mapping[str, int], less: Mapping[str, int]) -> Amounts:
    return _without_zeros(
        {resource: amounts.get(resource, 0) - less.get(resource, 0) for resource in {*amounts, *less}}
    )


def agree(books: Books, found: Amounts, what: str, wanted: Amounts, other: str) -> None:
    if found != wanted and (differences := minus(found, wanted)):
        name = min(differences)
        raise Wrong(
            f"{what} {books.show(name, found.get(name, 0))}, but {other} {books.show(name, wanted.get(name, 0))}"
        )


def _without_zeros(amounts: Amounts) -> Amounts:
    return amounts if all(amounts.values()) else {resource: amount for resource, amount in amounts.items() if amount}
