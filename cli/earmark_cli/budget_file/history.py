"""Tells a change made by hand from a change to the file, by the ledger alone.

`apply` marks its commands' notes, and deals with every difference under a root at once. So a difference was made by
hand exactly if an unmarked event has changed that setting since the root's last marked one.
"""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Final

from earmark._link import Target
from earmark_cli.budget_file.facts import Facts, Key, differing, facts_of
from earmark_cli.budget_file.planning import Plan
from earmark_cli.budget_file.recent import newest_first
from earmark_cli.progress import progress_bar
from earmark_schemas.events import (
    BudgetClosed,
    BudgetCreated,
    BudgetReallocated,
    BudgetUpdated,
    Event,
    Requested,
    ReservesReleased,
)

_MARK: Final = "earmark apply "
_ALWAYS_READ: Final = frozenset({BudgetUpdated, BudgetReallocated, ReservesReleased})


def applied_note(file_name: str, why: str | None) -> str:
    return f"{_MARK}{file_name}: {why}" if why else _MARK + file_name


def attribute(target: Target, plan: Plan) -> None:
    """Fill in each budget's `by_hand`. The ledger is read only if a live budget differs from the file."""
    differing_now = {budget.node_id: budget for budget in plan.changes if budget.live}
    if not differing_now:
        return
    keep = _filter([plan.root_id, *differing_now])
    with progress_bar("Reading who changed what"), closing(newest_first(target, plan.root_id, keep)) as events:
        story = _story(events, plan.root_id, set(differing_now))
    known: dict[str, Facts] = {}
    for event, by_hand in reversed(story):
        for node_id in _touched(event) & differing_now.keys():
            before = known.get(node_id, {})
            known[node_id] = after = _after(event, node_id, before)
            budget = differing_now[node_id]
            if by_hand:
                budget.by_hand |= {key: event for key in differing(before, after) if key in budget.changed}


def _filter(node_ids: list[str]) -> Callable[[type, bytes], bool]:
    """Tasks open and close all the time. In Avro, such an event ends with its path's last id and a zero."""
    mark, endings = _MARK.encode(), tuple(node_id.encode() + b"\0" for node_id in node_ids)

    def keep(kind: type, value: bytes) -> bool:
        if kind is BudgetCreated or kind is BudgetClosed:
            return mark in value or value.endswith(endings)
        return kind in _ALWAYS_READ

    return keep


def _story(events: Iterable[Event], root_id: str, node_ids: set[str]) -> list[tuple[Requested, bool]]:
    """Newest first: these budgets' events since the last `apply`, and back to the settings that those started from."""
    story: list[tuple[Requested, bool]] = []
    since_apply, unexplained = True, set[str]()
    for event in events:
        assert isinstance(event, Requested)
        since_apply = since_apply and not (event.note or "").startswith(_MARK)
        if touched := _touched(event) & (node_ids if since_apply else unexplained):
            story.append((event, since_apply))
            if isinstance(event, BudgetCreated) or (isinstance(event, BudgetUpdated) and not since_apply):
                unexplained -= touched
            else:
                unexplained |= touched
        if (not since_apply and not unexplained) or (isinstance(event, BudgetCreated) and event.node_id == root_id):
            break
    return story


def _touched(event: Requested) -> set[str]:
    return {event.node_id, event.to} if isinstance(event, BudgetReallocated) else {event.node_id}


def _after(event: Requested, node_id: str, before: Facts) -> Facts:
    if isinstance(event, BudgetCreated | BudgetUpdated):
        return facts_of(event.settings)
    if not isinstance(event, BudgetReallocated):
        return {key: value for key, value in before.items() if key.section != "guarantee"}
    after, sign = dict(before), 1 if node_id == event.to else -1
    moves = [(Key("limits", name, event.period), amount) for name, amount in event.amounts.items()]
    moves += [(Key("guarantee", name), amount) for entry in event.entries for name, amount in entry.amounts.items()]
    for key, amount in moves:
        after[key] = after.get(key, 0) + sign * amount
    return {key: value for key, value in after.items() if value or not key.is_reserve}
