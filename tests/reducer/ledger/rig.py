"""The core over a real store, driven as `earmark replay` drives it, and open to every kind of restart."""

import json
import shutil
from functools import cache
from io import BytesIO

import fastavro
import msgspec

from earmark_reducer.engine import Engine
from earmark_reducer.store import Store
from earmark_schemas.codec import FOLDER, Codec
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import Unreadable
from earmark_schemas.reading import read_command
from tests.model.times import millis

KAFKA_RECORD_BYTES = 1_000_000
CODEC = Codec()


@cache
def plain_schema(name):
    return fastavro.parse_schema(json.loads((FOLDER / f"{name}.avsc").read_text()))


def check_wire(message):
    """It fits in a record, comes back from Avro as it was, and needs nothing but its .avsc file to be read."""
    data = CODEC.encode(message)
    assert len(data) < KAFKA_RECORD_BYTES
    assert not isinstance(message, Decision) or len(msgspec.json.encode(message)) < KAFKA_RECORD_BYTES
    assert CODEC.decode(data) == message
    record = fastavro.schemaless_reader(body := BytesIO(data[10:]), plain_schema(type(message).__name__))
    assert not body.read()
    assert msgspec.convert(record, type(message)) == message


class Rig:
    def __init__(self, folder, cache_rows=50_000):
        self.folder, self.cache_rows = folder, cache_rows
        self.store = Store(folder)
        self.engine = Engine(self.store, cache_rows)
        self.changelog = {}  # As compaction would leave it.

    def close(self):
        self.store.close()

    def apply(self, line):
        """Takes a line of `earmark replay`, and returns what that prints."""
        fields = {name: value for name, value in line.items() if name not in ("at", "topic")}
        return self.feed(json.dumps(fields).encode(), millis(line["at"]), line.get("topic"))

    def feed(self, data, at, topic=None):
        ledger = self.engine.ledger
        self.advance(at)
        try:
            command = read_command(data, CODEC)
        except Unreadable as error:
            decision = Decision(id=error.command_id or "", code="INVALID", message=str(error))
        else:
            decision = ledger.apply(command, topic or command.topics[0])
        self.advance(at)
        messages = [*ledger.events, decision]
        ledger.events.clear()
        for message in messages:
            check_wire(message)
        return msgspec.to_builtins(messages)

    def advance(self, at):
        while not self.engine.ledger.advance(at):
            if not self.cache_rows:  # A commit may fall between any two timers.
                self.commit()

    def commit(self):
        changes, reindex = self.engine.drain()
        self.store.write(changes, reindex, {})
        for key, value in changes:
            self.changelog.pop(key, None)
            if value is not None:
                assert len(key) + len(value) < KAFKA_RECORD_BYTES
                self.changelog[key] = value

    def restart(self):
        self.commit()
        self.engine = Engine(self.store, self.cache_rows)

    def restore(self):
        """Lose the store, and make another from the changelog. It must come out the same, indexes and all."""
        self.commit()
        lost = self.everything()
        self.store.close()
        shutil.rmtree(self.folder)
        self.store = Store(self.folder)
        self.store.load(self.changelog.items(), {})
        self.engine = Engine(self.store, self.cache_rows)
        assert self.everything() == lost

    def everything(self):
        return dict(self.store.scan(b"", b"\xff", 10**9))
