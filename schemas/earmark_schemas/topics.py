"""The topics, without their prefix, and which partition a root lives in."""

from typing import Final

DEFAULT_PREFIX: Final = "earmark."

BUDGETS: Final = "budgets"
ATTEMPTS: Final = "attempts"
OBSERVATIONS: Final = "cost-observations"
DECISIONS: Final = "decisions"
SETTLED: Final = "settled"
SETTLED_CONSERVATIVELY: Final = "settled-conservatively"
LEDGER: Final = "ledger"
REJECTED: Final = "rejected"
CHANGELOG: Final = "changelog"

# Records with the same time are applied in this order.
INPUTS: Final = (BUDGETS, ATTEMPTS, OBSERVATIONS)
SETTLEMENTS: Final = (SETTLED, SETTLED_CONSERVATIVELY)
OUTPUTS: Final = (DECISIONS, *SETTLEMENTS, LEDGER, REJECTED)
ALL: Final = (*INPUTS, *OUTPUTS, CHANGELOG)

# A decision's header that repeats its command's id, so that a client need not decode other clients' answers.
ID_HEADER: Final = "id"
# Every output's header: its place in its topic's partition, in decimal, from 1 and with no gaps.
SEQUENCE_HEADER: Final = "seq"
# Starts the value of a keyless record with which the reducer moves an idle input on. It gets no decision.
TICK: Final = b"tick"


def is_tick(key: bytes | None, value: bytes | None) -> bool:
    return key is None and (value or TICK).startswith(TICK)


def partition_for(root_id: str, partitions: int) -> int:
    """Where Java's default partitioner puts this key."""
    from confluent_kafka import murmur2  # Not at the top: commands that use no broker start faster without it.

    return murmur2(root_id.encode(), partitions)
