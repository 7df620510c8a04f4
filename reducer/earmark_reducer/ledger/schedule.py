"""When a budget next needs attention. Each has at most one timer, for the earliest of its reasons."""

from collections.abc import Iterator

from earmark_reducer.ledger.book import Book
from earmark_reducer.ledger.limits import limited_periods
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.periods import calendar


def reschedule(book: Book, node: Node) -> None:
    row, policy = node.row, node.info.policy
    if row.closed is None:
        times = [row.deadline, row.renew_at]
        if not row.managed:
            times.append(row.active_at + policy.idle_ms if has_reserves(node) else 0)
            times.append(0 if row.managed_below else row.active_at + policy.retention_ms)
        due = min(filter(None, times), default=0)
    elif row.sweep is not None:
        due = book.now
    else:
        # A root stays for good: it numbers the events, and its receipts must never be orphaned.
        due = 0 if row.references or row.root else row.active_at + policy.retention_ms
    book.state.schedule(node.key, row, due and max(due, book.now), urgent=not row.closed or row.sweep is not None)


def has_reserves(node: Node) -> bool:
    return any(not pool.ended for pool in node.row.pools)


def renewable(node: Node) -> Iterator[tuple[str, int]]:
    """Each resource that its reserves have spent and will draw again, and the period at whose start they will."""
    spent = (name for pool in node.row.pools if not pool.ended for name, fund in pool.funds.items() if fund.spent)
    for resource in dict.fromkeys(spent):
        if spans := limited_periods(node.row, resource):
            yield resource, spans[-1]


def expect_renewal(book: Book, node: Node) -> None:
    """Call this when a budget's reserves start to be spent, or its period limits change."""
    ends = calendar(node.info.zone, book.now).ends
    renew_at = min((ends[span] for _, span in renewable(node)), default=0)
    if renew_at != node.row.renew_at:
        node.row.renew_at = renew_at
        reschedule(book, node)


def refer(book: Book, node: Node, change: int) -> None:
    """Count a stored row that names this budget. The budget stays in the state until none does."""
    node.row.references += change
    book.state.dirty[node.key] = node.row
    if not node.row.references and node.row.closed:
        reschedule(book, node)
