"""Starts Earmark or a baseline on topics of its own, and talks to it as a plain Kafka client."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import wait
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import psutil
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic

from benchmarks.measures import fresh_cluster
from benchmarks.workload import CutDown, Workload
from earmark_reducer.topics import create_topics
from earmark_schemas.topics import partition_for
from tests.compiled import unpack
from tests.workers import COMMAND, flags

PEERS = Path(__file__).parent / "peers"
compiled = cache(unpack)


class Client:
    def __init__(self, cluster, workload):
        self.cluster, self.workload = cluster, workload
        self.producer = cluster.producer({"linger.ms": 0, "queue.buffering.max.messages": 0})
        self.consumer = cluster.consumer({"fetch.wait.max.ms": 50})
        self.count = len(self.producer.list_topics(name := cluster.topic("decisions")).topics[name].partitions)
        self.partitions = sorted({partition_for(root, self.count) for root in workload.levels[0]})

    def close(self):
        self.consumer.close()

    def send(self, sent):
        self.producer.produce(self.cluster.topic(sent.topic), sent.value, sent.root)

    def load(self, commands):
        """Returns how many there were, and the money that they settle."""
        count = money = 0
        topic = None
        for sent in commands:
            if sent.topic != topic or not count % 50_000:  # Only time orders one topic against another.
                self.producer.flush()
                time.sleep(0.01)
            self.send(sent)
            count, money, topic = count + 1, money + sent.money, sent.topic
        self.producer.flush()
        return count, money

    def ends(self, topic="decisions"):
        where = [TopicPartition(self.cluster.topic(topic), partition) for partition in self.partitions]
        return [self.consumer.get_watermark_offsets(each)[1] for each in where]

    def start_at(self, topic, offsets):
        name = self.cluster.topic(topic)
        self.consumer.assign([TopicPartition(name, *each) for each in zip(self.partitions, offsets, strict=True)])

    def values(self, topic, count):
        self.start_at(topic, [0] * len(self.partitions))
        return (self.consumer.poll(60).value() for _ in range(count))


@contextmanager
def contender(options, name, workload=None, extra=()):
    """Yields a client, and a context manager that runs the program."""
    kind, *setting = name.split(":")
    folder = options.folder / "state"
    with fresh_cluster(options, create_topics if kind == "earmark" else lambda c: peer_topics(c, options)) as cluster:
        if kind == "earmark":
            command = [*COMMAND, "run", *flags(cluster), f"--state-dir={folder}", "--metrics-port=0", *extra]
        else:
            command = [*program(kind), cluster.servers, cluster.prefix, str(folder), *setting]
        with closing(Client(cluster, workload or (Workload() if kind == "earmark" else CutDown()))) as client:
            path = {"PYTHONPATH": str(compiled(options.folder / "wheel"))} if setting == ["compiled"] else {}
            yield client, started(command, options.folder / "contender.log", os.environ | path)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def started(command, log, env):
    with log.open("w") as output, subprocess.Popen(command, cwd=PEERS, env=env, stdout=output, stderr=output) as child:
        try:
            yield psutil.Process(child.pid)
        finally:
            if child.poll() is not None:
                print(log.read_text(), file=sys.stderr)
            child.kill()


def peer_topics(cluster, options):
    config = {"message.timestamp.type": "LogAppendTime"}
    names = "commands", "decisions", "ledger", "settled", "changelog"
    admin = cluster.admin()
    wait(admin.create_topics([NewTopic(cluster.topic(n), 1, options.brokers, config=config) for n in names]).values())
    time.sleep(1)


def program(kind):
    """Builds a baseline the first time."""
    if kind == "quix":  # It pins an older confluent-kafka.
        python = PEERS / ".venv" / "bin" / "python"
        if not python.exists():
            subprocess.run(["uv", "venv", "-q", "--python", sys.executable, PEERS / ".venv"], check=True)
            subprocess.run(["uv", "pip", "install", "-q", "-p", python, "quixstreams==3.28.*", "fastavro"], check=True)
        return [python, "quix.py"]
    if kind == "streams":
        if not (PEERS / "streams" / "target" / "dependency").exists():
            subprocess.run(["mvn", "-q", "compile", "dependency:copy-dependencies"], cwd=PEERS / "streams", check=True)
        tuning = ["-Xmx1g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
        return ["java", *tuning, "-cp", "streams/target/classes:streams/target/dependency/*", "Baseline"]
    return [sys.executable, "bare.py"]
