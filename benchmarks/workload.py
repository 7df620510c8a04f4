"""One workload, in Earmark's messages and in the baselines': a tree four deep, and attempts sized by real traffic."""

import csv
import gzip
import itertools
import random
from collections import deque
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.peers import rules
from earmark_schemas.codec import Codec
from earmark_schemas.commands import CommitAttempt, Cost, CreateBudget, FinishAttempt, Quantity
from earmark_schemas.topics import ATTEMPTS, BUDGETS

TRACE = Path(__file__).parent.parent / "tests" / "data" / "AzureLLMInferenceTrace_conv.csv.gz"
PLENTY = dict.fromkeys(rules.RESOURCES, 10**16)
EXECUTOR = "triage/claude"
random_source = random.Random(1)


class Sent(NamedTuple):
    topic: str
    root: str
    id: str
    value: bytes
    money: int = 0  # What it settles.


def new_id():
    return f"{random_source.getrandbits(128):032x}"


def sizes():
    with gzip.open(TRACE, "rt") as text:
        return [(int(line["ContextTokens"]), int(line["GeneratedTokens"])) for line in csv.DictReader(text)]


def amounts(read, written):
    return dict(zip(rules.RESOURCES, (read * 3000 + written * 15000, read + written, 1), strict=True))


@dataclass
class Workload:
    roots: int = 1
    in_flight: int = 2000
    periods: bool = False  # And delegations, on every level.
    json: bool = False
    refused: bool = False

    def __post_init__(self):
        self.codec = Codec()
        tops = ["acme"] if self.roots == 1 else [f"root-{n}" for n in range(self.roots)]
        self.levels = [tops]
        for name, count in zip(("team", "task", "agent"), (10, 100, 2) if self.roots == 1 else (1, 1, 1), strict=True):
            self.levels.append([f"{parent}/{name}-{n}" for parent in self.levels[-1] for n in range(count)])

    def tree(self):
        for depth, level in enumerate(self.levels):
            for node in level:
                yield self.create(node, depth)

    def pairs(self):
        for read, written in itertools.cycle(sizes()):
            node, attempt, token = random_source.choice(self.levels[-1]), new_id(), new_id()
            yield (
                self.commit(node, attempt, sha256(token.encode()).hexdigest(), amounts(read, 1024)),
                self.finish(node, attempt, token, amounts(read, written)),
            )

    def backlog(self, attempts):
        running = deque()
        for commit, finish in itertools.islice(self.pairs(), attempts * (1 + self.refused)):
            yield commit
            if not self.refused:
                running.append(finish)
            if len(running) > self.in_flight:
                yield running.popleft()
        yield from running

    def create(self, node, depth):
        terms = {"limits": PLENTY | {"MONEY": 1} if self.refused and not depth else PLENTY}
        if self.periods:
            terms["period_limits"] = {"HOUR": {"MONEY": 10**16}, "MONTH": {"MONEY": 10**16}}
            terms["reserve"] = {"MONEY": 10 ** (15, 14, 11, 10)[depth]}
        command = CreateBudget(**self.named(node), node_id=node, parent_id=node.rpartition("/")[0] or None, **terms)
        return self.sent(ATTEMPTS if depth else BUDGETS, command)

    def commit(self, node, attempt, token_hash, most):
        names = {"attempt_id": attempt, "action_id": new_id(), "node_id": node, "executor_id": EXECUTOR}
        return self.sent(ATTEMPTS, CommitAttempt(**self.named(node), **names, token_hash=token_hash, amounts=most))

    def finish(self, node, attempt, token, actual):
        cost = Cost(actual=[Quantity(amount, units) for units, amount in actual.items()])
        fields = {"attempt_id": attempt, "attempt_token": token, "outcome": "SUCCEEDED", "cost": cost}
        return self.sent(ATTEMPTS, FinishAttempt(**self.named(node), **fields), actual["MONEY"])

    def named(self, node):
        return {"id": new_id(), "root_id": node.partition("/")[0]}

    def sent(self, topic, command, money=0):
        value = msgspec.json.encode(command) if self.json else self.codec.encode(command)
        return Sent(topic, command.root_id, command.id, value, money)

    def read_decision(self, value):
        if self.json:
            decision = msgspec.json.decode(value)
            return decision["id"], decision["code"]
        decision = self.codec.decode(value)
        return decision.id, decision.code

    def read_money(self, value):
        return self.codec.decode(value).actual["MONEY"]


class CutDown(Workload):
    """The same, for the baselines."""

    def create(self, node, depth):
        return self.record("CREATE", PLENTY, node_id=node, parent_id=node.rpartition("/")[0])

    def commit(self, node, attempt, token_hash, most):
        names = {"node_id": node, "attempt_id": attempt, "action_id": new_id(), "executor_id": EXECUTOR}
        return self.record("COMMIT", most, token=token_hash, **names)

    def finish(self, node, attempt, token, actual):
        return self.record("FINISH", actual, attempt_id=attempt, token=token)._replace(money=actual["MONEY"])

    def record(self, verb, amounts, **fields):
        blank = dict.fromkeys(("node_id", "parent_id", "attempt_id", "action_id", "executor_id", "token"), "")
        record = {**blank, "type": verb, "id": new_id(), "root_id": "acme", "amounts": amounts, **fields}
        return Sent("commands", "acme", record["id"], rules.encode(rules.COMMAND, record))

    def read_decision(self, value):
        decision = rules.decode(rules.DECISION, value)
        return decision["id"], decision["code"]

    def read_money(self, value):
        return rules.decode(rules.EVENT, value)["amounts"]["MONEY"]
