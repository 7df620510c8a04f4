"""Copies a shard's state from its changelog while a reducer may be writing it."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Final

import msgspec
from confluent_kafka import Consumer, Message, TopicPartition

from earmark._kafka_feed import CONSUMER, STALL_SECONDS, fetch, is_end, place_of, stalled
from earmark_reducer import checkpoint
from earmark_reducer.store import Store
from earmark_reducer.topics import Admin
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import CHANGELOG

_CHECKPOINT: Final = checkpoint.KEY.encode()
_LAST_LAP_SECONDS: Final = 1.0
_STORE_AT_ONCE: Final = 5000


def copy_state(admin: Admin, partition: int, store: Store, reached: Callable[[int], None]) -> None:
    """Leave the store as it was after one of the shard's commits.

    Compaction drops a row that has a later version, even one beyond the end that we set out for. So the end is asked
    for again until we are there, or until a lap is too short for Kafka to have closed and cleaned a segment in it.
    """
    cluster = admin.cluster
    with closing(cluster.consumer(CONSUMER)) as consumer:
        # Left to find the beginning itself, the consumer would take half a second.
        start = admin.offset(CHANGELOG, partition, first=True)
        consumer.assign([TopicPartition(cluster.topic(CHANGELOG), partition, start)])
        commits, position = _load_commits(cluster, consumer, partition, store, reached), 0
        while True:
            asked_at, end = time.monotonic(), admin.offset(CHANGELOG, partition)
            if position >= end:
                return
            position = next(after for after in commits if after >= end)
            if time.monotonic() - asked_at < _LAST_LAP_SECONDS:
                return


def _load_commits(
    cluster: Cluster, consumer: Consumer, partition: int, store: Store, reached: Callable[[int], None]
) -> Iterator[int]:
    """Pauses with the next offset, whenever the store holds whole commits and no part of another."""
    changes: dict[bytes | None, bytes | None] = {}
    for message in _messages(cluster, consumer, partition):
        at_end, offset = message.error() is not None, place_of(message)[1]
        if not at_end:
            changes[message.key()] = message.value()
        # The checkpoint is a commit's last record, and Kafka shows a commit whole or not at all.
        is_whole = at_end or message.key() == _CHECKPOINT
        if is_whole or len(changes) >= _STORE_AT_ONCE:
            try:
                checkpoint.read_checkpoint(changes.get(_CHECKPOINT))
                store.load([((key or b"").decode(), value) for key, value in changes.items()], {})
            except (msgspec.DecodeError, UnicodeError, IndexError):
                raise EarmarkError(
                    f"Partition {partition} of {message.topic()} has a record, by offset {offset}, that this Earmark "
                    "cannot read. If a newer release wrote it, upgrade here. If not, use an earlier backup."
                ) from None
            changes.clear()
            reached(offset)
        if is_whole:
            yield offset if at_end else offset + 1


def _messages(cluster: Cluster, consumer: Consumer, partition: int) -> Iterator[Message]:
    """Records, and a message with an error each time that there are no more."""
    heard_at = time.monotonic()
    while time.monotonic() - heard_at < STALL_SECONDS:
        for message in fetch(consumer):
            if (error := message.error()) is None or is_end(cluster, CHANGELOG, error, partition):
                yield message
                heard_at = time.monotonic()
    raise stalled(cluster, cluster.topic(CHANGELOG))
