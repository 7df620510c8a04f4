"""Turns input records into what one transaction will publish."""

from typing import Any, Final, Literal

import msgspec

from earmark_reducer.engine import Engine
from earmark_reducer.stats import Tally
from earmark_reducer.transactions import Output
from earmark_schemas import topics
from earmark_schemas.codec import Codec
from earmark_schemas.commands import Command
from earmark_schemas.connection import Cluster
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import Unreadable
from earmark_schemas.events import Rejected
from earmark_schemas.reading import Oversized, is_json, read_command
from earmark_schemas.topics import DECISIONS, ID_HEADER, REJECTED, SEQUENCE_HEADER, partition_for
from earmark_schemas.vocabulary import from_millis

_MOST_KEYS: Final = 20_000
_json: Final = msgspec.json.Encoder().encode


class Batch:
    def __init__(self, cluster: Cluster, codec: Codec, engine: Engine, partition: int) -> None:
        self._names = {name: cluster.topic(name) for name in topics.ALL}
        self._codec = codec
        self._engine = engine
        self._partition = partition
        self._roots: dict[bytes, str] = {}  # The keys that are known to belong here.
        self.outputs: list[Output] = []
        self.size = 0
        self.tally = Tally()

    def take(self) -> tuple[list[Output], Tally]:
        taken = self.outputs, self.tally
        self.outputs, self.size, self.tally = [], 0, Tally()
        return taken

    def apply(self, topic: str, stamp: int, message: Any) -> None:
        value, key = message.value() or b"", message.key()
        try:
            command = read_command(value, self._codec)
        except Unreadable as error:
            self.refuse(topic, stamp, message, "OVERSIZED" if isinstance(error, Oversized) else "UNREADABLE", error)
            return
        if self._roots.get(key) != command.root_id and (stray := self._stray(key, command)):
            self.refuse(topic, stamp, message, "MISROUTED", Unreadable(stray, command.id))
            return
        if topic not in command.topics:
            self._reject(topic, stamp, message, "MISROUTED", f"This command belongs on {command.topics[0]}.")
        self._answer(self._engine.ledger.apply(command, topic), key, value)
        self.tally.stamps[stamp] += 1

    def refuse(
        self,
        topic: str,
        stamp: int,
        message: Any,
        cause: Literal["UNREADABLE", "OVERSIZED", "MISROUTED"],
        error: Unreadable,
    ) -> None:
        self._reject(topic, stamp, message, cause, str(error))
        if error.command_id is not None:
            key = message.key() if message.key() in self._roots else None  # An unknown key may be anything.
            self._answer(Decision(id=error.command_id, code="INVALID", message=str(error)), key, message.value())

    def publish(self) -> None:
        """Encode the ledger's new events."""
        if not self._engine.ledger.events:
            return
        self.tally.count(self._engine.ledger.events)
        names, append, size = self._names, self.outputs.append, 0
        for topic, number, event, value in self._engine.publish(self._codec):
            append((names[topic], value, event.root_id, [(SEQUENCE_HEADER, b"%d" % number)]))
            size += len(value)
        self.size += size

    def _answer(self, decision: Decision, key: bytes | None, asked: bytes) -> None:
        value = _json(decision) if is_json(asked) else self._codec.encode(decision)
        number = b"%d" % self._engine.number(DECISIONS)
        self.outputs.append((self._names[DECISIONS], value, key, [(ID_HEADER, decision.id), (SEQUENCE_HEADER, number)]))
        self.size += len(value)
        if decision.code != "OK":
            self.tally.counts["decisions", decision.code] += 1

    def _reject(self, topic: str, stamp: int, message: Any, cause: Any, reason: str) -> None:
        rejected = Rejected(
            at=from_millis(stamp),
            topic=topic,
            partition=self._partition,
            offset=message.offset(),
            cause=cause,
            reason=reason,
        )
        number = b"%d" % self._engine.number(REJECTED)
        self.outputs.append((self._names[REJECTED], self._codec.encode(rejected), None, [(SEQUENCE_HEADER, number)]))
        self.tally.counts["rejected", cause] += 1

    def _stray(self, key: bytes | None, command: Command) -> str | None:
        if key != command.root_id.encode():
            return "The record's key must be its root_id, in plain UTF-8."
        home = partition_for(command.root_id, self._engine.checkpoint.partitions)
        if home != self._partition:
            return f"Its root lives in partition {home}. Use Java's partitioner: in librdkafka, murmur2_random."
        if len(self._roots) > _MOST_KEYS:
            self._roots.clear()
        self._roots[key] = command.root_id
        return None
