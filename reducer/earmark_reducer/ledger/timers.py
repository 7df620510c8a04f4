"""Finds the next timer, holding only the nearest few in memory."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Final

from earmark_reducer.ledger.indexes import Timer

_LOOK_AHEAD_MS: Final = 60_000
# Not final, as tests lower them, and the compiler would fix their values.
_FETCH = 1000
_MOST_IN_MEMORY = 20_000


class Timers:
    """`fetch(start, before, limit)` lists stored timers in order. `is_set` says whether a timer's row still has it."""

    def __init__(
        self, fetch: Callable[[Timer, int, int], list[Timer]], is_set: Callable[[Timer], bool], clock: int
    ) -> None:
        self._fetch = fetch
        self._is_set = is_set
        # Every timer before the frontier, and those past it that have not been stored yet.
        self._heap: list[Timer] = []
        self._far: list[Timer] = []
        self._frontier: Timer = (clock, 0, "")
        # Nothing is due before this.
        self.quiet_until = clock

    def add(self, timer: Timer) -> None:
        heappush(self._heap if timer < self._frontier else self._far, timer)
        if timer[0] < self.quiet_until:
            self.quiet_until = timer[0]

    def first(self, until: int) -> Timer | None:
        """The earliest timer, if it is due by `until`."""
        heap = self._heap
        while self.quiet_until <= until:
            if heap:
                self.quiet_until = heap[0][0]
                if self.quiet_until <= until:
                    if self._is_set(heap[0]):
                        return heap[0]
                    heappop(heap)
            elif self._frontier[0] <= until:
                self._advance(until + _LOOK_AHEAD_MS)
            else:
                self.quiet_until = self._frontier[0]
        return None

    def stored(self) -> None:
        """Every timer is in the store now, so the far ones need not be here."""
        self._far.clear()
        if len(self._heap) > _MOST_IN_MEMORY:
            self._frontier = self._heap[0]
            self._heap.clear()

    def _advance(self, before: int) -> None:
        found = self._fetch(self._frontier, before, _FETCH + 1)
        self._frontier = found.pop() if len(found) > _FETCH else (before, 0, "")
        while self._far and self._far[0] < self._frontier:
            found.append(heappop(self._far))
        for timer in found:
            heappush(self._heap, timer)
