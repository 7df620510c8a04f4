import json
import stat
import threading
from collections import Counter, defaultdict
from concurrent.futures import wait
from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from earmark._feed import read_topic
from earmark._link import open_link
from earmark_cli.audit import audit
from earmark_cli.backup import archive, changelog, importing
from earmark_cli.backup.archive import Reader, Summary, Writer
from earmark_cli.backup.exporting import export
from earmark_cli.backup.importing import restore
from earmark_cli.backup.sinks import ClusterSink, FolderSink
from earmark_cli.broker import LocalBroker
from earmark_reducer import checkpoint
from earmark_reducer.checkpoint import Checkpoint
from earmark_reducer.errors import Halt
from earmark_reducer.local import LocalLedger, LocalReader, now_millis
from earmark_reducer.store import Store
from earmark_reducer.topics import Admin, create_topics
from earmark_schemas import topics
from earmark_schemas.avsc import fingerprint_of
from earmark_schemas.codec import Codec
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import AttemptCostSettledConservatively
from earmark_schemas.vocabulary import to_millis
from tests.cli.histories import random_commands, record
from tests.traffic import TOKEN, commit, create, finish, query, settle
from tests.workers import Worker, earmark, eventually, flags

ROOTS = [f"root-{number}" for number in range(8)]


@pytest.fixture
def elsewhere(broker, prefix):
    """A prefix with no topics yet."""
    new = Cluster(broker, f"{prefix}new.")
    yield new
    admin = new.admin()
    wait(admin.delete_topics([new.topic(name) for name in topics.ALL]).values())


@pytest.fixture
def backup(tmp_path):
    """Of a folder, where each root has settled 1 and 2, and has the attempt "open" running."""
    fill(tmp_path / "source")
    export(tmp_path / "source", tmp_path / "backup")
    return tmp_path / "backup"


def fill(target):
    with open_link(target) as link:
        for root in ROOTS:
            assert link.ask(create(root), timeout_seconds=60).code == "OK"
            settle(link, root, [1, 2])
            assert link.ask(commit(root, "open"), timeout_seconds=60).code == "OK"


def assert_open_attempts_settle(target):
    with open_link(target) as link:
        for root in ROOTS:
            assert link.ask(finish(root, "open", 40), timeout_seconds=60).accounting == "FINALLY_SETTLED"
            money = link.ask(query(root), timeout_seconds=60).balances["MONEY"]
            assert (money.actual, money.committed) == (43, 0)
    assert audit(target).finding is None


def history(target, topic="ledger"):
    by_root = defaultdict(list)
    for found in read_topic(target, topic):
        by_root[found.key].append(found.value)
    return by_root


def state(folder):
    with closing(LocalReader(folder)) as reader:
        return dict(reader.store.rows())


def money_totals(cluster):
    latest = {}
    with closing(cluster.consumer({"enable.partition.eof": True})) as consumer:
        left = set(range(Admin(cluster).layout().partitions))
        consumer.assign([TopicPartition(cluster.topic("changelog"), partition, 0) for partition in left])
        while left:
            message = eventually(lambda: (found := consumer.poll(0.1)) is not None and [found])[0]
            if message.error():
                left.discard(message.partition())
            elif message.key() == checkpoint.KEY.encode():
                latest[message.partition()] = checkpoint.read_checkpoint(message.value())
    return sum((Counter(found.money.get("USD", {})) for found in latest.values()), Counter())


@pytest.fixture
def other_cluster(java, tmp_path):
    with LocalBroker(tmp_path / "kafka") as other:
        yield Cluster(other.address)
        other.kill()


def test_a_ledger_moves_to_another_cluster_and_partition_count_and_on_to_a_folder(cluster, other_cluster, tmp_path):
    with Worker(cluster, tmp_path / "old") as worker:
        fill(cluster)
        done = earmark("export", tmp_path / "backup", "--json", *flags(cluster))
        worker.stop()
    said = json.loads(done.stdout)
    assert (said["roots"], said["open_attempts"], said["unread"], done.stderr) == (8, 8, {}, "")
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o600
    frames = Reader(tmp_path / "backup").read(archive.ROWS, archive.EVENTS, advance=None)
    assert "root-1" in (contents := repr(list(frames))) and TOKEN not in contents

    done = earmark("import", tmp_path / "backup", "--partitions=2", *flags(other_cluster))
    assert "Open attempts: 8" in done.stdout, done.stderr
    assert Admin(other_cluster).check().partitions == 2
    for topic in "ledger", "settled":
        assert history(other_cluster, topic) == history(cluster, topic)
    assert money_totals(other_cluster) == money_totals(cluster) == {"measured": 24, "reclaimed": 15976}
    with Worker(other_cluster, tmp_path / "new") as worker:
        assert_open_attempts_settle(other_cluster)
        with pytest.raises(EarmarkError, match="A reducer is running"):
            restore(Reader(tmp_path / "backup"), other_cluster)
        worker.stop()
    with pytest.raises(EarmarkError, match="is not empty"):
        restore(Reader(tmp_path / "backup"), other_cluster)

    restore(Reader(tmp_path / "backup"), tmp_path / "folder")
    assert_open_attempts_settle(tmp_path / "folder")


def test_an_export_under_load_is_a_cut_that_passes_the_audit(cluster, tmp_path):
    stopping = threading.Event()

    def work(link):
        for number in range(1, 10**6):
            wait([link.submit(one) for root in ROOTS for one in (commit(root, number), finish(root, number, 7))])
            if stopping.is_set():
                return

    with Worker(cluster, tmp_path / "worker"), open_link(cluster) as link:
        for root in ROOTS:
            link.ask(create(root), timeout_seconds=60)
        (traffic := threading.Thread(target=work, args=[link])).start()
        try:
            eventually(lambda: link.ask(query(ROOTS[0]), timeout_seconds=60).balances["MONEY"].actual)
            taken = export(cluster, tmp_path / "backup")
        finally:
            stopping.set()
            traffic.join()
    assert len(ROOTS) < taken.events < sum(map(len, history(cluster).values()))
    restore(Reader(tmp_path / "backup"), tmp_path / "folder")
    verdict = audit(tmp_path / "folder")
    assert (verdict.finding, verdict.events, verdict.budgets_compared) == (None, taken.events, len(ROOTS))


def test_a_slow_read_of_the_changelog_goes_on_to_its_new_end(cluster, tmp_path, monkeypatch):
    """Compaction may have dropped a row meanwhile, in favour of a version beyond the first end."""
    producer = cluster.producer()

    def write(clock):
        producer.produce(cluster.topic("changelog"), Checkpoint(clock=clock).encode(), checkpoint.KEY, 0)
        assert producer.flush(30) == 0

    write(1)
    later = [3, 2]
    monkeypatch.setattr(changelog, "_LAST_LAP_SECONDS", 0)
    with closing(Store(tmp_path / "store")) as store:
        changelog.copy_state(Admin(cluster), 0, store, lambda _: later and write(later.pop()))
        assert store.checkpoint().clock == 3


@pytest.mark.parametrize("grown", [topics.ALL, ["attempts", "changelog"]], ids=["all", "some"])
def test_an_export_is_the_way_out_of_grown_topics(cluster, elsewhere, tmp_path, grown):
    with Worker(cluster, tmp_path / "old") as worker:
        fill(cluster)
        admin = cluster.admin()
        for added in admin.create_partitions([NewPartitions(cluster.topic(name), 5) for name in grown]).values():
            added.result()
        worker.kill()
        assert "earmark export" in worker.start(wait=False).halted()
    with open_link(cluster) as link:
        link.post(finish(ROOTS[0], "open", 1)).result()
        link.post(query(ROOTS[0])).result()
    done = earmark("export", tmp_path / "backup", *flags(cluster))
    assert done.returncode == 0
    assert "no reducer had read: 1 on attempts." in done.stderr
    restore(Reader(tmp_path / "backup"), elsewhere)
    assert Admin(elsewhere).layout().partitions == 3
    with Worker(elsewhere, tmp_path / "new"):
        assert_open_attempts_settle(elsewhere)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_comes_back_the_same(tmp_path, seed):
    record(tmp_path / "source", random_commands(seed, 150))
    export(tmp_path / "source", tmp_path / "backup")
    restore(Reader(tmp_path / "backup"), tmp_path / "copy")
    assert state(tmp_path / "copy") == state(tmp_path / "source")
    for topic in topics.LEDGER, *topics.SETTLEMENTS:
        assert history(tmp_path / "copy", topic) == history(tmp_path / "source", topic)


def test_shards_that_merge_neither_skip_a_timer_nor_run_backwards(tmp_path):
    start = now_millis() + 10**7  # So that no timer fires by this machine's clock.
    clocks = {"behind": start, "ahead": start + 5000}
    with (tmp_path / "backup").open("wb") as file:
        writer = Writer(file)
        for root, clock in clocks.items():
            with closing(LocalLedger(tmp_path / root)) as ledger:
                commands = [create(root, settlement_window_ms=1000), commit(root, "a", timeout_ms=1000)]
                ledger.apply([(command, command.topics[0]) for command in commands], clock)
                for row in ledger.store.rows():
                    writer.add(archive.ROWS, row)
            writer.add(archive.CLOCK, clock)
        for root in clocks:
            for value in history(tmp_path / root)[root]:
                writer.add(archive.EVENTS, value)
        writer.finish(Summary(taken_at=datetime.now(UTC), clock=clocks["ahead"]))

    restore(Reader(tmp_path / "backup"), tmp_path / "merged")
    with closing(LocalLedger(tmp_path / "merged")) as ledger:
        assert ledger.apply([(finish("ahead", "a", 5), "attempts")], start + 1)[0].code == "OK"
    last = {found.key: found.message for found in read_topic(tmp_path / "merged", "ledger")}
    assert type(last["behind"]) is AttemptCostSettledConservatively
    assert {root: to_millis(event.at) - start for root, event in last.items()} == {"behind": 2000, "ahead": 5000}
    assert audit(tmp_path / "merged").finding is None


def test_no_part_of_a_backup_and_no_altered_one_passes_for_whole(backup, tmp_path):
    whole, other = backup.read_bytes(), tmp_path / "other"
    places = [*range(40), *range(40, len(whole), 37), *range(len(whole) - 40, len(whole))]
    cut = (whole[:place] for place in places)
    flipped = (whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places)
    for damaged in *cut, *flipped, whole + b"\n":
        other.write_bytes(damaged)
        with pytest.raises(EarmarkError, match=r"cut short or altered|not an Earmark backup"):
            Reader(other)
    other.write_bytes(whole.replace(b"backup 1", b"backup 2", 1))
    done = earmark("import", other, *flags(tmp_path / "copy"))
    assert (done.returncode, "Upgrade Earmark" in done.stderr, (tmp_path / "copy").exists()) == (1, True, False)
    assert "is whole" in earmark("import", "--check", backup).stdout


def test_an_export_that_fails_leaves_nothing_and_replaces_nothing(backup, tmp_path, monkeypatch):
    before = set(tmp_path.iterdir())
    with pytest.raises(EarmarkError, match="never replaces"):
        export(tmp_path / "source", backup)
    with pytest.raises(EarmarkError, match="There is no ledger"):
        export(tmp_path / "typo", tmp_path / "second")
    monkeypatch.setattr(Writer, "finish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path / "source", tmp_path / "second")
    assert set(tmp_path.iterdir()) == before


def interrupt(*_):
    raise KeyboardInterrupt


def import_half(backup, target, sink, monkeypatch):
    write, batches = sink.write, iter(range(4))
    monkeypatch.setattr(importing, "_MOST_RECORDS", 10)
    monkeypatch.setattr(sink, "write", lambda *given: write(*given) if next(batches) < 3 else interrupt())
    with suppress(KeyboardInterrupt):
        restore(Reader(backup), target)
    monkeypatch.undo()


def test_a_folder_refuses_to_serve_an_interrupted_import(backup, tmp_path, monkeypatch):
    import_half(backup, half := tmp_path / "half", FolderSink, monkeypatch)
    for command in create("other"), query(ROOTS[0]):
        with open_link(half) as link, pytest.raises(Halt, match="import again"):
            link.ask(command)
    with pytest.raises(Halt, match="import again"):
        export(half, tmp_path / "second")
    with pytest.raises(EarmarkError, match="already"):
        restore(Reader(backup), tmp_path / "source")


def test_a_reducer_refuses_to_serve_an_interrupted_import(backup, cluster, tmp_path, monkeypatch):
    import_half(backup, cluster, ClusterSink, monkeypatch)
    worker = Worker(cluster, tmp_path / "worker")
    try:
        assert "import again" in worker.start(wait=False).halted()
    finally:
        worker.kill()
    with pytest.raises(Halt, match="import again"):
        export(cluster, tmp_path / "second")
    with pytest.raises(EarmarkError, match="is not empty"):
        restore(Reader(backup), cluster)


def test_a_folder_moves_to_kafka_and_a_report_sent_early_waits_for_it(backup, cluster, tmp_path):
    with open_link(cluster) as link:
        link.post(finish(ROOTS[0], "open", 40)).result()
    restore(Reader(backup), cluster)
    with Worker(cluster, tmp_path / "worker"), open_link(cluster) as link:
        assert link.ask(query(ROOTS[0]), timeout_seconds=60).balances["MONEY"].actual == 43
        assert_open_attempts_settle(cluster)


def test_lost_events_stop_an_export_unless_they_are_given_up(backup, cluster, tmp_path):
    restore(Reader(backup), cluster)
    admin = cluster.admin()
    wait(admin.delete_records([TopicPartition(cluster.topic("ledger"), topics.partition_for(ROOTS[0], 3), 2)]).values())
    with pytest.raises(EarmarkError, match="--accept-gap"):
        export(cluster, tmp_path / "second")
    taken = export(cluster, tmp_path / "second", accept_gap=True)
    assert (len(taken.gaps), taken.events) == (1, Reader(backup).summary.events - 2)


def test_a_lost_changelog_is_not_exported_as_an_empty_ledger(backup, cluster, tmp_path):
    restore(Reader(backup), cluster)
    admin = Admin(cluster)
    admin.client.delete_topics([cluster.topic("changelog")])[cluster.topic("changelog")].result()
    eventually(lambda: "changelog" not in admin.describe())
    create_topics(cluster)
    with pytest.raises(EarmarkError, match="its state is gone"):
        export(cluster, tmp_path / "second")


def test_roots_begun_under_another_partition_count_are_not_mixed_in(backup, cluster, tmp_path):
    restore(Reader(backup), cluster)
    producer = cluster.producer()
    producer.produce(cluster.topic("changelog"), Checkpoint(partitions=5).encode(), checkpoint.KEY, 2)
    assert producer.flush(30) == 0
    with pytest.raises(EarmarkError, match="Partition 2 was added later"):
        export(cluster, tmp_path / "second")


class Registry:
    def __init__(self):
        self.fingerprints = []

    def id_for(self, schema):
        self.fingerprints.append(fingerprint_of(schema))
        return len(self.fingerprints) - 1

    def fingerprint_for(self, schema_id):
        return self.fingerprints[schema_id]


def test_a_backup_does_not_depend_on_the_schema_registry_that_its_ledger_used(backup, cluster, tmp_path, monkeypatch):
    registry = Registry()
    monkeypatch.setattr(Cluster, "codec", lambda _: Codec(registry))
    framed = Cluster(cluster.servers, cluster.prefix, {"schema.registry.url": "unused"})
    restore(Reader(backup), framed)
    assert {found.value[0] for found in read_topic(framed, "ledger")} == {0}
    export(framed, tmp_path / "second")
    restore(Reader(tmp_path / "second"), tmp_path / "copy")
    assert history(tmp_path / "copy") == history(tmp_path / "source")
