"""What observe mode counts."""

import logging
import threading
from collections import Counter
from dataclasses import dataclass

from earmark._errors import Refused
from earmark._link import NoAnswer
from earmark_schemas.errors import EarmarkError

_log = logging.getLogger("earmark")


class NoUsage(EarmarkError):
    """A call timed out or broke off, so its cost was never measured."""


@dataclass(frozen=True, slots=True)
class Observed:
    """This process's attempts so far. A cause is the `code` of a `Refused`, or NO_ANSWER, NO_USAGE or ERROR."""

    booked: int
    would_refuse: dict[str, int]
    unbooked: dict[str, int]


class Tally:
    def __init__(self) -> None:
        self._booked = 0
        self._would_refuse: Counter[str] = Counter()
        self._unbooked: Counter[str] = Counter()
        self._lock = threading.RLock()

    def booked(self) -> None:
        with self._lock:
            self._booked += 1

    def would_refuse(self, error: Exception) -> None:
        self._count(self._would_refuse, "would have been refused", error)

    def unbooked(self, error: Exception) -> None:
        self._count(self._unbooked, "was not booked", error)

    def snapshot(self) -> Observed:
        with self._lock:
            return Observed(self._booked, dict(self._would_refuse), dict(self._unbooked))

    def _count(self, counts: Counter[str], consequence: str, error: Exception) -> None:
        faults: dict[type, str] = {NoAnswer: "NO_ANSWER", NoUsage: "NO_USAGE"}
        cause = error.code if isinstance(error, Refused) else faults.get(type(error), "ERROR")
        with self._lock:
            counts[cause] += 1
            first = counts[cause] == 1
        if first:
            _log.warning("In observe mode, a call %s (%s; more are only counted): %s", consequence, cause, error)
