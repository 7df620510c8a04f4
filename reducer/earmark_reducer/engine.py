"""A ledger over a store: the part that every host shares."""

from collections.abc import Iterator

from earmark_reducer import checkpoint
from earmark_reducer.errors import Halt
from earmark_reducer.ledger import Ledger, State
from earmark_reducer.ledger.rows import Budget, split_key
from earmark_reducer.ledger.state import DEFAULT_CACHE_ROWS, Change, Reindex
from earmark_reducer.store import Store
from earmark_schemas.codec import Codec
from earmark_schemas.events import Event, settlement_topic
from earmark_schemas.topics import LEDGER, OUTPUTS


def broken(what: str, way_out: str = "") -> Halt:
    return Halt(
        f"The ledger broke one of its own rules, and committed none of it: {what}. Please report this fault. "
        f"To go on, delete a worker's state folder so that it is rebuilt, or go back to the previous release{way_out}."
    )


class Engine:
    """After a commit that may have failed, throw it away and make another from the store."""

    def __init__(self, store: Store, cache_rows: int = DEFAULT_CACHE_ROWS) -> None:
        self.checkpoint = store.checkpoint()
        self.checkpoint.check_whole()
        self.checkpoint.format = checkpoint.FORMAT
        self.checkpoint.sequences = dict.fromkeys(OUTPUTS, 0) | self.checkpoint.sequences
        self.state = State(store, self.checkpoint.clock, cache_rows)
        self.ledger = Ledger(self.state, self.checkpoint.clock)

    def number(self, topic: str) -> int:
        """The sequence number for the next record on an output."""
        sequences = self.checkpoint.sequences
        sequences[topic] = number = sequences[topic] + 1
        return number

    def publish(self, codec: Codec) -> Iterator[tuple[str, int, Event, bytes]]:
        """Take out the new events, each once for every topic that carries it, with its number there and its bytes."""
        events = self.ledger.events
        for event in events:
            value = codec.encode(event)
            yield LEDGER, self.number(LEDGER), event, value
            if topic := settlement_topic(event):
                yield topic, self.number(topic), event, value
        events.clear()

    def drain(self) -> tuple[list[Change], list[Reindex]]:
        """What a commit must store, the checkpoint last."""
        for key, row in self.state.dirty.items():
            if type(row) is Budget and row.root:  # Its totals include every budget's.
                for b in row.balances.values():
                    if b.reserved < 0 or b.protected < 0 or b.used < b.actual + b.reserved + b.protected:
                        raise broken(f"the budget {split_key(key)[1]!r} would hold less than nothing")
        changes, reindex = self.state.drain()
        self.checkpoint.clock = self.ledger.clock
        changes.append((checkpoint.KEY, self.checkpoint.encode()))
        return changes, reindex
