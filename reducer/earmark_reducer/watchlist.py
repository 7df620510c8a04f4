"""The managed budgets whose balances a shard exports: the top of each tree, up to a cap."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Final

from earmark_reducer.ledger import Ledger, State, indexes
from earmark_reducer.ledger.node import Node
from earmark_schemas.commands import Query
from earmark_schemas.decisions import BudgetAnswer
from earmark_schemas.topics import BUDGETS

# For each budget that may be exported, how many names are looked at. This bounds the work, whatever the trees hold.
_LOOKS: Final = 10

Name = tuple[str, str]  # A root's id and a budget's.


@dataclass(frozen=True)
class Watched:
    budgets: dict[Name, BudgetAnswer]
    is_capped: bool

    def nearest(self, path: tuple[str, ...]) -> Name | None:
        """The last budget on a path that is exported."""
        return next(((path[0], name) for name in reversed(path) if (path[0], name) in self.budgets), None)


def watch(ledger: Ledger, most: int) -> Watched:
    state, looks = ledger.state, _LOOKS * most + 1
    roots = list(islice(state.members(indexes.ROOTS), looks))
    names = list(islice(((root, name) for root in roots for name in state.members(indexes.managed_in(root))), looks))
    is_partial = len(names) == looks
    if is_partial:
        # That list is in order of id, so one large subtree can fill it.
        names += islice(_breadth_first(state, roots), looks)
    nodes = [node for name in dict.fromkeys(names) if (node := _open_and_managed(state, name))]
    nodes.sort(key=lambda node: (node.row.depth, node.root_id, node.id))
    budgets = {}
    for node in nodes[:most]:
        answer = ledger.apply(Query(id="", root_id=node.root_id, node_id=node.id), BUDGETS)
        if isinstance(answer, BudgetAnswer) and answer.state in ("OPEN", "FROZEN"):
            budgets[node.root_id, node.id] = answer
    return Watched(budgets, is_partial or len(nodes) > most)


def _breadth_first(state: State, roots: list[str]) -> Iterator[Name]:
    parents = deque((root, root) for root in roots)
    yield from parents
    while parents:
        parent = _open_and_managed(state, parents.popleft())
        if parent and parent.row.managed_below:
            for child in state.members(indexes.children_of(parent.root_id, parent.id)):
                parents.append((parent.root_id, child))
                yield parents[-1]


def _open_and_managed(state: State, name: Name) -> Node | None:
    node = state.node(*name)
    return node if node and node.row.managed and not node.row.closed else None
