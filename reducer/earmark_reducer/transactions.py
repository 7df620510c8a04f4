"""A shard's two transactional producers. Taking turns, neither waits for the markers of its last commit."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from confluent_kafka import KafkaException, Producer

from earmark_schemas.connection import Cluster
from earmark_schemas.topics import CHANGELOG, OUTPUTS

# Its topic's full name, its value, its key and its headers.
Output = tuple[str, bytes | None, bytes | str | None, list[tuple[str, str | bytes | None]] | None]

_TIMEOUT_SECONDS: Final = 10
_SETTINGS: Final = {
    "transaction.timeout.ms": _TIMEOUT_SECONDS * 1000,
    "retry.backoff.ms": 2,
    "retry.backoff.max.ms": 100,
    "topic.metadata.refresh.fast.interval.ms": 100,
    "queue.buffering.max.messages": 0,
    "delivery.report.only.error": True,
    "batch.num.messages": 100_000,
    "linger.ms": 100,  # A commit sends at once.
}

_log = logging.getLogger("earmark.kafka")


class _Listener:
    """Passes on librdkafka's log, and notes any end to a connection with the coordinator, which carries each EndTxn.

    Only the debug log has all of those. The ordinary one leaves out repeats, and the closes that librdkafka chose.
    """

    heard = False

    def log(self, level: int, form: str, facility: str, client: str, text: str) -> None:
        self.heard |= facility == "FAIL" and "TxnCoordinator" in text
        _log.log(level, form, facility, client, text)


class Transactions:
    """After any exception, close it and take the shard over again."""

    def __init__(self, cluster: Cluster, partition: int) -> None:
        self.is_open = False
        self._partition = partition
        self._topics = [cluster.topic(name) for name in (CHANGELOG, *OUTPUTS)]
        self._listener = _Listener()
        debug = ",".join(filter(None, ["broker", cluster.properties.get("debug")]))
        cluster = replace(cluster, properties={**cluster.properties, "debug": debug})
        self._producers = [
            cluster.producer({**_SETTINGS, "transactional.id": name, "logger": self._listener})
            for name in (cluster.topic(f"reducer-{partition}-{turn}") for turn in "ab")
        ]

    def close(self) -> None:
        for producer in self._producers:
            producer.purge(blocking=False)
        self._producers.clear()

    def fence(self, carry_on: Callable[[], None]) -> None:
        """Shut out every earlier owner. `carry_on` raises if the shard is no longer wanted.

        The first producer is fenced first and commits first. So a rival that got in between the two has fenced
        our first producer before we can commit anything.
        """
        for producer in self._producers:
            for topic in self._topics:
                # With a connection and the leaders known, nothing below waits for one of librdkafka's timers.
                producer.list_topics(topic, _TIMEOUT_SECONDS)
            while not _initialised(producer):
                carry_on()
        self.is_sound()
        self._listener.heard = False

    def is_sound(self) -> bool:
        """False once a coordinator's connection has ended, the only sign that an EndTxn may have been sent twice.

        The lost copy could still arrive, and would end whichever transaction was then open (KAFKA-17754). Only a
        new epoch makes it harmless.
        """
        for producer in self._producers:
            producer.poll(0)
        return not self._listener.heard

    def send(self, outputs: list[Output]) -> None:
        producer, partition = self._producers[0], self._partition
        if not self.is_open:
            producer.begin_transaction()
            self.is_open = True
        produce = producer.produce
        for topic, value, key, headers in outputs:
            produce(topic, value, key, partition, None, None, 0, headers)  # A keyword would add a third to its time.

    def commit(self, outputs: list[Output]) -> None:
        self.send(outputs)
        self._producers[0].commit_transaction(_TIMEOUT_SECONDS)
        self.is_open = False
        self._producers.reverse()


def _initialised(producer: Producer) -> bool:
    try:
        producer.init_transactions(1)
    except KafkaException as error:
        if not error.args[0].retriable():
            raise
        producer.poll(0)
        return False
    return True
