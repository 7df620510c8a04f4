"""The reducer on real Kafka, as its users see it."""

import json
import shutil
import time

from confluent_kafka import Producer, TopicPartition

from earmark_schemas.codec import Codec
from earmark_schemas.reading import read_command
from tests.reducer.wire import HOME, ROOT, command, commit, create, finish, observe
from tests.workers import Worker, earmark, eventually, flags


def test_a_killed_worker_with_no_state_loses_and_repeats_nothing(wire, worker):
    wire.ask(create())
    count = 6000
    sent = [each for n in range(count) for each in (commit(f"a{n}"), finish(f"a{n}", n % 100))]
    wire.send(*sent[: count // 2])
    eventually(lambda: worker.metric("earmark_commands_total") > 1)
    wire.send(*sent[count // 2 : count])
    worker.kill()
    wire.send(*sent[count:])
    shutil.rmtree(worker.state)
    worker.start()
    spent = sum(n % 100 for n in range(count))
    assert wire.money() | {"actual": spent, "committed": 0} == wire.money()
    settled = wire.records("settled")
    assert [record.message.attempt_id for record in settled] == [f"a{n}" for n in range(count)]
    assert [record.sequence for record in settled] == list(range(1, count + 1))
    decisions = wire.messages("decisions")[1:-2]
    assert [(each.id, each.code, each.duplicate) for each in decisions] == [(each["id"], "OK", False) for each in sent]


def test_an_outage_past_the_window_settles_only_the_silent_attempt_conservatively(wire, worker):
    wire.ask(create(attempt_timeout_ms=60_000, settlement_window_ms=4000))
    for attempt in "reported", "silent":
        wire.ask(commit(attempt))
    worker.stop()
    for attempt in "reported", "silent":
        wire.send(finish(attempt, 0) | {"cost": None})
    # Enough comes first on the observations' topic that the one that matters is fetched long after the other topics.
    wire.send(*[observe("nobody", 1) | {"root_id": "other", "payload_hash": "x" * 400}] * 8000, observe("reported", 30))
    time.sleep(4.1)
    later = command("query", node_id=ROOT)
    wire.send(later)
    wire.send(command("query", node_id=ROOT), topic="budgets")
    worker.start()
    assert wire.answer(later)["balances"]["MONEY"]["actual"] == 130
    assert [(each.attempt_id, each.actual) for each in wire.messages("settled")] == [("reported", {"MONEY": 30})]
    assumed = wire.messages("settled-conservatively")
    assert [(each.attempt_id, each.actual) for each in assumed] == [("silent", {"MONEY": 100})]


def test_a_deadline_settles_with_no_traffic_and_is_stamped_with_its_due_time(wire, worker):
    wire.ask(create(attempt_timeout_ms=200, settlement_window_ms=300))
    wire.ask(commit("a"))
    (settled,) = wire.messages("settled-conservatively", at_least=1)
    assert (settled.at - wire.messages("ledger")[1].at).total_seconds() == 0.5
    assert len(wire.records("decisions")) == 2  # Ticks get none.


def test_bad_records_are_rejected_and_their_neighbours_applied(cluster, wire, worker):
    wire.ask(create())
    avro = Codec().encode(read_command(json.dumps(finish("x", 1)).encode(), Codec()))
    oversized, wrong_key, wrong_partition = commit("big", labels={"a": "x" * 70_000}), commit("k"), commit("p")
    wrong_topic, unknown_field = observe("a0", 1), finish("x", 1) | {"colour": "red"}
    bad = [
        *((value, ROOT, "UNREADABLE") for value in (b"\xff\xfe", b"", None, avro[:-1], avro + b"\0", avro[:12], b"[]")),
        (json.dumps(unknown_field), ROOT, "UNREADABLE"),
        (json.dumps(oversized), ROOT, "OVERSIZED"),
        (json.dumps(wrong_key), "secret-key", "MISROUTED"),
        (json.dumps(commit("keyless")), None, "MISROUTED"),
        (json.dumps(wrong_topic), ROOT, "MISROUTED"),
    ]
    for n, (value, key, _) in enumerate(bad):
        wire.raw("attempts", json.dumps(commit(f"a{n}", 1)))
        wire.raw("attempts", value, key)
    wire.raw("attempts", json.dumps(wrong_partition), partition=(HOME + 1) % 3)
    assert wire.money()["committed"] == len(bad)
    rejected = wire.records("rejected", at_least=len(bad) + 1)
    assert [each.message.cause for each in rejected if each.partition == HOME] == [cause for _, _, cause in bad]
    assert all(each.message.reason for each in rejected)
    codes = [wire.answer(sent)["code"] for sent in (unknown_field, oversized, wrong_key, wrong_partition, wrong_topic)]
    assert codes == [*["INVALID"] * 4, "NOT_AUTHORISED"]
    assert not any("secret" in f"{each.key}{each.value}" for each in [*rejected, *wire.records("decisions")])
    assert worker.metric("earmark_rejected_records_total") == len(bad) + 1


def test_librdkafkas_default_partitioner_makes_no_second_ledger(cluster, wire, worker):
    producer, roots = Producer({"bootstrap.servers": cluster.servers}), [f"root-{n}" for n in range(20)]
    for root in roots:
        producer.produce(cluster.topic("budgets"), json.dumps(create() | {"root_id": root, "node_id": root}), root)
    producer.flush()
    decisions = wire.messages("decisions", at_least=len(roots))
    strays = [each for each in decisions if each.code == "INVALID"]
    assert strays and all("murmur2" in each.message for each in strays)
    assert len(wire.records("ledger", at_least=len(roots) - len(strays))) == len(roots) - len(strays)


def test_a_senders_aborted_compressed_records_have_no_effect(cluster, wire, worker):
    wire.ask(create())
    producer = cluster.producer({"transactional.id": cluster.topic("sender"), "compression.type": "lz4"})
    producer.init_transactions()
    for name, end in ("aborted", producer.abort_transaction), ("kept", producer.commit_transaction):
        producer.begin_transaction()
        for n in range(50):
            producer.produce(cluster.topic("attempts"), json.dumps(commit(f"{name}{n}", 1)), ROOT)
        producer.flush()
        end()
    assert wire.money()["committed"] == 50
    assert not any(b"aborted" in each.value for each in wire.records("ledger"))


def test_deadlines_that_fall_due_together_take_many_transactions(wire, worker):
    wire.ask(create(settlement_window_ms=0))
    count = 12_000
    wire.send(*(commit(f"a{n}", 1) for n in range(count)))
    assert wire.money()["committed"] == count
    before = worker.metric("earmark_commit_seconds_count")
    wire.ask(command("close_budget", node_id=ROOT), topic="budgets")
    assert wire.money()["actual"] == count
    assert worker.metric("earmark_commit_seconds_count") - before >= 4
    assert worker.metric("earmark_takeover_seconds_count") == 3


def test_the_group_shows_its_offsets_to_lag_monitors(cluster, wire, worker):
    wire.ask(create())
    wire.ask(commit("a"))
    monitor = cluster.consumer({"group.id": cluster.topic("reducer")})
    where = TopicPartition(cluster.topic("attempts"), HOME)
    eventually(lambda: monitor.committed([where])[0].offset == monitor.get_watermark_offsets(where)[1])
    monitor.close()


def test_a_standby_follows_and_takes_over_without_a_restore(cluster, wire, worker, tmp_path):
    wire.ask(create())
    with Worker(cluster, tmp_path / "second") as second:
        eventually(lambda: second.metric("earmark_shard_serving"))
        owner, standby = (
            (second, worker) if second.metric("earmark_shard_serving", shard=str(HOME)) else (worker, second)
        )
        wire.send(*(commit(f"a{n}", 1) for n in range(500)))
        eventually(lambda: standby.metric("earmark_restored_records_total") > 500)
        before = standby.metric("earmark_restored_records_total")
        owner.stop()
        assert wire.money()["committed"] == 500
        assert standby.metric("earmark_restored_records_total") - before < 100


def test_without_standby_a_worker_keeps_only_its_own_shards(cluster, wire, worker, tmp_path):
    wire.ask(create())
    with Worker(cluster, tmp_path / "second", "--no-standby") as second:
        eventually(lambda: second.metric("earmark_shard_serving") == 1)
        assert len(list(second.state.glob("shard-*"))) == 1


def test_two_workers_cannot_share_a_folder_or_a_port(cluster, worker, tmp_path):
    run = ["run", *flags(cluster)]
    assert "own --state-dir" in earmark(*run, "--state-dir", worker.state, "--metrics-port=0").stderr
    assert "--metrics-port" in earmark(*run, "--state-dir", tmp_path, "--metrics-port", worker.metrics_port).stderr
