import os
import signal
import socket
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psutil
import pytest
from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import (
    AdminClient,
    NewTopic,
)

from earmark_cli import jvm
from earmark_cli.broker import HOST, LocalBroker, free_port
from earmark_cli.jvm import BrokerError

WAIT_SECONDS = 60


def create(address, topic, config=None):
    admin = AdminClient({"bootstrap.servers": address, **(config or {})})
    admin.create_topics([NewTopic(topic, 1)])[topic].result(WAIT_SECONDS)


def commit(address, topic, value):
    producer = Producer({"bootstrap.servers": address, "transactional.id": topic})
    producer.init_transactions(WAIT_SECONDS)
    producer.begin_transaction()
    producer.produce(topic, value)
    producer.commit_transaction(WAIT_SECONDS)


def read(address, topic, count):
    config = {"bootstrap.servers": address, "group.id": topic, "session.timeout.ms": 6000}
    with closing(Consumer(config | {"auto.offset.reset": "earliest", "enable.auto.commit": False})) as consumer:
        consumer.subscribe([topic])
        return [message.value() for message in consumer.consume(count, WAIT_SECONDS)]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def earmark_kafka(folder):
    """The running command, and every process that it started."""
    port = free_port()
    command = [sys.executable, "-m", "earmark_cli", "kafka", "--dir", folder, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"kafka://{HOST}:{port}\n"
            children = psutil.Process(process.pid).children(recursive=True)
            assert len(children) == 2
            yield process, children
        finally:
            process.kill()


@pytest.fixture(scope="module")
def folder(java, tmp_path_factory):
    """Shared, to format it only once, and named to trip up a properties file."""
    return tmp_path_factory.mktemp("launcher") / "a, b \\ é"


def test_the_shared_broker_has_transactions_and_short_sessions(broker, prefix):
    create(broker, f"{prefix}a")
    commit(broker, f"{prefix}a", b"one")
    assert read(broker, f"{prefix}a", 1) == [b"one"]


def test_the_shared_broker_makes_no_topic_by_accident(broker, prefix):
    found = Producer({"bootstrap.servers": broker}).list_topics(f"{prefix}a", WAIT_SECONDS)
    assert found.topics[f"{prefix}a"].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_a_broker_outlives_its_thread_and_keeps_its_data_through_a_kill(folder, prefix):
    local = LocalBroker(folder)
    try:
        with ThreadPoolExecutor() as pool:
            pool.submit(local.start).result()
        create(local.address, prefix)
        commit(local.address, prefix, b"one")
        local.kill()
        local.start()
        assert read(local.address, prefix, 1) == [b"one"]
    finally:
        local.stop()


def test_a_broker_is_ready_on_loopback_only_and_keeps_its_folder_to_itself(folder):
    with LocalBroker(folder) as local:
        sockets = psutil.Process(local.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN] == [HOST] * 3
        topics = AdminClient({"bootstrap.servers": local.address}).list_topics(timeout=WAIT_SECONDS).topics
        assert {"__consumer_offsets", "__transaction_state"} <= set(topics)
        with pytest.raises(BrokerError, match=r"Another Kafka is using .* choose another folder"):
            LocalBroker(folder).start()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_stops_kafka_cleanly_on_a_signal(folder, stop):
    with earmark_kafka(folder) as (process, children):
        process.send_signal(stop)
        assert process.wait(WAIT_SECONDS) == 0
        assert all(map(has_ended, children))
    assert (folder / "kafka-data" / ".kafka_cleanshutdown").exists()


def test_kafka_dies_with_a_killed_parent(java, tmp_path):
    with earmark_kafka(tmp_path) as (process, children):
        process.kill()
        deadline = time.monotonic() + WAIT_SECONDS
        while not all(map(has_ended, children)):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_the_command_fails_when_kafka_dies(java, tmp_path):
    with earmark_kafka(tmp_path) as (process, children):
        next(child for child in children if "kafka.Kafka" in child.cmdline()).kill()
        assert process.wait(WAIT_SECONDS) == 1
        assert "stopped by itself" in process.stderr.read()


def test_a_failed_start_names_the_log_and_leaves_no_process(folder):
    before = psutil.Process().children()
    local = LocalBroker(folder, properties={"num.io.threads": "many"})
    with pytest.raises(BrokerError, match=r"stopped while starting.*kafka\.log"):
        local.start()
    assert "Invalid value many" in local.log.read_text()
    assert set(psutil.Process().children()) <= set(before)


def test_a_busy_port_is_named(java, tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(BrokerError, match=f"cannot listen on {HOST}:{port}.*choose another"):
            LocalBroker(tmp_path, port).start()


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (None, "there is none on PATH"),
        ('java version "1.8.0_402"', "is Java 8, too old"),
        ('openjdk version "11.0.22" 2024-01-16', "is Java 11, too old"),
        ("Unable to locate a Java Runtime.", "did not give a version"),
    ],
)
def test_an_unfit_java_is_met_with_what_to_install(tmp_path, monkeypatch, answer, complaint):
    if answer:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho '{answer}' >&2\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(BrokerError, match=f"{complaint}.*Install Java 17 or later"):
        LocalBroker(tmp_path).start()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jgo", None)
    with pytest.raises(BrokerError, match="`kafka` extra"):
        jvm.class_path.__wrapped__()


def test_half_a_jar_is_downloaded_again(tmp_path, monkeypatch):
    jar = tmp_path / "kafka.jar"
    jar.write_bytes(b"PK\x03\x04")

    class Artifact:
        def resolve(self):
            if not jar.exists():
                zipfile.ZipFile(jar, "w").close()
            return jar

    monkeypatch.setattr("jgo.resolve", lambda _: [Artifact()])
    assert zipfile.is_zipfile(jvm.class_path.__wrapped__())
