"""`earmark report`: spend from the ledger, added up by labels and built-in columns."""

import sys
from typing import Annotated

import typer

from earmark_cli.changing import Resource
from earmark_cli.finance.options import Period, Root, Since, Until, Within
from earmark_cli.operating import Json
from earmark_cli.options import Target
from earmark_cli.terminal import safe
from earmark_schemas.errors import EarmarkError
from earmark_schemas.vocabulary import MONEY

_COLUMNS = "root, budget, path, level1, level2..., executor, action, reason, outcome, hour, day, week, month"


def main(
    target: Target,
    by: Annotated[
        list[str] | None, typer.Option(help=f"Labels, such as team,model, or any of {_COLUMNS}.", show_default="level1")
    ] = None,
    period: Period = None,
    since: Since = None,
    until: Until = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="TIME", help="Leave out what was recorded after this time, or this day's end.")
    ] = None,
    within: Within = None,
    root: Root = None,
    resource: Resource = MONEY,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with MONEY in currency units.")] = False,
    as_json: Json = False,
) -> None:
    """Add up spend, with what was measured, assumed, corrected and adjusted apart."""
    from earmark._amounts import resource_named
    from earmark_cli.finance import sheets
    from earmark_cli.finance.reading import of_kinds, read_events
    from earmark_cli.finance.spend import KINDS, Spend
    from earmark_cli.finance.times import Window

    if as_csv and as_json:
        raise EarmarkError("Give --csv or --json, not both.")
    columns = [name.strip() for names in by or ["level1"] for name in names.split(",") if name.strip()]
    resource = resource_named(resource)
    spend = Spend(columns, resource, within, Window(period, since, until), Window(until=as_of))
    rows = spend.rows(read_events(target, root, of_kinds(*KINDS)))
    if as_csv:
        sheets.print_csv(columns, resource, rows)
    elif as_json:
        sheets.print_json_lines(columns, resource, rows)
    elif rows:
        sheets.print_table(columns, resource, rows)
    sys.stdout.flush()
    if not rows:
        print(safe(f"No spend of {resource} matches."), file=sys.stderr)
    elif spend.unseen:
        has = f"Its labels include {', '.join(sorted(spend.labels))}." if spend.labels else "It has no labels at all."
        print(safe(f"None of this spend has the label {' or '.join(sorted(spend.unseen))}. {has}"), file=sys.stderr)
        print("Spend takes the labels that its attempt and its budgets had when it settled.", file=sys.stderr)
        print(f"The built-in columns are {_COLUMNS}. level1 is the root's children.", file=sys.stderr)
