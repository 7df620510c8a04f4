"""Writes a backup under another name, and gives it its own only once it is whole."""

import os
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from earmark._link import Target
from earmark_cli.backup.archive import CLOCK, EVENTS, ROWS, Summary, Writer
from earmark_cli.backup.sources import ClusterSource, FolderSource
from earmark_cli.progress import progress_bar
from earmark_reducer.ledger.rows import Attempt, Budget
from earmark_reducer.ledger.state import decode_row
from earmark_reducer.local import LocalReader
from earmark_reducer.store import Store
from earmark_schemas.errors import EarmarkError


def export(target: Target, path: Path, accept_gap: bool = False) -> Summary:
    _check_free(path)
    summary = Summary(taken_at=datetime.now(UTC).replace(microsecond=0))

    def gap(what: str) -> None:
        if not accept_gap:
            raise EarmarkError(f"{what} No backup was written. To export what there is, add --accept-gap.")
        summary.gaps.append(what)

    with ExitStack() as held:
        scratch = Path(held.enter_context(TemporaryDirectory(prefix="earmark-unfinished-export-", dir=path.parent)))
        source: FolderSource | ClusterSource
        if isinstance(target, Path):
            source = FolderSource(held.enter_context(closing(LocalReader(target))), gap)
        else:
            source = ClusterSource(target, scratch / "state", gap)
        (draft := scratch / "draft").touch(0o600)
        writer = Writer(held.enter_context(draft.open("wb")))
        with progress_bar("Reading the state") as advance, closing(source.states(advance)) as states:
            for store in states:
                _write_state(writer, store, summary)
        with progress_bar("Reading the events") as advance:
            for value in source.events(advance):
                writer.add(EVENTS, value, len(value))
                summary.events += 1
        summary.partitions, summary.unread = source.partitions, source.unread()
        writer.finish(summary)
        _check_free(path)
        draft.rename(path)
        held.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
        os.fsync(folder)
    return summary


def _check_free(path: Path) -> None:
    if os.path.lexists(path):
        raise EarmarkError(f"{path} exists, and an export never replaces a file. Choose another name.")
    if not path.parent.is_dir():
        raise EarmarkError(f"There is no folder {path.parent}. Make it, or choose another place.")


def _write_state(writer: Writer, store: Store, summary: Summary) -> None:
    found = store.checkpoint()
    found.check_whole()
    for key, value in store.rows():
        writer.add(ROWS, (key, value), len(key) + len(value))
        row = decode_row(value)
        summary.rows += 1
        summary.roots += type(row) is Budget and row.root is not None
        summary.open_attempts += type(row) is Attempt and row.accounting != "FINALLY_SETTLED"
    writer.add(CLOCK, found.clock)
    summary.clock = max(summary.clock, found.clock)
