"""The commands. Each makes its checks in the order of the refusal codes, and then acts."""

from collections import Counter
from hashlib import sha256
from itertools import count

from tests.model.books import DELEGATION, LIFE, PURPOSES, Budget, Refusal, largest, split
from tests.model.forms import (
    CONSUMED,
    UNCONSUMED,
    check_commit,
    check_form,
    observed,
    require,
    stated_amounts,
    stated_limits,
    topics,
)
from tests.model.times import HOUR, millis, stamp
from tests.model.tree import Attempt, Reservation, Tree, too_little

KEYED_BY_ID = {"update_budget", "reallocate", "correct_cost", "adjust", "reinstate_executor", "close_budget", "release"}


class Model:
    """Takes the commands of `earmark replay`, and returns their events, the decision last."""

    def __init__(self):
        self.roots = {}
        self.now = 0

    def apply(self, command):
        self.now = max(self.now, millis(command["at"]))
        for root in self.roots.values():
            root.advance(self.now)
        root = self.roots.get(command["root_id"]) or Root(command.get("zone", "UTC"), self.now)
        decision = {"type": "DECISION", "id": command["id"], "code": "OK", "duplicate": False} | root.decide(command)
        attempt = root.attempts.get(command.get("attempt_id"))
        if attempt and command["type"] != "commit_attempt" and decision["code"] != "INVALID":
            decision |= states(attempt)
        if root.budgets:
            self.roots[command["root_id"]] = root
        events = []
        for root in self.roots.values():
            root.advance(self.now)
            events += [event | {"at": stamp(event["at"])} for event in root.events]
            root.events = ()
        return [*events, decision]


def content(command):
    return {name: value for name, value in command.items() if name not in ("id", "at", "topic")}


def run_id(path, run):
    return path if run == 1 else f"{path}//{run}"


def identity(observation):
    return observed(observation), observation.get("provider_usage_id"), observation.get("payload_hash")


def token_hash(command):
    return sha256(command["attempt_token"].encode()).hexdigest()


def states(attempt):
    return {"execution": attempt.execution, "accounting": attempt.accounting}


def priced(command, max_tokens):
    amounts = Counter(command.get("amounts", {}))
    if call := command.get("model_call"):
        millionths = call["max_input_tokens"] * call["input_price"] + max_tokens * call["output_price"]
        amounts["MONEY"] += -(-millionths // 10**6) + call.get("fixed_charge", 0)
        amounts["MODEL_TOKENS"] += call["max_input_tokens"] + max_tokens
        amounts["MODEL_CALLS"] += 1
    return dict(amounts)


class Root(Tree):
    def __init__(self, zone, now):
        super().__init__(zone, now)
        self.done = {}  # An operator's request id -> content
        self.refused = {}  # attempt id -> (until, content, decision)
        self.given_up = {}  # (attempt id, token hash) -> until
        self.runs = {}  # A task's path -> the number of its latest run

    def decide(self, command):
        try:
            check_form(command)
        except Refusal as refusal:
            return refusal.decision
        kind = command["type"]
        self.topic = command.get("topic", topics(command)[0])
        self.allowed = self.topic in topics(command)
        first = self.first_answer(command)
        allowed = self.allowed and (self.topic == "budgets" or kind != "create_budget" or "parent_id" in command)
        if first and first[0] == content(command) and (allowed or "code" in first[1]):
            return first[1] | {"duplicate": True}
        try:
            with self.trial():
                if kind == "commit_attempt":
                    check_commit(command)
                require(self.budgets or (kind == "create_budget" and "parent_id" not in command), "UNKNOWN_BUDGET")
                known = CONSUMED | UNCONSUMED | self.resources | set(command.get("resources", ()))
                require(all(resource in known for _, resource, _ in stated_amounts(command)), "UNKNOWN_RESOURCE")
                require(not first or first[0] == content(command), "ID_CONFLICT")
                decision = getattr(self, kind)(command) or {}
        except Refusal as refusal:
            if kind == "commit_attempt" and self.budgets and not first:
                self.refused[command["attempt_id"]] = (self.now + HOUR, content(command), refusal.decision)
            return refusal.decision
        if kind in KEYED_BY_ID and self.topic == "budgets":
            self.done[command["id"]] = content(command)
        return decision

    def first_answer(self, command):
        """The content that came first under this command's key, and its answer."""
        kind = command["type"]
        if kind in ("create_budget", "reserve"):
            name = command.get("reservation_id", command["node_id"])
            made = self.budgets.get(name) or self.reservations.get(name)
            return made and (made.content, {})
        if kind == "commit_attempt":
            if attempt := self.attempts.get(command["attempt_id"]):
                return attempt.content, attempt.grant | states(attempt)
            until, *first = self.refused.get(command["attempt_id"], (0,))
            return first if self.now < until else None
        keyed = kind in KEYED_BY_ID and self.topic == "budgets" and command["id"] in self.done
        return (self.done[command["id"]], {}) if keyed else None

    def budget(self, name):
        require(name in self.budgets, "UNKNOWN_BUDGET")
        return self.budgets[name]

    def attempt(self, name):
        require(name in self.attempts, "UNKNOWN_ATTEMPT")
        return self.attempts[name]

    def own_attempt(self, command):
        attempt = self.attempt(command["attempt_id"])
        require(token_hash(command) == attempt.content["token_hash"], "INVALID_TOKEN")
        self.authorise(command)
        return attempt

    def authorise(self, command, *budgets, condition=True):
        require(self.allowed and condition, "NOT_AUTHORISED")
        for budget in budgets:
            above = [command["root_id"], *(ancestor.id for ancestor in budget.path[1:])]
            require(command["authority"] in above, "NOT_AUTHORISED")

    def configure(self, budget, command):
        self.set_limits(budget, stated_limits(command))
        caps = budget.child_limits | command.get("child_limits", {})
        budget.child_limits = {resource: cap for resource, cap in caps.items() if cap is not None}
        budget.alert_at = command.get("alert_at", budget.alert_at)
        if "deadline" in command:
            budget.deadline = millis(command["deadline"])
        if "ttl_ms" in command:
            budget.deadline = self.now + command["ttl_ms"]
        self.policy = self.policy | command.get("policy", {})
        self.resources |= set(command.get("resources", ()))

    def size_changes(self, budget, command):
        """(pool, resource, growth) for each size that the command states, the delegation first."""
        sizes = {DELEGATION: command.get("reserve", {})} | command.get("protected", {})
        return [
            (name, resource, size - (budget.pools[name, resource].size if (name, resource) in budget.pools else 0))
            for name in (DELEGATION, *PURPOSES)
            for resource, size in sizes.get(name, {}).items()
        ]

    def create_budget(self, command):
        parent = self.budget(command["parent_id"]) if "parent_id" in command else None
        managed = self.topic == "budgets"
        self.authorise(command, condition=managed or parent)
        budget = Budget(command["node_id"], parent, managed, self.now, content(command))
        self.configure(budget, command)
        self.admit(budget)
        for resource, cap in () if managed else parent.child_limits.items():
            budget.limits[resource, LIFE] = min(cap, budget.limits.get((resource, LIFE), cap))
        self.budgets = self.budgets | {budget.id: budget}

        def change():
            if parent:
                self.draw(count := self.new_hold("committed", parent, "DESCENDANTS"), 1)
                self.spend(count, 1, self.now)
            for growth in self.size_changes(budget, command):
                self.grow_pool(budget, *growth)

        earlier = self.charges
        self.fit(change)
        self.touch(budget)
        self.alert(earlier)

    def open_task(self, command):
        """Only of one name under `parent_id`."""
        parent = self.budget(command["parent_id"])
        self.authorise(command)
        path = f"{parent.id}/{command['path']}"
        run = self.runs.get(path, 1)
        latest = self.budgets.get(run_id(path, run))
        if not latest:
            latest, run = self.budgets.get(path), 1
        if latest and latest.content.get("opened_by") == command["id"]:
            return {"node_id": latest.id, "created": True, "duplicate": True}
        if latest and not latest.closed:
            return {"node_id": latest.id, "created": False}
        run = next(n for n in count(run) if run_id(path, n) not in self.budgets)
        self.create_budget(command | {"node_id": run_id(path, run), "opened_by": command["id"]})
        self.runs[path] = run
        return {"node_id": run_id(path, run), "created": True}

    def update_budget(self, command):
        budget = self.budget(command["node_id"])
        self.authorise(command, budget)
        require(self.barrier(budget) in (None, "BUDGET_FROZEN"), self.barrier(budget))
        self.configure(budget, command)
        budget.frozen &= command.get("frozen", True)
        changes = self.size_changes(budget, command)
        growths = [change for change in changes if change[2] > 0]
        require(not (growths and any(above.frozen for above in budget.path)), "BUDGET_FROZEN")
        for name, resource, growth in reversed(changes):
            if growth < 0:
                self.shrink(budget, name, resource, -growth)

        def change():
            for growth in growths:
                self.grow_pool(budget, *growth)

        self.check_limits(budget, stated_limits(command))
        self.fit(change)
        budget.frozen |= command.get("frozen", False)
        self.touch(budget)

    def shrink(self, budget, name, resource, amount):
        hold = budget.pools.get((name, resource))
        if not hold or hold.unused < amount:
            raise too_little([(budget, resource)])
        self.reclaim(hold, amount)

    def check_limits(self, budget, keys):
        if short := [(budget, *k) for k in keys if k in budget.limits and self.used(budget, *k) > budget.limits[k]]:
            raise too_little(short)

    def reallocate(self, command):
        giver, taker = self.budget(command["from"]), self.budget(command["to"])
        amounts = {(resource, command.get("period", LIFE)): n for resource, n in command["amounts"].items()}
        require(giver.parent is taker.parent and amounts.keys() <= giver.limits.keys() & taker.limits.keys())
        self.authorise(command, giver, taker)
        require(self.barrier(giver, taker) in (None, "BUDGET_FROZEN"), self.barrier(giver, taker))
        self.set_limits(giver, {key: giver.limits[key] - amount for key, amount in amounts.items()})
        self.set_limits(taker, {key: taker.limits[key] + amount for key, amount in amounts.items()})

        def move():
            for key in amounts:
                if (excess := self.used(giver, *key) - giver.limits[key]) > 0 or giver.limits[key] < 0:
                    given = giver.pools.get((DELEGATION, key[0]))
                    if not given or given.unused < excess or giver.limits[key] < 0:
                        raise too_little([(giver, *key)])
                    self.admit(taker)
                    self.grow_pool(taker, DELEGATION, key[0], 0)
                    taken, kept = taker.pools[DELEGATION, key[0]], given.size - excess
                    taken.draws += given.between(kept, given.size)
                    given.draws = given.between(0, kept)
                    given.unused, taken.unused = given.unused - excess, taken.unused + excess

        self.fit(move, preempts=False)
        self.check_limits(taker, amounts)
        self.touch(giver, taker)

    def correct_cost(self, command):
        attempt = self.attempt(command["attempt_id"])
        self.authorise(command, attempt.budget, condition=self.policy["corrections"] != "NONE")
        require(attempt.accounting == "FINALLY_SETTLED", "ATTEMPT_NOT_SETTLED")
        self.correct(attempt, observed(command))

    def adjust(self, command):
        time = millis(command["booked_at"]) if "booked_at" in command else self.now
        require(time <= self.now)
        budget, earlier = self.budget(command["node_id"]), self.charges
        for resource, amount in command["amounts"].items():
            self.charge(budget, resource, amount, time)
            for above in budget.path if amount < 0 else ():
                periods = [LIFE, *(period for what, period in above.limits if what == resource)]
                require(all(self.actual(above, resource, p) >= 0 for p in periods if self.is_current(p, time)))
        self.authorise(command, budget, condition=self.policy["corrections"] != "NONE")
        self.touch(budget)
        self.emit("BUDGET_ADJUSTED", actual=command["amounts"])
        self.alert(earlier)

    def reinstate_executor(self, command):
        self.authorise(command)
        self.ineligible -= {command["executor_id"]}

    def close_budget(self, command):
        budget = self.budget(command["node_id"])
        self.authorise(
            command, condition=self.topic == "budgets" or not (budget.managed or self.shelters_managed(budget))
        )
        self.close(budget, "REQUEST")

    def reserve(self, command):
        budget = self.budget(command["node_id"])
        self.authorise(command)
        self.admit(budget)
        expires_at = self.now + command.get("ttl_ms", self.policy["reservation_ttl_ms"])
        reservation = Reservation(command["reservation_id"], budget, content(command), expires_at)

        def change():
            for resource, amount in command["amounts"].items():
                reservation.holds[resource] = self.new_hold("reserved", budget, resource)
                self.draw(reservation.holds[resource], amount)

        self.fit(change, preempts=command.get("kind") != "SOFT")
        self.reservations[reservation.id] = reservation
        self.touch(budget)

    def release(self, command):
        name = command["reservation_id"]
        if budget := self.budgets.get(name):
            self.authorise(command, condition=self.topic == "budgets" or not budget.managed)
            if any(pool == DELEGATION for pool, _ in budget.pools):
                self.end_pools(budget, [DELEGATION])
                self.touch(budget)
        else:
            require(name in self.reservations, "UNKNOWN_RESERVATION")
            self.authorise(command)
            self.end_reservation(self.reservations[name])

    def commit_attempt(self, command):
        attempt, call = self.vet(command), command.get("model_call", {})
        max_tokens, named = call.get("max_tokens"), attempt.reservation

        def taking(tokens):
            return lambda: self.take(attempt, priced(command, tokens))

        if call.get("min_tokens", max_tokens) != max_tokens:
            most = largest(call["min_tokens"], max_tokens, lambda n: self.victims(taking(n), named) is not None)
            max_tokens = call["min_tokens"] if most is None else most
        earlier = self.charges
        self.fit(taking(max_tokens), spared=named)
        self.alert(earlier)
        attempt.grant = {"committed": priced(command, max_tokens), "token_hash": command["token_hash"]}
        if call:
            attempt.grant |= {"max_input_tokens": call["max_input_tokens"], "max_tokens": max_tokens}
        self.attempts[attempt.id] = attempt
        self.touch(attempt.budget, *attempt.payers.values())
        for waiting in [waiting for waiting in self.early if waiting[1]["attempt_id"] == attempt.id]:
            if token_hash(waiting[1]) == command["token_hash"]:
                self.early = tuple(other for other in self.early if other is not waiting)
                self.observe(attempt, waiting[1])
            else:
                self.stop_waiting(waiting)
        return attempt.grant | states(attempt)

    def vet(self, command):
        """The attempt that a commit asks for, unless something other than a limit refuses it."""
        budget = self.budget(command["node_id"])
        weights = command.get("shares", {budget.id: 1})
        require(all(budget in self.budgets[name].path for name in weights if name in self.budgets))
        payers = {name: self.budget(name) for name in weights}
        named = self.reservations.get(command.get("reservation_id"))
        require(named or "reservation_id" not in command, "UNKNOWN_RESERVATION")
        self.authorise(command)
        require(self.given_up.get((command["attempt_id"], command["token_hash"]), 0) <= self.now, "ATTEMPT_ENDED")
        self.admit(*payers.values())
        bounded = "model_call" not in command or {"max_input_tokens", "max_tokens"} <= command["model_call"].keys()
        require(bounded and command["executor_id"] not in self.ineligible, "EXECUTOR_INELIGIBLE")
        if named:
            of_class = named.content.get("action_class") in (None, command.get("action_class"))
            require(named.ended_at is None and named.budget in budget.path and of_class, "RESERVATION_UNAVAILABLE")
        times_out_at = self.now + command.get("timeout_ms", self.policy["attempt_timeout_ms"])
        return Attempt(command["attempt_id"], budget, content(command), named, weights, payers, times_out_at)

    def take(self, attempt, amounts):
        attempt.holds = {}
        attempt.committed = {
            (name, resource): part
            for resource, amount in amounts.items()
            for name, part in sorted(split(amount, attempt.weights).items())
        }
        for (name, resource), part in (attempt.committed | {(attempt.budget.id, "CONCURRENCY"): 1}).items():
            self.draw_for(attempt, self.hold_for(attempt, name, resource), part)
        if "retry_of" in attempt.content:
            self.draw_for(attempt, count := self.hold_for(attempt, attempt.budget.id, "RETRIES"), 1)
            self.spend(count, 1, self.now)

    def extend_attempt(self, command):
        attempt = self.own_attempt(command)
        require(attempt.execution == "RUNNING", "ATTEMPT_ENDED")
        if self.now + command["timeout_ms"] > attempt.times_out_at:
            attempt.times_out_at = self.now + command["timeout_ms"]
            self.touch(attempt.budget)

    def finish_attempt(self, command):
        if command["attempt_id"] not in self.attempts and self.allowed:
            self.given_up[command["attempt_id"], token_hash(command)] = self.now + HOUR
        attempt = self.own_attempt(command)
        self.end_execution(attempt, command["outcome"], cost_known="cost" in command)
        return self.observe(attempt, command["cost"]) if "cost" in command else {}

    def attempt_cost_observation(self, command):
        if command["attempt_id"] not in self.attempts:
            self.authorise(command)
            keys = [(o["attempt_id"], o["attempt_token"], identity(o)) for _, o in (*self.early, (0, command))]
            if not (duplicate := keys[-1] in keys[:-1]):
                self.early += ((self.now + self.policy["settlement_window_ms"], command),)
            return {"code": "OBSERVATION_EARLY", "duplicate": duplicate}
        attempt = self.own_attempt(command)
        return self.observe(attempt, command)

    def observe(self, attempt, observation):
        amounts = observed(observation)
        mends = attempt.conservative and not attempt.corrected and self.policy["corrections"] == "AUTOMATIC"
        for earlier, code in attempt.answered:
            if earlier == identity(observation) and not mends:
                return {"code": code, "duplicate": True}
        code = "OK"
        if attempt.accounting != "FINALLY_SETTLED":
            self.settle(attempt, amounts, "ATTEMPT_COST_SETTLED")
        elif mends:
            self.correct(attempt, amounts)
        else:
            code = "OBSERVATION_LATE" if attempt.conservative else "OBSERVATION_CONFLICTING"
            self.emit("OBSERVATION_RETAINED", attempt_id=attempt.id)
        attempt.answered.insert(0 if mends else len(attempt.answered), (identity(observation), code))
        del attempt.answered[1:-15]  # The one that counted is remembered, and the latest of the others.
        limited = {what for payer in attempt.payers.values() for above in payer.path for what, _ in above.limits}
        overrun = any(n > attempt.total(attempt.committed, what) for what, n in amounts.items() if what in limited)
        if overrun and code != "OBSERVATION_CONFLICTING":
            self.ineligible |= {attempt.content["executor_id"]}
            self.emit("ATTEMPT_COST_OVERRUN", attempt_id=attempt.id)
        return {"code": code}

    def query(self, command):
        budget = self.budget(command["node_id"])
        self.authorise(command)
        return {"balances": self.balances(budget)}

    def list_budgets(self, command):
        budget = self.budget(command["node_id"])
        self.authorise(command)
        return {"budgets": [{"node_id": child.id} for child in self.children(budget) if not child.closed]}

    def list_holds(self, command):
        budget = self.budget(command["node_id"])
        self.authorise(command)
        attempts = [a for _, a in sorted(self.attempts.items()) if not (a.ended_at and a.settled_at)]
        reservations = [held for _, held in sorted(self.reservations.items()) if held.ended_at is None]
        return {"holds": [{"hold_id": held.id} for held in (*attempts, *reservations) if held.budget is budget]}
