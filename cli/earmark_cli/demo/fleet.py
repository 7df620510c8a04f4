"""The organisation, its agents and their faults. It keeps its own books, from the trace and the prices alone."""

import asyncio
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Decimal
from typing import Final, Literal

import earmark
from earmark_cli.demo.trace import Request

ROOT: Final = "acme"
WINDOW_SECONDS: Final = 2
# Each team's tasks, and its limit as a share of what its requests would cost.
TEAMS: Final = {
    "coding": (("fix-login", "migrate-db", "review-412"), Decimal("1.7")),
    "research": (("market-scan", "paper-digest"), Decimal("0.65")),
    "support": (("ticket-81", "ticket-82", "ticket-83"), Decimal("2.2")),
}
_AGENTS_PER_TASK: Final = 6
AGENTS: Final = _AGENTS_PER_TASK * sum(len(tasks) for tasks, _ in TEAMS.values())
# Dollars per million tokens.
INPUT_PRICE, OUTPUT_PRICE = Decimal(3), Decimal(15)
_OUTPUT_CAP: Final = 1024

Habit = Literal["prompt", "silent", "twice", "slow", "late"]
_HABITS: Final[dict[Habit, int]] = {"prompt": 90, "silent": 2, "twice": 4, "slow": 3, "late": 1}
_Job = tuple[Request, Habit]


@dataclass
class Books:
    requests: int
    done: int = 0
    granted: Counter[Habit] = field(default_factory=Counter)
    # By the budget that was short.
    refused: Counter[str] = field(default_factory=Counter)
    # What the ledger should end up charging.
    owed: Decimal = Decimal(0)


class Fleet:
    def __init__(self, budgets: earmark.Client, requests: Sequence[Request], seconds: float) -> None:
        self.books = Books(len(requests))
        self._budgets = budgets
        paths = [f"{ROOT}/{team}/{task}" for team, (tasks, _) in TEAMS.items() for task in tasks]
        habits = random.Random(7).choices(list(_HABITS), list(_HABITS.values()), k=len(requests))
        jobs = list(zip(requests, habits, strict=True))
        self._jobs = {path: jobs[place :: len(paths)] for place, path in enumerate(paths)}
        self._tasks: list[earmark.Task] = []
        tokens = sum(request.output_tokens for request in requests)
        self._seconds_per_token = seconds * AGENTS / max(tokens, 1)

    async def open(self, held: AsyncExitStack) -> None:
        """Make the budgets, each sized to its part of the trace. The tasks stay open until `held` closes."""
        policy = earmark.Policy(settlement_window_seconds=WINDOW_SECONDS, corrections="AUTOMATIC")
        await self._budgets.create.aio(ROOT, limit=self._limit(ROOT, Decimal("1.5")), policy=policy)
        for team, (tasks, share) in TEAMS.items():
            await self._budgets.create.aio(f"{ROOT}/{team}", limit=self._limit(f"{ROOT}/{team}", share))
            for path in (f"{ROOT}/{team}/{task}" for task in tasks):
                task = self._budgets.task(path, limit=self._limit(path, Decimal(2)))
                self._tasks.append(await held.enter_async_context(task))

    async def work(self) -> None:
        """Return once every agent has done its part, and the last late report has been answered."""
        try:
            async with asyncio.TaskGroup() as group:
                for task in self._tasks:
                    jobs = iter(self._jobs[task.path])
                    for _ in range(_AGENTS_PER_TASK):
                        group.create_task(self._agent(task, jobs, group))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    def _limit(self, path: str, share: Decimal) -> Decimal:
        below = (jobs for task, jobs in self._jobs.items() if f"{task}/".startswith(f"{path}/"))
        cost = sum((_price(*request) for jobs in below for request, _ in jobs), Decimal(0))
        return max((cost * share).quantize(Decimal("0.1"), ROUND_CEILING), Decimal("0.1"))

    async def _agent(self, task: earmark.Task, jobs: Iterator[_Job], group: asyncio.TaskGroup) -> None:
        for request, habit in jobs:
            try:
                await self._call(task, request, habit, group)
            except earmark.OverBudget as refusal:
                self.books.refused[refusal.budget or ROOT] += 1
                await self._generate(request)
            self.books.done += 1

    async def _call(self, task: earmark.Task, request: Request, habit: Habit, group: asyncio.TaskGroup) -> None:
        cap = max(_OUTPUT_CAP, request.output_tokens)
        call = earmark.PricedCall(
            max_input_tokens=request.input_tokens, max_tokens=cap, input_price=INPUT_PRICE, output_price=OUTPUT_PRICE
        )
        async with task.attempt("chat", call=call) as attempt:
            self.books.granted[habit] += 1
            await self._generate(request)
            if habit in ("prompt", "twice"):
                attempt.report(input_tokens=request.input_tokens, output_tokens=request.output_tokens)
        self.books.owed += _price(request.input_tokens, cap if habit == "silent" else request.output_tokens)
        if habit in ("twice", "slow", "late"):
            delay_seconds = WINDOW_SECONDS + 1 if habit == "late" else WINDOW_SECONDS / 8
            group.create_task(self._report(attempt.ticket, request, delay_seconds))

    async def _generate(self, request: Request) -> None:
        await asyncio.sleep(min(request.output_tokens * self._seconds_per_token, 2))

    async def _report(self, ticket: str, request: Request, delay_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        await self._budgets.report.aio(ticket, money=_price(*request), model_tokens=sum(request), model_calls=1)


def _price(input_tokens: int, output_tokens: int) -> Decimal:
    return (input_tokens * INPUT_PRICE + output_tokens * OUTPUT_PRICE) / 1_000_000
