"""Random commands that collide a lot: few ids, small amounts, and just enough mistakes."""

from tests.model.books import PURPOSES
from tests.model.forms import OUTCOMES
from tests.model.times import DAY, HOUR, PERIODS, millis, next_period, stamp
from tests.stories import spell_out

MINUTE = 60_000
# Each start is shortly before something awkward: a change of the clocks, a new month or a new year.
CALENDARS = [
    ("UTC", "2027-12-31T22:40:00Z"),
    ("America/New_York", "2027-03-14T04:30:00Z"),
    ("America/New_York", "2027-11-07T04:30:00Z"),
    ("Europe/London", "2027-10-30T22:30:00Z"),
    ("Asia/Kathmandu", "2027-05-31T16:00:00Z"),
    ("America/Havana", "2027-11-07T03:30:00Z"),
    ("America/Santiago", "2027-09-05T02:30:00Z"),
    ("Australia/Lord_Howe", "2027-04-03T13:00:00Z"),
]
WEIGHTS = {
    "create_budget": 8,
    "update_budget": 8,
    "reallocate": 4,
    "correct_cost": 6,
    "adjust": 3,
    "reinstate_executor": 2,
    "close_budget": 1,
    "reserve": 10,
    "release": 3,
    "commit_attempt": 24,
    "extend_attempt": 2,
    "finish_attempt": 10,
    "observe": 12,
    "open_task": 3,
    "query": 1,
    "list_budgets": 1,
    "list_holds": 1,
    "repeat": 5,
}


class Traffic:
    """Looks at the model only to aim its commands at what exists."""

    def __init__(self, model, random):
        self.model, self.random = model, random
        self.zone, start = random.choice(CALENDARS)
        self.now = millis(start)
        self.sent = []
        self.names = 0
        # Each run has favourites of its own, which reaches states that an even mix hardly ever does.
        self.mix = [kind for kind, weight in WEIGHTS.items() for _ in range(weight * self.pick(1, 1, 4))]
        self.mix += self.pick([], ["reserve"] * 60, ["release", "close_budget", "create_budget"] * 10)
        self.often = self.pick(40, 60, 90)
        self.haste = self.pick(2, 6, 15)  # The percentage of commands before which time passes.

    @property
    def root(self):
        return self.model.roots["R"]

    def chance(self, percent):
        return self.random.randrange(100) >= 100 - percent

    def some(self, **fields):
        """Each field, given as (percent, value), with that chance."""
        return {name: value for name, (percent, value) in fields.items() if self.chance(percent)}

    def pick(self, *choices):
        return self.random.choice(choices)

    def known(self, names, preferred=()):
        if not names or self.chance(3):
            return f"attempt{self.names + self.pick(1, 2)}"  # Unknown for now.
        return self.pick(*(preferred if preferred and self.chance(85) else names))

    def fresh(self, prefix, names):
        self.names += 1
        if self.chance(5):  # It may have been refused, or have left the state.
            return f"{prefix}{self.random.randint(1, self.names)}"
        return self.pick(*names) if names and self.chance(3) else f"{prefix}{self.names}"

    def node(self):
        budgets = self.root.budgets
        return self.known(list(budgets), [name for name in budgets if not self.root.barrier(budgets[name])])

    def attempt(self, preferred):
        attempts = self.root.attempts
        return self.known(list(attempts), [name for name in attempts if preferred(attempts[name])])

    def amounts(self, low, high, *others):
        amounts = {"MONEY": self.random.randint(low, high)} if self.chance(90) else {}
        if self.chance(30):
            amounts[self.pick("GPU", *others)] = self.random.randint(low, high) // 4
        return amounts | ({"UNHEARD_OF": 1} if self.chance(1) else {})

    def capacity(self, low, high):
        return self.amounts(low, high, "RISK", "CONCURRENCY", "RETRIES", "DESCENDANTS", "MODEL_TOKENS")

    def duration(self):
        return self.pick(MINUTE, 5 * MINUTE, 20 * MINUTE, HOUR, 3 * HOUR, 2 * DAY)

    def settings(self, size, often):
        return self.some(
            limits=(often, self.capacity(size // 3, size)),
            period_limits=(often * 2 // 3, {self.pick("HOUR", *PERIODS): self.capacity(size // 3, size)}),
            reserve=(often, self.capacity(0, size // 3)),
            protected=(often // 2, {self.pick(*PURPOSES): self.capacity(0, size // 6) for _ in range(2)}),
            child_limits=(10, self.capacity(10, size)),
            alert_at=(often // 2, self.pick([50], [10, 80], [25, 100])),
        )

    def authority(self):
        return self.node() if self.chance(15) else "R"

    def stamped(self, command):
        self.sent.append({"id": f"request-{len(self.sent)}"} | command | {"at": stamp(self.now)})
        return self.sent[-1]

    def open_root(self):
        policy = {"corrections": self.pick("AUTOMATIC", "MANUAL", "AUTOMATIC", "NONE")} | self.some(
            settlement_window_ms=(50, 5 * MINUTE),
            idle_ms=(40, 2 * HOUR),
            retention_ms=(30, DAY),
            correction_window_ms=(30, 8 * DAY),
        )
        fields = {"node_id": "R", "zone": self.zone, "resources": ["GPU"], "policy": policy}
        return self.stamped(spell_out("create_budget", fields | self.settings(150, 70)))

    def wait(self):
        """Move the clock on, often to the very millisecond of a timer or a new period."""
        timers = sorted(when for when, _ in self.root.timers())[:3] or [self.now]
        boundary = next_period(self.pick("HOUR", "HOUR", *PERIODS[: self.pick(2, 2, 4)]), self.zone, self.now)
        target = self.pick(self.now + MINUTE, self.pick(*timers), boundary, self.now + self.duration())
        self.now = max(self.now, target - self.chance(15))

    def any_command(self):
        kind, attempts = self.pick(*self.mix), self.root.attempts.values()
        if kind in ("observe", "finish_attempt") and all(a.settled_at for a in attempts) and self.chance(70):
            kind = "commit_attempt"
        return self.command(kind)

    def command(self, kind):
        if kind == "repeat":
            return self.stamped(self.pick(*self.sent[-30:]) | self.some(topic=(5, self.pick("attempts", "budgets"))))
        fields = getattr(self, kind)()
        if self.chance(4):
            fields |= self.pick(
                {"topic": "attempts"},
                {"topic": "budgets"},
                {"topic": "cost-observations"},
                {"root_id": "elsewhere"},
                {"root_id": "elsewhere", "policy": {}},
                {"attempt_token": "not-the-token-0123456789"},
                {"amounts": {"MONEY": 1.5}},
                {"amounts": {"RETRIES": 1}},
                {"id": self.pick(*self.sent)["id"]},
            )
        return self.stamped(spell_out(kind, fields))

    def create_budget(self):
        name = self.fresh("node", [*self.root.budgets, *self.root.reservations])
        parent = "R" if self.chance(25) else self.node()
        extras = self.some(topic=(40, "attempts"), ttl_ms=(12, self.duration()))
        return {"node_id": name, "parent_id": parent} | self.settings(60, self.often) | extras

    def open_task(self):
        fields = {"path": self.pick("red", "blue"), "parent_id": "R" if self.chance(50) else self.node()}
        return fields | self.settings(60, self.often) | self.some(ttl_ms=(30, self.duration()))

    def query(self):
        return {"node_id": self.node()}

    list_budgets = list_holds = query

    def update_budget(self):
        node = self.node()
        fields = self.settings(90, 30) | self.some(
            frozen=(20, self.chance(20)),
            limits=(5, {"MONEY": None}),
            period_limits=(5, {self.pick(*PERIODS): {"MONEY": None}}),
            deadline=(5 * (node != "R"), stamp(self.now + self.duration())),
            policy=(30 * (node == "R"), {"corrections": self.pick("AUTOMATIC", "MANUAL", "NONE")}),
        )
        return {"node_id": node, "authority": self.authority()} | fields

    def reallocate(self):
        budgets = self.root.budgets.values()
        moves = [
            {"from": giver.id, "to": taker.id, "amounts": {resource: self.random.randint(0, limit + 1)}}
            | ({"period": period} if period in PERIODS else {})
            for giver in budgets
            for taker in budgets
            for (resource, period), limit in giver.limits.items()
            if giver is not taker and giver.parent is taker.parent and (resource, period) in taker.limits
        ]
        blind = {"from": self.node(), "to": self.node(), "amounts": {"MONEY": 1}}
        return self.pick(blind, *moves * 4) | {"authority": self.authority()}

    def cost(self, name):
        attempt = self.root.attempts.get(name)
        committed = attempt.grant["committed"].get("MONEY", 0) if attempt else 5
        return self.amounts(0, committed + 20 * self.chance(20), "MODEL_TOKENS") or {"MONEY": committed}

    def correct_cost(self):
        name = self.attempt(lambda attempt: attempt.settled_at)
        return {"attempt_id": name, "actual": self.cost(name), "authority": self.authority()}

    def adjust(self):
        fields = {"node_id": self.node(), "amounts": self.amounts(-8, 12), "authority": self.authority(), "note": "why"}
        return fields | self.some(booked_at=(40, stamp(self.now - self.duration())))

    def reinstate_executor(self):
        return {"executor_id": self.pick("E", *sorted(self.root.ineligible) * 3)}

    def close_budget(self):
        node = self.node()
        return {"node_id": node} | self.some(topic=(100 if node == "R" else 50, "attempts"))

    def reserve(self):
        name = self.fresh("hold", [*self.root.budgets, *self.root.reservations])
        extras = self.some(kind=(65, "SOFT"), action_class=(15, "search"), ttl_ms=(60, self.duration()))
        return {"reservation_id": name, "node_id": self.node(), "amounts": self.capacity(0, 25)} | extras

    def release(self):
        name = self.node() if self.chance(35) else self.known(list(self.root.reservations))
        return {"reservation_id": name} | self.some(topic=(50, "attempts"))

    def commit_attempt(self):
        root, node = self.root, self.node()
        below = [name for name, budget in root.budgets.items() if node in [above.id for above in budget.path]]
        sharers = below if self.chance(95) else list(root.budgets)
        usable = [
            name
            for name, held in root.reservations.items()
            if held.ended_at is None and node in root.budgets and held.budget in root.budgets[node].path
        ]
        call = {"max_input_tokens": 2, "input_price": 700_000, "output_price": self.pick(0, 1_300_000, 3_000_000)}
        call |= self.some(max_tokens=(95, 30), min_tokens=(75, self.pick(1, 5)), fixed_charge=(30, 1))
        return {
            "attempt_id": self.fresh("attempt", [*root.attempts, *root.refused]),
            "node_id": node,
            "executor_id": self.pick(*"EFGHIJKL"),
            "amounts": self.amounts(0, self.pick(8, 15, 40), "RISK"),
        } | self.some(
            reason=(35, self.pick(*PURPOSES)),
            reservation_id=(55 if usable else 3, self.known(list(root.reservations), usable)),
            action_class=(40, "search"),
            retry_of=(15 * bool(root.attempts), self.attempt(bool)),
            shares=(30 * (len(below) > 1), {self.known(sharers): self.pick(0, 1, 1, 2, 5) for _ in range(3)}),
            contingent=(15, self.amounts(0, 50)),
            timeout_ms=(60, self.duration()),
            model_call=(15, call),
        )

    def extend_attempt(self):
        return {"attempt_id": self.attempt(lambda attempt: not attempt.ended_at), "timeout_ms": self.duration()}

    def finish_attempt(self):
        name = self.attempt(lambda attempt: not attempt.ended_at)
        return {"attempt_id": name, "outcome": self.pick(*OUTCOMES)} | self.some(cost=(70, self.cost(name)))

    def observe(self):
        name = self.attempt(lambda attempt: not attempt.answered)
        return {"attempt_id": name, "actual": self.cost(name)} | self.some(provider_usage_id=(30, self.pick("u", "v")))
