"""Workers die, freeze, join and leave."""

import signal
from contextlib import closing

import pytest

import earmark
from earmark._feed import read_topic
from earmark_reducer.topics import create_topics
from earmark_reducer.transactions import Transactions
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import CHANGELOG, SETTLED_CONSERVATIVELY
from tests.faults import stores
from tests.faults.load import patiently
from tests.faults.records import pages
from tests.faults.rigged import STEPS
from tests.faults.traffic import Traffic
from tests.workers import eventually, url


@pytest.fixture
def one_shard(broker, prefix):
    create_topics(cluster := Cluster(broker, prefix), 1)
    return cluster


def test_a_deadline_settles_once_although_its_owner_freezes_is_replaced_and_resumes(one_shard, puppet):
    """Kafka pull request 5105: a transaction with no input must be committed, and fenced, like any other."""
    old, new = puppet(one_shard).start(), puppet(one_shard)
    with earmark.connect(url(one_shard), prefix=one_shard.prefix, timeout_seconds=60) as client:
        root = client.create("acme", limit="$9", policy=earmark.Policy(settlement_window_seconds=0.5))
        with client.task("acme/work") as task:
            old.arm("settling", signal.SIGSTOP)
            with task.attempt("tool", money="$2") as attempt:
                pass
            old.await_freeze()
            new.start(wait=False)
            eventually(lambda: list(read_topic(one_shard, SETTLED_CONSERVATIVELY)))
            old.resume()
            eventually(lambda: "starts again from its changelog" in old.log.read_text())
        assert patiently(root.balance).actual == 2
    assert [record.message.attempt_id for record in read_topic(one_shard, SETTLED_CONSERVATIVELY)] == [attempt.id]


def test_after_a_kill_at_each_step_of_a_commit_the_store_equals_a_cold_restore(one_shard, puppet):
    """Kafka pull request 22548. The store is compared before any worker could write the aborted rows again."""
    worker = puppet(one_shard, is_static=True).start()
    with Traffic(one_shard) as traffic:
        for step in STEPS:
            traffic.flow()
            worker.die_at(step)
            with closing(Transactions(one_shard, 0)) as next_owner:
                next_owner.fence(lambda: None)
            cold = stores.cold_restore(record for page in pages(one_shard, CHANGELOG, 0) for record in page)
            assert stores.differences(stores.reopened(one_shard, 0, worker.state / "shard-0"), cold) == [], step
            worker.start()
        assert traffic.violations() == {}
    assert "rebuilds its store" not in worker.log.read_text()


def test_workers_join_and_leave_under_load_and_only_the_shards_that_move_pause(cluster, puppet):
    """confluent-kafka-python 1013: each request is applied once, although its partition is revoked in mid-batch."""
    first, second, third = (puppet(cluster) for _ in range(3))

    def spread_over(*workers):
        def shares():
            served = [worker.status()["serving"] for worker in workers]
            sizes = sorted(map(len, served))
            return sorted(sum(served, [])) == [0, 1, 2] and sizes[-1] - sizes[0] < 2 and served  # noqa: RUF017

        found = eventually(shares)
        traffic.flow()
        return found

    first.start()
    with Traffic(cluster) as traffic:
        second.start()
        spread_over(first, second)
        third.start()
        _, [kept_by_second], [kept_by_third] = spread_over(first, second, third)
        assert first.status()["takeovers"] == [1, 1, 1]
        first.stop()
        spread_over(second, third)
        assert second.status()["takeovers"][kept_by_second] == third.status()["takeovers"][kept_by_third] == 1
        assert sum(second.status()["takeovers"] + third.status()["takeovers"]) == 3
        assert traffic.violations() == {}
