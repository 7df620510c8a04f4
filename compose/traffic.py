#!/usr/bin/env python3
"""Endless traffic for the ledger at EARMARK_URL, with every habit that the dashboards show. It can be restarted."""

import asyncio
import itertools
import logging
import random
import signal
from collections.abc import Callable
from decimal import Decimal
from typing import Final

import earmark

WINDOW_SECONDS: Final = 2
# One root mends late reports by itself, and the other only keeps them for audit.
ROOTS: Final = {
    "demo-shop": earmark.Policy(settlement_window_seconds=WINDOW_SECONDS, corrections="AUTOMATIC"),
    "demo-lab": earmark.Policy(settlement_window_seconds=WINDOW_SECONDS, corrections="MANUAL"),
}
# A team spends about $80 an hour, so some of these last their period and some do not.
TEAMS: Final = {
    "demo-shop/support": earmark.Terms(limit="$150/hour", reserve="$20"),
    "demo-shop/coding": earmark.Terms(limit=["$50/hour", "$1000/day"], keep="$2"),
    "demo-lab/research": earmark.Terms(limit="$5000"),
}
_COMMITMENT: Final = Decimal("0.01")
_CALL_SECONDS: Final = 0.2


def create_budgets(budgets: earmark.Client) -> None:
    for root, policy in ROOTS.items():
        budgets.create(root, limit="$100000/month", policy=policy)
    for team, terms in TEAMS.items():
        budgets.create(team, **terms)


async def main() -> None:
    stop = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with earmark.connect(service="demo", timeout_seconds=60) as budgets:
        await asyncio.to_thread(create_budgets, budgets)
        async with asyncio.TaskGroup() as group:
            for team in TEAMS:
                group.create_task(_work(budgets, team, group, stop.is_set))


async def _work(budgets: earmark.Client, team: str, group: asyncio.TaskGroup, is_over: Callable[[], bool]) -> None:
    async with budgets.task(f"{team}/agent") as task:
        for turn in itertools.count():
            if is_over():
                return
            group.create_task(_call(budgets, task, turn))
            await asyncio.sleep(_CALL_SECONDS)


async def _call(budgets: earmark.Client, task: earmark.Task, turn: int) -> None:
    is_silent, is_late, is_greedy, overruns = turn % 100 == 3, turn % 50 == 5, turn % 40 == 7, turn % 1500 == 9
    cost = _COMMITMENT * (150 if overruns else random.randint(10, 80)) / 100
    tool = "scraper" if overruns else "chat"
    try:
        async with task.attempt(tool, money="$1000000" if is_greedy else _COMMITMENT) as attempt:
            await asyncio.sleep(5 * _CALL_SECONDS)
            if not (is_silent or is_late):
                attempt.report(money=cost)
    except earmark.Refused:
        return
    if is_late:
        await asyncio.sleep(WINDOW_SECONDS + 1)
        await budgets.report.aio(attempt.ticket, money=cost)
    elif overruns:
        # As an operator would, soon after.
        await asyncio.sleep(WINDOW_SECONDS + 1)
        await budgets.budget(task.path.partition("/")[0]).reinstate.aio(f"demo/{tool}")


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)  # The SDK would warn of each fault that is made here on purpose.
    asyncio.run(main())
