"""Deals a backup's roots to a new ledger's shards."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from earmark._link import Target
from earmark_cli.backup.archive import CLOCK, EVENTS, ROWS, Reader
from earmark_cli.backup.sinks import ClusterSink, EventRecord, FolderSink, RowRecord, open_sink
from earmark_cli.progress import Advance, progress_bar
from earmark_reducer import checkpoint
from earmark_reducer.checkpoint import Checkpoint
from earmark_reducer.engine import Engine
from earmark_reducer.ledger.rows import split_key
from earmark_reducer.stats import Tally
from earmark_reducer.store import Store
from earmark_schemas.codec import Codec
from earmark_schemas.events import Event, settlement_topic
from earmark_schemas.topics import LEDGER

_MOST_RECORDS: Final = 20_000
_MOST_BYTES: Final = 4 << 20
_TIMERS_AT_ONCE: Final = 2000


def restore(backup: Reader, target: Target, partitions: int | None = None) -> None:
    with open_sink(target, partitions, backup.summary.partitions or None) as sink:
        dealer, codec = _Dealer(sink), Codec()
        dealer.begin()
        with progress_bar("Writing the events") as advance:
            for _, values in backup.read(EVENTS, advance=advance):
                for value in values:
                    event = codec.decode(value)
                    assert isinstance(event, Event)
                    dealer.add_event(event, value)
        with progress_bar("Writing the state") as advance, closing(_states(backup, advance)) as states:
            for store in states:
                for event in _catch_up(store, backup.summary.clock):
                    dealer.add_event(event, codec.encode(event))
                for key, value in store.rows():
                    dealer.add_row(key, value)
        dealer.finish(backup.summary.clock)


def _states(backup: Reader, advance: Advance | None) -> Generator[Store, None, None]:
    """Each old shard in turn, in a scratch store."""
    frames = backup.read(ROWS, CLOCK, advance=advance)
    for first in frames:
        with TemporaryDirectory(prefix="earmark-import-") as scratch, closing(Store(Path(scratch))) as store:
            kind, items = first
            while kind == ROWS:
                store.load(items, {})
                kind, items = next(frames)
            store.load([(checkpoint.KEY, Checkpoint(clock=items[0]).encode())], {})
            yield store


def _catch_up(store: Store, clock: int) -> Iterator[Event]:
    """Fire a shard's timers up to the latest shard's clock, each at its own time.

    Shards that merge share one clock. With an earlier one, time could run backwards for some roots, and without this
    the others' timers would lie behind it, where no scan looks.
    """
    engine, is_there = Engine(store), False
    while not is_there:
        is_there = any(engine.ledger.advance(clock) for _ in range(_TIMERS_AT_ONCE))
        yield from engine.ledger.events
        engine.ledger.events.clear()
        store.write(*engine.drain(), {})


class _Dealer:
    """Numbers and totals what goes to each new shard, as its reducer would have."""

    def __init__(self, sink: FolderSink | ClusterSink) -> None:
        self._sink = sink
        self._rows: list[RowRecord] = []
        self._events: list[EventRecord] = []
        self._size = 0
        self._tallies = [Tally() for _ in sink.checkpoints]

    def begin(self) -> None:
        self._write_checkpoints(importing=True)
        self._sink.check_alone()  # One that starts from now on sees the mark, and halts.

    def finish(self, clock: int) -> None:
        self._flush()
        for new, tally in zip(self._sink.checkpoints, self._tallies, strict=True):
            new.clock = clock
            tally.book(new)
        self._write_checkpoints(importing=False)

    def add_row(self, key: str, value: bytes) -> None:
        self._rows.append(RowRecord(self._sink.home(split_key(key)[0]), key, value))
        self._added(value)

    def add_event(self, event: Event, value: bytes) -> None:
        partition = self._sink.home(event.root_id)
        sequences, tally = self._sink.checkpoints[partition].sequences, self._tallies[partition]
        tally.count([event])
        tally.refusals.clear()  # Only its money is wanted, and this would grow.
        for topic in filter(None, (LEDGER, settlement_topic(event))):
            sequences[topic] = sequences.get(topic, 0) + 1
            self._events.append(EventRecord(partition, topic, sequences[topic], event, value))
            self._added(value)

    def _added(self, value: bytes) -> None:
        self._size += len(value)
        if self._size > _MOST_BYTES or len(self._rows) + len(self._events) >= _MOST_RECORDS:
            self._flush()

    def _flush(self) -> None:
        self._sink.write(self._rows, self._events)
        self._rows, self._events, self._size = [], [], 0

    def _write_checkpoints(self, importing: bool) -> None:
        """In one batch, so that all shards are whole or none is."""
        for partition, new in enumerate(self._sink.checkpoints):
            new.importing = importing
            self._rows.append(RowRecord(partition, checkpoint.KEY, new.encode()))
        self._flush()
