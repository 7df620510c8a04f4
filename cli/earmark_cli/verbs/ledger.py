"""`earmark ledger`: every movement of capacity, as entries."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from earmark_cli.amounts import show_amount
from earmark_cli.finance.options import Period, Root, Since, Until, Within
from earmark_cli.lines import print_json
from earmark_cli.operating import Json
from earmark_cli.options import Target
from earmark_cli.terminal import safe


class Status(StrEnum):
    RESERVED = "RESERVED"
    PROTECTED = "PROTECTED"
    COMMITTED = "COMMITTED"
    ACTUAL = "ACTUAL"
    RECLAIMED = "RECLAIMED"


def main(
    target: Target,
    within: Within = None,
    root: Root = None,
    period: Period = None,
    since: Since = None,
    until: Until = None,
    status: Annotated[Status | None, typer.Option(case_sensitive=False, help="Only entries that became this.")] = None,
    resource: Annotated[str | None, typer.Option("--resource", "-r", help="Only this resource.")] = None,
    attempt: Annotated[str | None, typer.Option(help="Only this attempt's entries.")] = None,
    as_json: Json = False,
) -> None:
    """List the ledger's entries, each root's in order. With --json each is a cost_entry."""
    from earmark._amounts import resource_named
    from earmark_cli.finance.cost_entries import cost_entries
    from earmark_cli.finance.places import SHAPING, Tree
    from earmark_cli.finance.reading import mentioning, of_kinds, read_events
    from earmark_cli.finance.times import Window, show_time

    tree, window, found = Tree(within), Window(period, since, until), False
    resource, shaping, mentions = resource and resource_named(resource), of_kinds(*SHAPING), mentioning(attempt or "")
    keep = None if attempt is None else lambda value: shaping(value) or mentions(value)
    # A bar would be drawn among the entries, or over a pager.
    for event in read_events(target, root, keep, show_progress=sys.stdout.seekable()):
        tree.follow(event)
        for entry in cost_entries(tree, event):
            wanted = (
                status in (None, entry.status)
                and resource in (None, entry.resource_type)
                and attempt in (None, entry.attempt_id)
                and window.holds(entry.booked_at, zone := tree.roots.zone(event))
                and tree.covers(entry.ancestor_path)
            )
            if wanted and as_json:
                print_json(entry)
            elif wanted:
                amount = show_amount(entry.resource_type, entry.amount, entry.currency or "")
                about = filter(None, (entry.node_id, entry.attempt_id, entry.action_id, entry.executor_id))
                head = f"{show_time(entry.at, zone)}  {entry.id:<16}  {entry.status:<9}  {amount:>20}"
                print(safe("  ".join((head, *about))))
            found = found or wanted
    tree.check_met()
    if not found:
        print("No entry matches.", file=sys.stderr)
