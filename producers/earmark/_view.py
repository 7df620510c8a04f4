"""Looking at a budget, which operators and executors do alike."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import TypeVar

from earmark._amounts import resource_named, shown
from earmark._flow import Flow, blocking
from earmark._session import Session, new_id
from earmark_schemas import views
from earmark_schemas.commands import ListBudgets, ListHolds, Listing, Query
from earmark_schemas.decisions import BudgetAnswer, BudgetPage, HoldPage
from earmark_schemas.vocabulary import MAX_PAGE, MONEY

_Page = TypeVar("_Page", BudgetPage, HoldPage)


@dataclass(frozen=True, slots=True)
class PeriodBalance:
    limit: Decimal | int
    actual: Decimal | int
    ends_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Balance:
    """One resource over a budget's subtree. Money is a Decimal in the root's currency, and the rest are ints.

    `available` is the most that an ordinary attempt could commit now, or None if nothing on the path limits it.
    """

    limit: Decimal | int | None
    actual: Decimal | int
    reserved: Decimal | int
    committed: Decimal | int
    protected: Decimal | int
    reclaimed: Decimal | int
    contingent: Decimal | int
    available: Decimal | int | None
    periods: dict[str, PeriodBalance]


_UNUSED = views.Balance(
    limit=None, actual=0, reserved=0, committed=0, protected=0, reclaimed=0, contingent=0, available=None, periods={}
)


class BudgetReader:
    _session: Session
    root: str
    id: str

    @blocking
    def balance(self, resource: str = MONEY) -> Flow[Balance]:
        """One resource's balance, which includes every attempt that this client has finished."""
        resource = resource_named(resource)
        return _balance(resource, (yield from self._query()).balances.get(resource, _UNUSED))

    @blocking
    def balances(self) -> Flow[dict[str, Balance]]:
        """The balance of each resource that is limited on the path, or was ever used in the subtree."""
        return {resource: _balance(resource, view) for resource, view in (yield from self._query()).balances.items()}

    @blocking
    def status(self) -> Flow[BudgetAnswer]:
        """The ledger's own answer: state, settings and suspended executors, with money in billionths."""
        return self._query()

    @blocking
    def children(self) -> Flow[list[views.BudgetView]]:
        """The open budgets directly below, with money in billionths."""
        return [view for page in (yield from self._pages(ListBudgets, BudgetPage)) for view in page.budgets]

    @blocking
    def holds(self) -> Flow[list[views.HoldView]]:
        """This budget's own reservations and unfinished attempts, with money in billionths."""
        return [view for page in (yield from self._pages(ListHolds, HoldPage)) for view in page.holds]

    def _node(self) -> Flow[str]:
        """The budget's id, which a task knows only once it is open."""
        yield from ()
        return self.id

    def _query(self) -> Flow[BudgetAnswer]:
        query = Query(id=new_id(), root_id=self.root, node_id=(yield from self._node()))
        return (yield from self._session.ask(query, BudgetAnswer, self.id))

    def _pages(self, listing: Callable[..., Listing], kind: type[_Page]) -> Flow[list[_Page]]:
        pages: list[_Page] = []
        after: str | None = ""
        while after is not None:
            command = listing(id=new_id(), root_id=self.root, node_id=(yield from self._node()), limit=MAX_PAGE)
            command.after = after
            pages.append((yield from self._session.ask(command, kind, self.id)))
            after = pages[-1].next
        return pages


def _balance(resource: str, view: views.Balance) -> Balance:
    show = partial(shown, resource)
    return Balance(
        limit=None if view.limit is None else show(view.limit),
        actual=show(view.actual),
        reserved=show(view.reserved),
        committed=show(view.committed),
        protected=show(view.protected),
        reclaimed=show(view.reclaimed),
        contingent=show(view.contingent),
        available=None if view.available is None else show(view.available),
        periods={name: PeriodBalance(show(p.limit), show(p.actual), p.ends_at) for name, p in view.periods.items()},
    )
