"""A subscriber group on Kafka. Each committed offset carries its sequence number, so a gap shows across restarts."""

import logging
import time
from typing import Final

from confluent_kafka import Consumer, KafkaException, TopicPartition

from earmark._brokers import Brokers, explain
from earmark._kafka_feed import CONSUMER, STALL_SECONDS, fetch, is_end, place_of, sequence_of, stalled
from earmark._member import Item, Member, Place, Position
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import SETTLED, SETTLEMENTS

_GROUP: Final = {
    # The sequence numbers, not the consumer, report what retention has taken.
    "auto.offset.reset": "earliest",
    "partition.assignment.strategy": "range",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
}
_SAVE_SECONDS: Final = 0.5
_TIMEOUT_SECONDS: Final = 10.0
_log: Final = logging.getLogger("earmark")


class KafkaMember(Member):
    def __init__(self, cluster: Cluster, group: str, from_start: bool, until_end: bool) -> None:
        super().__init__(cluster.codec())
        self._cluster, self._from_start, self._until_end = cluster, from_start, until_end
        self._topics = {cluster.topic(topic): topic for topic in SETTLEMENTS}
        brokers = Brokers(cluster)
        self._starts: dict[Place, int] = {}
        self._ends: dict[Place, int] = {}
        for topic in SETTLEMENTS:
            partitions = range(brokers.partitions(topic))
            self._starts |= {(topic, at): offset for at, offset in brokers.starts(topic, partitions).items()}
            self._ends |= {(topic, at): offset for at, offset in brokers.ends(topic, partitions).items()}
        self._saved: dict[Place, Position] = {}
        # None between assignments.
        self._unfinished: set[Place] | None = None
        # Where retention has passed the group's offset, and no record has yet shown how much that took.
        self._overtaken: set[Place] = set()
        self._closed = False
        self._heard_at = self._saved_at = time.monotonic()
        self._consumer = cluster.consumer({**CONSUMER, **_GROUP, "group.id": cluster.topic(f"subscriber.{group}")})
        self._consumer.subscribe(
            list(self._topics), on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._forget
        )

    def fill(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save()
        try:
            # Behind a slow handler, one more record keeps the membership alive.
            batch = self._consumer.consume(1, 0) if self.waiting else fetch(self._consumer)
        except KafkaException as failure:
            raise explain(self._cluster, SETTLED, failure.args[0]) from None
        for message in batch:
            (partition, offset), topic = place_of(message), self._topics.get(message.topic() or "", SETTLED)
            place, error = (topic, partition), message.error()
            if error is not None and not is_end(self._cluster, topic, error, partition):
                continue
            if self._unfinished is None or place not in self._unfinished:
                continue
            if error is not None:
                self.waiting.append(Item(place, Position(offset, None), None, place in self._overtaken))
            elif not self._until_end or offset < self._ends[place]:
                self.waiting.append(Item(place, Position(offset + 1, sequence_of(message)), message.value() or b""))
            self._overtaken.discard(place)
            if self._until_end and offset >= self._ends[place]:
                self._unfinished.remove(place)
        self.finished = self._until_end and self._unfinished == set()
        if self.waiting or self.finished or not self._until_end:
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at > STALL_SECONDS:
            raise stalled(self._cluster, self._cluster.topic(SETTLED))

    def close(self) -> None:
        self._save()
        self._closed = True
        self._consumer.close()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for found in consumer.committed(partitions, _TIMEOUT_SECONDS) if partitions else ():
            if found.error:
                raise KafkaException(found.error)
            place = self._place(found)
            if found.offset >= 0:
                sequence = int(found.metadata) if found.metadata and found.metadata.isdigit() else None
                self.handled[place] = self._saved[place] = Position(found.offset, sequence)
                if self._starts[place] > found.offset + 1:  # One offset may be a transaction's marker.
                    self._overtaken.add(place)
            elif self._from_start:
                self.handled[place] = Position(self._starts[place], None if self._starts[place] else 0)
                if self._starts[place]:
                    _log.warning("%s, partition %d, no longer has its oldest records.", found.topic, found.partition)
            else:
                self.handled[place] = Position(self._ends[place], None)
        consumer.assign([self._offset(place) for place in self.handled])
        self._unfinished, self._heard_at = set(self.handled), time.monotonic()

    def _revoked(self, *_: object) -> None:
        if not self._closed:
            self._save()
            self._forget()

    def _forget(self, *_: object) -> None:
        """A rebalance takes every partition, and then deals them again."""
        for kept in self.waiting, self.handled, self._saved, self._overtaken:
            kept.clear()
        self._unfinished = None

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        moved = [self._offset(place) for place, at in self.handled.items() if self._saved.get(place) != at]
        if moved:
            try:
                for result in self._consumer.commit(offsets=moved, asynchronous=False):
                    if result.error:
                        raise KafkaException(result.error)
                self._saved = dict(self.handled)
            except KafkaException as error:
                _log.warning("A subscriber's position was not saved, so rows may come again: %s", error.args[0].str())

    def _place(self, found: TopicPartition) -> Place:
        return self._topics[found.topic], found.partition

    def _offset(self, place: Place) -> TopicPartition:
        offset, sequence = self.handled[place]
        return TopicPartition(
            self._cluster.topic(place[0]), place[1], offset, "-" if sequence is None else str(sequence)
        )
