"""Tries changes out on the real rows, and undoes them."""

from collections.abc import Iterable
from copy import copy
from typing import Self

import msgspec

from earmark_reducer.ledger.book import Book
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.rows import Balance, Budget, Pool, Reservation
from earmark_reducer.ledger.state import decode_row


class Trial:
    """Undoes what its block did to these budgets, their ancestors and these reservations, unless told to `keep` it.

    The block must emit no event before it is sure to keep. Caches and callers refer to balances and pools, so those
    are restored in place.
    """

    def __init__(self, book: Book, nodes: Iterable[Node], reservations: Iterable[Reservation | None] = ()) -> None:
        self._book = book
        rows = {above.id: above.row for node in nodes for above in node.chain}
        self._saved = [(row, msgspec.msgpack.encode(row)) for row in (*rows.values(), *filter(None, reservations))]
        self._entries = [msgspec.structs.replace(entry, amounts=copy(entry.amounts)) for entry in book.entries]
        self._alarms = copy(book.alarms)
        self._kept = False

    def __enter__(self) -> Self:
        return self

    def keep(self) -> None:
        self._kept = True

    def __exit__(self, *_: object) -> None:
        if not self._kept:
            self.undo()

    def undo(self) -> None:
        self._book.entries, self._book.alarms = self._entries, self._alarms
        for row, value in self._saved:
            saved = decode_row(value)
            if isinstance(row, Budget):
                assert isinstance(saved, Budget)
                for resource, balance in row.balances.items():
                    _assign(balance, saved.balances.get(resource) or Balance())
                del row.pools[len(saved.pools) :]
                for pool, saved_pool in zip(row.pools, saved.pools, strict=True):
                    _assign(pool, saved_pool)
                saved.balances, saved.pools, saved.root = row.balances, row.pools, row.root
                _assign(row, saved)
            else:
                assert isinstance(row, Reservation) and isinstance(saved, Reservation)
                _assign(row.pool, saved.pool)


def _assign(live: Balance | Pool | Budget, saved: msgspec.Struct) -> None:
    for name in live.__struct_fields__:
        setattr(live, name, getattr(saved, name))
