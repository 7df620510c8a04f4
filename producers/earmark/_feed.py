"""Reads one of a ledger's topics, in order within each partition and read-committed."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Final

from earmark import _forks
from earmark._link import Target
from earmark._records import Record
from earmark_schemas.codec import Codec
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import Event
from earmark_schemas.topics import INPUTS, LEDGER, OUTPUTS, SETTLEMENTS

__all__ = ["Record", "read_topic"]

Keep = Callable[[bytes], bool]
Progress = Callable[[int, int], None]

_PAGE: Final = 2000
_POLL_SECONDS: Final = 0.05


def read_topic(
    target: Target,
    topic: str,
    *,
    from_start: bool = True,
    until_end: bool = True,
    root_id: str | None = None,
    keep: Keep | None = None,
    progress: Progress | None = None,
    idle: Callable[[], None] | None = None,
) -> Generator[Record, None, None]:
    """The start and the end are those at the time of this call. `topic` has no prefix.

    `keep` sees each value before it is decoded. `progress` gets the offsets passed and their total, and `idle` is
    called before waiting for more.
    """
    if topic not in (*INPUTS, *OUTPUTS):
        names = ", ".join((*INPUTS, *OUTPUTS))
        raise EarmarkError(f"{topic!r} is not a topic that can be read. Name one of these, without a prefix: {names}.")
    if isinstance(target, Path):
        pages = _read_folder(target, topic, from_start, until_end, root_id, keep)
    else:
        from earmark._kafka_feed import read_cluster

        pages = read_cluster(target, topic, from_start, until_end, root_id, keep)
    next(pages)  # Which fixes the start and the end, or fails.

    def records() -> Generator[Record, None, None]:
        with closing(pages):
            for page, done, total in pages:
                yield from page
                if progress:
                    progress(done, max(done, total))
                if idle and not page:
                    idle()

    return records()


def _read_folder(
    folder: Path, topic: str, from_start: bool, until_end: bool, root_id: str | None, keep: Keep | None
) -> Generator[tuple[list[Record], int, int], None, None]:
    from earmark_reducer.local import LocalReader

    if topic not in (LEDGER, *SETTLEMENTS):
        raise EarmarkError(f"A file: ledger keeps only {LEDGER}, {' and '.join(SETTLEMENTS)}. {topic} needs Kafka.")
    codec, root = Codec(), (root_id or "").encode()
    reader = LocalReader(folder)
    _forks.hold(reader)
    try:
        reader.refresh()
        end = reader.end(topic)
        start = done = 0 if from_start else end
        yield [], 0, 0
        while done < end or not until_end:
            found = reader.records(topic, done, min(_PAGE, end - done) if until_end else _PAGE)
            page = []
            for done, value in found:
                if root in value and (keep is None or keep(value)):
                    event = codec.decode(value)
                    assert isinstance(event, Event)
                    if root_id is None or event.root_id == root_id:
                        page.append(Record(0, done - 1, done, event.root_id, value, event))
            yield page, done - start, end - start
            if not found:
                if until_end:
                    raise EarmarkError(f"The ledger in {folder} is damaged: {topic} ends at {done}, not {end}.")
                time.sleep(_POLL_SECONDS)
                reader.refresh()
    finally:
        if _forks.is_ours(reader):
            reader.close()
            _forks.release(reader)
