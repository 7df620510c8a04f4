"""`earmark audit`: rebuilds the books from the ledger's events, and checks them."""

from typing import Annotated

import typer

from earmark_cli.lines import print_json
from earmark_cli.operating import Json
from earmark_cli.options import Target
from earmark_cli.terminal import safe


def main(
    target: Target,
    live: Annotated[
        bool, typer.Option(help="Compare with the reducer's balances. On Kafka one must be running.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Rebuild every balance from the ledger's events and check it. Exits 1, naming the first event that is wrong."""
    from earmark_cli.audit import audit

    verdict = audit(target, live=live, show_progress=True)
    if as_json:
        print_json(verdict)
    elif verdict.ok:
        print("The ledger is sound.")
        print(f"  Roots: {verdict.roots:,}")
        print(f"  Events checked: {verdict.events:,}")
        print(f"  Settlements matched with their topics: {verdict.settlements_compared:,} of {verdict.settlements:,}")
        print(f"  Budgets matched with the live balances: {f'{verdict.budgets_compared:,}' if live else 'not asked'}")
    else:
        print(f"The audit failed.\n  {safe(str(verdict.finding))}")
    if not verdict.ok:
        raise typer.Exit(1)
