import socket
import struct
import threading
from hashlib import sha256
from urllib.error import HTTPError
from urllib.parse import unquote
from urllib.request import ProxyHandler, build_opener

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest

from earmark_cli.broker import HOST, free_port
from earmark_reducer.engine import Engine
from earmark_reducer.metrics import Metrics, as_label
from earmark_reducer.monitor import monitor
from earmark_reducer.stats import Stats, Tally
from earmark_reducer.store import Store
from earmark_schemas import commands
from earmark_schemas.codec import Codec
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import ATTEMPTS
from tests.dashboards.tools import promtool
from tests.workers import eventually

DOLLAR, HOUR = 10**9, 3_600_000
NOON = 500_004 * HOUR


class Host:
    """One shard, committed after each command as its owner would."""

    def __init__(self, store, most_budgets=100):
        self.store, self.engine, self.stats = store, Engine(store), Stats(most_budgets)
        [self.shard] = self.stats.for_shards(1)
        self.shard.take_over(self.engine.checkpoint, 0.1)
        self.wait(max(NOON, self.engine.checkpoint.clock))

    def send(self, kind, topic=None, root_id="acme", **fields):
        command = kind(id=str(self.engine.number("decisions")), root_id=root_id, **fields)
        decision = self.engine.ledger.apply(command, topic or kind.topics[0])
        self.commit()
        return decision.code

    def create(self, name, parent=None, **fields):
        assert self.send(commands.CreateBudget, node_id=name, parent_id=parent, **fields) == "OK"

    def attempt(self, name, dollars, node="acme"):
        names = {"attempt_id": name, "action_id": name, "executor_id": name, "node_id": node}
        token_hash = sha256(b"token").hexdigest()
        return self.send(commands.CommitAttempt, token_hash=token_hash, amounts={"MONEY": dollars * DOLLAR}, **names)

    def report(self, name, dollars):
        actual = commands.Quantity(dollars * DOLLAR, "MONEY")
        self.send(commands.AttemptCostObservation, attempt_id=name, attempt_token="token", actual=actual)

    def wait(self, until):
        while not self.engine.ledger.advance(until):
            pass
        self.commit()

    def commit(self):
        engine, tally = self.engine, Tally()
        tally.count(engine.ledger.events)
        list(engine.publish(Codec()))
        tally.book(engine.checkpoint)
        self.store.write(*engine.drain(), {})
        self.shard.committed(tally, engine.checkpoint, 0.01, engine.ledger.clock)

    def read(self, name, by, **where):
        self.shard.take_snapshot(self.engine, 0)
        return {
            sample.labels[by]: sample.value
            for family in Metrics(self.stats).collect()
            for sample in family.samples
            if sample.name == f"earmark_{name}" and where.items() <= sample.labels.items()
        }


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    yield store
    store.close()


def test_spend_adds_up_to_the_actual_and_passes_to_the_next_owner(store):
    host = Host(store)
    host.create("acme", policy=commands.PolicyChange(corrections="AUTOMATIC"))
    assert host.read("spend", "basis") == {"measured": 0, "conservative": 0, "corrected": 0, "adjusted": 0}
    for name in "prompt", "silent", "late":
        host.attempt(name, 10)
    host.report("prompt", 3)
    host.wait(NOON + HOUR)
    host.report("late", 4)
    host.send(commands.Adjust, node_id="acme", amounts={"MONEY": -DOLLAR}, authority="acme", note="A credit")
    assert host.read("corrections_total", "cause") == {"late_report": 1, "operator": 0}
    for owner in host, Host(store):
        assert owner.read("spend", "basis") == {"measured": 3, "conservative": 20, "corrected": -6, "adjusted": -1}
        assert owner.read("reclaimed", "currency") == {"USD": 7}
        assert owner.read("budget_balance", "status")["actual"] == 16


def test_a_worker_says_nothing_of_a_shard_that_it_gave_up(store):
    host = Host(store)
    host.create("acme", limits={"MONEY": DOLLAR})
    assert host.read("budget_limit", "budget") == {"acme": 1}
    host.shard.give_up()
    samples = [sample for family in Metrics(host.stats).collect() for sample in family.samples]
    shown = {sample.name: sample.value for sample in samples if "shard" in sample.labels}
    assert shown == {"earmark_shard_serving": 0, "earmark_restore_remaining_records": 0}


def test_a_new_period_resets_what_is_spent_but_not_what_is_held(store):
    host = Host(store)
    host.create("acme", limits={"MONEY": 99 * DOLLAR}, period_limits={"HOUR": {"MONEY": 20 * DOLLAR}})
    host.create("acme/team", "acme", reserve={"MONEY": 5 * DOLLAR})
    host.attempt("call", 10)
    host.report("call", 3)
    assert host.read("budget_spent", "period") == {"hour": 3, "lifetime": 3}
    host.wait(NOON + HOUR)
    assert host.read("budget_spent", "period") == {"hour": 0, "lifetime": 3}
    assert host.read("budget_used", "period") == {"hour": 5, "lifetime": 8}
    assert host.read("budget_reset_timestamp_seconds", "period")["hour"] == (NOON + 2 * HOUR) / 1000


def test_refusals_count_at_the_nearest_exported_budget(store):
    host = Host(store)
    host.create("acme", limits={"MONEY": DOLLAR})
    host.create("team", "acme")
    host.create("task", "team", topic=ATTEMPTS)
    for name, node in enumerate(["task", "team", "nowhere"]):
        assert host.attempt(str(name), 2, node) != "OK"
    for _ in range(2):
        assert host.read("budget_refusals_total", "budget") == {"acme": 1, "team": 2}


def test_the_cap_keeps_the_top_of_the_tree_whatever_the_ids(store):
    host = Host(store, most_budgets=3)
    host.create("acme")
    host.create("b", "acme")
    host.create("z", "acme")
    assert host.read("budgets_capped", "shard") == {"0": 0}
    for number in range(50):
        host.create(f"a{number}", "b")
    assert list(host.read("budget_frozen", "budget")) == ["acme", "b", "z"]
    assert host.read("budgets_capped", "shard") == {"0": 1}
    host.send(commands.CloseBudget, node_id="z")
    assert list(host.read("budget_frozen", "budget")) == ["acme", "b", "a0"]


def test_with_no_budgets_exported_spend_still_is(store):
    host = Host(store, most_budgets=0)
    host.create("acme")
    host.attempt("call", 2)
    host.report("call", 1)
    assert (host.read("budget_frozen", "budget"), host.read("spend", "basis")["measured"]) == ({}, 1)


def test_promtool_finds_no_fault_with_the_metrics_of_oddly_named_budgets(store):
    host, name = Host(store), 'a"b\\c\n{d}'
    host.create(name, root_id=name, resources=[name], limits={name: 1})
    assert host.read("budget_limit", "resource") == {"a%22b%5Cc%0A{d}": 1}
    promtool("check", "metrics", input=generate_latest(Metrics(host.stats)).decode())


@settings(derandomize=True, deadline=None)
@given(st.text('"\\$_{%2aF\n\x85\u202eé/ '))
def test_no_two_ids_share_a_label_and_none_can_end_a_string(text):
    label = as_label(text)
    assert unquote(label) == text
    assert not any(part in label for part in ('"', "\\", "\n", "$_", "${"))


def test_an_ordinary_id_is_its_own_label():
    assert as_label("acme/R&D (100%)/it's $5 · 研究") == "acme/R&D (100%)/it's $5 · 研究"


def test_a_worker_is_ready_only_while_it_serves_all_that_it_was_given():
    stats, port = Stats(0), free_port()

    def status(path):
        try:
            with build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}{path}") as reply:
                return reply.status
        except HTTPError as error:
            return error.code

    with monitor(stats, HOST, port):
        assert [status(path) for path in ("/metrics", "/healthz", "/readyz", "/")] == [200, 200, 503, 404]
        [shard, _] = stats.for_shards(2)
        stats.has_joined = shard.is_assigned = True
        assert status("/readyz") == 503
        shard.is_serving = True
        assert status("/readyz") == 200
        with pytest.raises(EarmarkError, match="--metrics-port"), monitor(stats, HOST, port):
            pass


def test_a_scraper_that_hangs_up_leaves_no_traceback_in_the_log(capsys):
    port = free_port()
    with monitor(Stats(0), HOST, port):
        before = set(threading.enumerate())
        with socket.create_connection((HOST, port)) as scraper:
            scraper.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # Close with a reset.
            handlers = eventually(lambda: [t for t in set(threading.enumerate()) - before if t.is_alive()])
        for handler in handlers:
            handler.join(60)
    assert capsys.readouterr().err == ""
