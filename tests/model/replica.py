"""Limits and balances rebuilt from the ledger's events alone."""

from collections import Counter, defaultdict

from tests.model.books import LIFE
from tests.model.forms import stated_limits
from tests.model.times import PERIODS, millis, period_of

HELD = ("reserved", "committed", "protected")
# What books money that is spent already, and so may pass a limit.
SPENT = {"ATTEMPT_COST_SETTLED", "ATTEMPT_COST_CORRECTED", "BUDGET_ADJUSTED"}


class Replica:
    """Of one root. It checks the invariant at every event."""

    def __init__(self):
        self.paths, self.limits, self.exposed = {}, {}, {}
        self.totals = defaultdict(Counter)  # (budget, resource) -> {a balance's field, or a period: amount}
        self.settled = Counter()
        self.events = 0

    def read(self, event):
        self.events += 1
        assert event["id"] == f"{event['root_id']}:{self.events}"
        kind, node, now = event["type"], event["node_id"], millis(event["at"])
        self.paths[node] = event["ancestor_path"]
        if settings := event.get("settings"):
            self.zone, self.limits[node] = settings["zone"], stated_limits(settings)
        for resource, amount in event["amounts"].items() if kind == "BUDGET_REALLOCATED" else ():
            self.limits[node][resource, event["period"] or LIFE] -= amount
            self.limits[event["to"]][resource, event["period"] or LIFE] += amount
        before = self.excesses(now) if event["entries"] and kind not in SPENT else {}
        for entry in event["entries"]:
            for resource, amount in entry["amounts"].items():
                self.move(entry, resource, amount, millis(event.get("booked_at", event["at"])))
        for key, excess in self.excesses(now).items() if before else ():
            assert excess <= max(0, before[key]), f"{event} takes {key} past its limit"
        self.settled.update(event.get("actual", {}) if "currency" in event else {})
        if kind == "ATTEMPT_COMMITTED":
            self.exposed[event["attempt_id"]] = node, event["contingent"]
        elif event.get("execution", "RUNNING") != "RUNNING":
            self.exposed.pop(event["attempt_id"], None)
        if kind == "BUDGET_RETIRED":
            del self.limits[node]
            for key in [key for key in self.totals if key[0] == node]:
                del self.totals[key]

    def move(self, entry, resource, amount, booked_at):
        node, status, lender = entry["node_id"], entry["status"].lower(), entry["lender"]
        changes = [(node, status, amount)]
        if status == "actual":
            changes += [(node, (period, period_of(period, self.zone, booked_at)), amount) for period in PERIODS]
        if entry["was"]:
            changes.append((node, entry["was"].lower(), -amount))
        if lender:
            changes.append((lender["node_id"], lender["status"].lower(), amount if status == "reclaimed" else -amount))
        for where, field, change in changes:
            for above in self.paths[where]:
                self.totals[above, resource][field] += change

    def actual(self, node, resource, period, now):
        return self.totals[node, resource]["actual" if period == LIFE else (period, period_of(period, self.zone, now))]

    def excesses(self, now):
        return {
            (node, resource, period): self.actual(node, resource, period, now)
            + sum(self.totals[node, resource][field] for field in HELD)
            - limit
            for node, limits in self.limits.items()
            for (resource, period), limit in limits.items()
        }

    def balance(self, node, resource, now):
        """As a query shows it, less `available`."""
        limits, totals = self.limits[node], self.totals[node, resource]
        exposed = (amounts for where, amounts in self.exposed.values() if node in self.paths[where])
        return {field: totals[field] for field in (*HELD, "actual", "reclaimed")} | {
            "limit": limits.get((resource, LIFE)),
            "contingent": sum(amounts.get(resource, 0) for amounts in exposed),
            "periods": {
                period: {"limit": limits[resource, period], "actual": self.actual(node, resource, period, now)}
                for period in PERIODS
                if (resource, period) in limits
            },
        }
