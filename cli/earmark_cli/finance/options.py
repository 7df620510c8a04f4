"""The options that the verbs which read the ledger share."""

from typing import Annotated

import typer

Root = Annotated[str | None, typer.Option("--root", help="Read only this root's events, which is quicker.")]
Within = Annotated[
    str | None, typer.Option("--budget", "-b", metavar="PATH", help="Only this budget and those below it.")
]
Period = Annotated[
    str | None,
    typer.Option("--period", "-p", help="2027, 2027-Q1, 2027-01, 2027-W03, 2027-01-15 or today, in the root's zone."),
]
Since = Annotated[
    str | None,
    typer.Option("--since", metavar="TIME", help="From 2027-01-15T09:30, from the start of a period, or from 24h ago."),
]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Up to this time, or this period's end.")]
