"""Turns what a sender wrote, in JSON or Avro, into a command that is within the stated limits."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from earmark_schemas.codec import Codec
from earmark_schemas.commands import AnyCommand, Command
from earmark_schemas.errors import Unreadable
from earmark_schemas.vocabulary import MAX_ID_BYTES, MAX_RECORD_BYTES

_C = TypeVar("_C", bound=Command)
# The fields that may be longer than an id.
_FREE_TEXT = frozenset({"note", "labels", "after", "attempt_token"})


class Oversized(Unreadable):
    pass


class _Identified(msgspec.Struct):
    id: str


@cache
def _json_decoder() -> msgspec.json.Decoder[Command]:
    return msgspec.json.Decoder(AnyCommand)


def is_json(data: bytes) -> bool:
    """Neither Avro framing can start as a JSON text does."""
    return data[:1] not in (b"\xc3", b"\0")


def read_command(data: bytes, codec: Codec) -> Command:
    """Raises Unreadable, with the command's id if that much can be read."""
    try:
        command = _read_json(data.removeprefix(BOM_UTF8)) if is_json(data) else codec.decode(data)
    except Unreadable as error:
        _check_size(data, error.command_id)
        raise
    if not isinstance(command, Command):
        raise Unreadable(f"{type(command).__name__} is not a command.")
    return command if len(data) <= MAX_ID_BYTES else _within_limits(command, data)


def checked(command: _C) -> _C:
    """A copy of a command that was built in Python, validated as one that was read would be."""
    try:
        data = msgspec.json.encode(command)
    except UnicodeError:
        raise Unreadable("It has text with a lone surrogate, which is not Unicode.", command.id) from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Unreadable(str(error), command.id) from None
    return cast(_C, _within_limits(_read_json(data), data))


def _within_limits(command: Command, data: bytes) -> Command:
    if len(data) > MAX_ID_BYTES:  # Nothing in a shorter record can be too long.
        _check_size(data, command.id)
        # MessagePack starts any text of 256 bytes or more with this byte, and most commands have none.
        is_in_doubt = 0xDA in msgspec.msgpack.encode(command)
        for name, text in _names(msgspec.to_builtins(command), "") if is_in_doubt else ():
            if len(text.encode()) > MAX_ID_BYTES:
                raise Unreadable(f"`{name}` holds an id longer than {MAX_ID_BYTES} bytes.", command.id)
    return command


def _read_json(data: bytes) -> Command:
    try:
        return _json_decoder().decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        reason = "The text is not UTF-8." if isinstance(error, UnicodeError) else str(error)
    try:
        command_id = msgspec.json.decode(data, type=_Identified).id
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        command_id = None
    raise Unreadable(reason, command_id)


def _check_size(data: bytes, command_id: str | None) -> None:
    if len(data) > MAX_RECORD_BYTES:
        raise Oversized(f"The record has {len(data)} bytes, and the limit is {MAX_RECORD_BYTES}.", command_id)


def _names(value: Any, field: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, list):
        for item in value:
            yield from _names(item, field)
    elif isinstance(value, dict):
        for key, item in value.items():
            if field or key not in _FREE_TEXT:
                yield field, key
                yield from _names(item, field or key)
