"""Reads topics with a plain consumer, so that the checks share as little as they can with what they check."""

import time
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from earmark_reducer.topics import Admin
from tests.faults.puppet import PATIENCE_SECONDS


def pages(cluster, name, partition):
    """Lists of committed records, from the start to at least the present high watermark."""
    end, heard_at = Admin(cluster).offset(name, partition), time.monotonic()
    with closing(cluster.consumer({"enable.partition.eof": True, "fetch.wait.max.ms": 20})) as consumer:
        consumer.assign([TopicPartition(cluster.topic(name), partition, OFFSET_BEGINNING)])
        position = 0
        while position < end:
            assert time.monotonic() - heard_at < PATIENCE_SECONDS, f"{name} cannot be read past offset {position}"
            if page := consumer.consume(5000, 0.02):
                yield [record for record in page if record.error() is None]
                heard_at, error = time.monotonic(), page[-1].error()
                if error is None or error.code() == KafkaError._PARTITION_EOF:
                    position = page[-1].offset() + (error is None)
