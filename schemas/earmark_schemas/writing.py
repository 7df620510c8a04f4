"""Has fastavro write a record field by field, so that what it wrote a moment ago need not be written again.

An Avro record is its fields end to end. Most of a message repeats: its budget's path and labels, its time, and the
amounts that an event both lists and totals.
"""

from datetime import datetime
from operator import attrgetter
from typing import Any, Final

import msgspec

# The core of `schemaless_writer`, without the set-up that costs more than most fields do.
from fastavro._write import write_data  # type: ignore[attr-defined]

# Fields that repeat from one message to the next. They come last in a schema, and are remembered together.
STEADY: Final = {
    *("root_id", "node_id", "ancestor_path", "executor_id", "reason", "labels", "currency", "retry_of"),
    *("reservation_id", "action_class", "shares", "contingent", "timeout_ms", "outcome", "code", "duplicate"),
    *("execution", "accounting", "max_tokens", "resource", "period", "status", "was", "lender"),
    *("limit", "holds_may_clear", "retry_at"),
}
_STEADY_BYTES: Final = 2 << 20
_RECENT_BYTES: Final = 4096
_OPTIONS: Final[dict[str, bool]] = {}
_pack: Final = msgspec.msgpack.Encoder().encode


class Memo(dict[bytes, Any]):
    """Forgets everything once its keys have so many bytes."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._size = most_bytes, 0

    def keep(self, key: bytes, value: Any) -> Any:
        self._size += len(key) + 32
        if self._size > self._most_bytes:
            self.clear()
            self._size = 0
        self[key] = value
        return value


def split_fields(schema: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The fields that are fresh in each record, and then the steady ones."""
    fields = schema["fields"]
    cut = max(place for place, field in enumerate(fields, 1) if field["name"] not in STEADY)
    return fields[:cut], fields[cut:]


class RecordWriter:
    """For a schema that fastavro has parsed, and the named types that it found there."""

    def __init__(self, schema: dict[str, Any], named: dict[str, Any], recent: dict[str, Memo]) -> None:
        self._named = named
        fresh, steady = split_fields(schema)
        self._fields = [(_attribute(field), field["type"], self._way(field, recent)) for field in fresh]
        self._steady = [(_attribute(field), field["type"]) for field in steady]
        self._steady_values = attrgetter(*(name for name, _ in self._steady)) if steady else None
        self._tails = Memo(_STEADY_BYTES)
        self._frames: dict[int, tuple[bytes, bytes]] = {}

    def write(self, out: bytearray, record: Any) -> None:
        for name, kind, way in self._fields:
            value = getattr(record, name)
            if way is None:
                write_data(out, value, kind, _OPTIONS, name, _OPTIONS)
            elif type(way) is RecordWriter:
                way._write_list(out, value)
            else:
                out += way.get(key := _pack(value)) or way.keep(key, self._encoded(value, kind))
        if self._steady_values is not None:
            out += self._tails.get(key := _pack(self._steady_values(record))) or self._tail(key, record)

    def _way(self, field: dict[str, Any], recent: dict[str, Memo]) -> Any:
        """None to write it every time, a memo of its recent values, or a writer for each of its items."""
        kind = field["type"]
        if kind in ("string", "long", "boolean"):
            return None
        if field["name"] == "entries":
            return RecordWriter(kind["items"], self._named, recent)
        return recent.setdefault(repr(kind), Memo(_RECENT_BYTES))

    def _tail(self, key: bytes, record: Any) -> Any:
        return self._tails.keep(key, b"".join([self._encoded(getattr(record, n), kind) for n, kind in self._steady]))

    def _write_list(self, out: bytearray, records: list[Any]) -> None:
        if len(records) not in self._frames:
            # A null takes no bytes, so a list of as many nulls is what goes around the items.
            frame = self._encoded([None] * len(records), {"type": "array", "items": "null"})
            self._frames[len(records)] = frame[:-1], frame[-1:]
        opening, closing = self._frames[len(records)]
        out += opening
        for record in records:
            self.write(out, record)
        out += closing

    def _encoded(self, value: Any, kind: Any) -> bytes:
        if type(kind) is list:  # Name the branch, or fastavro would find it by trying the value against each.
            branch = kind[value is not None]
            name = branch if type(branch) is str else branch.get("name", branch["type"])
            value = name, msgspec.to_builtins(value, builtin_types=(datetime,))
        elif type(value) is not str and (type(kind) is not dict or kind.get("values") != "long"):
            value = msgspec.to_builtins(value, builtin_types=(datetime,))
        write_data(out := bytearray(), value, kind, self._named, "", _OPTIONS)
        return bytes(out)


def _attribute(field: dict[str, Any]) -> str:
    return "from_" if field["name"] == "from" else str(field["name"])
