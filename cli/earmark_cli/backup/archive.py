"""The backup file: a line with its version, compressed frames, and the SHA-256 of all that.

A frame is a letter for its kind, its length, and zlib over MessagePack. In order they are: each shard's rows and then
its clock, the events, and a summary.
"""

import os
import zlib
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from struct import Struct
from typing import Any, BinaryIO, Final, NoReturn

import msgspec

from earmark_cli.progress import Advance
from earmark_reducer import checkpoint
from earmark_schemas.errors import EarmarkError

ROWS: Final = b"R"
CLOCK: Final = b"C"
EVENTS: Final = b"E"
_SUMMARY: Final = b"S"
_END: Final = b"."

_NAME: Final = b"Earmark backup "
_VERSION: Final = 1
_FIRST_LINE: Final = b"%s%d\n" % (_NAME, _VERSION)
_HEAD: Final = Struct(">cI")
_FRAME_BYTES: Final = 1 << 20
_MOST_FRAME_BYTES: Final = 64 << 20


class Summary(msgspec.Struct, kw_only=True):
    taken_at: datetime
    state_format: int = checkpoint.FORMAT
    partitions: int = 0  # A folder has none.
    clock: int = 0  # The latest of the shards'.
    roots: int = 0
    rows: int = 0
    events: int = 0
    open_attempts: int = 0
    # Commands on each input that no reducer had applied, and that the backup therefore lacks.
    unread: dict[str, int] = {}
    # What the ledger had lost, and --accept-gap let pass.
    gaps: list[str] = []


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._digest = file, sha256()
        self._kind, self._size = ROWS, 0
        self._items: list[object] = []
        self._write(_FIRST_LINE)

    def add(self, kind: bytes, item: object, size: int = 0) -> None:
        if kind != self._kind or self._size > _FRAME_BYTES:
            self._flush()
        self._kind = kind
        self._items.append(item)
        self._size += size

    def finish(self, summary: Summary) -> None:
        self.add(_SUMMARY, summary)
        self._flush()
        self._write(_HEAD.pack(_END, 0))
        self._file.write(self._digest.digest())
        self._file.flush()
        os.fsync(self._file.fileno())

    def _flush(self) -> None:
        if self._items:
            body = zlib.compress(msgspec.msgpack.encode(self._items), 3)
            self._write(_HEAD.pack(self._kind, len(body)) + body)
            self._items, self._size = [], 0

    def _write(self, data: bytes) -> None:
        self._digest.update(data)
        self._file.write(data)


class Reader:
    """Checks the whole file before it unpacks any of it, and again on every pass, in case it has changed since."""

    def __init__(self, path: Path, advance: Advance | None = None) -> None:
        if not path.is_file():
            raise EarmarkError(f"There is no file {path}. Name one that `earmark export` wrote.")
        self._path = path
        self._checksum: bytes | None = None
        bodies = [body for kind, body in self._frames(advance) if kind == _SUMMARY] or self._damaged()
        self.summary: Summary = msgspec.convert(self._unpack(bodies[-1])[0], Summary)
        if self.summary.state_format > checkpoint.FORMAT:
            self._too_new()

    def read(self, *kinds: bytes, advance: Advance | None) -> Iterator[tuple[bytes, list[Any]]]:
        return ((kind, self._unpack(body)) for kind, body in self._frames(advance) if kind in kinds)

    def _frames(self, advance: Advance | None) -> Iterator[tuple[bytes, bytes]]:
        size = self._path.stat().st_size
        with self._path.open("rb") as file:
            self._check_version(file.readline(2 * len(_FIRST_LINE)))
            digest, kind = sha256(_FIRST_LINE), b""
            while kind != _END:
                head = file.read(_HEAD.size)
                kind, length = _HEAD.unpack(head) if len(head) == _HEAD.size else self._damaged()
                body = file.read(length) if length <= _MOST_FRAME_BYTES else self._damaged()
                digest.update(head + body)
                yield kind, body
                if advance:
                    advance(file.tell(), size)
            self._checksum = self._checksum or digest.digest()
            if not file.read(digest.digest_size + 1) == digest.digest() == self._checksum:
                self._damaged()

    def _check_version(self, line: bytes) -> None:
        version = line.removeprefix(_NAME).strip()
        if not line.startswith(_NAME) or not version.isdigit():
            raise EarmarkError(f"{self._path} is not an Earmark backup. Name a file as `earmark export` wrote it.")
        if int(version) > _VERSION:
            self._too_new()
        if line != _FIRST_LINE:
            self._damaged()

    def _unpack(self, body: bytes) -> list[Any]:
        try:
            return msgspec.msgpack.decode(zlib.decompress(body), type=list[Any])
        except (zlib.error, msgspec.DecodeError):
            self._damaged()

    def _damaged(self) -> NoReturn:
        raise EarmarkError(f"{self._path} is cut short or altered. Copy it again, or use another backup.")

    def _too_new(self) -> NoReturn:
        raise EarmarkError(f"{self._path} was written by a newer Earmark. Upgrade Earmark here.")
