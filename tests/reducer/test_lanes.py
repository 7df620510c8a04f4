"""The order of time across inputs. No real broker can be given a wrong clock here, so these inputs are in memory."""

import json
from collections import deque
from contextlib import closing
from threading import Semaphore
from types import SimpleNamespace

import pytest
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from earmark_reducer.engine import Engine
from earmark_reducer.lanes import Lanes
from earmark_reducer.owner import Owner
from earmark_reducer.plant import Settings
from earmark_reducer.stats import Stats
from earmark_reducer.store import Store
from earmark_schemas.codec import Codec
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import INPUTS
from earmark_schemas.vocabulary import to_millis
from tests.reducer.wire import ROOT, command, commit, create, observe, topic_of

START = 1_800_000_000_000
HOUR = 3_600_000


class Record:
    def __init__(self, topic, offset, stamp, key, value):
        self.topic, self.offset, self.key, self.value = lambda: topic, lambda: offset, lambda: key, lambda: value
        self.timestamp, self.error = lambda: (TIMESTAMP_LOG_APPEND_TIME, stamp), lambda: None

    def __len__(self):
        return len(self.value())


class Brokers:
    """One for each input, with its own clock. It also stands in for their clients."""

    def __init__(self, store):
        self.now = START
        self.ahead = dict.fromkeys(INPUTS, 0)
        self.slow = set()  # Inputs from which nothing can be fetched for now.
        self.unread = {name: deque() for name in INPUTS}
        self.ends = dict.fromkeys(INPUTS, 0)
        self.outputs = []
        engine = Engine(store)
        engine.checkpoint.partitions = 1
        plant = SimpleNamespace(
            cluster=Cluster("", ""), codec=Codec(), settings=Settings(store.folder), share_cache=self.ignore
        )
        plant.long_batches = Semaphore()
        replica = SimpleNamespace(write=lambda changes, reindex: store.write(changes, reindex, {}))
        lanes = Lanes(self, 0, dict(self.ends), self)
        keep = self.outputs.extend
        writer = SimpleNamespace(send=keep, commit=keep, is_open=False, is_sound=lambda: True)
        self.owner = Owner(plant, Stats(0).for_shards(1)[0], replica, engine, lanes, writer)

    def send(self, sent, topic=None):
        self.produce(topic or topic_of(sent), json.dumps(sent).encode(), ROOT.encode())

    def run(self):
        for _ in range(30):
            self.owner.step()
        return self

    def settled(self, topic):
        return [Codec().decode(value) for name, value, *_ in self.outputs if name == topic]

    def answered(self):
        return [json.loads(value)["id"] for name, value, *_ in self.outputs if name == "decisions"]

    def produce(self, topic, value, key=None, **_):
        self.unread[topic].append(Record(topic, self.ends[topic], self.now + self.ahead[topic], key, value))
        self.ends[topic] += 1

    def poll(self, _):
        ready = (unread for name, unread in self.unread.items() if unread and name not in self.slow)
        return next(ready, deque([None])).popleft()

    def consume(self, *_):
        return list(iter(lambda: self.poll(0), None))

    def consumer(self, _):
        return self

    def topic(self, name):
        return name

    def get_watermark_offsets(self, *_, **__):
        return 0, 0

    def ignore(self, *_):
        pass

    incremental_assign = incremental_unassign = ignore


@pytest.fixture
def brokers(tmp_path):
    """With a root, and an attempt that will be settled conservatively 20 seconds after the start."""
    with closing(Store(tmp_path)) as store:
        made = Brokers(store)
        made.send(create(attempt_timeout_ms=10_000, settlement_window_ms=10_000))
        made.send(commit("a"))
        yield made.run()


def query():
    return command("query", node_id=ROOT)


@pytest.mark.parametrize(("sent_at", "topic"), [(19_999, "settled"), (20_000, "settled-conservatively")])
def test_a_deadline_waits_for_an_input_that_has_not_been_read_so_far(brokers, sent_at, topic):
    brokers.now = START + 19_990
    brokers.send(query())
    brokers.run().slow.add("cost-observations")
    brokers.now = START + sent_at
    brokers.send(observe("a", 30))
    brokers.now = START + 20_001
    brokers.send(later := query())
    assert later["id"] not in brokers.run().answered()
    brokers.slow.clear()
    assert later["id"] in brokers.run().answered()
    assert len(brokers.settled(topic)) == 1


def test_a_record_runs_up_to_a_second_ahead_of_a_silent_input(brokers):
    brokers.slow.add("budgets")
    sent = []
    for brokers.now in START + 1000, START + 1001:
        sent.append(query())
        brokers.send(sent[-1])
    assert brokers.run().answered()[2:] == [sent[0]["id"]]


def test_records_go_by_time_and_then_by_topic(brokers):
    sent = [observe("a", 1), query(), query(), query()]
    brokers.now += 5
    brokers.send(sent[0])
    brokers.now += 5
    brokers.send(sent[2])
    brokers.send(sent[1], "budgets")
    brokers.now += 5
    brokers.send(sent[3], "budgets")
    assert brokers.run().answered()[2:] == [each["id"] for each in sent]


@pytest.mark.parametrize("wrong", INPUTS)
def test_one_brokers_fast_clock_expires_nothing(brokers, wrong):
    brokers.ahead[wrong] = HOUR
    for _ in range(3):
        brokers.now += 2000
        brokers.send(query(), "budgets")
        brokers.send(query(), "attempts")
        brokers.send(observe("nobody", 1))
        brokers.run()
    brokers.send(observe("a", 30))
    (settled,) = brokers.run().settled("settled")
    assert to_millis(settled.at) == brokers.now
    assert len(brokers.answered()) == 12


@pytest.mark.parametrize("wrong", INPUTS)
def test_one_brokers_slow_clock_holds_up_no_command(brokers, wrong):
    brokers.ahead[wrong] = -HOUR
    brokers.now += 5000
    for topic in "budgets", "attempts":
        brokers.send(query(), topic)
    assert len(brokers.run().answered()) == 4
