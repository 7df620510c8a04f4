"""A shard's rows: a cache in front of the store, and an overlay of what has changed since the last commit."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from typing import Final, Protocol

import msgspec

from earmark_reducer.ledger.indexes import Timer, is_listed, memberships, timer_of
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.rows import HOLDER, AnyRow, Budget, Row, key_of
from earmark_reducer.ledger.timers import Timers

DEFAULT_CACHE_ROWS: Final = 50_000
decode_row: Final = msgspec.msgpack.Decoder(AnyRow).decode
_encode: Final = msgspec.msgpack.Encoder().encode


class Stored(Protocol):
    """What has been committed."""

    def row(self, key: str) -> bytes | None: ...

    def timers(self, urgent: bool, start: Timer, before: int, limit: int) -> list[Timer]: ...

    def members(self, listing: str, after: str, limit: int) -> list[str]: ...


# A key and its new value, which is None if the row was deleted.
Change = tuple[str, bytes | None]
# A key and a row whose index entries may have changed, then the due time and urgency of its timer in the store.
Reindex = tuple[str, Row, int, bool]


class State:
    def __init__(self, stored: Stored, clock: int, cache_rows: int = DEFAULT_CACHE_ROWS) -> None:
        self._stored = stored
        self._cache_rows = cache_rows
        self._rows: dict[str, Row] = {}
        self._nodes: dict[tuple[str, str], Node] = {}
        # By the row's identity, as one key may pass to another row, and the first one's entries must still go.
        self._reindex: dict[int, Reindex] = {}
        # The rows added since the last commit. They are sorted into lists only if one is asked for.
        self._added: list[tuple[str, Row]] = []
        self._joined: dict[str, list[str]] = {}
        # To change a row, change it in place and put it here. None deletes it.
        self.dirty: dict[str, Row | None] = {}
        self.urgent, self.lazy = (
            Timers(partial(stored.timers, urgent), partial(self._is_set, urgent), clock) for urgent in (True, False)
        )

    def get(self, key: str) -> Row | None:
        row = self._rows.get(key)
        if row is None and key not in self.dirty and (value := self._stored.row(key)) is not None:
            row = self._rows[key] = decode_row(value)
        return row

    def node(self, root_id: str, node_id: str) -> Node | None:
        node = self._nodes.get((root_id, node_id))
        if node is None and type(row := self.get(key_of(HOLDER, root_id, node_id))) is Budget:
            parent = None if row.parent_id is None else self.node(root_id, row.parent_id)
            node = self._nodes[root_id, node_id] = Node(root_id, node_id, row, parent)
        return node

    def add(self, key: str, row: Row) -> None:
        """Follow this with `schedule`, even for a row with no timer."""
        self._rows[key] = row
        self._added.append((key, row))

    def schedule(self, key: str, row: Row, due: int, urgent: bool) -> None:
        """Replace the row's timer. Call this also when a row stops being listed."""
        if id(row) not in self._reindex:
            self._reindex[id(row)] = key, row, row.due, row.urgent
        self.dirty[key] = row
        row.due, row.urgent = due, urgent
        if due:
            (self.urgent if urgent else self.lazy).add(timer_of(key, row, due))

    def delete(self, key: str, row: Row) -> None:
        self.schedule(key, row, 0, False)
        self.dirty[key] = None
        del self._rows[key]

    def retire(self, node: Node) -> None:
        self.delete(node.key, node.row)
        del self._nodes[node.root_id, node.id]

    def members(self, listing: str, after: str = "", page: int = 100) -> Iterator[str]:
        """The names on a list, in order, those that have since left it among them."""
        while True:
            while self._added:
                for its_listing, name in memberships(*self._added.pop()):
                    self._joined.setdefault(its_listing, []).append(name)
            (joined := self._joined.get(listing, [])).sort()
            start = bisect_right(joined, after)
            names = sorted({*self._stored.members(listing, after, page), *joined[start : start + page]})[:page]
            if not names:
                return
            yield from names
            after = names[-1]

    def drain(self) -> tuple[list[Change], list[Reindex]]:
        """Hand over the overlay. The state must not be used again until all of it is in the store."""
        changes = [(key, None if row is None else _encode(row)) for key, row in self.dirty.items()]
        reindex = list(self._reindex.values())
        self.dirty.clear()
        self._reindex.clear()
        self._added.clear()
        self._joined.clear()
        if reindex:
            self.urgent.stored()
            self.lazy.stored()
        # Finished attempts are seldom asked about again, so they would only crowd out the rest.
        for key, row, _, _ in reindex:
            if key[0] != HOLDER and not is_listed(row):
                self._rows.pop(key, None)
        if self.cached > self._cache_rows:
            self.forget(keep=self._cache_rows // 2)
        return changes, reindex

    @property
    def cached(self) -> int:
        return len(self._rows)

    def forget(self, keep: int) -> None:
        """Empty the cache, but for the budgets if there are at most so many. The overlay must be empty."""
        if len(self._nodes) <= keep:
            self._rows = {node.key: node.row for node in self._nodes.values()}
            return
        for node in self._nodes.values():
            node.chain = ()  # It refers to itself, and the collector seldom runs.
        self._rows.clear()
        self._nodes.clear()

    def _is_set(self, urgent: bool, timer: Timer) -> bool:
        row = self.get(timer[2])
        return row is not None and row.urgent == urgent and timer_of(timer[2], row, row.due) == timer
