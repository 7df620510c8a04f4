"""Takeover and restore, from changelogs and stores in every condition."""

import threading
import time
from contextlib import closing, contextmanager

import msgspec
import pytest
from confluent_kafka import KafkaException

from earmark._feed import read_topic
from earmark_reducer.ledger.rows import Runs
from earmark_reducer.plant import Plant, Settings
from earmark_reducer.shard import Shard
from earmark_reducer.stats import Stats
from earmark_reducer.store import Store
from earmark_reducer.transactions import Transactions
from tests.workers import eventually

ROW = msgspec.msgpack.encode(Runs(latest=1))


def writer(cluster, name):
    producer = cluster.producer({"transactional.id": cluster.topic(name), "compression.type": "lz4"})
    producer.init_transactions()
    return producer


def write(cluster, producer, *names, value=ROW):
    producer.begin_transaction()
    for name in names:
        producer.produce(cluster.topic("changelog"), value, f"r1:R{name}", 0)
    producer.flush()
    return producer


@contextmanager
def owning(cluster, folder):
    folder.mkdir(exist_ok=True)
    shard = Shard(Plant(cluster, Settings(folder)), Stats(0).for_shards(1)[0])
    shard.assign(True)
    shard.start()
    try:
        yield shard
    finally:
        shard.stop()
        shard.join()
    assert shard.failure is None


def rows_in(folder):
    with closing(Store(folder / "shard-0")) as store:
        return [key.removeprefix("r1:R") for key, _ in store.rows()]


def restored(cluster, folder):
    with owning(cluster, folder) as shard:
        eventually(lambda: shard.stats.is_serving or shard.failure)
    return rows_in(folder)


@pytest.mark.parametrize("ending", ["empty", "one record", "marker", "abort", "deletion"])
def test_a_restore_ends_however_the_changelog_does(cluster, tmp_path, ending):
    if ending == "one record":
        producer = cluster.producer()
        producer.produce(cluster.topic("changelog"), ROW, "r1:Ra", 0)
        producer.flush()
    elif ending != "empty":
        producer = writer(cluster, "old")
        write(cluster, producer, "a").commit_transaction()
        if ending == "abort":
            write(cluster, producer, *"bcdefg").abort_transaction()
        elif ending == "deletion":
            write(cluster, producer, "a", value=None).commit_transaction()
    assert restored(cluster, tmp_path) == ([] if ending in ("empty", "deletion") else ["a"])


def test_a_restore_waits_for_what_is_committed_beyond_an_open_transaction(cluster, tmp_path):
    hanging = write(cluster, writer(cluster, "stranger"), "open")
    write(cluster, writer(cluster, "old"), "beyond").commit_transaction()
    with owning(cluster, tmp_path) as shard:
        time.sleep(2)
        assert not shard.stats.is_serving
        hanging.abort_transaction()
        eventually(lambda: shard.stats.is_serving)
    assert rows_in(tmp_path) == ["beyond"]


def test_a_restore_is_whole_even_if_a_stale_leader_gives_an_old_end(cluster, tmp_path, monkeypatch):
    write(cluster, writer(cluster, "old"), "a").commit_transaction()
    monkeypatch.setattr(Plant, "changelog_end", lambda *_: 0)
    assert restored(cluster, tmp_path) == ["a"]


@pytest.mark.parametrize(
    "change",
    [{}, {"offset": 10**6}, {"topic_id": "other"}, {"partition": 1}, {"current_at": time.time() - 13 * 3600}],
    ids=["sound", "ahead", "foreign topic", "foreign partition", "stale"],
)
def test_only_a_sound_store_is_reused(cluster, tmp_path, change):
    write(cluster, writer(cluster, "old"), "a").commit_transaction()
    restored(cluster, tmp_path)
    with closing(Store(tmp_path / "shard-0")) as store:
        mark = msgspec.msgpack.decode(store.row("Position")) | change
        store.load([("r1:Rlocal", ROW)], {b"Position": msgspec.msgpack.encode(mark)})
    assert restored(cluster, tmp_path) == (["a"] if change else ["a", "local"])


def test_an_error_that_the_client_garbles_only_starts_the_shard_again(cluster, tmp_path, monkeypatch):
    errors, is_sound = [SystemError("returned a result with an exception set")], Transactions.is_sound

    def garbled(writer):
        if errors:
            raise errors.pop()
        return is_sound(writer)

    monkeypatch.setattr(Transactions, "is_sound", garbled)
    assert (restored(cluster, tmp_path), errors) == ([], [])


def test_a_thousand_commits_in_a_row_are_all_kept_and_a_rival_ends_them(cluster):
    def numbered(n):
        return [(cluster.topic("decisions"), b'{"type":"DECISION"}', None, [("seq", str(n))])]

    with closing(Transactions(cluster, 0)) as first, closing(Transactions(cluster, 0)) as rival:
        first.fence(threading.Event().set)
        for n in range(1, 1001):
            first.commit(numbered(n))
        assert first.is_sound()
        rival.fence(threading.Event().set)
        with pytest.raises(KafkaException):
            first.commit(numbered(0))
        rival.commit(numbered(1001))
    eventually(lambda: [each.sequence for each in read_topic(cluster, "decisions")] == list(range(1, 1002)))
