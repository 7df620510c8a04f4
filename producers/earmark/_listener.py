"""Finds a client's answers among everybody's on `decisions`, and knows which are overdue."""

import math
import threading
import time
from typing import Any, Final

from confluent_kafka import OFFSET_INVALID, Consumer, KafkaError, Message, TopicPartition

from earmark._brokers import Misconfigured, explain
from earmark._link import NoAnswer, Request
from earmark._records import read_output
from earmark_schemas.codec import Codec
from earmark_schemas.connection import Cluster
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import DECISIONS, ID_HEADER

IDLE_SECONDS: Final = 3.0
_SWEEP_SECONDS: Final = 0.05
# A newly assigned partition waits for the fetch in flight.
_CONSUMER: Final = {"fetch.wait.max.ms": 50}


class Listener:
    """`listen`, `overdue` and `close` belong to one thread. Call `time` and `expect` with the lock held."""

    def __init__(self, cluster: Cluster, lock: threading.Lock) -> None:
        self.codec = Codec()
        self._cluster, self._lock = cluster, lock
        self._consumer: Consumer | None = None
        # When each partition that is followed was last needed, and the offsets of those yet to be assigned.
        self._needed_at: dict[int, float] = {}
        self._starts: dict[int, int] = {}
        self._timed: set[Request] = set()
        # A repeated id is answered once for each time that it was sent, in order.
        self._expected: dict[bytes, list[Request]] = {}
        self._sweep_at = 0.0

    def covers(self, partition: int) -> bool:
        return partition in self._needed_at

    def cover(self, partition: int, end: int) -> None:
        if self._consumer is None:
            self._consumer = self._cluster.consumer(_CONSUMER)
        with self._lock:
            self._starts[partition] = end
            self._needed_at[partition] = time.monotonic()

    def time(self, request: Request) -> None:
        self._timed.add(request)

    def expect(self, partition: int, request: Request) -> None:
        request.partition = partition
        self._needed_at[partition] = time.monotonic()
        self._expected.setdefault(request.command.id.encode(), []).append(request)

    def waiting(self) -> list[Request]:
        return list(self._timed)

    def listen(self, timeout_seconds: float) -> bool:
        """Hand out the answers that come. False, at once, if no partition is followed."""
        consumer = self._consumer
        if consumer is None:
            return False
        if self._starts:
            with self._lock:
                starts, self._starts = self._starts, {}
            consumer.incremental_assign([self._place(*start) for start in starts.items()])
        following = bool(self._needed_at)
        first = consumer.poll(timeout_seconds if following else 0)
        if first is not None:
            expected = self._expected
            for message in first, *consumer.consume(1000, 0):
                headers: Any = message.headers()
                if headers:
                    for name, value in headers:
                        if value in expected and name == ID_HEADER:
                            self._answer(value, message)
                elif error := message.error():
                    self._failed(error, message.partition())
        return following

    def overdue(self) -> list[Request]:
        """Take out the requests whose time is up, and stop following the partitions that nobody needs."""
        now = time.monotonic()
        if now < self._sweep_at:
            return []
        self._sweep_at = now + _SWEEP_SECONDS
        with self._lock:
            late = [request for request in self._timed if (request.deadline or math.inf) <= now]
            for request in late:
                self._forget(request)
            idle = {partition for partition, at in self._needed_at.items() if now - at > IDLE_SECONDS}
            if idle:
                idle -= {request.partition for request in self._timed}
            assigned = self._drop(idle)
        if assigned and self._consumer is not None:
            self._consumer.incremental_unassign(assigned)
        return late

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()

    def _answer(self, command_id: bytes, message: Message) -> None:
        partition = message.partition()
        with self._lock:
            request = next((one for one in self._expected.get(command_id, ()) if one.partition == partition), None)
            if request is None:
                return
            self._forget(request)
        try:
            decision = read_output(message.value() or b"", self.codec)
            if not isinstance(decision, Decision):
                raise EarmarkError(f"It is a {type(decision).__name__}.")
        except EarmarkError as error:
            request.fail(NoAnswer(f"The ledger's answer could not be read. {error}"))
        else:
            request.succeed(decision)

    def _failed(self, error: KafkaError, partition: int | None) -> None:
        """The consumer retries by itself, unless it was refused or its position is gone."""
        failure = explain(self._cluster, DECISIONS, error)
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            failure = NoAnswer(f"Kafka deleted records of {self._cluster.topic(DECISIONS)} before they were read.")
        elif not isinstance(failure, Misconfigured):
            return
        with self._lock:
            lost = [request for request in self._timed if request.partition == partition]
            for request in lost:
                self._forget(request)
            assigned = self._drop(self._needed_at.keys() & {partition})
        if assigned and self._consumer is not None:
            self._consumer.incremental_unassign(assigned)
        for request in lost:
            request.fail(NoAnswer(f"{failure} The command may have been applied."))

    def _drop(self, partitions: set[int]) -> list[TopicPartition]:
        for partition in partitions:
            del self._needed_at[partition]
        return [self._place(partition) for partition in partitions if self._starts.pop(partition, None) is None]

    def _forget(self, request: Request) -> None:
        self._timed.discard(request)
        if request.partition is not None:
            same = self._expected[key := request.command.id.encode()]
            same.remove(request)
            if not same:
                del self._expected[key]

    def _place(self, partition: int, offset: int = OFFSET_INVALID) -> TopicPartition:
        return TopicPartition(self._cluster.topic(DECISIONS), partition, offset)
