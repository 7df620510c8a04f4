"""`earmark send`: commands from a file to a running ledger, in order."""

import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from earmark._link import Link, invalid, open_link
from earmark_cli.lines import Line, print_json, read_lines
from earmark_cli.options import Target
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import EarmarkError, Unreadable

_MOST_IN_FLIGHT = 500


def main(
    target: Target,
    file: Annotated[Path, typer.Argument(help="JSON Lines commands, without `at`. - is stdin.")],
    timeout: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds to wait for each decision.")] = 10,
) -> None:
    """Send commands in order, and print each one's decision as JSON. A refusal is an answer, not a failure."""
    if str(file) != "-" and file.is_file():
        for line in read_lines(file):  # So that a broken file is not half sent.
            _check(line)
    # Decisions are printed on a thread, as the next line of a pipe may be waiting for one.
    with ThreadPoolExecutor(1) as printer, open_link(target) as link:
        printing: deque[Future[None]] = deque()
        topic = ""
        try:
            for line in read_lines(file):
                _check(line)
                # Topics are not ordered against each other, so a change of topic waits for all that went before.
                room = _MOST_IN_FLIGHT if line.topic in (topic, "") else 0
                while printing and (len(printing) > room or printing[0].done()):
                    printing.popleft().result()
                topic = line.topic or topic
                printing.append(printer.submit(_print, line.where, _submit(link, line, timeout)))
        finally:
            for printed in printing:
                printed.exception()
        for printed in printing:
            printed.result()


def _check(line: Line) -> None:
    if line.at is not None:
        raise EarmarkError(f"{line.where}: a running ledger keeps its own time. Remove `at`, or use `earmark replay`.")


def _submit(link: Link, line: Line, timeout_seconds: float) -> Future[Decision]:
    if not isinstance(line.command, Unreadable):
        return link.submit(line.command, line.topic, timeout_seconds)
    answer: Future[Decision] = Future()
    answer.set_result(invalid(line.command.command_id, line.command))
    return answer


def _print(where: str, answer: Future[Decision]) -> None:
    try:
        print_json(answer.result())
    except EarmarkError as error:
        raise EarmarkError(f"{where}: {error}") from None
    sys.stdout.buffer.flush()
