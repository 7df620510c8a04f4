"""`earmark replay`: the rules alone, on a scratch ledger whose time the commands give."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import msgspec
import typer

from earmark_cli.lines import Line, print_json, read_lines
from earmark_reducer.engine import Engine
from earmark_reducer.store import Store
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.vocabulary import Time, to_millis

_MOST_CHANGED = 5000


def main(
    file: Annotated[Path, typer.Argument(help="JSON Lines commands, each with an `at` time. - is stdin.")],
) -> None:
    """Apply commands to a scratch ledger, and print each one's events and then its decision."""
    with TemporaryDirectory(prefix="earmark-") as folder, closing(Store(Path(folder))) as store:
        engine = Engine(store)
        ledger = engine.ledger

        def flush() -> None:
            for event in ledger.events:
                print_json(event)
            ledger.events.clear()
            if len(engine.state.dirty) > _MOST_CHANGED:
                store.write(*engine.drain(), {})

        for line in read_lines(file):
            at = _time(line)
            while not ledger.advance(at):
                flush()
            if isinstance(line.command, Unreadable):
                decision = Decision(id=line.command.command_id or "", code="INVALID", message=str(line.command))
            else:
                decision = ledger.apply(line.command, line.topic)
            # What the command set off, such as closing a subtree, is part of its story.
            while not ledger.advance(at):
                flush()
            flush()
            print_json(decision)


def _time(line: Line) -> int:
    try:
        at = msgspec.convert(line.at, Time)
    except (msgspec.ValidationError, UnicodeError):
        at = None
    if at is None or not 1971 <= at.year < 8000:
        raise EarmarkError(f"{line.where}: `at` must be an RFC 3339 time with its zone, like 2027-03-01T12:00:00Z.")
    return to_millis(at)
