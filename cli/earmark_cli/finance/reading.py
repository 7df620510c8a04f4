"""Reads the ledger's events, skipping by their bytes those that need not be decoded."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Final

from fastavro import schemaless_writer

from earmark._feed import read_topic
from earmark._link import Target
from earmark_cli.progress import progress_bar
from earmark_schemas.codec import FOLDER, INDEX
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import BudgetCreated, Event
from earmark_schemas.topics import LEDGER

Keep = Callable[[bytes], bool]

# Avro's single-object encoding starts with a marker and the schema's fingerprint. A registry's frame is shorter.
_FRAME: Final = 10
_REGISTRY_FRAME: Final = 5


def read_events(target: Target, root_id: str | None, keep: Keep | None, show_progress: bool = True) -> Iterator[Event]:
    """Each root's creation comes whatever `keep` says, for its currency and zone. Other events may slip through."""
    found = False
    wanted = keep and (lambda value: keep(value) or _may_create_root(value))
    with (
        progress_bar("Reading the ledger", show_progress) as advance,
        closing(read_topic(target, LEDGER, root_id=root_id, keep=wanted, progress=advance)) as records,
    ):
        for record in records:
            if isinstance(record.message, Event):
                found = True
                yield record.message
    if root_id is not None and not found:
        raise EarmarkError(f"The ledger has no root {root_id!r}. `earmark status` lists the roots.")


def of_kinds(*kinds: type[Event]) -> Keep:
    others = _frames_but(*kinds)
    return lambda value: value[:_FRAME] not in others


def mentioning(text: str) -> Keep:
    """Events that have exactly this string in some field."""
    schemaless_writer(written := BytesIO(), "bytes", text.encode(errors="replace"))  # With its length before it.
    needle = written.getvalue()
    return lambda value: needle in value


def _may_create_root(value: bytes) -> bool:
    """An event's first field is its id, and a root's first event is ROOT:1."""
    if value[:_FRAME] in _frames_but(BudgetCreated):
        return False
    start = _REGISTRY_FRAME if value[:1] == b"\0" else _FRAME
    length = int.from_bytes(value[start : start + 1])
    return length > 0x7F or value.endswith(b":1", start, start + 1 + length // 2)


@cache
def _frames_but(*kinds: type[Event]) -> frozenset[bytes]:
    """The frames of every other message, superseded schemas included."""
    names = tuple(kind.__name__ for kind in kinds)
    index: dict[str, str] = json.loads((FOLDER / INDEX).read_bytes())
    return frozenset(
        b"\xc3\x01" + bytes.fromhex(fingerprint)
        for file_name, fingerprint in index.items()
        if not Path(file_name).name.startswith(names)
    )
