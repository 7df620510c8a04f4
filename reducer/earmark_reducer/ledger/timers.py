"""Finds the next timer, holding only the nearest few in memory."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Final

from earmark_reducer.ledger.indexes import Timer

_FETCH: Final = 1000
_LOOK_AHEAD_MS: Final = 60_000
_MOST_IN_MEMORY: Final = 20_000


class Timers:
    """`fetch(start, before, limit)` lists stored timers in order. `is_set` says whether a timer's row still has it."""

    def __init__(
        self, fetch: Callable[[Timer, int, int], list[Timer]], is_set: Callable[[Timer], bool], clock: int
    ) -> None:
        self._fetch = fetch
        self._is_set = is_set
        # Holds every timer that has not been stored yet, and every stored one before the frontier.
        self._heap: list[Timer] = []
        self._frontier: Timer = (clock, 0, "")
        # Nothing is due before this.
        self.quiet_until = clock

    def add(self, timer: Timer) -> None:
        heappush(self._heap, timer)
        if timer[0] < self.quiet_until:
            self.quiet_until = timer[0]

    def first(self, until: int) -> Timer | None:
        """The earliest timer, if it is due by `until`."""
        heap = self._heap
        while self.quiet_until <= until:
            if heap and heap[0] < self._frontier:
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
        near = {timer for timer in self._heap if timer < self._frontier}
        if len(near) > _MOST_IN_MEMORY:
            self._frontier, near = min(near), set()
        self._heap = list(near)
        heapify(self._heap)

    def _advance(self, before: int) -> None:
        found = self._fetch(self._frontier, before, _FETCH + 1)
        self._frontier = found.pop() if len(found) > _FETCH else (before, 0, "")
        for timer in found:
            heappush(self._heap, timer)
