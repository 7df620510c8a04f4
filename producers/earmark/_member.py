"""What a subscriber needs from its group, on Kafka or in a folder."""

from abc import ABC, abstractmethod
from collections import deque
from typing import NamedTuple

from earmark_schemas.codec import Codec

# A settlement topic without its prefix, and a partition.
Place = tuple[str, int]


class Position(NamedTuple):
    """How far a group has got in one place."""

    offset: int
    # That of the last record handled. None until one is known.
    sequence: int | None


class Item(NamedTuple):
    """A record, or without a value a mark that moves the position on."""

    place: Place
    # The position once this is handled.
    after: Position
    value: bytes | None
    # Of a mark: records before it were deleted unread.
    lost: bool = False


class Member(ABC):
    """Not safe across threads. The subscriber takes from `waiting`, and notes in `handled` what it has done."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.waiting: deque[Item] = deque()
        self.handled: dict[Place, Position] = {}
        # Whether `waiting` has reached the end that the member was asked to stop at.
        self.finished = False

    @abstractmethod
    def fill(self) -> None:
        """Save the positions, and add to `waiting`. It blocks for a moment at most."""

    @abstractmethod
    def close(self) -> None:
        """Save the positions, and leave the group."""

    def disown(self) -> None:  # noqa: B027
        """In a forked child: let go of whatever would hold the parent's place."""
