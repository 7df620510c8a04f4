"""Reads a topic from Kafka, without a consumer group."""

import time
from collections.abc import Callable, Generator
from typing import Final

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from earmark import _forks
from earmark._brokers import Brokers, Misconfigured, explain
from earmark._link import NoAnswer
from earmark._records import Record, read_input, read_output
from earmark_schemas.codec import Codec
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.topics import INPUTS, SEQUENCE_HEADER, is_tick, partition_for

CONSUMER: Final = {"enable.partition.eof": True, "fetch.wait.max.ms": 100}
# Longer than a dead reducer's transaction can stay open.
STALL_SECONDS: Final = 60.0
_BATCH: Final = 2000
_POLL_SECONDS: Final = 0.1


def read_cluster(
    cluster: Cluster,
    topic: str,
    from_start: bool,
    until_end: bool,
    root_id: str | None,
    keep: Callable[[bytes], bool] | None,
) -> Generator[tuple[list[Record], int, int], None, None]:
    """Pages of records, each with the offsets passed and their total. The first is empty."""
    brokers, codec = Brokers(cluster), cluster.codec()
    count = brokers.partitions(topic)
    partitions = range(count) if root_id is None else [partition_for(root_id, count)]
    starts = brokers.starts(topic, partitions) if from_start else None
    ends = brokers.ends(topic, partitions)
    del brokers
    positions = dict(starts or ends)
    first, last = sum(positions.values()), sum(ends.values())
    unfinished = {partition for partition in partitions if positions[partition] < ends[partition] or not until_end}
    root, name = root_id and root_id.encode(), cluster.topic(topic)
    consumer = cluster.consumer(CONSUMER)
    _forks.hold(consumer)
    try:
        consumer.assign([TopicPartition(name, partition, positions[partition]) for partition in unfinished])
        yield [], 0, 0
        heard_at = time.monotonic()
        while unfinished:
            page = []
            batch = fetch(consumer)
            for message in batch:
                partition, offset = place_of(message)
                error = message.error()
                if (error is not None and not is_end(cluster, topic, error, partition)) or partition not in unfinished:
                    continue
                positions[partition] = offset if error else offset + 1
                if until_end and positions[partition] >= ends[partition]:
                    positions[partition] = ends[partition]
                    unfinished.remove(partition)
                    consumer.pause([TopicPartition(name, partition)])
                    if offset >= ends[partition]:
                        continue
                if error or (root is not None and message.key() != root):
                    continue
                if topic in INPUTS and is_tick(message.key(), message.value()):
                    continue
                if keep is None or keep(message.value() or b""):
                    page.append(record_of(message, topic, codec))
            if until_end and not batch and time.monotonic() - heard_at > STALL_SECONDS:
                raise stalled(cluster, name)
            yield page, sum(positions.values()) - first, last - first
            if batch:
                heard_at = time.monotonic()
    finally:
        if _forks.is_ours(consumer):
            consumer.close()
            _forks.release(consumer)


def fetch(consumer: Consumer) -> list[Message]:
    """What has come. `consume` alone would wait for a full batch."""
    first = consumer.poll(_POLL_SECONDS)
    return [] if first is None else [first, *consumer.consume(_BATCH, 0)]


def place_of(message: Message) -> tuple[int, int]:
    return message.partition(), message.offset()  # type: ignore[return-value]  # Only a fault can lack them.


def sequence_of(message: Message) -> int | None:
    sequence = dict(message.headers() or ()).get(SEQUENCE_HEADER)
    return int(sequence) if sequence and sequence.isdigit() else None


def is_end(cluster: Cluster, topic: str, error: KafkaError, partition: int) -> bool:
    """True at a partition's end, and False for a fault that the consumer retries. Any other is raised."""
    if error.code() == KafkaError._PARTITION_EOF:
        return True
    if error.code() == KafkaError._AUTO_OFFSET_RESET:
        raise EarmarkError(
            f"Kafka deleted records of {cluster.topic(topic)}, partition {partition}, before they were read. "
            "Read it again, or raise the topic's retention.ms."
        )
    if isinstance(failure := explain(cluster, topic, error), Misconfigured) or error.fatal():
        raise failure
    return False


def stalled(cluster: Cluster, name: str) -> NoAnswer:
    return NoAnswer(
        f"Nothing came from {name} at {cluster} for {STALL_SECONDS:.0f} s, short of its end. Check that the brokers "
        "are running, and that no producer has left a transaction open."
    )


def record_of(message: Message, topic: str, codec: Codec) -> Record:
    partition, offset = place_of(message)
    key, value = (message.key() or b"").decode(errors="replace"), message.value() or b""
    if topic in INPUTS:
        return Record(partition, offset, None, key, b"", read_input(value, codec))
    try:
        decoded = read_output(value, codec)
    except Unreadable as error:
        raise EarmarkError(f"{message.topic()}, partition {partition}, offset {offset}: {error}") from None
    return Record(partition, offset, sequence_of(message), key, value, decoded)
