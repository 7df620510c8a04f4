"""Messages to and from Avro, in the single-object encoding or a Schema Registry's framing."""

import json
from collections.abc import Callable
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, Final, Protocol, get_args

import msgspec
from fastavro import parse_schema

# The core of `schemaless_reader`, without its set-up.
from fastavro._read import read_record  # type: ignore[attr-defined]

from earmark_schemas.commands import AnyCommand, Command
from earmark_schemas.decisions import DECISIONS, Decision
from earmark_schemas.errors import Unreadable
from earmark_schemas.events import AnyEvent, Event, Rejected
from earmark_schemas.strictness import strict
from earmark_schemas.writing import Memo, message_writer, split_fields

Message = Command | Decision | Event | Rejected
MESSAGES: Final[dict[str, type[Message]]] = {
    message.__name__: message for message in (*get_args(AnyCommand), *DECISIONS, *get_args(AnyEvent), Rejected)
}
FOLDER: Final = Path(__file__).with_name("avro")
INDEX: Final = "fingerprints.json"
_MARKER: Final = b"\xc3\x01"
_MEMO_BYTES: Final = 2 << 20


class Registry(Protocol):
    def id_for(self, schema: dict[str, Any]) -> int: ...

    def fingerprint_for(self, schema_id: int) -> str: ...


@cache
def _fingerprints() -> dict[str, str]:
    index: dict[str, str] = json.loads((FOLDER / INDEX).read_bytes())
    return index


class _Layout:
    """One schema, cut in two: the fields that are fresh in each message, then the steady ones."""

    def __init__(self, file_name: str) -> None:
        self.schema = json.loads((FOLDER / file_name).read_bytes())
        self.message = MESSAGES[self.schema["name"]]
        fresh, steady = split_fields(self.schema)
        named: dict[str, Any] = {}
        head = parse_schema(self.schema | {"fields": fresh}, named)
        tail = parse_schema(self.schema | {"name": "Tail", "fields": steady}, named)
        self.head, self.tail = strict(head), strict(tail)
        self.named = {"writer": {name: strict(kind) for name, kind in named.items()}, "reader": {}}
        self.decoded = Memo(_MEMO_BYTES)


class Codec:
    """Safe to share between threads. With a registry it writes that framing, and reads both."""

    def __init__(self, registry: Registry | None = None) -> None:
        self._registry = registry
        self._writers: dict[type[Message], Callable[[Message], bytes]] = {}
        self._readers: dict[bytes, _Layout] = {}

    def encode(self, message: Message) -> bytes:
        """This trusts the message's types. `reading.checked` checks a command that came from outside."""
        return (self._writers.get(type(message)) or self._writer(type(message)))(message)

    def decode(self, data: bytes) -> Message:
        source = BytesIO(data)
        frame = source.read(10 if data and data[0] else 5)
        layout = self._readers.get(frame) or self._reader(frame)
        record: Any = {}
        try:
            record = read_record(source, layout.head, layout.named)
            tail = source.read()
            steady: Any = layout.decoded.get(tail)
            if steady is None:
                steady = read_record(source := BytesIO(tail), layout.tail, layout.named)
                if source.read(1):
                    raise ValueError
                layout.decoded.keep(tail, steady, len(tail))
        except Exception:  # fastavro fails in many ways, and its messages may quote the bytes.
            reason = f"The bytes are not one Avro {layout.message.__name__}: they are cut short, too long or damaged."
            raise Unreadable(reason, record.get("id")) from None
        record.update(steady)
        try:
            return msgspec.convert(record, layout.message)
        except msgspec.ValidationError as error:
            raise Unreadable(str(error), record.get("id")) from None

    def _writer(self, message: type[Message]) -> Callable[[Message], bytes]:
        file_name = f"{message.__name__}.avsc"
        schema = json.loads((FOLDER / file_name).read_bytes())
        if self._registry is None:
            frame = _MARKER + bytes.fromhex(_fingerprints()[file_name])
        else:
            frame = b"\0" + self._registry.id_for(schema).to_bytes(4)
        named: dict[str, Any] = {}
        parsed: Any = parse_schema(schema, named)
        made = self._writers[message] = message_writer(frame, parsed, named)
        return made

    def _reader(self, frame: bytes) -> _Layout:
        if len(frame) == 10 and frame.startswith(_MARKER):
            wanted = frame[2:].hex()
        elif len(frame) != 5 or frame[0] != 0:
            raise Unreadable("The value is neither a JSON object nor framed Avro.")
        elif self._registry is None:
            raise Unreadable("The value has a Schema Registry's framing, and no registry is set.")
        else:
            wanted = self._registry.fingerprint_for(int.from_bytes(frame[1:]))
        for file_name, known in _fingerprints().items():
            if known == wanted:
                layout = self._readers[frame] = _Layout(file_name)
                return layout
        raise Unreadable(f"The Avro schema with fingerprint {wanted} is not known here. Upgrade the reader first.")
