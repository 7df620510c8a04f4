"""Compares the settlement topics with the ledger, keeping one pair of hashes for each root and topic."""

from contextlib import closing
from hashlib import blake2b
from itertools import takewhile

from earmark._feed import read_topic
from earmark._link import Target
from earmark._records import Record
from earmark_cli.audit.findings import Failed, failed_at
from earmark_cli.audit.numbering import number_of, read_numbered
from earmark_schemas.events import Event, settlement_topic
from earmark_schemas.topics import LEDGER, SETTLEMENTS


class _Stretch:
    """The event numbers that a settlement topic still has of one root."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.last = 0
        self.there, self.in_ledger = blake2b(), blake2b()


class Copies:
    """Make it before the ledger is read, so that the ledger has all that these topics had."""

    def __init__(self, target: Target, show_progress: bool) -> None:
        self._target = target
        self._stretches: dict[tuple[str, str], _Stretch] = {}
        for topic in SETTLEMENTS:
            with closing(read_numbered(target, topic, show_progress)) as records:
                for record, event in records:
                    self._add(topic, record, event)

    def _add(self, topic: str, record: Record, event: Event) -> None:
        if settlement_topic(event) != topic:
            raise failed_at(topic, record, "this topic does not carry such an event")
        number, key = number_of(event), (topic, event.root_id)
        stretch = self._stretches.get(key) or self._stretches.setdefault(key, _Stretch(number))
        if number <= stretch.last:
            raise failed_at(topic, record, "it is doubled or out of place")
        stretch.last = number
        stretch.there.update(record.value)

    def follow(self, topic: str, record: Record, number: int, committed: int) -> bool:
        """Take a settlement from the ledger, and say if it is compared. Its root had `committed` events beforehand."""
        stretch = self._stretches.get((topic, record.key))
        if stretch is None or number < stretch.first:
            return False
        if number <= stretch.last:
            stretch.in_ledger.update(record.value)
        elif number <= committed:
            raise failed_at(LEDGER, record, f"it is missing from {topic}")
        return number <= stretch.last

    def check(self) -> None:
        """Once the whole ledger has been followed."""
        for (topic, root_id), stretch in self._stretches.items():
            if stretch.there.digest() != stretch.in_ledger.digest() and (
                failure := self._first_difference(topic, root_id, stretch.last)
            ):
                raise failure

    def _first_difference(self, topic: str, root_id: str, last: int) -> Failed | None:
        """Read one root's part of both topics again, side by side."""
        with (
            closing(read_topic(self._target, topic, root_id=root_id)) as copies,
            closing(read_topic(self._target, LEDGER, root_id=root_id)) as ledger,
        ):
            originals = (record for record in ledger if settlement_topic(_event(record)) == topic)
            for place, copy in enumerate(takewhile(lambda record: _number(record) <= last, copies)):
                # The first copy may be far into the ledger. Each later one must be its very next settlement.
                original = next((record for record in originals if place or _number(record) >= _number(copy)), None)
                if original is None or _number(original) > _number(copy):
                    return failed_at(topic, copy, "the ledger has no such settlement")
                if _number(original) < _number(copy):
                    return failed_at(LEDGER, original, f"it is missing from {topic}")
                if (event := _event(original)) != copy.message:
                    names = [n for n in event.__struct_fields__ if getattr(event, n) != getattr(copy.message, n, None)]
                    return failed_at(LEDGER, original, f"its copy in {topic} differs in {', '.join(names) or 'type'}")
        return None


def _event(record: Record) -> Event:
    assert isinstance(record.message, Event)
    return record.message


def _number(record: Record) -> int:
    return number_of(_event(record))
