"""Sends the same traffic to the core and the model, and compares them after every command.

For a longer run than the suite's: `python -m tests.reducer.ledger.duel FIRST_SEED LAST_SEED`.
"""

import sys
from contextlib import closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import msgspec

from earmark_schemas.commands import Query
from earmark_schemas.vocabulary import ACCEPTED
from tests.model import Model
from tests.model.forms import UNCONSUMED
from tests.model.replica import HELD, Replica
from tests.model.times import DAY, millis
from tests.model.traffic import Traffic
from tests.reducer.ledger.rig import Rig
from tests.stories import WATCHED

MODELLED = WATCHED | {
    "ATTEMPT_COST_PROVISIONALLY_SETTLED",
    "BUDGET_ADJUSTED",
    "OBSERVATION_RETAINED",
    "RESERVATION_EXPIRED",
}
EVENT_FIELDS = ("attempt_id", "reservation_id", "resource", "percent")
AMOUNTS = ("actual", "reclaimed")


def figures(value):
    """Without what is zero or empty, which a balance may leave out. No limit and a limit of 0 stay apart."""
    if not isinstance(value, dict):
        return value
    kept = {name: figures(item) for name, item in value.items() if name != "ends_at"}
    return {name: item for name, item in kept.items() if item or (item == 0 and name in ("limit", "available"))}


def gist(events):
    """What the model says of events. Their order within one instant is not part of the rules."""
    return sorted(
        (
            millis(event["at"]),
            event["type"],
            [event.get(name, "") for name in EVENT_FIELDS],
            event["node_id"] if "percent" in event else [sorted(figures(event.get(n, {})).items()) for n in AMOUNTS],
        )
        for event in events
        if event["type"] in MODELLED
    )


def check_decision(got, wanted):
    if short := wanted.pop("short", None):
        assert (got.get("node_id"), got.get("resource")) in short, (got, short)
        del wanted["node_id"], wanted["resource"]
    for name, value in wanted.items():
        found = got.get(name)
        if isinstance(value, list) and found is not None:
            found = [{key: view[key] for key in ("node_id" if name == "budgets" else "hold_id",)} for view in found]
        assert figures(found) == figures(value), (name, got, wanted)


class Duel:
    def __init__(self, folder, seed):
        self.random = Random(seed)
        self.rig = Rig(folder, cache_rows=self.random.choice([0, 4, 50_000]))
        self.model, self.replica = Model(), Replica()
        self.traffic = Traffic(self.model, self.random)
        self.balances, self.checked_at = None, None
        self.send(self.traffic.open_root())
        while "R" not in self.model.roots:
            self.send(self.traffic.open_root())

    def close(self):
        self.rig.close()

    def send(self, line):
        *events, decision = self.rig.apply(line)
        *wanted_events, wanted = self.model.apply(line)
        check_decision(decision, wanted)
        assert gist(events) == gist(wanted_events), (gist(events), gist(wanted_events))
        if decision["code"] not in ACCEPTED and self.checked_at == line["at"]:
            assert [(event["type"], event["entries"]) for event in events] in ([], [("ATTEMPT_REFUSED", [])])
            assert self.query_all() == self.balances
        for event in events:
            self.replica.read(event)
        if "R" in self.model.roots:
            self.balances, self.checked_at = self.query_all(), line["at"]
            self.check_balances()
        if not self.rig.cache_rows:
            self.rig.commit()

    def query_all(self):
        ask = self.rig.engine.ledger.apply
        answers = (ask(Query(id="q", root_id="R", node_id=node), "attempts") for node in self.replica.limits)
        return {answer.node_id: msgspec.to_builtins(answer.balances) for answer in answers}

    def check_balances(self):
        root = self.model.roots["R"]
        assert self.balances.keys() == root.budgets.keys(), (self.balances.keys(), root.budgets.keys())
        for node, balances in self.balances.items():
            got, wanted = figures(balances), figures(root.balances(root.budgets[node]))
            assert got == wanted, (node, got, wanted)
            rebuilt = {name: self.replica.balance(node, name, self.model.now) for name in balances}
            assert figures(rebuilt) == figures({name: b | {"available": None} for name, b in balances.items()})
        actuals = {name: balance["actual"] for name, balance in self.balances["R"].items() if name not in UNCONSUMED}
        assert figures(actuals) == figures(dict(self.replica.settled))

    def wind_up(self):
        """Once all is closed and settled nothing is held, and in time only the root, receipts and suspensions stay."""
        self.send(self.traffic.stamped({"type": "close_budget", "root_id": "R", "node_id": "R"}))
        for days in 1, 200:
            self.traffic.now += days * DAY
            self.send(self.traffic.stamped({"type": "query", "root_id": "R", "node_id": "R"}))
            held = [
                b[field] for tree in self.balances.values() for b in tree.values() for field in (*HELD, "contingent")
            ]
            assert not any(held)
        self.rig.commit()
        left = [key for key in self.rig.everything() if not key.startswith((b"o", b"x", b"Lx"))]
        assert left == [b"b1:RR", b"checkpoint"], left

    def step(self):
        if self.traffic.chance(self.traffic.haste):
            self.traffic.wait()
        self.send(self.traffic.any_command())


def run(seed, steps=250):
    with TemporaryDirectory() as folder, closing(Duel(Path(folder) / "store", seed)) as duel:
        try:
            for _ in range(steps):
                duel.step()
                if duel.traffic.chance(8):
                    duel.random.choice([duel.rig.commit] * 9 + [duel.rig.restart] * 5 + [duel.rig.restore])()
            duel.wind_up()
        except Exception as error:
            error.add_note(f"seed {seed}, command {len(duel.traffic.sent)}: {duel.traffic.sent[-1]}")
            raise


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        run(number)
