"""Draws budgets as a tree, with a row and a bar for each limit."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from rich.text import Text

from earmark_cli.amounts import Limit, limits_of, show_limit, unit
from earmark_cli.columns import GAP, aligned, widths
from earmark_cli.listing import Branch
from earmark_cli.terminal import safe
from earmark_schemas.money import format_money
from earmark_schemas.views import Balance, BudgetView
from earmark_schemas.vocabulary import MONEY

# Each part has its own character, so that a bar reads without colour too.
_PARTS: Final = (("SPENT", "█", "cyan"), ("HELD", "▓", "yellow"), ("PROTECTED", "▒", "magenta"), ("FREE", "·", "green"))
_BAR_COLUMN: Final = 2
_NARROWEST_BAR: Final = 8
_WIDEST_BAR: Final = 30
_NOTHING: Final = Balance(
    limit=None, actual=0, reserved=0, committed=0, protected=0, reclaimed=0, contingent=0, available=None, periods={}
)


class Use(NamedTuple):
    spent: int
    held: int
    protected: int
    free: int | None  # Under the budget's own limit, if it has one. Negative after an overrun.


class _Row(NamedTuple):
    cells: list[Text]  # All but the bar.
    use: Use


def render(branches: Sequence[Branch], width: int) -> Text:
    """The trees, with bars as long as a terminal of this width has room for. Print it with `soft_wrap=True`."""
    parts = [part for branch in branches for part in _branch(branch, branch.view.node_id, "", "")]
    rows = [part for part in parts if isinstance(part, _Row)]
    headings = [Text(f"{mark} {name}", f"bold {colour}") for name, mark, colour in _PARTS]
    table = [[Text("BUDGET", "bold"), Text("LIMIT", "bold"), *headings], *(row.cells for row in rows)]
    size = max(_NARROWEST_BAR, min(_WIDEST_BAR, width - sum(taken + GAP for taken in widths(table))))
    for cells, drawn in zip(table, [Text(), *(bar(row.use, size) for row in rows)], strict=True):
        cells.insert(_BAR_COLUMN, drawn)
    lines = iter(aligned(table, right={1, 3, 4, 5, 6}))
    return Text("\n").join([next(lines), *(next(lines) if isinstance(part, _Row) else part for part in parts)])


def bar(use: Use, size: int) -> Text:
    """Any part that is not zero gets a cell, so a bar is never full while something is free."""
    if use.free is None:
        return Text()
    amounts = [use.spent, use.held, use.protected, max(use.free, 0)]
    total = sum(amounts)
    if total <= 0:
        return Text(" " * size)
    cells = [max(1, (2 * amount * size + total) // (2 * total)) if amount > 0 else 0 for amount in amounts]
    cells[cells.index(max(cells))] += size - sum(cells)
    colours = ["red" if use.free <= 0 else _PARTS[0][2], *(colour for _, _, colour in _PARTS[1:])]
    return Text.assemble(*((part[1] * n, colour) for part, n, colour in zip(_PARTS, cells, colours, strict=True)))


def _branch(branch: Branch, name: str, lead: str, indent: str) -> Iterator[_Row | Text]:
    view = branch.view
    title = Text.assemble((lead, "dim"), (safe(name), "bold" if view.settings.managed else ""))
    if view.state != "OPEN":
        title.append(f" {view.state.replace('_', ' ').lower()}", "bold red")
    below = Text(indent + ("│" if branch.children or branch.more else ""), "dim")
    for number, (limit, use, figures) in enumerate(_limits(view)):
        yield _Row([below if number else title, limit, *figures], use)
    if bound := _bound_above(view):
        yield Text.assemble(below, (f" {bound}", "yellow"))
    for child in branch.children:
        last = child is branch.children[-1] and not branch.more
        short = child.view.node_id.removeprefix(f"{view.node_id}/")
        yield from _branch(child, short, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))
    if branch.more:
        after = ["--after", branch.children[-1].view.node_id] if branch.children else []
        command = shlex.join(["earmark", "status", branch.path, *after])
        yield Text(f"{indent}└─ {len(branch.children):,} of {view.children:,} shown. More: {safe(command)}", "dim")


def _limits(view: BudgetView) -> Iterator[tuple[Text, Use, list[Text]]]:
    currency = view.settings.currency
    limits = sorted(limits_of(view.settings), key=lambda limit: (limit.resource != MONEY, limit.resource))
    if not limits or (MONEY in view.balances and limits[0].resource != MONEY):
        balance = view.balances.get(MONEY, _NOTHING)
        use = Use(balance.actual, balance.reserved + balance.committed, balance.protected, None)
        yield Text("none", "dim"), use, _figures(MONEY, use, currency)
    for limit in limits:
        use = _use(view, limit)
        yield Text(safe(show_limit(limit, currency))), use, _figures(limit.resource, use, currency)


def _use(view: BudgetView, limit: Limit) -> Use:
    balance = view.balances.get(limit.resource, _NOTHING)
    spent = balance.periods[limit.period].actual if limit.period else balance.actual
    held = balance.reserved + balance.committed
    return Use(spent, held, balance.protected, limit.amount - spent - held - balance.protected)


def _bound_above(view: BudgetView) -> str:
    """Says so if a budget shows room that an ancestor does not have."""
    for resource, balance in view.balances.items() if view.state == "OPEN" else ():
        free = [_use(view, limit).free or 0 for limit in limits_of(view.settings) if limit.resource == resource]
        if balance.available == 0 and free and min(free) > 0:
            return f"a budget above has no {safe(unit(resource))} left"
    return ""


def _figures(resource: str, use: Use, currency: str) -> list[Text]:
    used = [Text(_figure(resource, amount, currency, up=True), "" if amount else "dim") for amount in use[:3]]
    if use.free is None:
        return [*used, Text("-", "dim")]
    return [*used, Text(_figure(resource, use.free, currency), "" if use.free > 0 else "bold red")]


def _figure(resource: str, amount: int, currency: str, up: bool = False) -> str:
    """Large sums lose their cents and tiny ones keep four decimals. Rounding never overstates what is left."""
    if resource != MONEY:
        return f"{amount:,}"
    step = 10**9 if abs(amount) >= 10**12 else 10**7 if abs(amount) >= 10**9 else 10**5
    shown = safe(format_money(-(-amount // step) * step if up else amount // step * step, currency))
    return shown.removesuffix(".00") if step == 10**9 else shown
