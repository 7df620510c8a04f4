"""A root's budgets and balances, rebuilt from the entries alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Final
from zoneinfo import ZoneInfo

from earmark_schemas.events import AttemptCommitted, Entry, Event
from earmark_schemas.money import format_money
from earmark_schemas.views import Policy, Settings
from earmark_schemas.vocabulary import MAX_AMOUNT, MONEY, PERIODS, Amounts, Period, to_millis

_QUARTER_HOUR_MS: Final = 900_000  # Every zone's periods begin on one.

# Names for the hour, day, week and month that hold some moment.
Periods = tuple[object, ...]


class Wrong(Exception):
    """Says how the event in hand breaks a rule."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Wrong(problem)


def capped(figure: int) -> int:
    """As a message shows it, in 64 bits."""
    return max(-MAX_AMOUNT, min(figure, MAX_AMOUNT))


def periods_at(zone: str, moment: datetime) -> Periods:
    return _periods(zone, to_millis(moment) // _QUARTER_HOUR_MS)


@lru_cache(maxsize=256)
def _periods(zone: str, quarter: int) -> Periods:
    local = datetime.fromtimestamp(quarter * _QUARTER_HOUR_MS // 1000, ZoneInfo(zone))
    day = local.date()
    return (day, local.hour, local.utcoffset()), day, day.isocalendar()[:2], (day.year, day.month)


@dataclass(slots=True)
class Totals:
    """One resource over a subtree."""

    actual: int = 0
    reserved: int = 0
    committed: int = 0
    protected: int = 0
    reclaimed: int = 0
    contingent: int = 0
    # For each of PERIODS, the part of the actual that belongs to earlier ones.
    earlier: list[int] = field(default_factory=lambda: [0, 0, 0, 0])

    @property
    def used(self) -> int:
        return self.actual + self.reserved + self.committed + self.protected

    def before(self, period: Period | None) -> int:
        return 0 if period is None else self.earlier[PERIODS.index(period)]


class Budget:
    __slots__ = "children", "closed", "id", "own", "parent", "path", "periods", "settings", "sizes_known", "totals"

    def __init__(self, node_id: str, parent: "Budget | None", settings: Settings) -> None:
        self.id = node_id
        self.parent = parent
        self.path: list[str] = [*parent.path, node_id] if parent else [node_id]
        self.settings = settings
        self.sizes_known = True  # Whether its reserves are still as large as its settings say.
        self.closed = False
        self.children = 0  # Open ones.
        self.periods: Periods = (None,) * len(PERIODS)
        self.totals: defaultdict[str, Totals] = defaultdict(Totals)
        self.own: dict[tuple[str, str], int] = {}  # What it holds itself, by status and resource.

    def chain(self) -> Iterator["Budget"]:
        budget: Budget | None = self
        while budget is not None:
            yield budget
            budget = budget.parent

    def limits(self, resource: str) -> dict[Period | None, int]:
        """By period. The lifetime limit's is None."""
        settings = self.settings
        found: dict[Period | None, int] = {None: settings.limits[resource]} if resource in settings.limits else {}
        for period, amounts in settings.period_limits.items():
            if resource in amounts:
                found[period] = amounts[resource]
        return found

    def turn(self, periods: Periods) -> None:
        if periods != self.periods:
            begun = [span for span, name in enumerate(periods) if name != self.periods[span]]
            self.periods = periods
            for totals in self.totals.values():
                for span in begun:
                    totals.earlier[span] = totals.actual


@dataclass(slots=True)
class Attempt:
    """One that is running or unsettled."""

    grant: AttemptCommitted
    held: dict[tuple[str, str], int]  # By budget and resource, CONCURRENCY aside.
    running: bool = True
    settled: bool = False
    settles_at: datetime | None = None


class Books:
    """One root. Only what is still in the reducer's state, or less, is kept."""

    def __init__(self, root_id: str, settings: Settings) -> None:
        self.root_id = root_id
        self.currency, self.zone, self.policy = settings.currency, settings.zone, settings.policy or Policy()
        self.events = 0
        self.at = datetime.min.replace(tzinfo=UTC)
        self.periods: Periods = ()
        self.budgets: dict[str, Budget] = {}
        self.attempts: dict[str, Attempt] = {}
        self.reservations: dict[str, tuple[str, Amounts]] = {}  # Each open one's budget and size.
        self.suspended: set[str] = set()
        self.overrun: tuple[str, Amounts] | None = None  # An attempt and its excess, which an event must now declare.

    def budget(self, node_id: str) -> Budget:
        budget = self.budgets.get(node_id)
        if budget is None:
            raise Wrong(f"it names the budget {node_id!r}, which does not exist")
        return budget

    def show(self, resource: str, amount: int) -> str:
        return format_money(amount, self.currency) if resource == MONEY else f"{amount:,} {resource}"

    def move_clock(self, at: datetime) -> None:
        if at != self.at:
            require(at > self.at, "its time is before that of the root's previous event")
            self.at, self.periods = at, periods_at(self.zone, at)

    def post(self, event: Event, booked_at: datetime | None) -> list[tuple[Budget, str]]:
        """Apply an event's entries, and return each budget and resource whose `used` they raised."""
        past = []
        if booked_at is not None:
            past = [span for span, name in enumerate(periods_at(self.zone, booked_at)) if name != self.periods[span]]
        changes: defaultdict[tuple[str, str, str], int] = defaultdict(int)
        for entry in event.entries:
            for node_id, category, sign in _movements(entry):
                for resource, amount in entry.amounts.items():
                    changes[node_id, category, resource] += sign * amount
        rises: defaultdict[tuple[Budget, str], int] = defaultdict(int)
        for (node_id, category, resource), change in changes.items():
            budget = self.budget(node_id)
            if category not in ("actual", "reclaimed"):
                self._hold(budget, category, resource, change)
            for above in budget.chain():
                if above.periods is not self.periods:
                    above.turn(self.periods)
                totals = above.totals[resource]
                setattr(totals, category, getattr(totals, category) + change)
                if category != "reclaimed":
                    rises[above, resource] += change
                for span in past if category == "actual" else ():
                    totals.earlier[span] += change
        return [place for place, rise in rises.items() if rise > 0]

    def check_within(self, budget: Budget, resource: str, period: Period | None, limit: int) -> None:
        """The no-overcommitment invariant, for one limit."""
        budget.turn(self.periods)
        totals = budget.totals[resource]
        if (used := totals.used - totals.before(period)) > limit:
            raise Wrong(
                f"it overcommits {budget.id!r}, which now uses {self.show(resource, used)} "
                f"against a limit of {self.show(resource, limit)}{f' per {period.lower()}' if period else ''}"
            )

    def _hold(self, budget: Budget, category: str, resource: str, change: int) -> None:
        held = budget.own.pop((category, resource), 0) + change
        if held < 0:
            raise Wrong(f"it takes {self.show(resource, -held)} more than {budget.id!r} has {category}")
        if held:
            budget.own[category, resource] = held


def _movements(entry: Entry) -> list[tuple[str, str, int]]:
    """Each category that an entry adds to or takes from, and at which budget."""
    status, was, lender = entry.status, entry.was, entry.lender
    moves = [(entry.node_id, status.lower(), 1)]
    if was is not None:
        moves.append((entry.node_id, was.lower(), -1))
    if lender is not None:
        moves.append((lender.node_id, lender.status.lower(), 1 if status == "RECLAIMED" else -1))
    return moves
