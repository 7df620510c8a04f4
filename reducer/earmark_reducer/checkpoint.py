"""The row that says how far a shard has got. It is written last in every commit."""

from typing import Final

import msgspec

from earmark_reducer.errors import Halt

FORMAT: Final = 1
KEY: Final = "checkpoint"
# The key of the changelog record with which a takeover marks its place. It is not part of the state.
CLAIM: Final = "claim"


class Checkpoint(msgspec.Struct):
    format: int = FORMAT
    clock: int = 0
    # The last sequence number on each output.
    sequences: dict[str, int] = {}
    # On Kafka: the next offset of each input, and what the topics were when the shard began.
    offsets: dict[str, int] = {}
    topic_ids: dict[str, str] = {}
    partitions: int = 0
    # For the metrics: MONEY ever booked, by currency and basis.
    money: dict[str, dict[str, int]] = {}
    # An import sets this before it writes anything else, and clears it last.
    importing: bool = False

    def check_whole(self) -> None:
        if self.importing:
            raise Halt(
                "An import into this ledger has not finished. If `earmark import` is still running, wait for it. "
                "If not, delete these topics or this folder and import again, or import somewhere new."
            )

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


class _Versioned(msgspec.Struct):
    format: int


def read_checkpoint(value: bytes | None) -> Checkpoint:
    if value is None:
        return Checkpoint()
    if (found := msgspec.msgpack.decode(value, type=_Versioned).format) > FORMAT:
        raise Halt(f"The state has format {found}, and this Earmark reads up to {FORMAT}. Upgrade Earmark here.")
    return msgspec.msgpack.decode(value, type=Checkpoint)
