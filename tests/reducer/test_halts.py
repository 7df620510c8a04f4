"""Each halt names its cause, and the way out that it gives works. Those that need a backup are tested with that."""

import re
import sys

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import NewPartitions

from earmark_reducer import checkpoint
from earmark_reducer.topics import Admin, create_topics
from earmark_schemas.topics import ALL
from tests.reducer.wire import HOME, Wire, commit, create
from tests.workers import Worker, eventually


def make_again(cluster, name):
    admin = Admin(cluster)
    admin.client.delete_topics([cluster.topic(name)])[cluster.topic(name)].result()
    eventually(lambda: name not in admin.describe())
    create_topics(cluster)


def restart(worker, *options):
    worker.options = list(options)
    return worker.start(wait=False)


def test_inputs_deleted_before_they_were_read(cluster, wire, worker):
    wire.ask(create())
    worker.stop()
    wire.send(commit("lost"))
    admin = cluster.admin()
    (deleted,) = admin.delete_records([TopicPartition(cluster.topic("attempts"), HOME, OFFSET_END)]).values()
    deleted.result()
    wire.send(commit("kept", 7))
    said = restart(worker).halted()
    assert f"Partition {HOME} of {cluster.topic('attempts')} must resume at offset" in said
    restart(worker, *re.search(r"--accept-gap \w+", said)[0].split())
    assert wire.money()["committed"] == 7
    worker.stop()
    restart(worker)
    assert wire.money()["committed"] == 7


def test_an_input_made_again_and_filled_past_the_old_offset(cluster, wire, worker):
    wire.ask(create())
    wire.ask(commit("old", 1000))
    make_again(cluster, "attempts")
    wire = Wire(cluster)
    wire.send(*(commit(f"new{n}", 1) for n in range(50)))
    assert cluster.topic("attempts") in worker.halted()
    assert "--accept-gap attempts" in restart(worker).halted()
    restart(worker, "--accept-gap", "attempts")
    assert wire.money()["committed"] == 1050


@pytest.mark.parametrize("grown", [["attempts"], ALL], ids=["one", "all"])
def test_a_changed_partition_count(cluster, wire, worker, grown):
    wire.ask(create())
    admin = cluster.admin()
    for added in admin.create_partitions([NewPartitions(cluster.topic(name), 4) for name in grown]).values():
        added.result()
    assert "partition" in worker.halted()
    assert "earmark export" in restart(worker).halted()


def test_a_lost_changelog_leaves_the_local_store_alone(cluster, wire, worker):
    wire.ask(create())
    worker.stop()
    files = set((worker.state / f"shard-{HOME}").iterdir())
    make_again(cluster, "changelog")
    assert "the state is lost" in restart(worker).halted()
    assert set((worker.state / f"shard-{HOME}").iterdir()) == files


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        (checkpoint.KEY, checkpoint.Checkpoint(format=checkpoint.FORMAT + 1).encode(), "Upgrade Earmark"),
        ("a4:acmex", b"junk", "cannot read"),
    ],
    ids=["newer format", "foreign record"],
)
def test_a_state_that_cannot_be_read(cluster, wire, tmp_path, key, value, said):
    wire.raw("changelog", value, key)
    wire.send()
    assert said in restart(Worker(cluster, tmp_path)).halted()


FAULTY = """
from earmark_cli.main import main
from earmark_reducer.ledger import Ledger

def apply(ledger, command, topic, apply=Ledger.apply):
    decision = apply(ledger, command, topic)
    if getattr(command, "attempt_id", "") == "poison":
        {fault}
    return decision

Ledger.apply = apply
main()
"""


def test_a_rule_that_fails_commits_nothing_and_its_record_can_be_skipped(cluster, wire, tmp_path):
    with Worker(cluster, tmp_path, command=[sys.executable, "-c", FAULTY.format(fault="assert False")]) as worker:
        wire.ask(create())
        wire.send(commit("before", 1), commit("poison", 10), commit("after", 100))
        restart(worker, *re.search(r"--skip [\w:]+", worker.halted())[0].split())
        assert wire.money()["committed"] == 101
        assert [each.reason for each in wire.messages("rejected")] == ["An operator had it skipped."]


def test_a_balance_that_cannot_be_is_never_committed(cluster, wire, tmp_path):
    fault = "ledger.state.node('acme', 'acme').row.balances['MONEY'].used = -1"
    with Worker(cluster, tmp_path, command=[sys.executable, "-c", FAULTY.format(fault=fault)]) as worker:
        wire.ask(create())
        wire.send(commit("poison"))
        assert "less than nothing" in worker.halted()
        assert len(wire.records("ledger")) == 1
