"""Reads a root's events from the newest back, so that a question about recent ones costs little on a long ledger."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Final

from earmark._link import Target
from earmark_schemas.codec import Codec
from earmark_schemas.connection import Cluster
from earmark_schemas.events import Event
from earmark_schemas.topics import LEDGER, partition_for

_FIRST_WINDOW: Final = 1000
_LARGEST_WINDOW: Final = 64_000


def newest_first(target: Target, root_id: str, keep: Callable[[type, bytes], bool]) -> Generator[Event, None, None]:
    """`keep` sees each event's type and bytes, so that most need no decoding."""
    codec = Codec() if isinstance(target, Path) else target.codec()
    values = _from_folder(target) if isinstance(target, Path) else _from_cluster(target, root_id)
    kinds: dict[bytes, type] = {}
    with closing(values):
        for value in values:
            frame = value[:10] if value[0] else value[:5]  # Which names the schema, in either framing.
            if keep(kinds.get(frame) or kinds.setdefault(frame, type(codec.decode(value))), value):
                event = codec.decode(value)
                if isinstance(event, Event) and event.root_id == root_id:
                    yield event


def _windows(first: int, end: int) -> Iterator[tuple[int, int]]:
    size = _FIRST_WINDOW
    while end > first:
        yield (start := max(first, end - size)), end
        end, size = start, min(size * 4, _LARGEST_WINDOW)


def _from_folder(folder: Path) -> Generator[bytes, None, None]:
    from earmark_reducer.local import LocalReader

    with closing(LocalReader(folder)) as reader:
        reader.refresh()
        for start, end in _windows(0, reader.end(LEDGER)):
            yield from (value for _, value in reversed(reader.records(LEDGER, start, end - start)))


def _from_cluster(cluster: Cluster, root_id: str) -> Generator[bytes, None, None]:
    from confluent_kafka import TopicPartition

    from earmark._brokers import Brokers
    from earmark._kafka_feed import CONSUMER, STALL_SECONDS, fetch, is_end, place_of, stalled

    brokers, name, key = Brokers(cluster), cluster.topic(LEDGER), root_id.encode()
    partition = partition_for(root_id, brokers.partitions(LEDGER))
    first, last = (offsets(LEDGER, [partition])[partition] for offsets in (brokers.starts, brokers.ends))
    with closing(cluster.consumer(CONSUMER)) as consumer:
        for position, end in _windows(first, last):
            consumer.assign([TopicPartition(name, partition, position)])
            values, heard_at = [], monotonic()
            while position < end:
                for message in fetch(consumer):
                    if (error := message.error()) is None or is_end(cluster, LEDGER, error, partition):
                        offset, heard_at = place_of(message)[1], monotonic()
                        position = offset if error else offset + 1
                        if not error and offset < end and message.key() == key:
                            values.append(message.value() or b"")
                if monotonic() - heard_at > STALL_SECONDS:
                    raise stalled(cluster, name)
            yield from reversed(values)
