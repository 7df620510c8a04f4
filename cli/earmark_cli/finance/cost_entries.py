"""An event's entries, one for each resource, in the `cost_entry` shape."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from earmark_cli.finance.places import Tree
from earmark_schemas.events import Event, Lender
from earmark_schemas.vocabulary import MONEY, Held, Status


class CostEntry(Struct, kw_only=True, gc=False):
    id: str
    action_id: str | None
    node_id: str
    ancestor_path: list[str]
    resource_type: str
    executor_id: str | None
    reason: str | None
    amount: int
    status: Status
    # The shape's own fields end here. These are what it takes to rebuild the balances from the entries.
    was: Held | None
    lender: Lender | None
    currency: str | None
    at: datetime
    booked_at: datetime
    event: str
    attempt_id: str | None


def cost_entries(tree: Tree, event: Event) -> Iterator[CostEntry]:
    """An entry's id is its event's, a point, and its place in that event, so no filter changes it."""
    movements = ((entry, resource) for entry in event.entries for resource in sorted(entry.amounts))
    for place, (entry, resource) in enumerate(movements, 1):
        yield CostEntry(
            id=f"{event.id}.{place}",
            action_id=getattr(event, "action_id", None),
            node_id=entry.node_id,
            ancestor_path=tree.path(event, entry.node_id),
            resource_type=resource,
            executor_id=getattr(event, "executor_id", None),
            reason=getattr(event, "reason", None),
            amount=entry.amounts[resource],
            status=entry.status,
            was=entry.was,
            lender=entry.lender,
            currency=tree.roots.currency(event) if resource == MONEY else None,
            at=event.at,
            booked_at=getattr(event, "booked_at", event.at),
            event=str(event.__struct_config__.tag),
            attempt_id=getattr(event, "attempt_id", None),
        )
