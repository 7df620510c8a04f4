"""A budget in the cache, with what would otherwise be looked up for every command."""

from sys import intern

from earmark_reducer.ledger.rows import HOLDER, Balance, Budget, Pool, RootInfo, key_of
from earmark_schemas.vocabulary import Purpose


class Lines(dict[str, tuple[Balance, ...]]):
    """For each resource, its balance at a budget and at each ancestor in turn."""

    __slots__ = ("_budgets",)

    def __init__(self, budgets: list[Budget]) -> None:
        self._budgets = budgets

    def __missing__(self, resource: str) -> tuple[Balance, ...]:
        resource = intern(resource)  # One copy of the name stays in the processor's cache, and thousands would not.
        line = self[resource] = tuple(
            [row.balances.get(resource) or row.balances.setdefault(resource, Balance()) for row in self._budgets]
        )
        return line


class Node:
    __slots__ = (
        "_labels",
        "_revision",
        "chain",
        "current_until",
        "id",
        "info",
        "key",
        "lines",
        "path",
        "root_id",
        "row",
    )

    def __init__(self, root_id: str, node_id: str, row: Budget, parent: "Node | None") -> None:
        self.root_id = root_id
        self.id = node_id
        self.key = key_of(HOLDER, root_id, node_id)
        self.row = row
        # From itself up to the root.
        self.chain: tuple[Node, ...] = (self, *parent.chain) if parent else (self,)
        # From the root down to itself.
        self.path: list[str] = [*parent.path, node_id] if parent else [node_id]
        info = parent.info if parent else row.root
        assert info is not None
        self.info: RootInfo = info
        self.lines = Lines([node.row for node in self.chain])
        # The periods of its whole chain are right until then.
        self.current_until = 0
        self._labels: dict[str, str] = {}
        self._revision = -1

    def labels(self) -> dict[str, str]:
        """Its own over its ancestors'."""
        if self._revision != self.info.revision:
            self._labels = {name: text for node in reversed(self.chain) for name, text in node.row.labels.items()}
            self._revision = self.info.revision
        return self._labels

    def pool(self, purpose: Purpose | None) -> Pool | None:
        """Its protected reserve for a purpose, or for None its delegation."""
        return next((pool for pool in self.row.pools if pool.purpose == purpose and not pool.ended), None)

    def open_pool(self, purpose: Purpose | None) -> Pool:
        pool = self.pool(purpose)
        if pool is None:
            pools = self.row.pools
            pools.append(pool := Pool(purpose, number=pools[-1].number + 1 if pools else 0))
        return pool
