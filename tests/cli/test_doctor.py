import json
import time
from concurrent.futures import wait

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from earmark._link import open_link
from earmark_cli.broker import HOST, free_port
from earmark_cli.doctor import cluster as cluster_checks
from earmark_cli.doctor.cluster import examine_cluster
from earmark_cli.doctor.folder import examine_folder
from earmark_reducer.local import LocalLedger, now_millis
from earmark_schemas.connection import Cluster
from tests.traffic import commit, create
from tests.workers import earmark, eventually, flags


def by_name(checks):
    return {check.check: check for check in checks}


def test_a_sound_ledger_passes(shared_target, root):
    with open_link(shared_target) as link:
        link.ask(create(root), timeout_seconds=60)
        done = earmark("doctor", "--json", "--timeout=60", *flags(shared_target))
    assert {json.loads(line)["status"] for line in done.stdout.splitlines()} == {"ok"}, done.stdout + done.stderr
    assert done.returncode == 0


def test_no_broker_is_the_only_fault_named():
    done = earmark("doctor", "--timeout=0.5", "--url", f"kafka://{HOST}:{free_port()}")
    first, remedy, *rest = done.stdout.splitlines()
    assert first.split()[:2] == ["WRONG", "broker"]
    assert "Check the URL" in remedy
    assert [line.split()[0] for line in rest] == ["skipped"] * 4
    assert done.returncode == 1


def test_missing_topics(broker, prefix):
    assert "earmark topics create" in by_name(examine_cluster(Cluster(broker, prefix), 60))["topics"].remedy


def test_a_wrong_setting_no_reducer_a_backlog_and_a_wrong_clock_are_each_named(cluster, monkeypatch):
    change = ConfigEntry("retention.ms", "86400000", incremental_operation=AlterConfigOpType.SET)
    admin, ledger = cluster.admin(), ConfigResource("topic", cluster.topic("ledger"), incremental_configs=[change])
    admin.incremental_alter_configs([ledger])[ledger].result()
    eventually(lambda: admin.describe_configs([ledger])[ledger].result()["retention.ms"].value == change.value)
    with open_link(cluster) as link:
        wait([link.post(commit("acme", number)) for number in range(5)])

    class AnHourBehind:
        monotonic = time.monotonic

        def time():
            return time.time() - 3600

    monkeypatch.setattr(cluster_checks, "time", AnHourBehind)
    checks = by_name(examine_cluster(cluster, 3))
    assert [check.status for check in checks.values()] == ["ok", "wrong", "wrong", "wrong", "wrong"]
    assert "retention.ms=86400000, and needs -1" in checks["topics"].found
    assert "shards 0, 1, 2" in checks["reducers"].found
    assert "earmark run" in checks["reducers"].remedy
    assert checks["lag"].found.endswith(": 5.")
    assert "s ahead of this machine's" in checks["clock"].found


def test_a_folder_that_is_missing_or_ahead_of_the_clock(tmp_path):
    [missing] = examine_folder(tmp_path / "ledger")
    assert (missing.status, "Check the URL" in missing.remedy) == ("wrong", True)
    ledger = LocalLedger(tmp_path / "ledger")
    ledger.apply([(create("acme"), "budgets")], now_millis() + 3_600_000)
    ledger.close()
    assert "NTP" in by_name(examine_folder(tmp_path / "ledger"))["clock"].remedy
