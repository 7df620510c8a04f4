"""What an audit comes to."""

from msgspec import Struct

from earmark._records import Record
from earmark_schemas.events import Event


class Finding(Struct, kw_only=True):
    """The first thing that is wrong. What lies in no one record has no place."""

    problem: str
    event_id: str | None = None
    event_type: str | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        name = " ".join(filter(None, (self.event_id, self.event_type)))
        place = f"({self.topic}, partition {self.partition}, offset {self.offset})" if self.topic else ""
        return f"{name} {place}".strip() + f": {self.problem}."


class Verdict(Struct, kw_only=True):
    """The counts say how far the audit got."""

    ok: bool = True
    finding: Finding | None = None
    events: int = 0
    roots: int = 0
    settlements: int = 0
    settlements_compared: int = 0  # The rest have left the settlement topics, or came while the audit ran.
    budgets_compared: int = 0


class Failed(Exception):
    """Carries a finding out of the check that made it."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def failed_at(topic: str, record: Record, problem: str) -> Failed:
    finding = Finding(problem=problem, topic=topic, partition=record.partition, offset=record.offset)
    if isinstance(event := record.message, Event):
        finding.event_id, finding.event_type = event.id, str(event.__struct_config__.tag)
    return Failed(finding)
