"""A topic's record, decoded."""

from functools import cache
from typing import Any, Final

import msgspec

from earmark_schemas.codec import Codec, Message
from earmark_schemas.commands import Command
from earmark_schemas.decisions import DECISIONS, Decision
from earmark_schemas.errors import Unreadable
from earmark_schemas.reading import is_json, read_command

_MASK: Final = "***"


class Record(msgspec.Struct, gc=False):
    partition: int
    offset: int
    # Its place on an output's partition, from 1 and with no gaps. None on an input.
    sequence: int | None
    # The root's id.
    key: str
    # Empty on an input, where the bytes may hold a token.
    value: bytes
    # Only an input's record can be Unreadable.
    message: Message | Unreadable


def read_input(value: bytes, codec: Codec) -> Command | Unreadable:
    """With its token masked."""
    try:
        command = read_command(value, codec)
    except Unreadable as error:
        return error
    return msgspec.structs.replace(command, attempt_token=_MASK) if hasattr(command, "attempt_token") else command


def read_output(value: bytes, codec: Codec) -> Message:
    if not is_json(value):
        return codec.decode(value)
    try:
        fields = msgspec.json.decode(value, type=dict[str, Any])
        return msgspec.convert(fields, _decision_with(frozenset(fields)))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Unreadable("The value is neither a JSON decision nor framed Avro.") from None


@cache
def _decision_with(names: frozenset[str]) -> type[Decision]:
    """In JSON all decisions have one type, and only their fields tell them apart."""
    return min(DECISIONS, key=lambda kind: len(names.symmetric_difference(kind.__struct_fields__)))
