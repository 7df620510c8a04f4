"""A worker's settings, and what its shards share."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from threading import Semaphore

from earmark_reducer.checkpoint import Checkpoint
from earmark_reducer.errors import Halt
from earmark_reducer.ledger import State
from earmark_reducer.ledger.state import DEFAULT_CACHE_ROWS
from earmark_reducer.topics import Admin
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import CHANGELOG, INPUTS, LEDGER

_log = logging.getLogger("earmark.reducer")


@dataclass(frozen=True)
class Settings:
    state_dir: Path
    standby: bool = True
    cache_rows: int = DEFAULT_CACHE_ROWS
    # Topics, without their prefix, whose records that are gone already are given up.
    accept_gap: list[str] = field(default_factory=list)
    # Records to reject unread, each as topic:partition:offset.
    skip: list[str] = field(default_factory=list)


class Plant:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self.cluster = cluster
        self.settings = settings
        self.codec = cluster.codec()
        self.admin = Admin(cluster)
        self.layout = self.admin.check()
        # A tick that is repeated does no harm, and without idempotence there is no fatal error to recover from.
        self.ticker = cluster.producer(
            {"enable.idempotence": False, "linger.ms": 0, "message.timeout.ms": 5000, "retry.backoff.ms": 20}
        )
        # Long batches take turns, one reducing while one commits, so that memory does not grow with the shards.
        self.long_batches = Semaphore(2)
        self._cached = [0] * self.layout.partitions
        # Fixed now, so that an option left in place by mistake does not accept a later gap unseen.
        self._accepted = {
            (name, partition): self.admin.offset(name, partition, first=True)
            for name in settings.accept_gap
            for partition in range(self.layout.partitions)
        }

    def share_cache(self, partition: int, state: State | None) -> None:
        """When the shards together cache too many rows, those with more than their share start again."""
        cached, most = self._cached, self.settings.cache_rows
        cached[partition] = state.cached if state else 0
        if state and sum(cached) > most and cached[partition] * len(cached) > most:
            # Budgets are used again and again, and an attempt once more. So they stay if that leaves enough room.
            state.forget(keep=(most - sum(cached) + cached[partition]) // 2)
            cached[partition] = state.cached

    def changelog_end(self, partition: int) -> int:
        # In this order, since a commit that adds to the ledger has reached the changelog by the time it is marked.
        if (end := self.admin.offset(CHANGELOG, partition)) or not self.admin.offset(LEDGER, partition):
            return end
        return self.admin.offset(CHANGELOG, partition) or self._lost_changelog(partition)

    def check(self, partition: int, checkpoint: Checkpoint) -> None:
        """Halt unless the state was made with these very topics."""
        if checkpoint.partitions not in (0, self.layout.partitions):
            raise Halt(
                f"The topics have {self.layout.partitions} partitions, but the state was made with "
                f"{checkpoint.partitions}, so roots would move without their balances. Run `earmark export`, and then "
                "`earmark import` under another prefix."
            )
        for name, topic_id in checkpoint.topic_ids.items():
            if topic_id != self.layout.ids[name] and name not in self.settings.accept_gap:
                raise Halt(
                    f"{self.cluster.topic(name)} was deleted and made again since shard {partition} last used it, so "
                    f"records may be lost. To go on without them, run once with --accept-gap {name}."
                )

    def adopt(self, partition: int, checkpoint: Checkpoint) -> dict[str, int]:
        """Tie a state to the topics, and return where each input resumes."""
        self.check(partition, checkpoint)
        offsets = {name: self._resume(name, partition, checkpoint) for name in INPUTS}
        checkpoint.partitions, checkpoint.topic_ids = self.layout.partitions, self.layout.ids
        return offsets

    def _resume(self, name: str, partition: int, checkpoint: Checkpoint) -> int:
        topic, is_same = self.cluster.topic(name), checkpoint.topic_ids.get(name) == self.layout.ids[name]
        offset = checkpoint.offsets.get(name, 0) if is_same else 0
        first, end = self.admin.offset(name, partition, first=True), self.admin.offset(name, partition)
        if first <= offset <= end:
            return offset
        if self._accepted.get((name, partition)) == first:
            _log.warning("Shard %d skips from offset %d of %s, as --accept-gap allows.", partition, offset, topic)
            return first if offset < first else end
        raise Halt(
            f"Partition {partition} of {topic} must resume at offset {offset}, but it now holds only {first} to {end}, "
            f"so commands are lost. To go on without them, run once with --accept-gap {name}: attempts whose reports "
            "were lost will settle conservatively. Then raise the topic's retention."
        )

    def _lost_changelog(self, partition: int) -> int:
        raise Halt(
            f"Partition {partition} of {self.cluster.topic(CHANGELOG)} is empty although the ledger is not, so the "
            "state is lost. Restore a backup with `earmark import` under another prefix."
        )
