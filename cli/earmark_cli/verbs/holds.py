"""`earmark holds`: where capacity that is neither spent nor free has gone."""

import sys
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Final, Literal

import msgspec
import typer

from earmark_cli import listing
from earmark_cli.amounts import show_amount
from earmark_cli.lines import print_json
from earmark_cli.operating import Json, connect, new_id, resolve
from earmark_cli.options import Target
from earmark_cli.terminal import safe
from earmark_schemas.commands import ListBudgets
from earmark_schemas.views import BudgetView, HoldView
from earmark_schemas.vocabulary import CONCURRENCY, MAX_PAGE, MONEY, Amounts

if TYPE_CHECKING:
    from earmark._link import Link

Kind = Literal[
    "RUNNING", "AWAITING_COST", "HARD_RESERVATION", "SOFT_RESERVATION", "GUARANTEE", "PROTECTED", "IN_CLOSED_BUDGETS"
]
# The ledger lists neither a budget's own reserves nor closed budgets. They are what its totals have beyond the rest.
_UNLISTED: Final[dict[str, Kind]] = {
    "reserved": "GUARANTEE",
    "protected": "PROTECTED",
    "committed": "IN_CLOSED_BUDGETS",
}


class Hold(msgspec.Struct):
    path: str
    kind: Kind
    amounts: Amounts
    currency: str
    hold_id: str | None = None
    executor_id: str | None = None
    since: datetime | None = None
    due: datetime | None = None


def main(
    target: Target,
    path: Annotated[str | None, typer.Argument(help="A budget, such as acme/support. All roots by default.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most holds to show.")] = 100,
    as_json: Json = False,
) -> None:
    """List the attempts, reservations and reserves that hold capacity in a subtree."""
    with connect(target) as link:
        tops = listing.roots(link, sys.maxsize - 1)[0] if path is None else [listing.branch_of(resolve(link, path))]
        found = list(islice((hold for top in tops for hold in _within(link, top.root_id, top.view)), limit + 1))
    if as_json:
        for hold in found[:limit]:
            print_json(hold)
    elif found:
        _print(found[:limit])
    else:
        print("Nothing is held.")
    if len(found) > limit:
        print(f"There are more than {limit:,}. Name a budget further down, or raise --limit.", file=sys.stderr)


def _within(link: "Link", root_id: str, view: BudgetView) -> Iterator[Hold]:
    path, currency, left = listing.path_of(root_id, view.node_id), view.settings.currency, _totals(view)
    for hold in listing.holds(link, root_id, view.node_id):
        left.subtract({("reserved" if hold.kind else "committed", name): n for name, n in hold.amounts.items()})
        yield Hold(path, _kind(hold), hold.amounts, currency, hold.hold_id, hold.executor_id, hold.since, hold.due)
    request = ListBudgets(id=new_id(), root_id=root_id, node_id=view.node_id, limit=MAX_PAGE)
    for child in listing.budgets(link, request) if view.children and +left else ():
        if totals := _totals(child):
            left.subtract(totals)
            yield from _within(link, root_id, child)
            if not +left:
                break
    for total, kind in _UNLISTED.items():
        if amounts := {name: n for (part, name), n in left.items() if part == total and n > 0 and name != CONCURRENCY}:
            yield Hold(path, kind, amounts, currency)


def _totals(view: BudgetView) -> Counter[tuple[str, str]]:
    return +Counter({(part, name): getattr(each, part) for name, each in view.balances.items() for part in _UNLISTED})


def _kind(hold: HoldView) -> Kind:
    if hold.kind:
        return "SOFT_RESERVATION" if hold.kind == "SOFT" else "HARD_RESERVATION"
    return "RUNNING" if hold.execution == "RUNNING" else "AWAITING_COST"


def _print(found: list[Hold]) -> None:
    from rich.console import Console
    from rich.text import Text

    from earmark_cli.columns import aligned

    now = datetime.now(UTC)
    rows = [[Text(name, "bold") for name in ("BUDGET", "KIND", "HOLDS", "AGE", "DUE IN", "EXECUTOR", "ID")]]
    for hold in found:
        amounts = sorted(hold.amounts.items(), key=lambda item: item[0] != MONEY)
        cells = (
            hold.path,
            hold.kind.lower().replace("_", " "),
            ", ".join(show_amount(name, n, hold.currency) for name, n in amounts if name != CONCURRENCY),
            _span(hold.since, now),
            _span(now, hold.due),
            hold.executor_id or "",
            hold.hold_id or "",
        )
        rows.append([Text(safe(cell)) for cell in cells])
    Console().print(Text("\n").join(aligned(rows, right={3, 4})), soft_wrap=True)


def _span(start: datetime | None, end: datetime | None) -> str:
    if start is None or end is None:
        return ""
    seconds = max(0, round((end - start).total_seconds()))
    for size, mark in (86_400, "d"), (3600, "h"), (60, "m"):
        if seconds >= 2 * size:
            return f"{seconds // size}{mark}"
    return f"{seconds}s"
