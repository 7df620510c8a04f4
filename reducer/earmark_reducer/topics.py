"""Makes the topics, and checks that they are fit for a ledger."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import ConfigResource, NewTopic, OffsetSpec, ResourceType

from earmark_schemas import topics
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError

DEFAULT_PARTITIONS: Final = 12
_T = TypeVar("_T")
_TIMEOUT_SECONDS: Final = 10
_HOUR_MS: Final = 3_600_000
_DAY_MS: Final = 24 * _HOUR_MS
TOMBSTONE_MS: Final = _DAY_MS

# What a topic must have. A number is the least that will do, except for -1, which means for ever.
_ANY: Final = {"cleanup.policy": "delete", "unclean.leader.election.enable": "false", "max.message.bytes": 1_048_588}
_REQUIRED: Final[dict[str, dict[str, object]]] = {
    **{name: {"message.timestamp.type": "LogAppendTime"} for name in topics.INPUTS},
    topics.LEDGER: {"retention.ms": -1, "retention.bytes": -1},
    topics.CHANGELOG: {"cleanup.policy": "compact", "delete.retention.ms": TOMBSTONE_MS},
}
# What it starts with, and users may change.
_ADVISED: Final[dict[str, dict[str, object]]] = {
    **{name: {"retention.ms": 30 * _DAY_MS, "retention.bytes": -1} for name in (*topics.INPUTS, topics.REJECTED)},
    **{name: {"retention.ms": 90 * _DAY_MS, "retention.bytes": -1} for name in topics.SETTLEMENTS},
    topics.DECISIONS: {"retention.ms": _HOUR_MS, "segment.ms": _HOUR_MS},
    # The lag keeps the latest commits whole for an export that is reading them.
    topics.CHANGELOG: {"segment.bytes": 64 << 20, "segment.ms": _HOUR_MS, "min.compaction.lag.ms": 60_000},
}


class Unreachable(EarmarkError):
    """Kafka did not answer. It may later."""


class WrongTopics(EarmarkError):
    pass


@dataclass(frozen=True)
class Layout:
    """A shard's state is tied to these."""

    partitions: int
    ids: dict[str, str]


def settings_for(name: str, replicas: int) -> dict[str, str]:
    return {setting: str(value) for setting, value in (_ADVISED.get(name, {}) | _required(name, replicas)).items()}


def create_topics(cluster: Cluster, partitions: int | None = None) -> list[str]:
    """Make those that are missing, check them all, and return the new ones' names."""
    admin = Admin(cluster)
    found = admin.describe()
    present = {len(topic.partitions) for topic in found.values()}
    if partitions and present - {partitions}:
        raise WrongTopics(
            f"The topics {cluster.topic('*')} exist with {max(present)} partitions, not {partitions}. To change the "
            "count, run `earmark export`, and then `earmark import` under another prefix."
        )
    count, replicas = partitions or max(present, default=DEFAULT_PARTITIONS), admin.replicas()
    missing = [name for name in topics.ALL if name not in found]
    new = [NewTopic(cluster.topic(name), count, replicas, config=settings_for(name, replicas)) for name in missing]
    for name, created in admin.client.create_topics(new, request_timeout=30).items() if new else ():
        admin.result(created, f"create {name}", unless=KafkaError.TOPIC_ALREADY_EXISTS)
    # Each broker learns of a new topic in its own time.
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        try:
            admin.check()
            return [cluster.topic(name) for name in missing]
        except EarmarkError:
            if not missing or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Admin:
    """Asks Kafka about a ledger's topics. Safe to share between threads."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._trouble = trouble = [""]
        self._refusals = refusals = [0]

        def note(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                trouble[0] = f" The last error was: {error.str()}"
            refusals[0] += error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)

        self.client = cluster.admin({"error_cb": note})

    def replicas(self) -> int:
        """Three where there are three brokers."""
        described = self.result(self.client.describe_cluster(request_timeout=_TIMEOUT_SECONDS), "describe the cluster")
        return min(3, len(described.nodes))

    def describe(self) -> dict[str, Any]:
        """The topics that exist, by their names without the prefix."""
        names = {self.cluster.topic(name): name for name in topics.ALL}
        asked = self.client.describe_topics(TopicCollection(list(names)), request_timeout=_TIMEOUT_SECONDS)
        absent = KafkaError.UNKNOWN_TOPIC_OR_PART
        found = {names[full]: self.result(future, f"describe {full}", absent) for full, future in asked.items()}
        return {name: topic for name, topic in found.items() if topic is not None}

    def layout(self) -> Layout:
        return self._layout(self.describe())

    def check(self) -> Layout:
        """Raises WrongTopics, naming each topic and setting that is wrong."""
        found = self.describe()
        layout = self._layout(found)
        if problems := list(self._problems(found)):
            raise WrongTopics("\n  ".join(["Correct these with kafka-configs or your provider's console:", *problems]))
        return layout

    def offset(self, name: str, partition: int, first: bool = False) -> int:
        """A partition's high watermark, or its first offset."""
        where = TopicPartition(self.cluster.topic(name), partition)
        asked = self.client.list_offsets(
            {where: OffsetSpec.earliest() if first else OffsetSpec.latest()},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=_TIMEOUT_SECONDS,
        )
        try:
            if (offset := self.result(asked[where], f"read the offsets of {where.topic}").offset) < 0:
                # This is all that librdkafka shows of a request that was lost.
                raise Unreachable(f"The leader of {where.topic} did not give its offsets. Check that it is running.")
            return int(offset)
        except Unreachable:
            # The admin client learns of a new leader only when it is asked to look.
            with suppress(KafkaException):
                self.client.list_topics(where.topic, 1)
            raise

    def result(self, future: "Future[_T]", action: str, unless: int | None = None) -> Any:
        known = self._refusals[0]
        while not wait([future], 0.2).done:
            self.client.poll(0)
            if self._refusals[0] > known:
                raise Unreachable(
                    f"Kafka at {self.cluster.servers} did not accept this client. Check its SASL and TLS "
                    f"properties.{self._trouble[0]}"
                )
        try:
            return future.result()
        except KafkaException as exception:
            error = exception.args[0]
        if error.code() == unless:
            return None
        self.client.poll(0)
        if refusal := denied(error, action):
            raise refusal
        raise Unreachable(
            f"Kafka at {self.cluster.servers} did not {action}: {error.str()}. Check that it is running, and the URL "
            f"and security properties.{self._trouble[0]}"
        )

    def _layout(self, found: dict[str, Any]) -> Layout:
        if missing := [self.cluster.topic(name) for name in topics.ALL if name not in found]:
            raise WrongTopics(
                f"Missing topics: {', '.join(missing)}. Check the prefix, or run `earmark topics create`."
            )
        counts = {self.cluster.topic(name): len(topic.partitions) for name, topic in found.items()}
        least = min(counts.values())
        if grown := [f"{name} has {count}" for name, count in counts.items() if count != least]:
            raise WrongTopics(
                f"All topics need the same partition count, {least}, but {', '.join(grown)}. Partitions cannot be "
                "removed: run `earmark export`, and then `earmark import` under another prefix."
            )
        return Layout(least, {name: str(topic.topic_id) for name, topic in found.items()})

    def _problems(self, found: dict[str, Any]) -> Iterator[str]:
        wanted_replicas = self.replicas()
        resources = {name: ConfigResource(ResourceType.TOPIC, self.cluster.topic(name)) for name in found}
        asked = self.client.describe_configs(list(resources.values()), request_timeout=_TIMEOUT_SECONDS)
        for name, resource in resources.items():
            config = self.result(asked[resource], f"describe the settings of {resource.name}")
            replicas = min(len(partition.replicas) for partition in found[name].partitions)
            if replicas < wanted_replicas == 3:
                yield f"{resource.name} has {replicas} replicas, and needs 3."
            for setting, wanted in _required(name, replicas).items():
                value = config[setting].value if setting in config else str(wanted)
                least = isinstance(wanted, int) and wanted > 0
                if int(value) < int(str(wanted)) if least else value != str(wanted):
                    yield f"{resource.name} has {setting}={value}, and needs {'at least ' * least}{wanted}."


def denied(error: KafkaError, action: str) -> EarmarkError | None:
    if not error.name().endswith("AUTHORIZATION_FAILED"):
        return None
    return EarmarkError(f"Kafka does not allow these credentials to {action}. Grant what `earmark acls` prints.")


def _required(name: str, replicas: int) -> dict[str, object]:
    return {**_ANY, **({"min.insync.replicas": 2} if replicas >= 3 else {}), **_REQUIRED.get(name, {})}
