import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from earmark_schemas.codec import FOLDER
from earmark_schemas.topics import SETTLED, partition_for
from tests.examples.helpers import built, charge_in_every_way, environment
from tests.producers.sdk.helpers import connect


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = built("java-subscriber", tmp_path_factory, ["javac", "mvn"], "mvn -q dependency:copy-dependencies")
    shutil.copytree(FOLDER, folder / "avro", ignore=shutil.ignore_patterns("*.json"))
    return folder


@contextmanager
def subscriber(folder, cluster):
    command = ["java", "-XX:TieredStopAtLevel=1", "-cp", "target/dependency/*", "Subscriber.java", "avro"]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, env=environment(cluster), encoding="utf-8", **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def next_event(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def test_it_reads_every_committed_charge_and_after_a_restart_notices_a_gap(folder, own_cluster):
    root, topic = "café", own_cluster.topic(SETTLED)
    partition = partition_for(root, 3)
    rolled_back = own_cluster.producer({"transactional.id": own_cluster.topic("rolled-back")})
    rolled_back.init_transactions()
    rolled_back.begin_transaction()
    rolled_back.produce(topic, b"never committed", partition=partition)
    rolled_back.flush()
    rolled_back.abort_transaction()
    with connect(own_cluster) as budgets:
        charge_in_every_way(budgets, root)

    with subscriber(folder, own_cluster) as process:
        events = [next_event(process) for _ in range(4)]
        process.terminate()
        assert process.communicate()[0] == ""
    assert {(event["type"], event["node_id"], event["money"], event["currency"]) for event in events} == {
        ("AttemptCostSettled", "café/ticket", "0.015000000", "USD"),
        ("AttemptCostSettledConservatively", "café/ticket", "0.250000000", "USD"),
        ("AttemptCostCorrected", "café/ticket", "-0.010000000", "USD"),
        ("BudgetAdjusted", "café", "0.860000000", "USD"),
    }

    producer = own_cluster.producer()
    producer.produce(topic, b"", partition=partition, headers={"seq": "9"})
    producer.flush()
    with subscriber(folder, own_cluster) as process:
        out, err = process.communicate()
    assert (process.returncode, out) == (1, "")
    assert "skips from record 3 to 9" in err
