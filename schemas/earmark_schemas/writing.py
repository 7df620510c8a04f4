"""Has fastavro write a record field by field, so that what it wrote a moment ago need not be written again.

An Avro record is its fields end to end. Most of a message repeats: its budget's path and labels, its time, and the
amounts that an event both lists and totals.
"""

from collections.abc import Callable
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
        fresh, self._steady = split_fields(schema)
        self._fields = [(_attribute(field), field["type"], self._writer(field, recent)) for field in fresh]
        self._steady_values = attrgetter("__struct_config__.tag", *map(_attribute, self._steady))
        self._tails = Memo(_STEADY_BYTES)

    def write(self, out: bytearray, record: Any) -> None:
        named = self._named
        for name, kind, write in self._fields:
            if write is None:
                write_data(out, getattr(record, name), kind, named, name, _OPTIONS)
            else:
                out += write(getattr(record, name))
        key = _pack(self._steady_values(record))
        tail = self._tails.get(key)
        if tail is None:
            written = (self._encoded(getattr(record, _attribute(field)), field["type"]) for field in self._steady)
            tail = self._tails.keep(key, b"".join(written))
        out += tail

    def _writer(self, field: dict[str, Any], recent: dict[str, Memo]) -> Callable[[Any], bytes | bytearray] | None:
        kind = field["type"]
        if kind in ("string", "long", "boolean"):
            return None
        if field["name"] == "entries":
            return self._list_writer(RecordWriter(kind["items"], self._named, recent))
        memo = recent.setdefault(repr(kind), Memo(_RECENT_BYTES))
        get, keep, encoded = memo.get, memo.keep, self._encoded
        return lambda value: get(key := _pack(value)) or keep(key, encoded(value, kind))

    def _list_writer(self, items: "RecordWriter") -> Callable[[list[Any]], bytearray]:
        frames: dict[int, bytes] = {}

        def write(records: list[Any]) -> bytearray:
            # A null takes no bytes, so a list of as many nulls is what goes around the items.
            frame = frames.get(count := len(records)) or frames.setdefault(
                count, self._encoded([None] * count, {"type": "array", "items": "null"})
            )
            out = bytearray(frame[:-1])
            for record in records:
                items.write(out, record)
            out.append(frame[-1])
            return out

        return write

    def _encoded(self, value: Any, kind: Any) -> bytes:
        if type(kind) is list:  # Name the branch, or fastavro would find it by trying the value against each.
            branch = kind[value is not None]
            name = branch if type(branch) is str else branch.get("name", branch["type"])
            value = name, msgspec.to_builtins(value, builtin_types=(datetime,))
        elif type(kind) is not dict or kind.get("values") != "long":
            value = msgspec.to_builtins(value, builtin_types=(datetime,))
        write_data(out := bytearray(), value, kind, self._named, "", _OPTIONS)
        return bytes(out)


def _attribute(field: dict[str, Any]) -> str:
    return "from_" if field["name"] == "from" else str(field["name"])
