"""The embedded ledger's folder: one process owns it and writes, and any other may read."""

import fcntl
import os
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Final

from earmark_reducer.engine import Engine
from earmark_reducer.errors import StoreError
from earmark_reducer.store import Store
from earmark_schemas.codec import Codec
from earmark_schemas.commands import Command
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import EarmarkError

STORE: Final = "store"
_OWNER: Final = "owner"
_TIMERS_PER_COMMIT: Final = 2000
# The process that first opened a store. RocksDB's background threads are there alone.
_opened_in: int | None = None


class Owned(EarmarkError):
    pass


def now_millis() -> int:
    return time.time_ns() // 1_000_000


def exists(folder: Path) -> bool:
    return (folder / STORE / "CURRENT").exists()


def check_not_forked() -> None:
    if _opened_in not in (None, os.getpid()):
        raise EarmarkError(
            f"This process was forked from process {_opened_in}, which had opened a file: ledger, and RocksDB does not "
            "survive a fork. Start processes with multiprocessing's spawn, or use Kafka to share a ledger."
        )


def record_key(topic: str, sequence: int) -> bytes:
    """Where the store keeps a record of `ledger` or of a settlement topic."""
    return b"E%s:%s" % (topic.encode(), sequence.to_bytes(8))


class LocalReader:
    """Sees the folder as it was when opened, or at the last `refresh`. Not safe to share between threads."""

    def __init__(self, folder: Path) -> None:
        if not exists(folder):
            raise EarmarkError(f"There is no ledger in {folder}. Check the URL, or create a root budget there first.")
        _note_opening()
        self._folder = folder
        with ExitStack() as held:
            scratch = Path(held.enter_context(TemporaryDirectory(prefix="earmark-")))
            self.store = held.enter_context(closing(_open_beside_writer(folder / STORE, scratch)))
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    def refresh(self) -> None:
        """See what is new. If a timer is due and nobody owns the folder, own it just long enough to fire that."""
        self.store.catch_up()
        if self._is_due(now_millis()):
            with suppress(Owned, PermissionError), closing(LocalLedger(self._folder)) as ledger:
                ledger.apply((), now_millis())
            self.store.catch_up()

    def end(self, topic: str) -> int:
        """The last sequence number on a topic."""
        return self.store.checkpoint().sequences.get(topic, 0)

    def records(self, topic: str, after: int, limit: int) -> list[tuple[int, bytes]]:
        found = self.store.scan(record_key(topic, after + 1), record_key(topic, 2**63), limit)
        return [(int.from_bytes(key[-8:]), value) for key, value in found]

    def ask(self, command: Command, now: int) -> Decision:
        """What the owner would answer to a query now. Nothing is stored."""
        ledger = Engine(self.store).ledger
        while not ledger.advance(now):
            ledger.events.clear()
        return ledger.apply(command, command.topics[0])

    def _is_due(self, now: int) -> bool:
        """Whether an owner would fire a timer now."""
        return Engine(self.store).state.urgent.first(now) is not None


class LocalLedger:
    """Owns the folder until it is closed. Not safe to share between threads."""

    def __init__(self, folder: Path, wait_seconds: float = 0) -> None:
        _note_opening()
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            rule = "only one process can write to it. Stop that one, or use Kafka to share a ledger"
            self._lock = own(folder / _OWNER, held, f"The ledger in {folder}", rule, wait_seconds)
            self.store = held.enter_context(closing(Store(folder / STORE)))
            self._engine: Engine | None = Engine(self.store)
            self._held = held.pop_all()
        self._codec = Codec()

    def close(self) -> None:
        self._held.close()

    def disown(self) -> None:
        """In a forked child: close its copy of the lock, which would outlive a parent that is killed."""
        self._lock.close()

    def quiet_until(self) -> int:
        """No timer is due before this."""
        state = self._engine and self._engine.state
        return min(state.urgent.quiet_until, state.lazy.quiet_until) if state else 0

    def apply(self, commands: Iterable[tuple[Command, str]], now: int) -> list[Decision]:
        """Fire what is due, apply each command as if from its topic, and return once all is on disk."""
        engine, self._engine = self._engine or Engine(self.store), None  # So that a failure drops the overlay.
        fired = 0
        while not engine.ledger.advance(now):
            fired += 1
            if fired % _TIMERS_PER_COMMIT == 0:
                self._commit(engine)
        decisions = []
        for command, topic in commands:
            decisions.append(engine.ledger.apply(command, topic))
            while not engine.ledger.advance(now):
                pass
        if engine.state.dirty:
            self._commit(engine)
        self._engine = engine
        return decisions

    def _commit(self, engine: Engine) -> None:
        records = {record_key(topic, number): value for topic, number, _, value in engine.publish(self._codec)}
        self.store.write(*engine.drain(), records, sync=True)


def _note_opening() -> None:
    global _opened_in
    check_not_forked()
    _opened_in = os.getpid()


def own(lock: Path, held: ExitStack, what: str, rule: str, wait_seconds: float) -> IO[str]:
    """Lock a file until `held` closes or the process dies, and write in it who has."""
    deadline = time.monotonic() + wait_seconds
    file = held.enter_context(lock.open("a+"))
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.seek(0)
                raise Owned(f"{what} is owned by {file.read() or 'another process'}, and {rule}.") from None
            time.sleep(0.02)
    held.callback(fcntl.flock, file, fcntl.LOCK_UN)  # Closing is not enough: a forked child may have a copy.
    file.truncate(0)
    file.write(f"process {os.getpid()} ({Path(sys.argv[0]).name or 'python'})")
    file.flush()
    return file


def _open_beside_writer(folder: Path, scratch: Path) -> Store:
    # The writer may delete a file between our listing it and opening it.
    for _ in range(5):
        try:
            return Store(folder, scratch)
        except StoreError:
            time.sleep(0.05)
    return Store(folder, scratch)
