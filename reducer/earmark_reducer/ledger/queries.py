"""The commands that only look."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Final, TypeVar

import msgspec

from earmark_reducer.ledger import holds, indexes
from earmark_reducer.ledger.book import Book
from earmark_reducer.ledger.fitting import room
from earmark_reducer.ledger.limits import limits_on, roll, shown
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.periods import calendar
from earmark_reducer.ledger.rows import SUSPENSION, Attempt, Pool, Reservation, key_of
from earmark_reducer.ledger.settlement import held_by
from earmark_schemas.commands import ListBudgets, ListHolds, Listing, Query
from earmark_schemas.decisions import BudgetAnswer, BudgetPage, Decision, HoldPage
from earmark_schemas.views import Balance, BudgetView, HoldView, PeriodBalance, Settings
from earmark_schemas.vocabulary import PURPOSES, Amounts, from_millis

_View = TypeVar("_View")
_PAGE_BYTES: Final = 400_000  # With one more view, still well within a Kafka record.


def query(book: Book, command: Query) -> Decision:
    node = book.node(command.node_id)
    book.check_topic()
    names = book.state.members(indexes.suspended_in(node.id)) if node.row.root and node.info.suspended else ()
    suspended = (name for name in names if book.state.get(key_of(SUSPENSION, node.id, name)))
    view = msgspec.structs.asdict(view_of(book, node))
    return BudgetAnswer(**view, suspended=list(islice(suspended, 100)), events=node.info.events)


def list_budgets(book: Book, command: ListBudgets) -> Decision:
    """Without node_id or managed, this needs no root."""
    root_id, parent_id = command.root_id, command.node_id
    if command.managed:
        listing = indexes.managed_in(root_id)
    else:
        listing = indexes.ROOTS if parent_id is None else indexes.children_of(root_id, book.node(parent_id).id)
    book.check_topic()

    def view(name: str) -> BudgetView | None:
        node = book.state.node(name if listing == indexes.ROOTS else root_id, name)
        if node is None or node.row.closed or (listing, name) not in indexes.memberships(node.key, node.row):
            return None
        roll(node, book.now)
        return view_of(book, node)

    budgets, after = _page(book, command, listing, view)
    return BudgetPage(budgets=budgets, next=after)


def list_holds(book: Book, command: ListHolds) -> Decision:
    node = book.node(command.node_id)
    book.check_topic()
    listing = indexes.holds_of(node.root_id, node.id)

    def view(name: str) -> HoldView | None:
        row = book.state.get(key := key_of(name[0], node.root_id, name[1:]))
        if row is None or not indexes.is_listed(row) or (listing, name) not in indexes.memberships(key, row):
            return None
        due = from_millis(row.due)
        if type(row) is Reservation:
            return HoldView(
                hold_id=name[1:],
                node_id=node.id,
                amounts={resource: fund.unused for resource, fund in row.pool.funds.items()},
                since=from_millis(row.made_at),
                due=due,
                kind="SOFT" if row.pool.soft else "HARD",
            )
        assert type(row) is Attempt
        return HoldView(
            hold_id=name[1:],
            node_id=node.id,
            amounts={} if row.accounting == "FINALLY_SETTLED" else held_by(row),
            since=from_millis(row.granted_at),
            due=due,
            executor_id=row.command.executor_id,
            execution=row.execution,
            accounting=row.accounting,
        )

    found, after = _page(book, command, listing, view)
    return HoldPage(holds=found, next=after)


def view_of(book: Book, node: Node) -> BudgetView:
    state = book.barrier(node)[0]
    balances = dict(_balances(book, node, admits=state == "OPEN"))
    return BudgetView(
        node_id=node.id, state=state, children=node.row.children, settings=settings_of(node), balances=balances
    )


def settings_of(node: Node) -> Settings:
    row = node.row
    protected = {purpose: sizes_of(node.pool(purpose)) for purpose in PURPOSES} if row.pools else {}
    return Settings(
        parent_id=row.parent_id,
        managed=row.managed,
        limits=row.limits,
        period_limits=row.period_limits,
        child_limits=row.child_limits,
        reserve=sizes_of(node.pool(None)),
        protected={purpose: sizes for purpose, sizes in protected.items() if sizes},
        deadline=from_millis(row.deadline) if row.deadline else None,
        alert_at=row.alert_at,
        labels=row.labels,
        frozen=row.frozen,
        currency=node.info.currency,
        zone=node.info.zone,
        resources=row.root.resources if row.root else [],
        policy=row.root.policy if row.root else None,
    )


def sizes_of(pool: Pool | None) -> Amounts:
    funds = pool.funds if pool else {}
    return {resource: holds.size_of(fund) for resource, fund in funds.items() if fund.draws}


def _balances(book: Book, node: Node, admits: bool) -> Iterator[tuple[str, Balance]]:
    ends, pools = calendar(node.info.zone, book.now).ends, holds.sources(node)
    for resource in sorted({resource for above in node.chain for resource in above.row.balances}):
        own, available = node.lines[resource][0], room(node, resource, pools)
        if available is not None or own.used or own.actual or own.reclaimed or own.contingent or own.refunded:
            periods = {
                limit.period: PeriodBalance(
                    limit.amount, shown(own.actual - limit.opening), from_millis(ends[limit.span])
                )
                for limit in limits_on(node.row, resource)
                if limit.period
            }
            balance = Balance(
                limit=node.row.limits.get(resource),
                actual=own.actual,
                reserved=shown(own.reserved),
                committed=shown(own.used - own.actual - own.reserved - own.protected),
                protected=shown(own.protected),
                reclaimed=own.reclaimed,
                contingent=own.contingent,
                available=available and (shown(available) if admits else 0),
                periods=periods,
            )
            yield resource, balance


def _page(
    book: Book, command: Listing, listing: str, view: Callable[[str], _View | None]
) -> tuple[list[_View], str | None]:
    names = list(islice(book.state.members(listing, command.after, command.limit + 1), command.limit + 1))
    views: list[_View] = []
    size = 0
    for place, name in enumerate(names):
        if place == command.limit or size > _PAGE_BYTES:
            return views, names[place - 1]
        if (found := view(name)) is not None:
            views.append(found)
            size += len(msgspec.json.encode(found))  # The longer of its two encodings.
    return views, None
