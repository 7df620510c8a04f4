"""Capacity: holds, charges, and balances that are added up afresh whenever they are asked for."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.model.times import period_of

LIFE = "LIFE"  # Stands for a period where a limit is for a budget's whole life.
PURPOSES = ("VALIDATION", "INTEGRATION", "CONTINGENCY")
DELEGATION = "DELEGATION"


class Refusal(Exception):
    def __init__(self, code, **fields):
        self.decision = {"code": code, **fields}


@dataclass(eq=False)
class Budget:
    id: str
    parent: "Budget | None"
    managed: bool
    changed_at: int
    content: dict
    limits: dict = field(default_factory=dict)  # (resource, period) -> limit
    child_limits: dict = field(default_factory=dict)
    pools: dict = field(default_factory=dict)  # (DELEGATION or a purpose, resource) -> live Hold
    alert_at: tuple = ()
    alerted: frozenset = frozenset()
    deadline: int | None = None
    frozen: bool = False
    closed: str | None = None  # Why: REQUEST, DEADLINE or IDLE.
    swept: bool = False  # Whether its holds and children have been ended too.
    renewed: dict = field(default_factory=dict)  # resource -> when it was last drawn again

    def __post_init__(self):
        self.path = [self, *(self.parent.path if self.parent else [])]
        self.periods_seen_to = self.changed_at


@dataclass(eq=False)
class Hold:
    """Capacity of one resource. `draws` has a source per unit of its size: a hold, or None for free capacity.

    The units are spent from the front and returned from the back.
    """

    counted_as: str
    budget: Budget
    resource: str
    draws: tuple = ()  # Runs of (source, units).
    unused: int = 0
    spent: int = 0
    ended: bool = False

    @property
    def size(self):
        return sum(units for _, units in self.draws)

    def between(self, start, stop):
        """The runs of units `start` to `stop`."""
        runs, position = [], 0
        for source, units in self.draws:
            if (overlap := min(stop, position + units) - max(start, position)) > 0:
                runs.append((source, overlap))
            position += units
        return tuple(runs)


class Books:
    """One root's capacity. Fields are replaced and never changed in place, so that `trial` can undo anything."""

    def __init__(self, zone, now):
        self.zone, self.now = zone, now
        self.budgets = {}
        self.holds = ()
        self.charges = ()  # (budget, resource, amount, time)
        self.reclaims = ()  # (budget, resource, amount)
        self.events = ()

    @contextmanager
    def trial(self):
        """Undo the block if it is refused, or when it calls the function it is given."""
        saved = [(thing, dict(vars(thing))) for thing in (self, *self.holds, *self.budgets.values())]

        def undo():
            for thing, fields in saved:
                vars(thing).update(fields)

        try:
            yield undo
        except Refusal:
            undo()
            raise

    def emit(self, kind, **fields):
        self.events += ({"type": kind, "at": self.now, **fields},)

    def is_current(self, period, time):
        return period == LIFE or period_of(period, self.zone, time) == period_of(period, self.zone, self.now)

    def actual(self, budget, resource, period=LIFE):
        return sum(
            amount
            for where, what, amount, time in self.charges
            if what == resource and budget in where.path and self.is_current(period, time)
        )

    def held(self, budget, resource):
        totals = Counter()
        for hold in self.holds:
            if hold.unused and hold.resource == resource and budget in hold.budget.path:
                totals[hold.counted_as] += hold.unused
        return totals

    def used(self, budget, resource, period):
        return self.actual(budget, resource, period) + self.held(budget, resource).total()

    def excesses(self):
        """`used - limit` for every limit there is."""
        return {
            (budget, *key): self.used(budget, *key) - limit
            for budget in self.budgets.values()
            for key, limit in budget.limits.items()
        }

    def shortfalls(self, change):
        """Make the change, and return by how much it went past each limit where it raised `used`."""
        before = self.excesses()
        change()
        return {key: excess for key, excess in self.excesses().items() if excess > max(0, before[key])}

    def would_fall_short(self, change):
        with self.trial() as undo:
            short = self.shortfalls(change)
            undo()
        return short

    def new_hold(self, counted_as, budget, resource):
        hold = Hold(counted_as, budget, resource)
        self.holds += (hold,)
        return hold

    def draw(self, hold, amount, reservation=None, reason=None):
        """Grow a hold, whether or not that fits."""
        sources = []
        for budget in hold.budget.path:
            if reservation and reservation.budget is budget:
                sources.append(reservation.holds.get(hold.resource))
            if reason in PURPOSES:
                sources.append(budget.pools.get((reason, hold.resource)))
            sources.append(budget.pools.get((DELEGATION, hold.resource)))
        hold.unused += amount
        for source in sources:
            if source and source is not hold and (taken := min(amount, source.unused)):
                source.unused -= taken
                hold.draws += ((source, taken),)
                amount -= taken
        if amount:
            hold.draws += ((None, amount),)

    def hand_back(self, hold, amount):
        """Return a hold's last units to where they came from."""
        kept = hold.size - amount
        returned, hold.draws = hold.between(kept, hold.size), hold.between(0, kept)
        for source, units in reversed(returned):
            if source and source.ended:
                self.hand_back(source, units)
            elif source:
                source.unused += units

    def reclaim(self, hold, amount):
        hold.unused -= amount
        self.reclaims += ((hold.budget, hold.resource, amount),)
        self.hand_back(hold, amount)

    def end(self, hold):
        self.reclaim(hold, hold.unused)
        hold.ended = True

    def mark_spent(self, hold, amount):
        """Move the line between a hold's spent units and the others, and do the same at those units' sources."""
        before, hold.spent = hold.spent, max(0, hold.spent + amount)
        for source, units in hold.between(*sorted((before, hold.spent))):
            if source:
                self.mark_spent(source, units if amount > 0 else -units)

    def spend(self, hold, amount, time):
        hold.unused -= amount
        self.mark_spent(hold, amount)
        self.charge(hold.budget, hold.resource, amount, time)

    def charge(self, budget, resource, amount, time):
        if amount:
            self.charges += ((budget, resource, amount, time),)

    def alert(self, earlier_charges):
        """Announce the thresholds that have been reached wherever a charge was made since then."""
        fresh = self.charges[len(earlier_charges) :]
        charged = {(above, what) for where, what, amount, _ in fresh if amount > 0 for above in where.path}
        for budget in self.budgets.values():
            for resource, period in budget.limits:
                when = period != LIFE and period_of(period, self.zone, self.now)
                for percent in budget.alert_at if (budget, resource) in charged else ():
                    key = (resource, period, when, percent)
                    if key not in budget.alerted and self.has_reached(budget, *key):
                        budget.alerted = {*budget.alerted, key}
                        self.emit("BUDGET_THRESHOLD_CROSSED", node_id=budget.id, resource=resource, percent=percent)

    def has_reached(self, budget, resource, period, _when, percent):
        limit = budget.limits.get((resource, period))
        return limit is not None and self.actual(budget, resource, period) * 100 >= limit * percent

    def set_limits(self, budget, changes):
        """A new limit has thresholds of its own, less those that the actual has passed already."""
        changed = {key for key, limit in changes.items() if limit != budget.limits.get(key)}
        budget.limits = {key: limit for key, limit in (budget.limits | changes).items() if limit is not None}
        budget.alerted = {key for key in budget.alerted if key[:2] not in changed or self.has_reached(budget, *key)}

    def room(self, budget, resource):
        """The most that a new hold here could take, or None if no limit applies."""
        rooms, delegated = [], 0
        for above in budget.path:
            if delegation := above.pools.get((DELEGATION, resource)):
                delegated += delegation.unused
            rooms += [
                delegated + max(0, limit - self.used(above, what, period))
                for (what, period), limit in above.limits.items()
                if what == resource
            ]
        return min(rooms, default=None)


def largest(low, high, fits):
    """The largest number from `low` to `high` that fits, or None. Whatever is below a number that fits must fit."""
    if not fits(low):
        return None
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(middle) else (low, middle - 1)
    return low


def split(amount, weights):
    """Split by largest remainder, ties to the smaller name."""
    total = sum(weights.values())
    parts = {name: amount * weight // total for name, weight in weights.items()}
    by_remainder = sorted(weights, key=lambda name: (-(amount * weights[name] % total), name))
    for name in by_remainder[: amount - sum(parts.values())]:
        parts[name] += 1
    return parts
