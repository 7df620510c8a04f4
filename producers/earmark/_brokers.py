"""Asks a cluster about Earmark's topics, and says in plain words what is wrong when it cannot."""

import logging
import time
from collections.abc import Iterable
from typing import Final

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from earmark._link import NoAnswer
from earmark_schemas.connection import Cluster

_DENIED: Final = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}
_MISSING: Final = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION}
_HANDSHAKE: Final = {KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED, KafkaError._SSL}

# librdkafka logs every failed connection. Callers get one error instead, unless they set up logging.
logging.getLogger("earmark.kafka").addHandler(logging.NullHandler())


class Misconfigured(NoAnswer):
    """The brokers are there, and waiting will not help."""


class NotAdmitted(NoAnswer):
    """The login or the TLS handshake failed. That may pass, as when an identity provider is down."""


def explain(cluster: Cluster, topic: str, error: KafkaError) -> NoAnswer:
    name = cluster.topic(topic)
    if error.code() in _MISSING:
        return Misconfigured(
            f"The topic {name} does not exist at {cluster}. Check the prefix, or run `earmark topics create`."
        )
    if error.code() in _DENIED:
        return Misconfigured(
            f"Not authorised to use {name} at {cluster} ({error.name()}). Grant what `earmark acls` prints."
        )
    if error.code() in _HANDSHAKE:
        return NotAdmitted(f"{cluster} did not accept this client: {error.str()}. Check its SASL and TLS properties.")
    return NoAnswer(
        f"Kafka at {cluster} is unreachable ({error.str()}). Check the URL, the security properties, and that the "
        "brokers are running."
    )


class Brokers:
    """A client of its own, as a consumer's requests would queue behind its fetches."""

    def __init__(self, cluster: Cluster, timeout_seconds: float = 10.0) -> None:
        self._cluster, self._timeout_seconds = cluster, timeout_seconds
        self._refusal: list[KafkaError] = []
        refusal = self._refusal  # A callback that held `self` would keep the client alive until a collection.

        def note(error: KafkaError) -> None:
            if error.code() in _HANDSHAKE:
                refusal[:] = [error]

        self._admin = cluster.admin({"error_cb": note, "allow.auto.create.topics": False})

    def poll(self) -> None:
        """Serve the log and OAuth callbacks."""
        self._admin.poll(0)

    def partitions(self, topic: str) -> int:
        name = self._cluster.topic(topic)
        # In ever longer tries, so that a login that is refused meanwhile is told at once.
        known, left, wait = next(iter(self._refusal), None), self._timeout_seconds, 0.5
        while True:
            try:
                found = self._admin.list_topics(name, min(wait, left)).topics[name]
                break
            except KafkaException as error:
                failure = self._explain(topic, error.args[0])
            left, wait = left - wait, wait * 2
            if left <= 0 or next(iter(self._refusal), None) is not known:
                raise failure
        self._refusal.clear()
        if found.error:
            raise self._explain(topic, found.error)
        return len(found.partitions)

    def starts(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.earliest())

    def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        """The high watermarks, since a record may be committed, and its decision seen, before its marker is written."""
        return self._offsets(topic, partitions, OffsetSpec.latest())

    def _offsets(self, topic: str, partitions: Iterable[int], spec: OffsetSpec) -> dict[int, int]:
        wanted = {TopicPartition(self._cluster.topic(topic), partition): spec for partition in partitions}
        deadline = time.monotonic() + self._timeout_seconds
        while True:
            self.poll()
            try:
                answers = self._admin.list_offsets(
                    wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=self._timeout_seconds
                )
                offsets = {place.partition: answer.result().offset for place, answer in answers.items()}
                if min(offsets.values(), default=0) < 0:  # This is all that librdkafka shows of a lost request.
                    raise KafkaException(KafkaError(KafkaError._TRANSPORT))
                return offsets
            except KafkaException as error:
                failure = self._explain(topic, error.args[0])
            # The admin client does not retry while a partition's leader is being chosen or moved.
            if isinstance(failure, Misconfigured) or time.monotonic() > deadline:
                raise failure
            time.sleep(0.05)
            self.partitions(topic)  # Nor does it learn of a new leader or epoch, as after a restart, unless asked.

    def _explain(self, topic: str, error: KafkaError) -> NoAnswer:
        self.poll()
        return explain(self._cluster, topic, self._refusal[0] if self._refusal else error)
