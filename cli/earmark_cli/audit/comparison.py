"""Compares one of the reducer's answers with the books as they stood at that same event."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Final

from earmark_cli.audit.books import Books, Budget, Totals, Wrong, capped, periods_at
from earmark_schemas.decisions import BudgetAnswer
from earmark_schemas.views import Balance
from earmark_schemas.vocabulary import PERIODS

# A reserve's size is not a balance, and changes without new settings being recorded.
_SIZES: Final = "reserve", "protected"
_MOST_SUSPENDED: Final = 100

# What is compared, as the events give it, and as the reducer has it.
_Pair = tuple[str, object, object]


def compare(books: Books, answer: BudgetAnswer) -> None:
    budget = books.budgets.get(answer.node_id)
    if budget is None:
        raise Wrong(f"the reducer has the budget {answer.node_id!r}, and the events up to here do not")
    for what, rebuilt, live in _pairs(books, budget, answer):
        if rebuilt != live:
            raise Wrong(f"the events up to here give {budget.id!r} {what} {rebuilt}, but the reducer has {live}")


def _pairs(books: Books, budget: Budget, answer: BudgetAnswer) -> Iterator[_Pair]:
    for name in budget.settings.__struct_fields__:
        if name not in _SIZES:
            yield f"`{name}`", getattr(budget.settings, name), getattr(answer.settings, name)
    yield "`closed`", budget.closed, answer.state in ("CLOSED", "DEADLINE_PASSED")
    yield "`children`", budget.children, answer.children
    if budget.parent is None and len(answer.suspended) < _MOST_SUSPENDED:
        yield "the suspended executors", sorted(books.suspended), sorted(answer.suspended)
    for resource in sorted({*budget.totals, *answer.balances}):
        totals = budget.totals.get(resource) or Totals()
        for what, rebuilt, live in _amounts(books, budget, totals, answer.balances.get(resource)):
            yield what, books.show(resource, capped(rebuilt)), books.show(resource, live)


def _amounts(books: Books, budget: Budget, totals: Totals, live: Balance | None) -> Iterator[tuple[str, int, int]]:
    yield "reclaimed", totals.reclaimed, live.reclaimed if live else 0
    yield "contingent", totals.contingent, live.contingent if live else 0
    if live is None:
        yield "used", totals.used, 0
        return
    for category in "actual", "reserved", "committed", "protected":
        yield category, getattr(totals, category), getattr(live, category)
    for period, balance in live.periods.items():
        # The answer may come from a later period than the root's last event.
        span = PERIODS.index(period)
        current = budget.periods[span] == periods_at(books.zone, balance.ends_at - timedelta(milliseconds=1))[span]
        yield f"this {period.lower()}'s actual", totals.actual - totals.before(period) if current else 0, balance.actual
