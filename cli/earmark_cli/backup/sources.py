"""The two kinds of ledger that can be exported. Each gives its shards' states, and then the events that led to them."""

import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Final

from earmark._brokers import Brokers
from earmark._feed import read_topic
from earmark_cli.backup.changelog import copy_state
from earmark_cli.backup.unread import count_unread
from earmark_cli.progress import Advance
from earmark_reducer.checkpoint import Checkpoint
from earmark_reducer.local import LocalReader
from earmark_reducer.store import Store
from earmark_reducer.topics import Admin
from earmark_schemas.codec import Codec
from earmark_schemas.connection import Cluster
from earmark_schemas.events import Event
from earmark_schemas.topics import CHANGELOG, LEDGER

_PAGE: Final = 2000

# Hears of something that the ledger has lost, and raises unless the export may go on without it.
Gap = Callable[[str], None]


class FolderSource:
    """A reader that is never refreshed sees one moment, whatever the folder's owner does meanwhile."""

    partitions = 0

    def __init__(self, reader: LocalReader, gap: Gap) -> None:
        self._reader, self._gap = reader, gap

    def states(self, advance: Advance | None) -> Generator[Store, None, None]:
        yield self._reader.store

    def events(self, advance: Advance | None) -> Iterator[bytes]:
        end, last, count = self._reader.end(LEDGER), 0, 0
        while page := self._reader.records(LEDGER, last, _PAGE):
            yield from (value for _, value in page)
            last, count = page[-1][0], count + len(page)
            if advance:
                advance(last, end)
        if count != end:
            self._gap(f"The folder has {count:,} of its {end:,} events.")

    def unread(self) -> dict[str, int]:
        return {}


class ClusterSource:
    """It asks nothing of the topics' settings or partition counts, as an export is the way out when those are wrong."""

    def __init__(self, cluster: Cluster, scratch: Path, gap: Gap) -> None:
        self._cluster, self._scratch, self._gap = cluster, scratch, gap
        self._admin, self._brokers = Admin(cluster), Brokers(cluster)
        self._checkpoints: dict[int, Checkpoint] = {}
        # The count that the state was made with.
        self.partitions = 0

    def states(self, advance: Advance | None) -> Generator[Store, None, None]:
        """One at a time, each in a scratch store."""
        ends = self._brokers.ends(CHANGELOG, range(self._brokers.partitions(CHANGELOG)))
        done, total = 0, sum(ends.values())

        def reached(offset: int) -> None:
            if advance:
                advance(done + offset, total)

        for partition, end in sorted(ends.items()):
            with closing(Store(self._scratch)) as store:
                copy_state(self._admin, partition, store, reached)
                found = self._checkpoints[partition] = store.checkpoint()
                self.partitions = self.partitions or found.partitions
                if found.partitions in (0, self.partitions):
                    yield store
                else:
                    # A reducer began a shard on an added partition just before it halted. Its roots belong elsewhere.
                    self._checkpoints[partition] = Checkpoint()
                    if next(store.rows(), None):
                        self._gap(f"Partition {partition} was added later, and has roots that must be left out.")
            shutil.rmtree(self._scratch)
            done += end

    def events(self, advance: Advance | None) -> Iterator[bytes]:
        """Up to each state's checkpoint, and in the framing that needs no Schema Registry."""
        plain, name = Codec(), self._cluster.topic(LEDGER)
        ends = {partition: found.sequences.get(LEDGER, 0) for partition, found in self._checkpoints.items()}
        lasts, counts = dict.fromkeys(ends, 0), dict.fromkeys(ends, 0)
        beyond, strays = set(), 0
        with closing(read_topic(self._cluster, LEDGER, progress=advance)) as records:
            for record in records:
                partition, sequence = record.partition, record.sequence or 0
                if sequence > ends.get(partition, 0):
                    beyond.add(partition)
                elif sequence > lasts.get(partition, 0) and isinstance(record.message, Event):
                    lasts[partition] = sequence
                    counts[partition] += 1
                    yield record.value if record.value[0] else plain.encode(record.message)
                else:
                    strays += 1
        if strays:
            self._gap(f"{name} has {strays:,} records that are doubled, out of place or not the reducer's.")
        for partition, end in ends.items():
            if counts[partition] != end:
                self._gap(f"Partition {partition} of {name} has {counts[partition]:,} of its {end:,} events.")
            if partition in beyond and not self._admin.offset(CHANGELOG, partition):
                self._gap(f"Partition {partition} of {name} has events, but its state is gone from the changelog.")

    def unread(self) -> dict[str, int]:
        return count_unread(self._cluster, self._checkpoints)
