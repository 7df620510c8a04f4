"""A shard's three inputs: what has been read of each, how far in time that reaches, and the ticks that move them on.

A tick is a keyless record that the reducer appends to an input. Once it has been read back, so has everything that
was appended before it.
"""

import logging
import secrets
import time
from collections import deque
from functools import partial
from typing import Any, Final, NamedTuple

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, KafkaException, Producer, TopicPartition

from earmark_reducer.errors import Halt
from earmark_reducer.topics import denied
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import INPUTS, TICK, is_tick

# How far a record may run ahead of the other inputs, when no deadline lies between.
SLACK_MS: Final = 1000
_RETICK_SECONDS: Final = 5
_MOST_WAITING_BYTES: Final = 8 << 20
_RECORD_OVERHEAD: Final = 300
_PREFETCH: Final = {"queued.max.messages.kbytes": 2048, "queued.min.messages": 2000, "fetch.wait.max.ms": 800}

_log = logging.getLogger("earmark.reducer")


class _Sent(NamedTuple):
    at: float  # By the monotonic clock.
    positions: list[int]  # How far each lane had been read.


class Lane:
    def __init__(self, name: str, topic: str, position: int) -> None:
        self.name = name
        self.topic = topic
        # Each waiting record, after its time.
        self.records: deque[tuple[int, Any]] = deque()
        self.position = position  # The next offset to read.
        self.seen = 0  # The time of the last record read.
        self.ticks: dict[bytes, _Sent] = {}
        self.ticked_at, self.ticked_from = 0.0, position
        self.origin_ms: float | None = None  # Its broker's time when the monotonic clock read zero.
        self.largest = 0
        self.fetching = False

    @property
    def next_offset(self) -> int:
        """The first that has not been applied."""
        return int(self.records[0][1].offset()) if self.records else self.position


class Lanes:
    def __init__(self, cluster: Cluster, partition: int, offsets: dict[str, int], ticker: Producer) -> None:
        self.all = [Lane(name, cluster.topic(name), offsets[name]) for name in INPUTS]
        self._by_topic = {lane.topic: lane for lane in self.all}
        self._partition = partition
        self._ticker = ticker
        self._refusal: Halt | None = None
        self._consumer = cluster.consumer({"group.id": cluster.topic("reducer"), **_PREFETCH})
        self._throttle()

    def close(self) -> None:
        self._consumer.close()

    def read(self, timeout_seconds: float, most: int) -> bool:
        """False if nothing came."""
        if self._refusal:
            raise self._refusal
        self._throttle()
        first = self._consumer.poll(timeout_seconds)
        if first is None:
            return False
        by_topic = self._by_topic
        message: Any
        for message in first, *self._consumer.consume(most, 0):
            if message.error() is not None:
                self._fail(message)
                continue
            lane, offset = by_topic[message.topic()], message.offset()
            if offset < lane.position:
                continue
            lane.position = offset + 1
            kind, stamp = message.timestamp()
            if kind == TIMESTAMP_LOG_APPEND_TIME:  # A sender's own stamp says nothing.
                lane.seen = stamp
            if message.key() is None and is_tick(None, message.value()):
                self._on_tick(lane, message.value(), kind)
            else:
                lane.records.append((lane.seen, message))
                if len(message) > lane.largest:
                    lane.largest = len(message)
        return True

    def waiting(self) -> int:
        return sum([len(lane.records) for lane in self.all])

    def horizon(self) -> int:
        """Every record stamped before this has been applied."""
        return min([lane.records[0][0] if lane.records else lane.seen for lane in self.all])

    def now(self) -> int:
        """An estimate of the slowest broker's time. It says when to tick, and decides nothing."""
        origins = [lane.origin_ms for lane in self.all if lane.origin_ms is not None]
        return int(min(origins) + time.monotonic() * 1000) if origins else 0

    def reach(self, moment: int) -> None:
        """Tick each idle input that has not been read so far."""
        for lane in self.all:
            if lane.seen < moment and not lane.records:
                self.tick(lane)

    def tick(self, lane: Lane) -> None:
        now = time.monotonic()
        if lane.ticks:
            if now - lane.ticked_at < _RETICK_SECONDS:
                return
            if lane.position != lane.ticked_from:  # It is behind a backlog.
                lane.ticked_at, lane.ticked_from = now, lane.position
                return
            _log.warning(
                "Shard %d is waiting for its tick on %s. Is a broker down, or a sender's transaction left open?",
                self._partition,
                lane.topic,
            )
        value = TICK + secrets.token_hex(8).encode()
        lane.ticks[value] = _Sent(now, [other.position for other in self.all])
        lane.ticked_at, lane.ticked_from = now, lane.position
        try:
            self._ticker.produce(lane.topic, value, partition=self._partition, on_delivery=partial(self._sent, lane))
        except KafkaException as error:
            self._sent(lane, error.args[0], None)

    def lag(self) -> int:
        """How many records wait, as of the last fetch."""
        where = [TopicPartition(lane.topic, self._partition) for lane in self.all]
        ends = [self._consumer.get_watermark_offsets(partition, cached=True)[1] for partition in where]
        return sum(max(end, lane.position) - lane.next_offset for lane, end in zip(self.all, ends, strict=True))

    def _sent(self, lane: Lane, error: KafkaError | None, _: object) -> None:
        if error is not None and (refusal := denied(error, f"write ticks to {lane.topic}, so no timer could fire")):
            self._refusal = Halt(str(refusal))

    def _on_tick(self, lane: Lane, value: bytes, kind: int) -> None:
        sent = lane.ticks.get(value)
        if sent is None:
            return
        if kind != TIMESTAMP_LOG_APPEND_TIME:
            raise Halt(f"{lane.topic} does not stamp its records. Set message.timestamp.type=LogAppendTime on it.")
        lane.ticks = {value: later for value, later in lane.ticks.items() if later.at > sent.at}
        stamp = lane.seen
        lane.origin_ms = stamp - sent.at * 1000
        # What had been read before this tick was sent cannot be later than it, whatever its own broker's clock said.
        for other, position in zip(self.all, sent.positions, strict=True):
            if other.position == position:
                other.seen = min(other.seen, stamp)
            records = other.records
            if records and (records[0][0] > stamp or records[-1][0] > stamp):
                capped = [(min(at, stamp) if message.offset() < position else at, message) for at, message in records]
                records.clear()
                records.extend(capped)

    def _throttle(self) -> None:
        """Stop fetching an input that is far ahead of the others, so that memory is bounded."""
        for lane in self.all:
            if not lane.records:
                lane.largest = 0
            waiting = len(lane.records) * (lane.largest + _RECORD_OVERHEAD)
            if lane.fetching and waiting > 2 * _MOST_WAITING_BYTES:
                self._consumer.incremental_unassign([TopicPartition(lane.topic, self._partition)])
                lane.fetching = False
            elif not lane.fetching and waiting < _MOST_WAITING_BYTES:
                self._consumer.incremental_assign([TopicPartition(lane.topic, self._partition, lane.position)])
                lane.fetching = True

    def _fail(self, message: Any) -> None:
        error = message.error()
        # A takeover looks at the topics afresh, and halts if records are gone.
        if error.fatal() or error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._BAD_MSG):
            raise KafkaException(error)
        if refusal := denied(error, f"read {message.topic() or 'the inputs'}"):
            raise refusal
        _log.warning("Shard %d, reading its inputs: %s", self._partition, error.str())
