"""An executor with no SDK: JSON on a plain Kafka producer."""

import json
import secrets
from hashlib import sha256

from earmark._feed import read_topic
from earmark_schemas.topics import partition_for
from tests.workers import eventually

ROOT = "acme"
HOME = partition_for(ROOT, 3)


def command(kind, **fields):
    return {"type": kind, "id": secrets.token_hex(8), "root_id": ROOT, **fields}


def create(money=10**15, **policy):
    return command("create_budget", node_id=ROOT, limits={"MONEY": money}, policy=policy)


def commit(attempt, money=100, **fields):
    token_hash = sha256(f"secret-{attempt}".encode()).hexdigest()
    names = {"attempt_id": attempt, "action_id": attempt, "node_id": ROOT, "executor_id": "e", "token_hash": token_hash}
    return command("commit_attempt", amounts={"MONEY": money}, **names | fields)


def observe(attempt, money):
    actual = {"amount": money, "units": "MONEY"}
    return command("attempt_cost_observation", attempt_id=attempt, attempt_token=f"secret-{attempt}", actual=actual)


def finish(attempt, money):
    cost = {"actual": {"amount": money, "units": "MONEY"}}
    token = f"secret-{attempt}"
    return command("finish_attempt", attempt_id=attempt, attempt_token=token, outcome="SUCCEEDED", cost=cost)


def topic_of(sent):
    return {"create_budget": "budgets", "attempt_cost_observation": "cost-observations"}.get(sent["type"], "attempts")


class Wire:
    def __init__(self, cluster):
        self.cluster = cluster
        self.producer = cluster.producer()

    def raw(self, topic, value, key=ROOT, partition=HOME):
        self.producer.produce(self.cluster.topic(topic), value, key, partition)

    def send(self, *commands, topic=None):
        for sent in commands:
            self.raw(topic or topic_of(sent), json.dumps(sent))
        assert self.producer.flush(30) == 0

    def answer(self, sent):
        wanted = sent["id"].encode()
        found = eventually(lambda: list(read_topic(self.cluster, "decisions", keep=lambda value: wanted in value)))
        return json.loads(found[0].value)

    def ask(self, sent, topic=None):
        self.send(sent, topic=topic)
        return self.answer(sent)

    def records(self, topic, at_least=0):
        def enough():
            found = list(read_topic(self.cluster, topic))
            return len(found) >= at_least and [found]

        return eventually(enough)[0]

    def messages(self, topic, at_least=0):
        return [record.message for record in self.records(topic, at_least)]

    def money(self):
        return self.ask(command("query", node_id=ROOT))["balances"]["MONEY"]
