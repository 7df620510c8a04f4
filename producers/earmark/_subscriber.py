"""Hands a consumer group every settlement, correction and adjustment at least once."""

import re
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Final, Self, TypeVar

from earmark import _forks
from earmark._link import Target
from earmark._member import Item, Member, Position
from earmark._row import SettlementRow, row_of
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.events import Settlement

__all__ = ["Gap", "SettlementRow", "Subscriber"]

# How long rows are handed out from memory before the position is saved and the group hears from us.
_FILL_SECONDS: Final = 1.0
_T = TypeVar("_T")


class Gap(EarmarkError):
    """Records that the group has not handled are gone. `found` is None if no later record shows how many."""

    def __init__(self, topic: str, partition: int, expected: int | None, found: int | None) -> None:
        self.topic, self.partition, self.expected, self.found = topic, partition, expected, found
        super().__init__(topic, partition, expected, found)

    def __str__(self) -> str:
        what = "Kafka has deleted records that this group had not read"
        if self.found is not None:
            what = f"record number {self.expected} should be next, but the next is {self.found}"
        return (
            f"In {self.topic}, partition {self.partition}, {what}. The topic `ledger` keeps every settlement: fill "
            "the gap from there, and pass on_gap to go on."
        )


class Subscriber:
    """Loop over it with `for` or `async for`, from one thread or task.

    A row is acknowledged when the loop asks for the next, or when a `with` block ends without an exception. One that
    was not acknowledged comes again. A group that is new starts at the oldest row, or with `from_start=False` at the
    present. `until_end` ends the loop at the present end. A gap is raised, unless `on_gap` takes it and returns.
    """

    def __init__(
        self,
        target: Target,
        group: str,
        *,
        from_start: bool = True,
        until_end: bool = False,
        on_gap: Callable[[Gap], object] | None = None,
    ) -> None:
        if not isinstance(group, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", group):
            raise EarmarkError(
                f"The group {group!r} must be up to 200 letters, digits, '.', '_' and '-', and start with no mark."
            )
        self._target, self._group, self._on_gap = target, group, on_gap
        self._from_start, self._until_end = from_start, until_end
        self._member: Member | None = None
        self._in_block = self._in_hand = self._stopping = False
        self._fill_at = 0.0
        self._loop: object = None
        # Another thread may close it, as the interpreter's exit does.
        self._busy = threading.RLock()
        # For asyncio. Its one thread keeps a fill that was cancelled from overlapping the next call.
        self._worker = ThreadPoolExecutor(1, "earmark_subscriber")

    def __enter__(self) -> Self:
        self._join()
        self._in_block = True
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._acknowledge()
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await self._aside(self.__enter__)
        except BaseException:
            self._worker.submit(self.close)
            raise
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        await self._aside(self.__exit__, failure)

    def __iter__(self) -> Iterator[SettlementRow]:
        self._loop = loop = object()
        try:
            self._fill(member := self._join())
            while self._going(member):
                if row := self._take(member):
                    yield row
                    self._acknowledge()
                else:
                    self._fill(member)
        finally:
            self._end(loop)

    async def __aiter__(self) -> AsyncIterator[SettlementRow]:
        self._loop = loop = object()
        try:
            member = await self._aside(self._join)
            await self._aside(self._fill, member)
            while self._going(member):
                if row := self._take(member):
                    yield row
                    self._acknowledge()
                else:
                    await self._aside(self._fill, member)
        finally:
            await self._aside(self._end, loop)

    def stop(self) -> None:
        """End the loop after the row in hand. Safe from any thread, and from a signal handler."""
        self._stopping = True

    def close(self) -> None:
        """Save what was acknowledged, and leave the group. A later loop joins it again."""
        member, self._member = self._member, None
        self._in_block = self._in_hand = self._stopping = False
        _forks.closed(self.close)
        if member and _forks.is_ours(member):
            try:
                with self._busy:
                    member.close()
            finally:
                _forks.release(member)

    async def _aside(self, work: Callable[..., _T], *arguments: object) -> _T:
        import asyncio

        return await asyncio.shield(asyncio.wrap_future(self._worker.submit(work, *arguments)))

    def _end(self, loop: object) -> None:
        # A loop that was left with `break` may be finalised after the next has begun.
        if self._loop is loop and not self._in_block:
            self.close()

    def _join(self) -> Member:
        if self._member is None:
            options = self._group, self._from_start, self._until_end
            if isinstance(self._target, Path):
                from earmark._folder_member import FolderMember

                self._member = FolderMember(self._target, *options)
            else:
                from earmark._kafka_member import KafkaMember

                self._member = KafkaMember(self._target, *options)
            _forks.hold(self._member, self._member.disown)
            _forks.close_at_exit(self.close)
        return self._member

    def _fill(self, member: Member) -> None:
        self._in_hand = False
        if self._going(member):
            with self._busy:
                if self._member is member:
                    member.fill()
        self._fill_at = time.monotonic() + _FILL_SECONDS

    def _going(self, member: Member) -> bool:
        if not _forks.is_ours(member) and self._member is member:
            raise EarmarkError("A subscriber does not survive a fork. Make a new one in this process.")
        return self._member is member and not self._stopping and bool(member.waiting or not member.finished)

    def _take(self, member: Member) -> SettlementRow | None:
        """The next row, which stays first in line until it is acknowledged. None when it is time to fill."""
        while member.waiting and time.monotonic() < self._fill_at:
            item = member.waiting[0]
            self._check_order(member, item)
            if item.value is not None:
                row = row_of(_settlement(member, item))
                self._in_hand = True
                return row
            member.handled[item.place] = Position(item.after.offset, member.handled[item.place].sequence)
            member.waiting.popleft()
        return None

    def _check_order(self, member: Member, item: Item) -> None:
        (offset, last), found = member.handled[item.place], item.after.sequence
        if item.lost or (last is not None and found is not None and found != last + 1):
            gap = Gap(*item.place, None if last is None else last + 1, found)
            if self._on_gap is None:
                raise gap
            self._on_gap(gap)
            member.handled[item.place] = Position(offset, None)

    def _acknowledge(self) -> None:
        if self._in_hand and self._member:
            item = self._member.waiting.popleft()
            self._member.handled[item.place] = item.after
        self._in_hand = False


def _settlement(member: Member, item: Item) -> Settlement:
    try:
        event = member.codec.decode(item.value or b"")
        if not isinstance(event, Settlement):
            raise Unreadable(f"{type(event).__name__} is not a settlement. Only the reducer may write to this topic.")
    except Unreadable as error:
        topic, partition = item.place
        raise EarmarkError(f"{topic}, partition {partition}, offset {item.after.offset - 1}: {error}") from None
    return event
