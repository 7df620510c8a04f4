"""A reducer process: its place in the consumer group, and a thread for each shard."""

import ctypes
import fcntl
import gc
import logging
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from earmark_reducer.errors import Halt
from earmark_reducer.plant import Plant, Settings
from earmark_reducer.shard import Shard
from earmark_reducer.stats import Stats
from earmark_reducer.topics import Unreachable, WrongTopics, denied
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import BUDGETS

_GROUP: Final = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 250,
    "coordinator.query.interval.ms": 1000,
    "auto.offset.reset": "latest",  # It fetches nothing.
}
_RELEASE_SECONDS: Final = 3
_CHECK_SECONDS: Final = 3
_TOPICS_SECONDS: Final = 6
_JOIN_SECONDS: Final = 10
_STUCK_SECONDS: Final = 120
_M_ARENA_MAX: Final = -8

_log = logging.getLogger("earmark.reducer")


class Worker:
    def __init__(self, cluster: Cluster, settings: Settings, stats: Stats) -> None:
        self._cluster, self._settings, self._stats = cluster, settings, stats
        self._shards: list[Shard] = []
        self._offsets: dict[int, dict[str, int]] = {}
        self._failure: BaseException | None = None
        self._stopping = False

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def run(self) -> None:
        """Serve until stopped. Raises Halt, or another EarmarkError, if it must not go on."""
        with _locked(self._settings.state_dir):
            _tune_memory()
            plant = Plant(self._cluster, self._settings)
            self._shards = [Shard(plant, stats) for stats in self._stats.for_shards(plant.layout.partitions)]
            threading.Thread(target=self._watch_topics, args=[plant], name="topics", daemon=True).start()
            try:
                for shard in self._shards:
                    shard.start()
                # A worker that took shards before it had their state would keep them waiting.
                while not all(shard.is_warm for shard in self._shards) and self._tend(plant):
                    time.sleep(0.02)
                while not self._stopping:
                    self._serve(plant)
            finally:
                self._stop_shards()
                deadline = time.monotonic() + _RELEASE_SECONDS
                for shard in self._shards:
                    shard.join(max(0, deadline - time.monotonic()))

    def _serve(self, plant: Plant) -> None:
        """Returns early if the group stays out of reach, as librdkafka can wait minutes for an answer that was lost."""
        # The group hands out the partitions of one topic. A shard is that partition of them all.
        with _leaving(self._cluster.consumer({**_GROUP, "group.id": self._cluster.topic("reducer")})) as group:
            try:
                group.subscribe([self._cluster.topic(BUDGETS)], self._on_assign, self._on_revoke, self._on_lost)
                reported_at, member_at = 0.0, time.monotonic()
                while self._tend(plant):
                    message = group.poll(0.2)
                    if self._stats.has_joined:
                        member_at = time.monotonic()
                    elif time.monotonic() - member_at > _JOIN_SECONDS:
                        _log.warning("The worker is not in the reducers' group yet, and connects afresh.")
                        return
                    if message is not None and (error := message.error()) is not None:
                        if refusal := denied(error, "join the reducers' group"):
                            raise refusal
                        if error.fatal():
                            raise EarmarkError(
                                f"The worker has lost its place in the group: {error.str()}. Restart it."
                            )
                        _log.warning("In the reducers' group: %s", error.str())
                    if time.monotonic() - reported_at > 1:
                        reported_at = time.monotonic()
                        self._report_offsets(group)
            except BaseException:
                self._stopping = True
                raise
            finally:
                if self._stopping:
                    self._stop_shards()

    def _tend(self, plant: Plant) -> bool:
        plant.ticker.poll(0)
        plant.admin.client.poll(0)
        for shard in self._shards:
            self._failure = self._failure or shard.failure
            if time.monotonic() - shard.alive_at > _STUCK_SECONDS:
                # It may be this whole process that stood still, so look again before giving up.
                time.sleep(_CHECK_SECONDS)
                if time.monotonic() - shard.alive_at > _STUCK_SECONDS:
                    raise EarmarkError(f"The thread {shard.name} is stuck, so the worker gives way. Restart it.")
        if self._failure:
            raise self._failure
        return not self._stopping

    def _on_assign(self, group: Consumer, partitions: list[TopicPartition]) -> None:
        group.incremental_assign([TopicPartition(each.topic, each.partition, OFFSET_END) for each in partitions])
        group.pause(partitions)
        self._stats.has_joined = True
        for each in partitions:
            # A partition that was added later is no shard. The check of the topics halts the worker.
            if each.partition < len(self._shards) and not self._stopping:
                self._shards[each.partition].assign(True)

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._release([self._shards[each.partition] for each in partitions if each.partition < len(self._shards)])

    def _on_lost(self, group: Consumer, partitions: list[TopicPartition]) -> None:
        self._stats.has_joined = False
        self._on_revoke(group, partitions)

    def _stop_shards(self) -> None:
        self._stopping, self._stats.has_joined = True, False
        for shard in self._shards:
            shard.stop()
        self._release(self._shards)

    def _release(self, shards: list[Shard]) -> None:
        """Let commits in progress end. Safety does not rest on this: the next owner fences them."""
        for shard in shards:
            shard.assign(False)
        deadline = time.monotonic() + _RELEASE_SECONDS
        for shard in shards:
            shard.released.wait(max(0, deadline - time.monotonic()))

    def _report_offsets(self, group: Consumer) -> None:
        """For lag monitors only. The offsets that count are in the state."""
        offsets = {stats.partition: stats.offsets for stats in self._stats.shards if stats.is_serving}
        moved = [
            TopicPartition(self._cluster.topic(name), partition, offset)
            for partition, by_topic in offsets.items()
            if by_topic != self._offsets.get(partition)
            for name, offset in by_topic.items()
        ]
        self._offsets = offsets
        if moved:
            with suppress(KafkaException):
                group.commit(offsets=moved, asynchronous=True)

    def _watch_topics(self, plant: Plant) -> None:
        doubts = 0
        while not self._stopping and not self._failure:
            time.sleep(0.5 if doubts else _TOPICS_SECONDS)
            try:
                layout = plant.admin.layout()
                doubts = 0
                if layout != plant.layout:
                    changed = [name for name, topic_id in layout.ids.items() if topic_id != plant.layout.ids[name]]
                    what = f"{plant.cluster.topic(changed[0])} was made again" if changed else "The partitions changed"
                    self._failure = Halt(f"{what} while the worker ran. Start it again to be told the way out.")
            except Unreachable:
                pass
            except WrongTopics as error:
                doubts += 1  # A broker that has just started may not know the topics yet.
                if doubts > 3:
                    self._failure = Halt(str(error))
            except EarmarkError as error:
                self._failure = error


def _tune_memory() -> None:
    # Rows hold no cycles, so a collection would find little, and walk the whole cache to do so.
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
    if platform.libc_ver()[0] == "glibc":  # Or each shard's thread would keep the memory of its largest batch.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


@contextmanager
def _leaving(group: Consumer) -> Iterator[Consumer]:
    """Closing waits for a coordinator that may never answer. Its session ends by itself, so the worker need not."""
    try:
        yield group
    finally:
        closer = threading.Thread(target=group.close, name="leaving", daemon=True)
        closer.start()
        closer.join(_RELEASE_SECONDS)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "worker.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EarmarkError(f"Another worker is using {folder}. Give each its own --state-dir.") from None
        yield
