"""Counts the commands that an export leaves behind. They may hold tokens, so a backup never carries them."""

import time
from collections.abc import Mapping
from contextlib import closing

from confluent_kafka import TopicPartition

from earmark._brokers import Brokers
from earmark._kafka_feed import CONSUMER, STALL_SECONDS, fetch, is_end, place_of, stalled
from earmark._records import read_input
from earmark_reducer.checkpoint import Checkpoint
from earmark_reducer.topics import Admin
from earmark_schemas.commands import Command, Listing, Query
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import INPUTS


def count_unread(cluster: Cluster, checkpoints: Mapping[int, Checkpoint]) -> dict[str, int]:
    """By input, without ticks and questions, which change nothing."""
    brokers, described, counts = Brokers(cluster), Admin(cluster).describe(), {}
    for name in filter(described.__contains__, INPUTS):
        partitions, topic_id = range(len(described[name].partitions)), str(described[name].topic_id)
        starts = brokers.starts(name, partitions)
        for partition, found in checkpoints.items():
            if found.topic_ids.get(name) == topic_id:
                starts[partition] = max(starts[partition], found.offsets.get(name, 0))
        if count := _count(cluster, name, starts, brokers.ends(name, partitions)):
            counts[name] = count
    return counts


def _count(cluster: Cluster, name: str, starts: Mapping[int, int], ends: Mapping[int, int]) -> int:
    left = {partition for partition in starts if starts[partition] < ends[partition]}
    codec, count, heard_at = cluster.codec(), 0, time.monotonic()
    with closing(cluster.consumer(CONSUMER)) as consumer:
        consumer.assign([TopicPartition(cluster.topic(name), partition, starts[partition]) for partition in left])
        while left:
            for message in fetch(consumer):
                (partition, offset), error = place_of(message), message.error()
                if (error is None or is_end(cluster, name, error, partition)) and partition in left:
                    heard_at = time.monotonic()
                    if offset + (error is None) >= ends[partition]:
                        left.remove(partition)
                    if error is None and message.key() is not None:
                        command = read_input(message.value() or b"", codec)
                        count += isinstance(command, Command) and not isinstance(command, Query | Listing)
            if time.monotonic() - heard_at > STALL_SECONDS:
                raise stalled(cluster, cluster.topic(name))
    return count
