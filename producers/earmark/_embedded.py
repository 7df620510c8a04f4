"""A link's way to an embedded ledger: one thread for each folder, which applies what has gathered in one commit."""

import os
import threading
import time
from collections import deque
from pathlib import Path
from typing import Final

from earmark import _forks
from earmark._link import NoAnswer, Request, closed_early, invalid
from earmark_reducer.local import LocalLedger, LocalReader, check_not_forked, exists, now_millis
from earmark_schemas.codec import Codec
from earmark_schemas.commands import Command, ListBudgets, Listing, Query
from earmark_schemas.decisions import BudgetPage, Decision
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.reading import read_command

_OWNER_WAIT_SECONDS: Final = 2.0
_MOST_PER_COMMIT: Final = 2000


class _Host:
    """Only reads the folder until a command must write. From then on it owns the folder, and fires its timers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.links = 0
        self._queue: deque[Request] = deque()
        self._changed = threading.Condition()
        self._stopping = False
        self._ledger: LocalLedger | None = None
        self._reader: LocalReader | None = None
        self._codec = Codec()
        self._thread = threading.Thread(target=self._run, name="earmark_ledger", daemon=True)
        _forks.hold(self, lambda: self._ledger.disown() if self._ledger else None)
        self._thread.start()

    def send(self, request: Request) -> None:
        with self._changed:
            if self._stopping:
                raise closed_early()
            self._queue.append(request)
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        failed = False
        while not self._stopping:
            with self._changed:
                if not self._queue and not self._stopping:
                    self._changed.wait(1 if failed else self._quiet_seconds())
                batch = [self._queue.popleft() for _ in range(min(len(self._queue), _MOST_PER_COMMIT))]
            try:
                self._serve(batch)
                failed = False
            except Exception as error:  # The callers hear of it, and a timer is tried again.
                failed = True
                for request in batch:
                    request.fail(self._explain(error))
        for request in self._queue:
            request.fail(closed_early())
        for handle in self._reader, self._ledger:
            if handle:
                handle.close()
        _forks.release(self)

    def _quiet_seconds(self) -> float | None:
        # At most a second, as the wall clock may jump.
        return min(self._ledger.quiet_until() - now_millis(), 1000) / 1000 if self._ledger else None

    def _serve(self, batch: list[Request]) -> None:
        work: list[tuple[Request, Command]] = []
        now = time.monotonic()
        for request in batch:
            try:
                if request.deadline is not None and request.deadline < now:
                    raise NoAnswer(f"The ledger in {self.folder} was too busy to start on the command in time.")
                command = read_command(request.value, self._codec)
                if self._ledger or work or not isinstance(command, Query | Listing):
                    work.append((request, command))
                else:
                    request.succeed(self._read(command))
            except Unreadable as error:
                request.succeed(invalid(request.command.id, error))
            except EarmarkError as error:
                request.fail(error)
        if work and not self._ledger:
            try:
                self._ledger = LocalLedger(self.folder, _OWNER_WAIT_SECONDS)
            except EarmarkError as error:
                for request, command in work:
                    if isinstance(command, Query | Listing):
                        request.succeed(self._read(command))
                    else:
                        request.fail(error)
                return
            if self._reader:
                self._reader.close()
                self._reader = None
        if self._ledger:
            decisions = self._ledger.apply([(command, request.topic) for request, command in work], now_millis())
            for (request, _), decision in zip(work, decisions, strict=True):
                request.succeed(decision)

    def _read(self, command: Command) -> Decision:
        if self._reader is None and not exists(self.folder):
            if isinstance(command, ListBudgets) and command.node_id is None:
                return BudgetPage(id=command.id, budgets=[], next=None)
            message = f"There is no ledger in {self.folder}. Check the URL, or create a root budget there first."
            return Decision(id=command.id, code="UNKNOWN_BUDGET", message=message)
        self._reader = self._reader or LocalReader(self.folder)
        self._reader.refresh()
        return self._reader.ask(command, now_millis())

    def _explain(self, error: Exception) -> Exception:
        return NoAnswer(f"The ledger in {self.folder} cannot be used: {error}") if isinstance(error, OSError) else error


_hosts: dict[Path, _Host] = {}
_hosts_lock = threading.RLock()


def _forget_hosts() -> None:
    global _hosts, _hosts_lock
    _hosts, _hosts_lock = {}, threading.RLock()


os.register_at_fork(after_in_child=_forget_hosts)


class EmbeddedTransport:
    def __init__(self, folder: Path) -> None:
        check_not_forked()
        folder = folder.resolve()
        with _hosts_lock:
            self._host = _hosts[folder] = _hosts.get(folder) or _Host(folder)
            self._host.links += 1

    def send(self, request: Request) -> None:
        self._host.send(request)

    def partitions(self) -> int:
        return 1

    def close(self) -> None:
        host = self._host
        with _hosts_lock:
            host.links -= 1
            if host.links:
                return
            del _hosts[host.folder]
        host.stop()
