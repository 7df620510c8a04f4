"""The compose stack carries traffic through faults, and real Prometheus answers every panel."""

import math
import re
import shutil
import signal
import time
from dataclasses import dataclass
from urllib.parse import unquote

import pytest

import earmark
from compose import traffic
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import ATTEMPTS, OBSERVATIONS, partition_for
from tests.compose.stack import Stack, services
from tests.dashboards.tools import BOARDS, PANELS, REPOSITORY, RULES, expand, query_of, require
from tests.workers import eventually

pytestmark = pytest.mark.timeout(600)

SHARDS = 4
REDUCERS = ["reducer-1", "reducer-2"]
# The only root in euros. It spends before the faults, so that its figures must then stand still.
ODD = 'r&d "x"} or vector(1) \\ .* | $__range 100%41\né'
ZOOM = {"rate_interval": "10s", "interval": "1s", "range": "1h"}


@dataclass
class Story:
    stack: Stack
    began: float = 0  # Nothing was spent before this.
    faults_began: float = 0
    ended: float = 0
    spent: dict | None = None  # By currency, as the ledger has it.

    def now(self, query, **at):
        result = self.stack.prometheus("query", query=query, **at)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def value(self, query):
        return sum(value for _, value in self.now(query))

    def wait_for(self, query):
        eventually(lambda: self.now(query), 120)

    def history(self, query, since):
        result = self.stack.prometheus("query_range", query=query, start=since, end=self.ended, step=1)["result"]
        return [float(value) for series in result for _, value in series["values"]]

    def serving(self, name):
        return f'earmark_shard_serving{{instance="{self.stack.address(name, 9464)}"}}'

    def await_sharing(self):
        for name in REDUCERS:
            self.wait_for(f"sum({self.serving(name)}) == {SHARDS // 2}")


@pytest.fixture(scope="module")
def story(java, tmp_path_factory):
    require("docker-compose", "prometheus", "wget")
    folder = tmp_path_factory.mktemp("stack")
    with Stack(folder) as stack:
        for name in "prometheus", "kafka", "topics", *REDUCERS:
            stack.start(name)
        stack.await_health("prometheus")
        story = Story(stack)
        story.await_sharing()
        cluster = Cluster(stack.address("kafka", 9092))
        with earmark.connect(str(cluster), service="test", timeout_seconds=120) as budgets:
            play(story, cluster, budgets)
        yield story
    shutil.rmtree(folder / "kafka")


def play(story, cluster, budgets):
    stack = story.stack
    traffic.create_budgets(budgets)
    odd = budgets.create(ODD, currency="EUR", limit="1000", policy=earmark.Policy(corrections="MANUAL"))
    odd.create("idle").freeze()
    story.wait_for(f"count(earmark_suspended_executors) == {len(traffic.ROOTS) + 1}")
    story.began = time.time() + 1
    eventually(lambda: time.time() > story.began + 1)
    stack.start("traffic")

    with budgets.task(f"{ODD}/work") as task:
        with task.attempt("search", money=10) as attempt:
            attempt.report(money=30)
        odd.adjust(money=12, note="An invoice")
        cluster_faults(story, cluster, task)
    story.wait_for('earmark_corrections_total{cause="late_report"} > 0')
    story.wait_for('earmark_retained_observations_total{code="OBSERVATION_LATE"} > 0')
    story.wait_for('sum(earmark_spend{currency="EUR"}) == 42')

    story.faults_began = time.time()
    owns_odd = f'shard="{partition_for(ODD, SHARDS)}"'
    frozen, other = sorted(REDUCERS, key=lambda name: -story.value(f"{story.serving(name)[:-1]}, {owns_odd}}}"))
    stack.processes[frozen].send_signal(signal.SIGSTOP)
    story.wait_for(f"sum({story.serving(other)}) == {SHARDS}")
    stack.processes[frozen].send_signal(signal.SIGCONT)
    stack.stop(other)
    assert not stack.is_healthy(other)
    story.wait_for(f"sum({story.serving(frozen)}) == {SHARDS}")
    shutil.rmtree(stack.volume(other, "/var/lib/earmark"))
    stack.start(other)
    story.await_sharing()

    stack.stop("traffic")
    roots = [budgets.budget(root) for root in traffic.ROOTS]
    eventually(lambda: not any(root.balance().committed for root in roots), 120)
    story.spent = {"USD": float(sum(root.balance().actual for root in roots)), "EUR": float(odd.balance().actual)}
    story.wait_for(f"count(earmark_snapshot_timestamp_seconds > {time.time()}) == {SHARDS}")
    story.ended = math.ceil(time.time())
    eventually(lambda: time.time() > story.ended)


def cluster_faults(story, cluster, task):
    """A sender writes rubbish, and leaves a transaction open, which holds up a shard's commands and timers."""
    sender = cluster.producer({"transactional.id": "careless"})
    sender.init_transactions(60)
    sender.begin_transaction()
    sender.produce(cluster.topic(ATTEMPTS), b"rubbish", ODD)
    sender.commit_transaction(60)
    for seconds in 1, 2, 4, 8, 16, 32:  # However slow the machine, one of them falls due soon.
        task.reserve(money=1, ttl_seconds=seconds).__enter__()
    sender.begin_transaction()
    for shard in range(SHARDS):
        sender.produce(cluster.topic(OBSERVATIONS), b"", b"", shard)
    sender.flush(60)
    for gauge in "lag_records", "oldest_command_seconds", "timer_delay_seconds":
        story.wait_for(f"earmark_{gauge} > 0")
    sender.abort_transaction(60)


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_a_panel_has_data(story, title):
    for target in PANELS[title]["targets"]:
        values = story.history(expand(target["expr"], **ZOOM), story.began)
        assert any(value and math.isfinite(value) for value in values), target["legendFormat"]


def test_the_spend_panels_agree_with_the_ledger(story):
    since_the_start = ZOOM | {"range": f"{int(story.ended - story.began)}s"}
    [documented] = re.findall(r"```promql\n(.*?)```", (REPOSITORY / "docs/monitoring.md").read_text(), re.DOTALL)
    for query in (
        documented,
        query_of("Spend since the ledger began"),
        query_of("Spend in the time range", **ZOOM),
        query_of("Spend in the time range", **since_the_start),
    ):
        shown = story.now(f"sum by (currency) ({query})", time=story.ended)
        assert {labels["currency"]: value for labels, value in shown} == pytest.approx(story.spent)


def test_the_budget_panels_agree_with_the_ledger(story):
    left = story.now(query_of("Money left to spend", budget=list(traffic.ROOTS)), time=story.ended)
    assert len(left) == len(traffic.ROOTS)
    assert sum(100_000 - value for _, value in left) == pytest.approx(story.spent["USD"])


def test_no_budget_is_counted_twice_or_dropped_while_shards_move(story):
    seconds = int(story.ended - story.faults_began) + 1
    in_euros = f'{query_of("Spend since the ledger began")} and on (currency) earmark_spend{{currency="EUR"}} @ end()'
    assert story.history(in_euros, story.faults_began) == [42] * seconds
    assert story.history(query_of("Frozen budgets"), story.faults_began) == [1] * seconds
    exported = story.now("count by (budget) (earmark_budget_frozen)", time=story.ended)
    assert [count for _, count in exported] == [1] * (len(traffic.ROOTS) + len(traffic.TEAMS) + 2)


def test_any_budget_id_can_be_chosen_from_the_menu_and_selects_only_itself(story):
    menus = {menu["name"]: menu["query"] for board in BOARDS for menu in board["templating"]["list"][1:]}
    choices = {}
    for name, menu in menus.items():
        selector = re.fullmatch(rf"label_values\((.*), {name}\)", menu)[1]
        choices[name] = story.stack.prometheus(f"label/{name}/values", **{"match[]": expand(selector, **choices)})
    [label] = [choice for choice in choices["budget"] if unquote(choice) == ODD]
    [(labels, left)] = story.now(query_of("Money left to spend", **choices | {"budget": [label]}), time=story.ended)
    assert (labels["budget"], left) == (label, 1000 - 42)


def test_prometheus_evaluates_every_alert(story):
    def rules():
        found = [rule for group in story.stack.prometheus("rules")["groups"] for rule in group["rules"]]
        return all(rule["health"] != "unknown" for rule in found) and found

    assert {rule["name"]: rule["health"] for rule in eventually(rules)} == dict.fromkeys(RULES, "ok")


def test_every_service_but_grafana_was_run(story):
    assert services().keys() - story.stack.processes.keys() == {"grafana"}
