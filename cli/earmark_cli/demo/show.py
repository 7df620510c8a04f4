"""Runs the fleet beside a subscriber, draws both, and compares their totals with the ledger's."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from decimal import Decimal
from typing import Final

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

import earmark
from earmark_cli import tree
from earmark_cli.columns import aligned
from earmark_cli.demo.fleet import ROOT, WINDOW_SECONDS, Books, Fleet
from earmark_cli.demo.trace import Request
from earmark_cli.listing import Branch, branch_of
from earmark_cli.operating import Found
from earmark_schemas.errors import EarmarkError
from earmark_schemas.money import format_money, to_nanos

_GROUP: Final = "demo"
_FRAME_SECONDS: Final = 0.2
_LINE_SECONDS: Final = 2.0
_SETTLE_SECONDS: Final = 60.0
_KINDS: Final = {
    "MEASURED": ("Settled at the measured cost", "green"),
    "CONSERVATIVE": (f"Settled at the full commitment, after {WINDOW_SECONDS} s of silence", "yellow"),
    "CORRECTION": ("Corrected, when the cost came after all", "cyan"),
}


class _Warehouse:
    """What the subscriber has seen. A row may come twice, so it goes by id."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.money = dict.fromkeys(_KINDS, Decimal(0))
        self._seen: set[str] = set()

    async def load(self, subscriber: earmark.Subscriber) -> None:
        async for row in subscriber:
            if row.id not in self._seen:
                self._seen.add(row.id)
                kind = row.kind if row.kind == "CORRECTION" else row.basis
                self.counts[kind] += 1
                self.money[kind] += row.money


async def perform(budgets: earmark.Client, requests: Sequence[Request], seconds: float, console: Console) -> None:
    fleet, warehouse, root = Fleet(budgets, requests, seconds), _Warehouse(), budgets.budget(ROOT)

    async def play() -> None:
        subscriber = budgets.subscribe(_GROUP)
        following = asyncio.create_task(warehouse.load(subscriber))
        try:
            await fleet.work()
            deadline = time.monotonic() + _SETTLE_SECONDS
            while (await root.balance.aio()).committed and time.monotonic() < deadline:
                await asyncio.sleep(_FRAME_SECONDS)
        finally:
            subscriber.stop()
            await following
        await warehouse.load(budgets.subscribe(_GROUP, until_end=True))

    async def frame() -> RenderableType:
        return Group(tree.render([await _branches(budgets)], console.width), "", _tally(fleet.books, warehouse))

    async with AsyncExitStack() as held:
        await fleet.open(held)
        playing = asyncio.create_task(play())
        try:
            with Live(console=console, auto_refresh=False, transient=True) as live:
                while not playing.done():
                    if console.is_terminal:
                        live.update(Group(_progress(fleet.books), "", await frame()), refresh=True)
                    elif fleet.books.done:
                        console.print(_stage(fleet.books))
                    await asyncio.wait([playing], timeout=_FRAME_SECONDS if console.is_terminal else _LINE_SECONDS)
        finally:
            playing.cancel()
            await asyncio.wait([playing])
        await playing
        console.print(await frame(), soft_wrap=True)
        _check(fleet.books, warehouse, Decimal((await root.balance.aio()).actual), console)


async def _branches(budgets: earmark.Client) -> Branch:
    async def grow(branch: Branch) -> Branch:
        views = await budgets.budget(branch.view.node_id).children.aio() if branch.view.children else []
        branch.children = await asyncio.gather(*(grow(Branch(ROOT, view)) for view in views))
        return branch

    return await grow(branch_of(Found(ROOT, await budgets.budget(ROOT).status.aio())))


def _stage(books: Books) -> str:
    waiting = ", waiting for the silent and the late" if books.done == books.requests else ""
    return f"{books.done:,} of {books.requests:,} requests{waiting}"


def _progress(books: Books) -> RenderableType:
    line = Table.grid(padding=(0, 2))
    line.add_row(ProgressBar(books.requests, books.done, width=24, complete_style="cyan"), _stage(books))
    return line


def _tally(books: Books, warehouse: _Warehouse) -> Text:
    granted = books.granted
    rows = [
        [Text(f"{warehouse.counts[kind]:,}", colour), Text(title), Text(_dollars(warehouse.money[kind]), colour)]
        for kind, (title, colour) in _KINDS.items()
    ]
    rows += [
        [Text(f"{count:,}", "red"), Text(f"Refused before any spending: {budget} hit its limit"), Text()]
        for budget, count in sorted(books.refused.items())
    ]
    habits = (
        f"Of {granted.total():,} calls, {granted['silent']:,} went silent, {granted['twice']:,} reported twice, "
        f"{granted['slow']:,} slowly and {granted['late']:,} too late."
    )
    return Text("\n").join([Text(habits), *aligned(rows, right={0, 2})])


def _check(books: Books, warehouse: _Warehouse, actual: Decimal, console: Console) -> None:
    totals = {
        "The fleet's own books, from the trace and the prices": books.owed,
        "The subscriber's rows, from both settlement topics": sum(warehouse.money.values(), Decimal(0)),
        "The ledger's actual at the root": actual,
    }
    rows = [[Text(_dollars(total), "bold"), Text(title)] for title, total in totals.items()]
    console.print("", *aligned(rows, right={0}), sep="\n", soft_wrap=True)
    settled = warehouse.counts["MEASURED"] + warehouse.counts["CONSERVATIVE"]
    if len(set(totals.values())) > 1 or settled != books.granted.total():
        raise EarmarkError(
            f"The totals disagree. {books.granted.total():,} calls were granted and {settled:,} settled."
        )
    console.print(Text("The totals agree exactly, and every call was settled once.", "bold green"))


def _dollars(amount: Decimal) -> str:
    """To six places, which is exact at these prices."""
    whole, _, decimals = format_money(to_nanos(amount), "USD").partition(".")
    return f"{whole}.{decimals:0<6}"
