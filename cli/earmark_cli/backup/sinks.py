"""The two kinds of ledger that can be imported into. Each must be empty, and takes its records in atomic batches."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Final, NamedTuple

from confluent_kafka import KafkaException

from earmark._brokers import Brokers
from earmark._link import Target
from earmark_cli.group import reducers_running
from earmark_reducer import checkpoint
from earmark_reducer.checkpoint import Checkpoint
from earmark_reducer.local import LocalLedger, record_key
from earmark_reducer.topics import Admin, create_topics, denied
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import Event
from earmark_schemas.topics import CHANGELOG, OUTPUTS, SEQUENCE_HEADER, partition_for

_TIMEOUT_SECONDS: Final = 60
_PRODUCER: Final = {"transaction.timeout.ms": _TIMEOUT_SECONDS * 1000, "retry.backoff.ms": 5, "linger.ms": 100}


class RowRecord(NamedTuple):
    partition: int
    key: str
    value: bytes


class EventRecord(NamedTuple):
    partition: int
    topic: str
    sequence: int
    event: Event
    value: bytes


class FolderSink:
    def __init__(self, folder: Path, ledger: LocalLedger) -> None:
        self._store = ledger.store
        if self._store.row(checkpoint.KEY) is not None:
            raise EarmarkError(f"There is a ledger in {folder} already. Import into a new folder.")
        self.checkpoints = [Checkpoint()]

    def home(self, root_id: str) -> int:
        return 0

    def write(self, rows: list[RowRecord], events: list[EventRecord]) -> None:
        records = {record_key(record.topic, record.sequence): record.value for record in events}
        self._store.load([(row.key, row.value) for row in rows], records, sync=True)

    def check_alone(self) -> None:
        """The folder's lock sees to that."""


class ClusterSink:
    def __init__(self, cluster: Cluster, partitions: int | None, otherwise: int | None) -> None:
        self._cluster, self._admin = cluster, Admin(cluster)
        self.check_alone()
        found = self._admin.describe()
        self._check_empty()
        create_topics(cluster, partitions or (None if found else otherwise))
        layout = self._admin.layout()
        self.checkpoints = [
            Checkpoint(partitions=layout.partitions, topic_ids=layout.ids) for _ in range(layout.partitions)
        ]
        self._registry = cluster.codec() if "schema.registry.url" in cluster.properties else None
        # Of two imports that start together, the later shuts the other out here, and then sees what that one wrote.
        self._producer = cluster.producer({**_PRODUCER, "transactional.id": cluster.topic("reducer-import")})
        for name in CHANGELOG, *OUTPUTS:
            self._producer.list_topics(cluster.topic(name), _TIMEOUT_SECONDS)  # Or it would wait for its next scan.
        self._producer.init_transactions(_TIMEOUT_SECONDS)
        self._check_empty()

    def home(self, root_id: str) -> int:
        return partition_for(root_id, len(self.checkpoints))

    def write(self, rows: list[RowRecord], events: list[EventRecord]) -> None:
        producer, name = self._producer, self._cluster.topic
        producer.begin_transaction()
        for partition, key, value in rows:
            producer.produce(name(CHANGELOG), value, key, partition)
        for partition, topic, sequence, event, value in events:
            framed = self._registry.encode(event) if self._registry else value
            producer.produce(name(topic), framed, event.root_id, partition, headers={SEQUENCE_HEADER: str(sequence)})
        producer.commit_transaction(_TIMEOUT_SECONDS)
        producer.poll(0)

    def check_alone(self) -> None:
        if reducers_running(self._admin):
            raise EarmarkError(
                f"A reducer is running with the prefix {self._cluster.prefix!r}. Import under a new prefix, and start "
                "its reducers afterwards."
            )

    def _check_empty(self) -> None:
        """Commands may be waiting on the inputs, so that executors can move before the import ends."""
        brokers = Brokers(self._cluster)
        for name, topic in self._admin.describe().items():
            if name in (CHANGELOG, *OUTPUTS) and any(brokers.ends(name, range(len(topic.partitions))).values()):
                raise EarmarkError(
                    f"{self._cluster.topic(name)} is not empty. Import under a new prefix, or, if these topics hold "
                    "only an import that was interrupted, delete them all first."
                )


@contextmanager
def open_sink(target: Target, partitions: int | None, otherwise: int | None) -> Iterator[FolderSink | ClusterSink]:
    """Topics that must be made get `partitions`, or else `otherwise`."""
    if isinstance(target, Path):
        if partitions:
            raise EarmarkError("A file: ledger has no partitions. Leave out --partitions.")
        with closing(LocalLedger(target)) as ledger:
            yield FolderSink(target, ledger)
        return
    try:
        yield ClusterSink(target, partitions, otherwise)
    except KafkaException as failure:
        raise denied(failure.args[0], "write the import") or EarmarkError(
            f"The import stopped: {failure.args[0].str()}. Delete the topics {target.topic('*')}, and import again."
        ) from None
