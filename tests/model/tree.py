"""One root's budgets, reservations and attempts, and what becomes of them as time passes."""

from dataclasses import dataclass, field
from functools import partial

from tests.model.books import DELEGATION, LIFE, PURPOSES, Books, Budget, Refusal, largest, split
from tests.model.forms import UNCONSUMED, require
from tests.model.times import DAY, HOUR, PERIODS, next_period

POLICY = {
    "attempt_timeout_ms": HOUR // 4,
    "settlement_window_ms": HOUR // 4,
    "reservation_ttl_ms": HOUR,
    "idle_ms": DAY,
    "corrections": "NONE",
    "retention_ms": 7 * DAY,
    "correction_window_ms": 90 * DAY,
}


@dataclass(eq=False)
class Reservation:
    id: str
    budget: Budget
    content: dict
    expires_at: int
    holds: dict = field(default_factory=dict)
    ended_at: int | None = None


@dataclass(eq=False)
class Attempt:
    id: str
    budget: Budget
    content: dict
    reservation: Reservation | None
    weights: dict  # The budgets that share the cost, by id -> weight.
    payers: dict  # The same, by id -> budget.
    times_out_at: int
    grant: dict = field(default_factory=dict)
    holds: dict = field(default_factory=dict)  # (payer's id, resource) -> Hold
    committed: dict = field(default_factory=dict)  # (payer's id, resource) -> amount
    charged: dict = field(default_factory=dict)  # (payer's id, resource) -> amount
    execution: str = "RUNNING"
    accounting: str = "OPEN"
    ended_at: int | None = None
    settle_by: int | None = None
    settled_at: int | None = None
    conservative: bool = False
    corrected: bool = False
    answered: list = field(default_factory=list)  # (an observation's identity, its code)

    def total(self, parts, resource):
        return sum(amount for (_, what), amount in parts.items() if what == resource)

    def split(self, resource, amount):
        committed = {name: self.committed.get((name, resource), 0) for name in self.weights}
        return sorted(split(amount, committed if any(committed.values()) else self.weights).items())


class Tree(Books):
    def __init__(self, zone, now):
        super().__init__(zone, now)
        self.policy = POLICY
        self.resources = frozenset()
        self.reservations = {}
        self.attempts = {}
        self.ineligible = frozenset()
        self.early = ()  # (until, observation)

    def touch(self, *budgets):
        for budget in budgets:
            for above in budget.path:
                above.changed_at = self.now

    def barrier(self, *budgets):
        """Why these budgets admit nothing new, if they do not."""
        path = [above for budget in budgets for above in budget.path]
        if any(above.deadline is not None and above.deadline <= self.now for above in path):
            return "DEADLINE_PASSED"
        if any(above.closed for above in path):
            return "BUDGET_CLOSED"
        return "BUDGET_FROZEN" if any(above.frozen for above in path) else None

    def admit(self, *budgets):
        code = self.barrier(*budgets)
        require(code is None, code)

    def victims(self, change, spared):
        """The soft reservations to pre-empt so that the change fits, or None if it cannot."""
        chosen = []
        with self.trial() as undo:
            short = self.would_fall_short(change)
            for soft in reversed(self.reservations.values()):
                if short and soft.content.get("kind") == "SOFT" and soft.ended_at is None and soft is not spared:
                    with self.trial() as spare:
                        for hold in soft.holds.values():
                            self.end(hold)
                        without = self.would_fall_short(change)
                        if without == short:
                            spare()
                        else:
                            short = without
                            chosen.append(soft)
            undo()
        return None if short else chosen

    def fit(self, change, *, preempts=True, spared=None):
        """Make the change, pre-empting what it needs to, or refuse it."""
        if short := self.would_fall_short(change):
            victims = self.victims(change, spared) if preempts else None
            if victims is None:
                raise too_little(short)
            for soft in victims:
                self.end_reservation(soft, "RESERVATION_PREEMPTED")
        change()

    def end_reservation(self, reservation, event=None):
        if reservation.ended_at is None:
            reservation.ended_at = self.now
            for hold in reservation.holds.values():
                self.end(hold)
            self.touch(reservation.budget)
            if event:
                self.emit(event, reservation_id=reservation.id)

    def grow_pool(self, budget, name, resource, amount):
        if (name, resource) not in budget.pools:
            hold = self.new_hold("reserved" if name == DELEGATION else "protected", budget, resource)
            budget.pools = budget.pools | {(name, resource): hold}
        self.draw(budget.pools[name, resource], amount)

    def end_pools(self, budget, names=(*PURPOSES, DELEGATION)):
        for name in names:
            for key in [key for key in budget.pools if key[0] == name]:
                self.end(budget.pools[key])
                budget.pools = {other: hold for other, hold in budget.pools.items() if other != key}

    def children(self, parent):
        return sorted((budget for budget in self.budgets.values() if budget.parent is parent), key=lambda b: b.id)

    def shelters_managed(self, top):
        return any(top in budget.path and budget.managed and not budget.closed for budget in self.budgets.values())

    def close(self, budget, cause):
        """From the top down: `sweep` follows at the same instant."""
        if not budget.closed:
            budget.closed, budget.changed_at = cause, self.now
            self.end_pools(budget)
            if cause != "IDLE":
                self.touch(budget)

    def sweep(self, budget):
        budget.swept, late = True, budget.closed == "DEADLINE"
        for _, attempt in sorted(self.attempts.items()):
            if attempt.budget is budget:
                self.end_execution(attempt, "TIMED_OUT" if late else "CANCELLED")
        for _, reservation in sorted(self.reservations.items()):
            if reservation.budget is budget:
                self.end_reservation(reservation, "RESERVATION_EXPIRED" if late else None)
        for child in self.children(budget):
            self.close(child, budget.closed)

    def end_execution(self, attempt, outcome, *, cost_known=False):
        if attempt.execution == "RUNNING":
            attempt.execution, attempt.ended_at = outcome, self.now
            self.end(attempt.holds[attempt.budget.id, "CONCURRENCY"])
            self.touch(attempt.budget)
            if attempt.accounting == "OPEN" and not cost_known:
                attempt.accounting = "PROVISIONALLY_SETTLED"
                attempt.settle_by = self.now + self.policy["settlement_window_ms"]
                self.emit("ATTEMPT_COST_PROVISIONALLY_SETTLED", attempt_id=attempt.id)

    def hold_for(self, attempt, name, resource):
        if (name, resource) not in attempt.holds:
            hold = self.new_hold("committed", attempt.payers.get(name, attempt.budget), resource)
            attempt.holds[name, resource] = hold
        return attempt.holds[name, resource]

    def draw_for(self, attempt, hold, amount):
        self.draw(hold, amount, attempt.reservation, attempt.content.get("reason"))

    def settle(self, attempt, observed, event):
        earlier = self.charges
        actual, reclaimed = {}, {}
        for resource in {resource for _, resource in attempt.committed} | observed.keys():
            committed = attempt.total(attempt.committed, resource)
            actual[resource] = 0 if resource in UNCONSUMED else observed.get(resource, committed)
            reclaimed[resource] = max(0, committed - actual[resource])
            for name, part in attempt.split(resource, actual[resource]):
                hold = self.hold_for(attempt, name, resource)
                self.draw_for(attempt, hold, max(0, part - hold.unused))
                self.spend(hold, part, self.now)
                self.end(hold)
                attempt.charged[name, resource] = part
        attempt.accounting, attempt.settled_at = "FINALLY_SETTLED", self.now
        attempt.conservative = event != "ATTEMPT_COST_SETTLED"
        self.touch(attempt.budget, *attempt.payers.values())
        self.emit(event, attempt_id=attempt.id, actual=actual, reclaimed=reclaimed)
        self.alert(earlier)

    def correct(self, attempt, true_cost):
        earlier, then = self.charges, attempt.settled_at
        differences = {what: amount - attempt.total(attempt.charged, what) for what, amount in true_cost.items()}
        for resource, amount in true_cost.items():
            for name, part in attempt.split(resource, amount):
                hold = self.hold_for(attempt, name, resource)
                difference = part - attempt.charged.get((name, resource), 0)
                attempt.charged[name, resource] = part
                periods = [period for above in hold.budget.path for what, period in above.limits if what == resource]
                renewed = any(above.renewed.get(resource, 0) > then for above in hold.budget.path)
                if renewed or not all(self.is_current(period, then) for period in periods):
                    hold.draws, hold.spent = ((None, part),), part
                    self.charge(hold.budget, resource, difference, then)
                elif difference > 0:
                    self.draw_for(attempt, hold, difference)
                    self.spend(hold, difference, then)
                else:
                    returned = min(-difference, hold.size)
                    self.mark_spent(hold, -returned)
                    self.hand_back(hold, returned)
                    self.charge(hold.budget, resource, difference, then)
        attempt.corrected = True
        self.touch(attempt.budget, *attempt.payers.values())
        self.emit("ATTEMPT_COST_CORRECTED", attempt_id=attempt.id, actual=differences)
        self.alert(earlier)

    def renewals(self, budget):
        """(the longest limited period, hold) for each of its pools that has something to draw again."""
        for name in (DELEGATION, *PURPOSES):
            for (pool, resource), hold in budget.pools.items():
                periods = [period for period in PERIODS if (resource, period) in budget.limits]
                if pool == name and hold.spent and periods:
                    yield periods[-1], hold

    def renew(self, budget):
        for hold in [hold for period, hold in self.renewals(budget) if not self.is_current(period, self.now - 1)]:
            amount = largest(0, hold.spent, lambda n, h=hold: not self.would_fall_short(partial(self.draw, h, n)))
            hold.draws, hold.spent = hold.between(amount, hold.size), hold.spent - amount
            self.draw(hold, amount)
            budget.renewed = budget.renewed | {hold.resource: self.now}
        budget.periods_seen_to = self.now

    def budget_timers(self, budget):
        idle_at, forget_at = (budget.changed_at + self.policy[name] for name in ("idle_ms", "retention_ms"))
        if budget.closed and not budget.swept:
            yield self.now, partial(self.sweep, budget)
        elif budget.closed:
            named = [held.budget for held in (*self.reservations.values(), *self.attempts.values())]
            named += [payer for attempt in self.attempts.values() for payer in attempt.payers.values()]
            if budget.parent and budget not in named and not self.children(budget):
                yield forget_at, partial(self.budgets.pop, budget.id)
        else:
            if budget.deadline is not None:
                yield budget.deadline, partial(self.close, budget, "DEADLINE")
            if not budget.managed and not self.shelters_managed(budget):
                yield forget_at, partial(self.close, budget, "IDLE")
            if not budget.managed and budget.pools:
                yield idle_at, partial(self.end_pools, budget)
            for period, _ in self.renewals(budget):
                yield next_period(period, self.zone, budget.periods_seen_to), partial(self.renew, budget)

    def timers(self):
        """(when, what to do) for everything that time will bring. Of those due together, the first goes first."""
        policy = self.policy
        for budget in sorted(self.budgets.values(), key=lambda budget: (len(budget.path), budget.id)):
            yield from self.budget_timers(budget)
        for _, held in sorted(self.reservations.items()):
            if held.ended_at is None:
                yield held.expires_at, partial(self.end_reservation, held, "RESERVATION_EXPIRED")
            elif not any(attempt.reservation is held for attempt in self.attempts.values()):
                yield held.ended_at + policy["retention_ms"], partial(self.reservations.pop, held.id)
        for _, attempt in sorted(self.attempts.items()):
            if attempt.execution == "RUNNING":
                yield attempt.times_out_at, partial(self.end_execution, attempt, "TIMED_OUT")
            elif attempt.accounting != "FINALLY_SETTLED":
                yield attempt.settle_by, partial(self.settle, attempt, {}, "ATTEMPT_COST_SETTLED_CONSERVATIVELY")
            else:
                kept = policy["correction_window_ms" if attempt.conservative else "retention_ms"]
                yield max(attempt.ended_at, attempt.settled_at) + kept, partial(self.attempts.pop, attempt.id)
        for waiting in self.early:
            yield waiting[0], partial(self.stop_waiting, waiting)

    def stop_waiting(self, waiting):
        self.early = tuple(other for other in self.early if other is not waiting)
        self.emit("OBSERVATION_RETAINED", attempt_id=waiting[1]["attempt_id"])

    def advance(self, time):
        while (timer := min(self.timers(), key=lambda t: max(t[0], self.now), default=None)) and timer[0] <= time:
            self.move_to(timer[0])
            timer[1]()
        self.move_to(time)

    def move_to(self, time):
        """A budget that has nothing to draw again lets the start of a period go by."""
        self.now = max(self.now, time)
        for budget in self.budgets.values():
            if all(self.is_current(period, budget.periods_seen_to) for period, _ in self.renewals(budget)):
                budget.periods_seen_to = self.now

    def balances(self, budget):
        running = [a for a in self.attempts.values() if a.execution == "RUNNING" and budget in a.budget.path]
        resources = {resource for above in budget.path for resource, _ in above.limits}
        resources |= {hold.resource for hold in self.holds if budget in hold.budget.path}
        resources |= {resource for where, resource, *_ in self.charges if budget in where.path}
        resources |= {resource for attempt in running for resource in attempt.content.get("contingent", {})}
        balances = {}
        for resource in resources:
            room = self.room(budget, resource)
            balances[resource] = {
                "limit": budget.limits.get((resource, LIFE)),
                "actual": self.actual(budget, resource),
                **self.held(budget, resource),
                "reclaimed": sum(n for where, what, n in self.reclaims if what == resource and budget in where.path),
                "contingent": sum(attempt.content.get("contingent", {}).get(resource, 0) for attempt in running),
                "available": 0 if room and self.barrier(budget) else room,
                "periods": {
                    period: {"limit": budget.limits[resource, period], "actual": self.actual(budget, resource, period)}
                    for period in PERIODS
                    if (resource, period) in budget.limits
                },
            }
        return balances


def too_little(short):
    """The refusal for these shortfalls. `short` lists every budget and resource that it would be right to name."""
    nearest = [
        (budget.id, resource)
        for budget, resource, *_ in short
        if not any(budget in other.path[1:] for other, *_ in short)
    ]
    return Refusal("LIMIT_EXCEEDED", node_id=nearest[0][0], resource=nearest[0][1], short=nearest)
