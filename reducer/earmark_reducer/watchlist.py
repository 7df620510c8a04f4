"""The managed budgets whose balances a shard exports: the top of each tree, up to a cap."""

from dataclasses import dataclass, field
from itertools import islice

from earmark_reducer.engine import Engine
from earmark_reducer.ledger import indexes
from earmark_schemas.commands import Query
from earmark_schemas.decisions import BudgetAnswer
from earmark_schemas.topics import BUDGETS

# How many more names than the cap are looked at, to find the shallowest.
_CANDIDATES = 10


@dataclass(frozen=True)
class Watched:
    budgets: dict[tuple[str, str], BudgetAnswer] = field(default_factory=dict)  # By root and node.
    is_capped: bool = False
    as_of: tuple[int, int] = (-1, -1)


def watch(engine: Engine, most: int, before: Watched) -> Watched:
    as_of = engine.checkpoint.sequences["ledger"], engine.ledger.clock // 60_000
    if as_of == before.as_of:
        return before
    members = engine.state.members
    names = [(root, root) for root in islice(members(indexes.ROOTS), most + 1)]
    if len(names) < most:
        below = ((root, name) for root, _ in names.copy() for name in members(indexes.managed_in(root)) if name != root)
        names += sorted(islice(below, _CANDIDATES * most), key=lambda pair: pair[1].count("/"))
    budgets = {}
    for root, name in names[:most]:
        answer = engine.ledger.apply(Query(id="", root_id=root, node_id=name), BUDGETS)
        if isinstance(answer, BudgetAnswer) and answer.settings.managed and answer.state in ("OPEN", "FROZEN"):
            budgets[root, name] = answer
    return Watched(budgets, len(names) > most, as_of)
