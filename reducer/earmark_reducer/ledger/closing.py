"""A budget's later life: renewing its reserves, idling, closing, and leaving the state.

A subtree is closed a few members at a time, by timers that are due at once. No command is applied in between, so it
is atomic to the root, and yet no transaction has to hold all of it.
"""

from itertools import islice
from typing import Final

from earmark_reducer.ledger import holds
from earmark_reducer.ledger.book import Book, refuse
from earmark_reducer.ledger.fitting import pool_claim, room, secure
from earmark_reducer.ledger.indexes import children_of, holds_of
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.periods import calendar
from earmark_reducer.ledger.reservation_ends import end_reservation
from earmark_reducer.ledger.rows import RUNS, Attempt, Pool, Reservation, Runs, key_of
from earmark_reducer.ledger.schedule import expect_renewal, has_reserves, refer, renewable, reschedule
from earmark_reducer.ledger.settlement import end_execution
from earmark_schemas.commands import CloseBudget, OperatorCommand
from earmark_schemas.decisions import Decision
from earmark_schemas.events import (
    BudgetClosed,
    BudgetRetired,
    Cause,
    ReservationExpired,
    ReservationReleased,
    ReservesReleased,
    ReservesRenewed,
)
from earmark_schemas.vocabulary import PURPOSES

_SWEEP: Final = 100
# A sweep's cursor is the last hold's name, and then this letter and the last child's id.
_CHILD: Final = "c"


def close_budget(book: Book, command: CloseBudget) -> Decision:
    node = book.node(command.node_id)
    check_may_end(book, node)
    if node.row.managed_below and not book.operator:
        refuse("NOT_AUTHORISED", f"{node.id!r} has a managed budget below it, so only an operator can close it.")
    if node.row.closed is None:
        _close(book, node, "REQUEST", command)
    return Decision()


def check_may_end(book: Book, node: Node) -> None:
    book.check_topic()
    if node.row.managed and not book.operator:
        refuse("NOT_AUTHORISED", f"{node.id!r} is managed, so this must come on the operators' topic.")


def end_pools(book: Book, node: Node, pools: list[Pool]) -> None:
    # Protected reserves first, as they may have drawn on the delegation.
    for pool in sorted(pools, key=lambda pool: pool.purpose is None):
        if not pool.ended:
            holds.end(book, node, pool)
    holds.forget_ended(node)
    expect_renewal(book, node)


def on_budget_timer(book: Book, node: Node) -> None:
    row, policy = node.row, node.info.policy
    if row.closed is not None:
        if row.sweep is not None:
            _sweep(book, node, row.closed, row.sweep)
        elif row.active_at + policy.retention_ms <= book.now:
            _retire(book, node)
            return
    elif 0 < row.deadline <= book.now:
        _close(book, node, "DEADLINE")
    elif not row.managed and not row.managed_below and row.active_at + policy.retention_ms <= book.now:
        _close(book, node, "IDLE")
    elif not row.managed and has_reserves(node) and row.active_at + policy.idle_ms <= book.now:
        end_pools(book, node, row.pools)
        book.save(node)
        book.emit(ReservesReleased, node, cause="IDLE")
    elif 0 < row.renew_at <= book.now:
        _renew(book, node)
    reschedule(book, node)


def _close(book: Book, node: Node, cause: Cause, command: OperatorCommand | None = None) -> None:
    row = node.row
    row.closed, row.sweep = cause, ""
    end_pools(book, node, row.pools)
    if cause == "IDLE":
        book.save(node)
        row.active_at = book.now
    else:
        book.touch(node)
    reschedule(book, node)
    if len(node.chain) > 1:
        node.chain[1].row.children -= 1
    for above in node.chain[1:] if row.managed else ():
        above.row.managed_below -= 1
        reschedule(book, above)
    book.emit_for(command, BudgetClosed, node, cause=cause)


def _sweep(book: Book, node: Node, cause: Cause, cursor: str) -> None:
    members, root_id, by_deadline = book.state.members, node.root_id, cause == "DEADLINE"
    if not cursor.startswith(_CHILD):
        names = list(islice(members(holds_of(root_id, node.id), cursor), _SWEEP))
        for name in names:
            row = book.state.get(key := key_of(name[0], root_id, name[1:]))
            if type(row) is Attempt and row.command.node_id == node.id and row.execution == "RUNNING":
                end_execution(book, key, row, "TIMED_OUT" if by_deadline else "CANCELLED")
            elif type(row) is Reservation and row.path[-1] == node.id and not row.pool.ended:
                end_reservation(book, name[1:], row, ReservationExpired if by_deadline else ReservationReleased)
        node.row.sweep = names[-1] if len(names) == _SWEEP else _CHILD
        if len(names) == _SWEEP:
            return
    names = list(islice(members(children_of(root_id, node.id), cursor[1:] if cursor[:1] == _CHILD else ""), _SWEEP))
    for name in names if node.row.children else ():
        child = book.find(name)
        if child is not None and child.row.parent_id == node.id and child.row.closed is None:
            _close(book, child, cause)
    node.row.sweep = _CHILD + names[-1] if len(names) == _SWEEP else None


def _renew(book: Book, node: Node) -> None:
    starts = calendar(node.info.zone, book.now).starts
    due = [resource for resource, span in renewable(node) if starts[span] == book.now]
    node.row.renewed |= dict.fromkeys(due, book.now)
    for pool in filter(None, map(node.pool, (None, *PURPOSES))):
        for resource in due:
            if fund := pool.funds.get(resource):
                claim = pool_claim(node, pool, {})
                amount = min(fund.spent, room(node, resource, holds.sources(node, skip=claim.skip)) or 0)
                claim.amounts[resource] = amount
                holds.forget_spent(fund, amount)
                secure(book, [claim], may_preempt=False)
    book.save(node)
    expect_renewal(book, node)
    if book.entries:
        book.emit(ReservesRenewed, node)


def _retire(book: Book, node: Node) -> None:
    path, _, run = node.id.rpartition("//")
    runs = book.state.get(key := key_of(RUNS, node.root_id, path))
    if type(runs) is Runs and str(runs.latest) == run:
        book.state.delete(key, runs)
    book.emit(BudgetRetired, node)
    book.state.retire(node)
    refer(book, node.chain[1], -1)
