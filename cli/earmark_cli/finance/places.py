"""Where in its tree an event's entries lie, and what people call that place."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Final
from zoneinfo import ZoneInfo

from earmark_cli.listing import path_of
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import BudgetCreated, BudgetRetired, BudgetUpdated, Event
from earmark_schemas.vocabulary import task_path

SHAPING: Final = BudgetCreated, BudgetUpdated, BudgetRetired


class Roots(dict[str, tuple[str, ZoneInfo]]):
    """Each root's currency and zone, which never change."""

    def follow(self, event: Event) -> None:
        if isinstance(event, BudgetCreated) and event.settings.parent_id is None:
            self[event.root_id] = event.settings.currency, ZoneInfo(event.settings.zone)

    def __missing__(self, root_id: str) -> tuple[str, ZoneInfo]:
        raise _incomplete(root_id)

    def currency(self, event: Event) -> str:
        return self[event.root_id][0]

    def zone(self, event: Event) -> ZoneInfo:
        return self[event.root_id][1]


class Tree:
    """The budgets that have not been retired. An event names only its own path, and its shares lie elsewhere."""

    def __init__(self, within: str | None) -> None:
        self.roots = Roots()
        self._within = within
        self._met = within is None
        self._budgets: dict[tuple[str, str], tuple[str | None, dict[str, str]]] = {}

    def follow(self, event: Event) -> None:
        if isinstance(event, BudgetCreated | BudgetUpdated):
            self.roots.follow(event)
            self._budgets[event.root_id, event.node_id] = event.settings.parent_id, event.settings.labels
            self._met = self._met or self.covers(event.ancestor_path)
        elif isinstance(event, BudgetRetired):
            self._budgets.pop((event.root_id, event.node_id), None)

    def covers(self, ancestor_path: Sequence[str]) -> bool:
        return is_within(self._within, ancestor_path)

    def check_met(self) -> None:
        """At the ledger's end, so that a mistyped budget does not pass for one with nothing to show."""
        if not self._met:
            raise EarmarkError(f"The ledger has never had a budget {self._within!r}. `earmark status` lists them.")

    def path(self, event: Event, node_id: str) -> list[str]:
        if node_id == event.node_id:
            return event.ancestor_path
        parent_id = self._budget(event, node_id)[0]
        return [node_id] if parent_id is None else [*self.path(event, parent_id), node_id]

    def labels(self, event: Event, merged: dict[str, str], node_id: str) -> dict[str, str]:
        """A share's labels: its own budgets', under those that the attempt itself must have set."""
        if node_id == event.node_id:
            return merged
        inherited, own = (self._merged(event, name) for name in (event.node_id, node_id))
        return own | {name: text for name, text in merged.items() if inherited.get(name) != text}

    def _merged(self, event: Event, node_id: str) -> dict[str, str]:
        return {
            name: text for above in self.path(event, node_id) for name, text in self._budget(event, above)[1].items()
        }

    def _budget(self, event: Event, node_id: str) -> tuple[str | None, dict[str, str]]:
        if (event.root_id, node_id) not in self._budgets:
            raise _incomplete(node_id)
        return self._budgets[event.root_id, node_id]


def nested_path(ancestor_path: Sequence[str]) -> str:
    """The names from the root down, with no run numbers. For most trees this is the budget's id."""
    ids = [task_path(node_id) for node_id in ancestor_path]
    return "/".join([ids[0], *(child.removeprefix(f"{parent}/") for parent, child in pairwise(ids))])


def is_within(budget: str | None, ancestor_path: Sequence[str]) -> bool:
    """Whether a path passes through a budget given as a path, as ROOT/ID or as its id. None is everywhere."""
    return budget is None or _is_within(budget, tuple(ancestor_path))


@lru_cache(maxsize=4096)
def _is_within(budget: str, ids: tuple[str, ...]) -> bool:
    names = ids[-1], path_of(ids[0], ids[-1]), nested_path(ids)
    return budget in names or budget.rstrip("/") in names or (len(ids) > 1 and _is_within(budget, ids[:-1]))


def _incomplete(node_id: str) -> EarmarkError:
    return EarmarkError(f"The ledger uses the budget {node_id!r} without having created it. Run `earmark audit`.")
