"""How a reservation ends, and later leaves the state."""

from earmark_reducer.ledger import holds
from earmark_reducer.ledger.book import Book
from earmark_reducer.ledger.rows import HOLDER, Reservation, key_of
from earmark_reducer.ledger.schedule import refer
from earmark_schemas.commands import OperatorCommand
from earmark_schemas.events import ReservationEvent, ReservationExpired


def find_reservation(book: Book, name: str) -> Reservation | None:
    row = book.state.get(key_of(HOLDER, book.root.id, name))
    return row if type(row) is Reservation else None


def end_reservation(
    book: Book, name: str, row: Reservation, event: type[ReservationEvent], command: OperatorCommand | None = None
) -> None:
    node = book.node(row.path[-1])
    holds.end(book, node, row.pool)
    book.touch(node)
    book.state.schedule(key_of(HOLDER, book.root.id, name), row, book.now + node.info.policy.retention_ms, False)
    book.emit_for(command, event, node, reservation_id=name)


def use_reservation(book: Book, name: str | None, references: int = 0) -> Reservation | None:
    """The reservation that an attempt named, marked as changed. It stays in the state for as long as the attempt."""
    row = None if name is None else find_reservation(book, name)
    if name is not None and row is not None:
        key = key_of(HOLDER, book.root.id, name)
        row.references += references
        book.state.dirty[key] = row
        if not row.references and not row.due:
            book.state.schedule(key, row, book.now, False)
    return row


def on_reservation_timer(book: Book, key: str, name: str, row: Reservation) -> None:
    if not row.pool.ended:
        end_reservation(book, name, row, ReservationExpired)
    elif row.references:
        book.state.schedule(key, row, 0, False)
    else:
        book.state.delete(key, row)
        refer(book, book.node(row.path[-1]), -1)
