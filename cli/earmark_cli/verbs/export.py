"""`earmark export`: a backup of a ledger's state and history."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from earmark_cli.operating import Json
from earmark_cli.options import Target


def main(
    target: Target,
    file: Annotated[Path, typer.Argument(help="The backup to write. It must not exist.")],
    accept_gap: Annotated[
        bool, typer.Option("--accept-gap", help="Go on even if the ledger has lost some of its records.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a consistent backup of the state and every event, which only you can read. Reducers may keep running."""
    from earmark_cli.backup.exporting import export
    from earmark_cli.backup.telling import tell

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the scratch files are removed.
    tell(f"Wrote {file}.", export(target, file, accept_gap), as_json)
