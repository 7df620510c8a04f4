"""One process's duties in the background: renewing its attempts, and seeing that its reports arrive."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Protocol

from earmark._flow import Flow, run_in_background
from earmark._link import Link
from earmark._tally import Tally
from earmark_schemas.commands import AttemptCostObservation, CloseBudget, FinishAttempt, Release, listed
from earmark_schemas.money import from_nanos
from earmark_schemas.vocabulary import MONEY, Outcome

Report = FinishAttempt | AttemptCostObservation | CloseBudget | Release

log = logging.getLogger("earmark")


class Leased(Protocol):
    def _renew(self, now: float) -> None: ...

    def _finish(self, outcome: Outcome) -> None: ...


@dataclass(slots=True)
class Inside:
    """The handles that are in a task, and its id if one of them made it."""

    handles: int = 0
    made: str | None = None


class Keeper:
    def __init__(self, link: Link, lease_seconds: float, exit_seconds: float) -> None:
        self.running: dict[str, Leased] = {}
        self.inside: dict[object, Inside] = {}
        self.lock = threading.RLock()
        self._pending: set[Future[None]] = set()
        self.lost: list[str] = []
        self.tally = Tally()
        self._link, self._lease_seconds, self._exit_seconds = link, lease_seconds, exit_seconds
        self._chores: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._pid = os.getpid()
        self._stopped = False

    def start(self) -> None:
        from multiprocessing.util import Finalize

        threading.Thread(target=self._keep, name="earmark-keeper", daemon=True).start()
        atexit.register(self._at_exit)
        self._finalizer = Finalize(None, self._at_exit, exitpriority=0)  # A multiprocessing child skips atexit.

    def stop(self) -> None:
        self._stopped = True
        self._chores.put(None)
        atexit.unregister(self._at_exit)
        self._finalizer.cancel()

    def later(self, chore: Callable[[], object]) -> None:
        """Takes no lock, and so is safe in a finalizer, which may interrupt any code."""
        self._chores.put(chore)

    def in_background(self, flow: Flow[None]) -> Future[None]:
        """For work that may end in a report, and that a flush therefore waits for."""
        self._pending.add(work := run_in_background(flow))
        work.add_done_callback(self._pending.discard)
        return work

    def flush(self, timeout_seconds: float) -> int:
        """Return how many reports are still on their way."""
        deadline = time.monotonic() + timeout_seconds
        if not self._stopped:
            self.later((idle := threading.Event()).set)
            idle.wait(timeout_seconds)
        unfinished = wait(self._pending.copy(), max(0, deadline - time.monotonic())).not_done
        return self._link.flush(max(0, deadline - time.monotonic())) + len(unfinished)

    def check_delivery(self, command: Report, sent: Future[None]) -> None:
        if (error := sent.exception()) is not None:
            self.lost.append(command.id)
            log.error("%s under %r was not delivered: %s", _describe(command), command.root_id, error)

    def _keep(self) -> None:
        due = 0.0
        while True:
            if (now := time.monotonic()) >= due:
                due = now + self._lease_seconds / 12
                for attempt in self.running.copy().values():
                    _do(attempt._renew, now)
            with suppress(Empty):
                if (chore := self._chores.get(timeout=due - now)) is None:
                    return
                _do(chore)

    def _at_exit(self) -> None:
        if self._pid == os.getpid() and (left := self.flush(self._exit_seconds)):
            log.error("Exiting with %d reports undelivered. Their attempts will be charged in full.", left)
            self.stop()
            self._link.close(0)  # Which fails each of them, so that it is logged.


def _do(chore: Callable[..., object], *arguments: object) -> None:
    try:
        chore(*arguments)
    except Exception:  # The other attempts still need their renewals.
        log.exception("A background duty failed.")


def _describe(command: Report) -> str:
    """Enough for an operator to correct the charge, and never the token."""
    if isinstance(command, CloseBudget):
        return f"The close of {command.node_id!r}"
    if isinstance(command, Release):
        return f"The release of the reservation {command.reservation_id}"
    cost = command.cost if isinstance(command, FinishAttempt) else command
    actual = listed(cost.actual) if cost else []
    amounts = ", ".join(f"{q.units} {f'{from_nanos(q.amount):f}' if q.units == MONEY else q.amount}" for q in actual)
    return f"The report of attempt {command.attempt_id} ({amounts or 'no cost known'})"
