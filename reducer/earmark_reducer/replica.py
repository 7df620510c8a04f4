"""A shard's local copy of its changelog. It is a cache: whenever it is in doubt, it is rebuilt."""

import logging
import shutil
import time
from pathlib import Path
from typing import Any, Final

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from earmark_reducer import checkpoint
from earmark_reducer.errors import Halt, StoreError
from earmark_reducer.ledger.state import Change, Reindex
from earmark_reducer.store import Store
from earmark_reducer.topics import TOMBSTONE_MS, denied
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import CHANGELOG

_MARK: Final = "Position"
# The first write leaves this key, and every write replaces the one before's numbered twin. RocksDB opens a store
# whose manifest was cut short, with its latest writes and without earlier ones. Only these keys show that.
_TRAIL: Final = "Written"
_READ_AT_ONCE: Final = 10_000
# Compaction drops a deletion after a while, and a reader that is further behind would bring the row back.
_TRUSTED_SECONDS: Final = TOMBSTONE_MS / 2000
_TIDY_SECONDS: Final = 600
_LOOKUP_SECONDS: Final = 3

_log = logging.getLogger("earmark.reducer")


class _Mark(msgspec.Struct):
    topic_id: str
    partition: int
    offset: int  # Everything before this is in the store. Some later records may be too.
    current_at: float  # When the store last had all there was.
    writes: int = 0


class Replica:
    def __init__(self, cluster: Cluster, partition: int, topic_id: str, folder: Path, end: int) -> None:
        """`end` is the changelog's high watermark."""
        self._cluster = cluster
        self._folder = folder
        self._consumer: Consumer | None = None
        self._tidied_at = time.monotonic()
        self._commits = 0
        self.claim: bytes | None = None  # The last that it has read.
        self._mark = _Mark(topic_id, partition, 0, time.time())
        if folder.exists() and (doubt := self._reuse(end)):
            _log.warning("Shard %d rebuilds its store from the changelog, as it %s.", partition, doubt)
            shutil.rmtree(folder)
        if not folder.exists():
            self.store = Store(folder)
            self.store.load([], self._marked() | {_TRAIL.encode(): b""})

    @property
    def offset(self) -> int:
        return self._mark.offset

    def close(self) -> None:
        self.stop_following()
        self.store.close()

    def doubt(self, end: int) -> str | None:
        if self._mark.offset > end:
            return "is ahead of the changelog"
        if self._mark.offset and time.time() - self._mark.current_at > _TRUSTED_SECONDS:
            return "is too old to have seen every deletion"
        return None

    def follow(self, timeout_seconds: float, in_bulk: bool = False) -> int:
        """Store what has been committed since, waiting so long for any of it. Returns the number of records.

        In bulk it is quicker, but after a crash some must be read again.
        """
        mark, topic = self._mark, self._cluster.topic(CHANGELOG)
        if self._consumer is None:
            settings = {"group.id": self._cluster.topic("reducer"), "enable.partition.eof": True}
            self._consumer = self._cluster.consumer(settings | {"fetch.wait.max.ms": 250})
            if not mark.offset:  # Without knowing the leader, it would wait half a second to ask for the beginning.
                self._consumer.list_topics(topic, _LOOKUP_SECONDS)
            self._consumer.assign([TopicPartition(topic, mark.partition, mark.offset or OFFSET_BEGINNING)])
        first = self._consumer.poll(timeout_seconds)
        if first is None:
            return 0
        if self.doubt(mark.offset):
            raise Untrusted
        messages: list[Any] = [first, *self._consumer.consume(_READ_AT_ONCE, 0)]
        latest = {message.key(): message.value() for message in messages if message.error() is None}
        for message in messages if len(latest) < len(messages) else ():
            if (error := message.error()) is not None and error.code() != KafkaError._PARTITION_EOF:
                self._fail(error)
        if (last := messages[-1]).error() is None:
            mark.offset = last.offset() + 1
        elif last.error().code() == KafkaError._PARTITION_EOF:
            mark.offset, mark.current_at = last.offset(), time.time()
        self.claim = latest.get(checkpoint.CLAIM.encode(), self.claim)
        try:
            checkpoint.read_checkpoint(latest.get(checkpoint.KEY.encode()))
            changes = [(key.decode(), value) for key, value in latest.items()]
            self.store.load([*changes, (self._trail(), None)], self._marked(), logged=not in_bulk)
        except (msgspec.DecodeError, UnicodeError, AttributeError):
            raise Halt(
                f"Partition {mark.partition} of {topic} has a record before offset {mark.offset} that this Earmark "
                "cannot read. If a newer release wrote it, upgrade here. If another program did, stop that, and "
                "restore a backup with `earmark import` under another prefix."
            ) from None
        self._tidy()
        return len(messages) - (last.error() is not None)

    def stop_following(self) -> None:
        if self._consumer is not None:
            consumer = self._consumer
            self._consumer = None
            consumer.close()
        self._commits = 0

    def write(self, changes: list[Change], reindex: list[Reindex]) -> None:
        """Store this worker's own commit.

        Its marker takes an offset too, but may land after the next commit's records, so it is counted with those.
        """
        self._mark.offset += len(changes) + (self._commits > 0)
        self._mark.current_at = time.time()
        self._commits += 1
        self.store.write([*changes, (self._trail(), None)], reindex, self._marked())
        self._tidy()

    def _reuse(self, end: int) -> str | None:
        try:
            self.store = Store(self._folder)
        except StoreError as error:
            return f"cannot be opened ({error})"
        ours, doubt = self._mark, None
        try:
            self._mark = msgspec.msgpack.decode(self.store.row(_MARK) or b"", type=_Mark)
            if (self._mark.topic_id, self._mark.partition) != (ours.topic_id, ours.partition):
                doubt = "belongs to another changelog"
            elif [key.decode() for key, _ in self.store.scan(b"W", b"X", 3)] != [_TRAIL, self._trail()]:
                doubt = "has lost some of its writes"
        except (StoreError, msgspec.DecodeError):
            doubt = "is damaged, or is not a shard's"
        if doubt := doubt or self.doubt(end):
            self._mark = ours
            self.store.close()
        elif not self._mark.offset:
            self._mark.current_at = ours.current_at
        return doubt

    def _marked(self) -> dict[bytes, bytes]:
        """Counts a write, and returns what it must store. The write deletes the trail as it was before this call."""
        self._mark.writes += 1
        return {_MARK.encode(): msgspec.msgpack.encode(self._mark), self._trail().encode(): b""}

    def _trail(self) -> str:
        return f"{_TRAIL} {self._mark.writes}"

    def _tidy(self) -> None:
        if time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            self.store.forget_timers(self.store.checkpoint().clock)

    def _fail(self, error: KafkaError) -> None:
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise Untrusted
        raise denied(error, f"read {self._cluster.topic(CHANGELOG)}") or KafkaException(error)


class Untrusted(Exception):
    """The replica must be thrown away."""
