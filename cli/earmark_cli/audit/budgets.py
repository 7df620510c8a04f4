"""The rules for events about budgets and reservations. Each is checked once its entries are posted."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Final

from msgspec.structs import replace

from earmark_cli.audit.books import Books, Budget, Wrong, capped, require
from earmark_cli.audit.entries import CHARGE, PROTECT, RESERVE, UNPROTECT, UNRESERVE, agree, minus, total
from earmark_schemas import events
from earmark_schemas.views import Settings
from earmark_schemas.vocabulary import DESCENDANTS, Amounts, Period

Rule = Callable[[Books, Budget, Any], None]


def add_budget(books: Books, event: events.BudgetCreated) -> None:
    """Before its entries are posted, as they name it."""
    parent_id = event.settings.parent_id
    require(event.node_id not in books.budgets, "the budget exists already")
    require((parent_id is None) == (event.node_id == event.root_id), "only a root has no parent")
    parent = None if parent_id is None else books.budget(parent_id)
    if parent is not None:
        check_admits(parent)
        parent.children += 1
    books.budgets[event.node_id] = Budget(event.node_id, parent, event.settings)


def check_admits(budget: Budget) -> None:
    for above in budget.chain():
        if above.closed or above.settings.frozen:
            raise Wrong(f"{above.id!r} is {'closed' if above.closed else 'frozen'}, and admits nothing new")


def check_authority(books: Books, budget: Budget, authority: str | None) -> None:
    require(authority in (books.root_id, *budget.path[:-1]), "its authority is neither the root nor an ancestor")


def check_compensation(books: Books, event: events.BudgetAdjusted | events.AttemptCostCorrected) -> None:
    agree(books, total(event, CHARGE), "its entries charge", event.actual, "it states")
    require(books.policy.corrections != "NONE", "the root's policy allows no corrections")
    require(event.booked_at <= event.at, "it is booked in the future")
    require(event.currency == books.currency, "its currency is not the root's")


def _created(books: Books, budget: Budget, event: events.BudgetCreated) -> None:
    settings, parent = event.settings, budget.parent
    require(
        (settings.currency, settings.zone) == (books.currency, books.zone), "its currency or zone is not the root's"
    )
    agree(books, total(event, CHARGE), "it charges its parent", {DESCENDANTS: 1} if parent else {}, "a budget costs")
    agree(books, total(event, RESERVE), "its entries reserve", settings.reserve, "its delegation is")
    agree(books, total(event, PROTECT), "its entries protect", _protected(settings), "its protected reserves are")
    for resource, cap in parent.settings.child_limits.items() if parent and not settings.managed else ():
        require(settings.limits.get(resource, cap + 1) <= cap, "its limits pass its parent's child_limits")


def _updated(books: Books, budget: Budget, event: events.BudgetUpdated) -> None:
    old, new = budget.settings, event.settings
    check_authority(books, budget, event.authority)
    require(not budget.closed, "the budget is closed")
    for name in "parent_id", "managed", "currency", "zone":
        require(getattr(old, name) == getattr(new, name), f"it changes `{name}`, which is fixed")
    if budget.sizes_known:
        reserved = minus(total(event, RESERVE), total(event, UNRESERVE))
        agree(books, reserved, "its entries reserve", minus(new.reserve, old.reserve), "its delegation grows by")
        protected = minus(total(event, PROTECT), total(event, UNPROTECT))
        growth = minus(_protected(new), _protected(old))
        agree(books, protected, "its entries protect", growth, "its protected reserves grow by")
    _change(books, budget, new)
    budget.sizes_known = True
    if budget.parent is None:
        books.policy = new.policy or books.policy


def _reallocated(books: Books, giver: Budget, event: events.BudgetReallocated) -> None:
    receiver, period = books.budget(event.to), event.period
    check_authority(books, giver, event.authority)
    require(giver is not receiver and giver.parent is receiver.parent, "the two budgets are not siblings")
    for budget, sign in (giver, -1), (receiver, 1):
        settings = budget.settings
        limits = dict(settings.period_limits.get(period, {}) if period else settings.limits)
        for resource, amount in event.amounts.items():
            require(resource in limits and limits[resource] + sign * amount >= 0, "it moves limit that is not there")
            limits[resource] += sign * amount
        if period is None:
            _change(books, budget, replace(settings, limits=limits))
        elif limits:
            _change(books, budget, replace(settings, period_limits=settings.period_limits | {period: limits}))
        budget.sizes_known &= not event.entries


def _change(books: Books, budget: Budget, settings: Settings) -> None:
    """No limit may be set, or lowered, below what is used."""
    resources = set(settings.limits).union(*settings.period_limits.values())
    old: dict[str, dict[Period | None, int]] = {resource: budget.limits(resource) for resource in resources}
    budget.settings = settings
    for resource in sorted(resources):
        for period, limit in budget.limits(resource).items():
            if limit < old[resource].get(period, limit + 1):
                books.check_within(budget, resource, period, limit)


def _protected(settings: Settings) -> Amounts:
    return dict(sum(map(Counter, settings.protected.values()), Counter[str]()))


def _closed(books: Books, budget: Budget, event: events.BudgetClosed) -> None:
    require(not budget.closed, "the budget was closed already")
    require(all(category != "protected" for category, _ in budget.own), "it leaves a protected reserve in place")
    budget.closed = True
    if budget.parent is not None:
        budget.parent.children -= 1


def _retired(books: Books, budget: Budget, event: events.BudgetRetired) -> None:
    require(budget.closed and not budget.children, "the budget, or one of its children, is still open")
    for totals in budget.totals.values():
        require(totals.used == totals.actual, "the budget still holds capacity")
    del books.budgets[budget.id]


def _resized(books: Books, budget: Budget, event: events.Event) -> None:
    budget.sizes_known = False


def _threshold(books: Books, budget: Budget, event: events.BudgetThresholdCrossed) -> None:
    budget.turn(books.periods)
    resource, totals = event.resource, budget.totals[event.resource]
    require(budget.limits(resource).get(event.period) == event.limit, "the budget has no such limit")
    actual = capped(totals.actual - totals.before(event.period))
    agree(books, {resource: event.actual}, "it states an actual of", {resource: actual}, "the entries so far make")
    reached = event.percent in budget.settings.alert_at and actual * 100 >= event.limit * event.percent
    require(reached, "no such threshold has been reached")


def _adjusted(books: Books, budget: Budget, event: events.BudgetAdjusted) -> None:
    check_authority(books, budget, event.authority)
    check_compensation(books, event)


def _reserved(books: Books, budget: Budget, event: events.ReservationMade) -> None:
    check_admits(budget)
    require(event.reservation_id not in books.reservations, "the reservation is open already")
    books.reservations[event.reservation_id] = budget.id, total(event, RESERVE)


def _unreserved(books: Books, budget: Budget, event: events.ReservationEvent) -> None:
    node_id, size = books.reservations.pop(event.reservation_id, (None, {}))
    require(node_id == budget.id, "no such reservation is open there")
    require(min(minus(size, total(event, UNRESERVE)).values(), default=0) >= 0, "it returns more than was reserved")


RULES: Final[dict[type[events.Event], Rule]] = {
    events.BudgetCreated: _created,
    events.BudgetUpdated: _updated,
    events.BudgetReallocated: _reallocated,
    events.BudgetClosed: _closed,
    events.BudgetRetired: _retired,
    events.ReservesReleased: _resized,
    events.ReservesRenewed: _resized,
    events.BudgetThresholdCrossed: _threshold,
    events.BudgetAdjusted: _adjusted,
    events.ReservationMade: _reserved,
    events.ReservationReleased: _unreserved,
    events.ReservationExpired: _unreserved,
    events.ReservationPreempted: _unreserved,
}
