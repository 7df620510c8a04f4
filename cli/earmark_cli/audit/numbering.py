"""Reads a topic of events, and proves by its sequence numbers that none is missing or there twice."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from earmark._feed import read_topic
from earmark._link import Target
from earmark._records import Record
from earmark_cli.audit.findings import Failed, Finding, failed_at
from earmark_cli.progress import progress_bar
from earmark_schemas.errors import Unreadable
from earmark_schemas.events import Event
from earmark_schemas.topics import LEDGER


def read_numbered(target: Target, topic: str, show_progress: bool) -> Generator[tuple[Record, Event], None, None]:
    # Kafka deletes the start of a settlement topic. Nothing else may go.
    whole = topic == LEDGER or isinstance(target, Path)
    last: dict[int, int] = {}
    with (
        progress_bar(f"Reading {topic}", show_progress) as advance,
        closing(read_topic(target, topic, progress=advance)) as records,
    ):
        try:
            for record in records:
                event, sequence = record.message, record.sequence
                if not isinstance(event, Event) or record.key != event.root_id:
                    raise failed_at(topic, record, "it is not an event keyed by its root")
                if sequence is None:
                    raise failed_at(topic, record, "it has no sequence number, so the reducer did not write it")
                expected = last.get(record.partition, 0 if whole else sequence - 1) + 1
                if sequence != expected:
                    cause = "a record before it is missing" if sequence > expected else "it is doubled or out of place"
                    raise failed_at(topic, record, f"its sequence number is {sequence}, not {expected}, so {cause}")
                last[record.partition] = sequence
                yield record, event
        except Unreadable as error:
            raise Failed(Finding(problem=f"a record of {topic} cannot be read: {str(error).rstrip('.')}")) from None


def number_of(event: Event) -> int:
    """Its number under its root, or 0 if its id has none."""
    number = event.id.removeprefix(f"{event.root_id}:")
    return int(number) if number.isdecimal() and len(number) < 20 else 0
