"""Commands in a JSON Lines file, and messages printed as JSON Lines."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import msgspec

from earmark_schemas.codec import Codec
from earmark_schemas.commands import Command
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.reading import read_command
from earmark_schemas.topics import INPUTS
from earmark_schemas.vocabulary import MAX_RECORD_BYTES

_LONGEST_LINE = 16 * MAX_RECORD_BYTES
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Line:
    where: str
    command: Command | Unreadable
    topic: str
    at: Any  # As it was written, or None.


def read_lines(file: Path) -> Iterator[Line]:
    """Blank lines are skipped. A command that is malformed is passed on as its error."""
    codec = Codec()
    with nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as source:
        text = TextIOWrapper(source, encoding="utf-8-sig", errors="surrogateescape")
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
            where = f"{'standard input' if str(file) == '-' else file}, line {number}"
            if len(line) == _LONGEST_LINE:
                raise EarmarkError(f"{where}: the line is far longer than a command's {MAX_RECORD_BYTES} bytes.")
            if line.strip():
                yield _read(where, line, codec)


def _read(where: str, line: str, codec: Codec) -> Line:
    try:
        fields = _fields(line.lstrip("\ufeff").encode())
        at, topic = (msgspec.json.decode(fields.pop(name, b"null")) for name in ("at", "topic"))
    except UnicodeError:
        raise EarmarkError(f"{where}: the text is not UTF-8. Save the file as UTF-8.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        # Python's own JSON writer makes these. They are commands, if bad ones, and so they get a decision.
        with suppress(ValueError, RecursionError):
            if isinstance(loose := json.loads(line), dict):
                reason = "It has NaN, an infinity, or text with a lone surrogate."
                return Line(where, Unreadable(reason, loose.get("id")), "", loose.get("at"))
        raise EarmarkError(f"{where}: each line must be one JSON object, in UTF-8. {error}") from None
    if topic is not None and topic not in INPUTS:
        raise EarmarkError(f"{where}: `topic` must be one of {', '.join(INPUTS)}.")
    try:
        command = read_command(_encode(fields), codec)
    except Unreadable as error:
        return Line(where, error, topic or "", at)
    return Line(where, command, topic or command.topics[0], at)


def print_json(message: object) -> None:
    sys.stdout.buffer.write(_encode(message) + b"\n")
