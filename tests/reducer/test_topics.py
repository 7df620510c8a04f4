from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from earmark_reducer.topics import Admin
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import ALL
from tests.workers import earmark, eventually, flags


def test_create_makes_them_once(broker, prefix):
    cluster = Cluster(broker, prefix)
    create = ["topics", "create", *flags(cluster)]
    shown = earmark(*create, "--partitions=2", "--print").stdout
    assert f"--topic {prefix}changelog --partitions 2 --replication-factor 1" in shown
    assert not Admin(cluster).describe()
    assert earmark(*create, "--partitions=2").stdout.count("Created") == len(ALL)
    assert Admin(cluster).check().partitions == 2
    assert "exist already" in earmark(*create).stdout
    assert "exist with 2 partitions, not 5" in earmark(*create, "--partitions=5").stderr


def test_print_needs_no_cluster_and_shows_three_replicas():
    lines = earmark("topics", "create", "--print").stdout.splitlines()
    assert len(lines) == len(ALL)
    assert all("--replication-factor 3" in line and "min.insync.replicas=2" in line for line in lines)


def test_run_names_missing_topics(broker, prefix, tmp_path):
    done = earmark("run", *flags(Cluster(broker, prefix)), "--state-dir", tmp_path, "--metrics-port=0")
    assert done.returncode == 1
    assert f"{prefix}budgets" in done.stderr and "earmark topics create" in done.stderr


def test_run_names_each_wrong_setting(cluster, tmp_path):
    wrong = {
        "attempts": ("message.timestamp.type", "CreateTime"),
        "ledger": ("retention.ms", "604800000"),
        "changelog": ("cleanup.policy", "compact,delete"),
        "settled": ("max.message.bytes", "1000"),
    }
    admin = cluster.admin()
    for name, (setting, value) in wrong.items():
        entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", cluster.topic(name), incremental_configs=[entry])
        admin.incremental_alter_configs([resource])[resource].result()
    eventually(lambda: "max.message.bytes" in earmark("topics", "create", *flags(cluster)).stderr)
    said = earmark("run", *flags(cluster), "--state-dir", tmp_path, "--metrics-port=0").stderr
    for name, (setting, value) in wrong.items():
        assert f"{cluster.topic(name)} has {setting}={value}, and needs" in said
