"""Adds up the ledger's settlements by labels and built-in columns. Memory follows the rows, not the settlements."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from earmark_cli.finance.places import SHAPING, Tree, nested_path
from earmark_cli.finance.times import Window
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import (
    AttemptCostCorrected,
    AttemptCostSettled,
    AttemptCostSettledConservatively,
    BudgetAdjusted,
    Event,
    Settlement,
)
from earmark_schemas.vocabulary import MONEY, task_path

BASES: Final = "measured", "assumed", "corrections", "adjustments"
_SETTLEMENTS: Final = AttemptCostSettled, AttemptCostSettledConservatively, AttemptCostCorrected, BudgetAdjusted
KINDS: Final = *_SETTLEMENTS, *SHAPING
_MOST_LABELS: Final = 30
_nested_path: Final = lru_cache(maxsize=4096)(nested_path)


class Charge(NamedTuple):
    """A settlement, or one budget's share of it."""

    event: Settlement
    path: list[str]
    labels: dict[str, str]
    booked_at: datetime
    zone: ZoneInfo


Column = Callable[[Charge], str | None]


def _field(name: str) -> Column:
    return lambda charge: getattr(charge.event, name, None)


def _calendar(form: str) -> Column:
    return lambda charge: charge.booked_at.astimezone(charge.zone).strftime(form)


CALENDAR: Final = {
    "hour": _calendar("%Y-%m-%d %H:00"),
    "day": _calendar("%Y-%m-%d"),
    "week": _calendar("%G-W%V"),
    "month": _calendar("%Y-%m"),
}
BUILT_IN: Final[dict[str, Column]] = {
    "root": _field("root_id"),
    "budget": lambda charge: task_path(charge.path[-1]),
    "path": lambda charge: _nested_path(tuple(charge.path)),
    "executor": _field("executor_id"),
    "action": _field("action_id"),
    "reason": _field("reason"),
    "outcome": _field("execution"),
    **CALENDAR,
}


class Row(NamedTuple):
    names: tuple[str | None, ...]
    unit: str  # A currency, or a resource other than MONEY.
    amounts: list[int]  # One for each of BASES.


class Spend:
    def __init__(self, by: list[str], resource: str, within: str | None, booked: Window, known: Window) -> None:
        """`booked` selects by the period that an amount belongs to, and `known` by when it was recorded."""
        if not by or len(set(by)) < len(by):
            raise EarmarkError("Give --by each column once, with commas between them, like --by team,model.")
        self.unseen: set[str] = set()  # The labels asked for that no spend has had so far.
        self.labels: set[str] = set()  # Some that it has had.
        self._columns = [self._column(name) for name in by]
        self._resource, self._booked, self._known = resource, booked, known
        self._tree = Tree(within)
        self._sums: dict[tuple[tuple[str | None, ...], str], list[int]] = {}

    def rows(self, events: Iterable[Event]) -> list[Row]:
        """In order of unit and then of names, with those that lack a name last."""
        for event in events:
            if isinstance(event, _SETTLEMENTS):
                self._add(event)
            else:
                self._tree.follow(event)
        self._tree.check_met()
        rows = (Row(names, unit, amounts) for (names, unit), amounts in self._sums.items())
        return sorted(rows, key=lambda row: (row.unit, [(name is None, name) for name in row.names]))

    def _column(self, name: str) -> Column:
        if level := re.fullmatch(r"level(\d\d?)", name):
            depth = int(level[1]) + 1
            return lambda charge: _nested_path(tuple(charge.path[:depth]))
        if name in BUILT_IN:
            return BUILT_IN[name]
        self.unseen.add(label := name.removeprefix("label:"))
        return lambda charge: charge.labels.get(label)

    def _add(self, event: Settlement) -> None:
        tree, zone = self._tree, self._tree.roots.zone(event)
        booked_at = event.booked_at if isinstance(event, AttemptCostCorrected | BudgetAdjusted) else event.at
        if not (self._booked.holds(booked_at, zone) and self._known.holds(event.at, zone)):
            return
        unit, basis = event.currency if self._resource == MONEY else self._resource, _SETTLEMENTS.index(type(event))
        for node_id, amount in self._shares(event):
            if tree.covers(path := tree.path(event, node_id)):
                charge = Charge(event, path, tree.labels(event, event.labels, node_id), booked_at, zone)
                key = tuple([column(charge) for column in self._columns]), unit
                (self._sums.get(key) or self._sums.setdefault(key, [0] * len(BASES)))[basis] += amount
                if self.unseen:
                    self.unseen.difference_update(charge.labels)
                    self.labels.update(charge.labels if len(self.labels) < _MOST_LABELS else ())

    def _shares(self, event: Settlement) -> Iterator[tuple[str, int]]:
        for entry in event.entries:
            if entry.status == "ACTUAL" and (amount := entry.amounts.get(self._resource)):
                yield entry.node_id, amount
