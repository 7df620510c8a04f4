"""`earmark import`: a new ledger from a backup."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from earmark_cli.operating import Json
from earmark_cli.options import Prefix, Properties, Url, ledger_at
from earmark_cli.progress import progress_bar


def main(
    file: Annotated[Path, typer.Argument(help="A backup that `earmark export` wrote.")],
    partitions: Annotated[
        int | None, typer.Option(min=1, max=1024, show_default="as in the backup", help="The number of shards.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Only check that the file is whole, and describe it.")] = False,
    as_json: Json = False,
    url: Url = None,
    prefix: Prefix = None,
    properties: Properties = None,
) -> None:
    """Restore a backup into new or empty topics, or a new folder. Start the reducers afterwards."""
    from earmark_cli.backup.archive import Reader
    from earmark_cli.backup.importing import restore
    from earmark_cli.backup.telling import tell

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the scratch files are removed.
    with progress_bar("Checking the file") as advance:
        backup = Reader(file, advance)
    if not check:
        restore(backup, ledger_at(url, prefix, properties), partitions)
    tell(f"{file} is whole." if check else f"Imported {file}.", backup.summary, as_json)
