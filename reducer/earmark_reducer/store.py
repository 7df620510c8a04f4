"""A shard's committed state in RocksDB: its rows, the indexes derived from them, and what its host keeps beside them.

Rows have the keys that they have on the changelog, which start in lower case. All other keys start in upper case.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from struct import Struct
from typing import Any, Final

from rocksdict import (
    AccessType,
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
    WriteOptions,
)

from earmark_reducer import checkpoint
from earmark_reducer.errors import StoreError
from earmark_reducer.ledger.indexes import Timer, is_listed, memberships, timer_of
from earmark_reducer.ledger.rows import ATTEMPT, KINDS, Row
from earmark_reducer.ledger.state import Change, Reindex, decode_row

_TIMER: Final = Struct(">cQB")
_TIMERS: Final = (b"T", b"U")  # Lazy, and urgent.
_MEMBER: Final = "L"
_MEGABYTE: Final = 1 << 20


class Store:
    """With `scratch`, a folder for its own logs, it only reads a store that another process may be writing."""

    def __init__(self, folder: Path, scratch: Path | None = None) -> None:
        self.folder = folder
        self._is_unlogged = False
        access = AccessType.read_write() if scratch is None else AccessType.secondary(str(scratch))
        with self._guarded():
            self._db: Any = Rdict(str(folder), _options(), access_type=access)

    def close(self) -> None:
        with self._guarded():
            self._db.close()

    def catch_up(self) -> None:
        with self._guarded():
            self._db.try_catch_up_with_primary()

    def row(self, key: str) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key.encode())
        except Exception as error:
            raise StoreError(self.folder, error) from None
        return value

    def checkpoint(self) -> checkpoint.Checkpoint:
        return checkpoint.read_checkpoint(self.row(checkpoint.KEY))

    def rows(self) -> Iterator[tuple[str, bytes]]:
        """Every row but the checkpoint."""
        start = b"a"
        while page := self.scan(start, b"{", 1000):
            yield from ((name, value) for key, value in page if (name := key.decode()) != checkpoint.KEY)
            start = page[-1][0] + b"\0"

    def timers(self, urgent: bool, start: Timer, before: int, limit: int) -> list[Timer]:
        found = self.scan(_timer_key(urgent, start), _timer_key(urgent, (before, 0, "")), limit)
        return [(int.from_bytes(key[1:9]), key[9], key[10:].decode()) for key, _ in found]

    def members(self, listing: str, after: str, limit: int) -> list[str]:
        prefix = f"{_MEMBER}{listing}".encode()
        found = self.scan(prefix + after.encode() + b"\0", prefix + b"\xff", limit)
        return [key[len(prefix) :].decode() for key, _ in found]

    def scan(self, start: bytes, before: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        # The bound keeps a scan from wading through deleted keys. rocksdict needs it to outlive the iterator.
        bounded = ReadOptions()
        bounded.set_iterate_upper_bound(before)
        found: list[tuple[bytes, bytes]] = []
        with self._guarded():
            cursor = self._db.iter(bounded)
            try:
                cursor.seek(start)
                while len(found) < limit and cursor.valid():
                    found.append((cursor.key(), cursor.value()))
                    cursor.next()
                cursor.status()
            finally:
                del cursor  # A live iterator would keep the store locked after it is closed.
        return found

    def write(
        self, changes: list[Change], reindex: list[Reindex], beside: Mapping[bytes, bytes], sync: bool = False
    ) -> None:
        """Store what this process's own ledger changed, atomically."""
        batch = WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        deleted = set()
        for key, value in changes:
            if value is None:
                delete(key.encode())
                deleted.add(key)
            else:
                put(key.encode(), value)
        for key, row, was_due, was_urgent in reindex:
            if was_due:
                delete(_timer_key(was_urgent, timer_of(key, row, was_due)))
            _index(batch, key, row, is_listed(row) and key not in deleted, not was_due and key[0] == ATTEMPT)
        self._write(batch, beside, sync)

    def load(
        self, changes: Iterable[Change], beside: Mapping[bytes, bytes], sync: bool = False, logged: bool = True
    ) -> None:
        """Store rows that were made elsewhere. The timers that they replace stay until `forget_timers`.

        A crash can lose a write that is not `logged`, along with all later ones.
        """
        batch = WriteBatch(raw_mode=True)
        for key, value in changes:
            if value is None:
                batch.delete(key.encode())
                if key[0] in KINDS and (old := self.row(key)) is not None:
                    (row := decode_row(old)).due = 0
                    _index(batch, key, row, False, is_new=False)
            elif key != checkpoint.CLAIM:
                batch.put(key.encode(), value)
                if key != checkpoint.KEY:
                    row = decode_row(value)
                    _index(batch, key, row, is_listed(row), is_new=False)
        self._write(batch, beside, sync, logged)

    def forget_timers(self, before: int) -> None:
        """Every timer before the ledger's clock has fired or was replaced."""
        with self._guarded():
            for urgent in False, True:
                self._db.delete_range(_TIMERS[urgent], _timer_key(urgent, (before, 0, "")))

    def _write(self, batch: WriteBatch, beside: Mapping[bytes, bytes], sync: bool, logged: bool = True) -> None:
        for key, value in beside.items():
            batch.put(key, value)
        try:
            if logged and self._is_unlogged:  # Or a crash could keep this write, and lose earlier ones.
                self._db.flush()
            self._is_unlogged = not logged
            self._db.write(batch, _write_options(sync, logged))
        except Exception as error:
            raise StoreError(self.folder, error) from None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing more precise.
            raise StoreError(self.folder, error) from None


def _index(batch: WriteBatch, key: str, row: Row, listed: bool, is_new: bool) -> None:
    if row.due:
        batch.put(_timer_key(row.urgent, timer_of(key, row, row.due)), b"")
    if listed or not is_new:
        for listing, name in memberships(key, row):
            member = f"{_MEMBER}{listing}{name}".encode()
            if listed:
                batch.put(member, b"")
            else:
                batch.delete(member)


def _timer_key(urgent: bool, timer: Timer) -> bytes:
    return _TIMER.pack(_TIMERS[urgent], timer[0], timer[1]) + timer[2].encode()


@cache
def _write_options(sync: bool, logged: bool) -> Any:
    options: Any = WriteOptions()
    options.sync, options.disable_wal = sync, not logged
    return options


@cache
def _block_cache() -> Cache:
    """One for all the stores in a process. It holds their indexes and filters too, so that memory is bounded."""
    return Cache(64 * _MEGABYTE)


def _options() -> Options:
    table = BlockBasedOptions()
    table.set_block_cache(_block_cache())
    table.set_bloom_filter(10, False)
    table.set_cache_index_and_filter_blocks(True)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_size(8 * _MEGABYTE)
    options.set_max_write_buffer_number(3)
    options.set_allow_concurrent_memtable_write(False)
    # Keys are random, so each merge of small files rewrites the whole level below. Merge more at once, into less.
    options.set_level_zero_file_num_compaction_trigger(8)
    options.set_max_bytes_for_level_base(64 * _MEGABYTE)
    options.set_target_file_size_base(16 * _MEGABYTE)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(_MEGABYTE)
    return options
