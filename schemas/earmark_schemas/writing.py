"""Has fastavro write a record field by field, so that what it wrote a moment ago need not be written again.

An Avro record is its fields end to end, and a list or a map is its items in a frame. Most of a message repeats: its
budget's path and labels, its time, and the amounts that an event both lists and totals. As with dataclasses, the
function for each type is generated, since a loop over its fields would take longer than writing them.
"""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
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
_RECENT_BYTES: Final = 8 << 10
_AMOUNTS: Final = {"type": "map", "values": "long"}
# Hashable, and never equal to a value that is written differently. Two times can be, when the clocks go back.
_SIMPLE: Final = ("null", "string", "long", "boolean", "enum")
_NONE: Final[dict[str, Any]] = {}


class Memo:
    """Forgets everything once it has kept so many bytes."""

    __slots__ = ("_kept", "_most_bytes", "_size", "get")

    def __init__(self, most_bytes: int) -> None:
        self._kept: dict[Any, Any] = {}
        self._most_bytes, self._size = most_bytes, 0
        self.get = self._kept.get

    def keep(self, key: Any, value: Any, size: int) -> Any:
        self._size += size + 32
        if self._size > self._most_bytes:
            self._kept.clear()
            self._size = 0
        self._kept[key] = value
        return value


def split_fields(schema: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The fields that are fresh in each record, and then the steady ones."""
    fields = schema["fields"]
    cut = max(place for place, field in enumerate(fields, 1) if field["name"] not in STEADY)
    return fields[:cut], fields[cut:]


def message_writer(frame: bytes, schema: dict[str, Any], named: dict[str, Any]) -> Callable[[Any], bytes]:
    """For one of our own schemas that fastavro has parsed, and the named types that it found there."""
    source, (fresh, steady) = _Source(named), split_fields(schema)
    tails = Memo(_STEADY_BYTES)
    lines = [
        f"out = bytearray({frame!r})",
        *source.fields("message", fresh),
        f"tail_key = pack(({''.join(f'message.{_attribute(field)}, ' for field in steady)}))",
        f"if tail := {source.refer(tails.get)}(tail_key):",
        "    return bytes(out) + tail",
        "cut = len(out)",
        *source.fields("message", steady),
        f"{source.refer(tails)}.keep(tail_key, bytes(out[cut:]), len(tail_key))",
        "return bytes(out)",
    ]
    exec(compile("\n    ".join(["def write(message):", *lines]), f"<{schema['name']} writer>", "exec"), source.scope)
    writer: Callable[[Any], bytes] = source.scope["write"]
    return writer


class _Source:
    """Gives lines of Python that add to `out`, and keeps what they refer to."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self.scope: dict[str, Any] = {"write_data": write_data, "NONE": _NONE, "pack": msgspec.msgpack.Encoder().encode}

    def refer(self, value: object) -> str:
        self.scope[name := f"_{len(self.scope)}"] = value
        return name

    def fields(self, record: str, fields: list[Any]) -> Iterator[str]:
        for field in fields:
            value, kind = f"{record}.{_attribute(field)}", field["type"]
            encode = partial(_encoded, kind, self._named)
            if kind in ("string", "long"):
                yield f"write_data(out, {value}, {kind!r}, NONE, '', NONE)"
            elif kind == _AMOUNTS:
                item = f"out += {self.refer(_amounts.get)}(amount) or {self.refer(_amount)}(amount)"
                yield from self._framed(value, f"for amount in {value}.items():", [item])
            elif field["name"] == "entries":
                yield from self._framed(
                    value, f"for entry in {value}:", [*self.fields("entry", kind["items"]["fields"])]
                )
            elif field["name"] == "lender" or self._is_simple(kind):
                yield self._recalled(value, value, encode)
            else:
                yield self._recalled(value, f"pack({value})", encode)

    def _framed(self, items: str, loop: str, body: list[str]) -> list[str]:
        opening = self._recalled(f"len({items})", f"len({items})", _opening)
        return [opening, loop, *(f"    {line}" for line in body), f"out += {_frame(0)!r}"]

    def _recalled(self, value: str, key: str, encode: Callable[[Any], bytes]) -> str:
        recent = Memo(_RECENT_BYTES)

        def remember(key: Any, value: Any) -> Any:
            return recent.keep(key, encoded := encode(value), len(encoded))

        get, remember_as = self.refer(recent.get), self.refer(remember)
        return f"out += {remember_as}(key, {value}) if (known := {get}(key := {key})) is None else known"

    def _is_simple(self, kind: Any) -> bool:
        if type(kind) is list:
            return all(map(self._is_simple, kind))
        if type(kind) is str:
            return kind in _SIMPLE or self._is_simple(self._named[kind])
        return kind["type"] in _SIMPLE and "logicalType" not in kind


_amounts: Final = Memo(_RECENT_BYTES)


def _amount(item: tuple[str, int]) -> Any:
    write_data(out := bytearray(), item[0], "string", _NONE, "", _NONE)
    write_data(out, item[1], "long", _NONE, "", _NONE)
    return _amounts.keep(item, out, len(out))


def _frame(count: int) -> bytes:
    """A null takes no bytes, so a list of as many nulls is what goes around the items."""
    return _encoded({"type": "array", "items": "null"}, _NONE, [None] * count)


def _opening(count: int) -> bytes:
    return _frame(count).removesuffix(_frame(0))


def _encoded(kind: Any, named: dict[str, Any], value: Any) -> bytes:
    value = msgspec.to_builtins(value, builtin_types=(datetime,))
    if type(kind) is list:  # Name the branch, or fastavro would find it by trying the value against each.
        branch = kind[value is not None]
        value = branch if type(branch) is str else branch.get("name", branch["type"]), value
    write_data(out := bytearray(), value, kind, named, "", _NONE)
    return bytes(out)


def _attribute(field: dict[str, Any]) -> str:
    return "from_" if field["name"] == "from" else str(field["name"])
