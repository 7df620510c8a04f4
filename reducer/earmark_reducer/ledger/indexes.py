"""Two indexes that are derived from the rows alone, and so need no changelog records: timers, and lists of members.

Either may hold entries that are out of date, so whoever reads one checks the row.
"""

from typing import Final

from earmark_reducer.ledger.rows import Attempt, Budget, Reservation, Row, Suspension, key_of, split_key
from earmark_schemas.vocabulary import MAX_AMOUNT

# When it is due, its rank among those due together, and its row's key.
Timer = tuple[int, int, str]

ROOTS: Final = "r"
_RESERVATION_RANK: Final = 100
_OTHER_RANK: Final = 101


def timer_of(key: str, row: Row, due: int) -> Timer:
    """Budgets go first, parents before children, so that a new period or a deadline precedes what it affects."""
    if type(row) is Budget:
        return due, row.depth, key
    return due, _RESERVATION_RANK if type(row) is Reservation else _OTHER_RANK, key


def holds_of(root_id: str, node_id: str) -> str:
    """Lists a budget's attempts and reservations, each as the kind of its row and then its id."""
    return f"h{len(root_id)}:{root_id}{len(node_id)}:{node_id}"


def children_of(root_id: str, node_id: str) -> str:
    return key_of("c", root_id, f"{len(node_id)}:{node_id}")


def soft_below(root_id: str, node_id: str) -> str:
    """Lists a subtree's soft reservations by age."""
    return key_of("s", root_id, f"{len(node_id)}:{node_id}")


def by_age(name: str, row: Reservation) -> str:
    """19 digits that put the newest first, and then its id."""
    return f"{MAX_AMOUNT - row.serial:019}{name}"


def managed_in(root_id: str) -> str:
    return key_of("m", root_id, "")


def suspended_in(root_id: str) -> str:
    return key_of("x", root_id, "")


def is_listed(row: Row) -> bool:
    if type(row) is Attempt:
        return row.execution == "RUNNING" or row.accounting != "FINALLY_SETTLED"
    if type(row) is Budget:
        return row.closed is None
    return not row.pool.ended if type(row) is Reservation else type(row) is Suspension


def memberships(key: str, row: Row) -> list[tuple[str, str]]:
    """Each list that a row is on while it is listed, and its name there."""
    if type(row) is Attempt:
        command = row.command
        return [(holds_of(command.root_id, command.node_id), key[0] + command.attempt_id)]
    root_id, name = split_key(key)
    if type(row) is Budget:
        siblings = ROOTS if row.parent_id is None else children_of(root_id, row.parent_id)
        return [(siblings, name), (managed_in(root_id), name)] if row.managed else [(siblings, name)]
    if type(row) is Reservation:
        above = row.path if row.pool.soft else []
        aged = by_age(name, row)
        return [(holds_of(root_id, row.path[-1]), key[0] + name), *((soft_below(root_id, a), aged) for a in above)]
    return [(suspended_in(root_id), name)] if type(row) is Suspension else []
