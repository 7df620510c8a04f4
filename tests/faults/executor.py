"""`python -m tests.faults.executor` spends through the SDK until its input closes, and keeps its own record.

It keeps to a steady rate of commands, and catches up after an outage.
"""

import asyncio
import json
import random
import secrets
import sys
import time
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import earmark

ROOTS = ("acme", "borealis", "cobalt", "dynamo", "ember", "fjord")
TEAMS = ("red", "blue")
WINDOW_SECONDS = 2
_TIMEOUT_SECONDS = 2
_MOST_JOBS = 2000  # With no bound, a slow ledger would answer only those who have given up.
# How an attempt reports its cost, and how often.
_HABITS = {"finish": 70, "observe": 6, "twice": 5, "elsewhere": 3, "tardy": 6, "silent": 5, "hang": 2, "subtask": 3}


def money(nanos):
    return Decimal(nanos).scaleb(-9)


class Executor:
    def __init__(self, client, record, seed):
        self.commands = 0  # Without renewals and operators' commands.
        self._client, self._record = client, record
        self._random = random.Random(seed)

    async def run(self, rate, stopped, progress):
        teams = await asyncio.gather(*(self._join(f"{root}/{team}") for root in ROOTS for team in TEAMS))
        jobs, started = set(), time.monotonic()
        while not stopped.done():
            due = int((time.monotonic() - started) * rate - self.commands) // 2
            for _ in range(min(due, _MOST_JOBS - len(jobs), 500)):
                self.commands += 2  # A commit and a finish.
                jobs.add(job := asyncio.create_task(self._job(self._random.choice(teams))))
                job.add_done_callback(lambda job: (jobs.remove(job), job.result()))
            (draft := progress.with_suffix(".new")).write_text(str(self.commands))
            draft.replace(progress)
            await asyncio.sleep(0.05)
        await asyncio.gather(*jobs)

    async def _join(self, path):
        while True:
            with suppress(earmark.NoAnswer):
                return await self._client.task(path).__aenter__()

    async def _job(self, team):
        [habit] = self._random.choices(list(_HABITS), list(_HABITS.values()))
        try:
            if habit != "subtask":
                return await self._attempt(team, habit)
            async with team.child(secrets.token_hex(8), reserve=money(1000)) as task:
                self.commands += 2
                await self._attempt(task, "finish")
        except earmark.Refused:
            self.commands -= 1
        except earmark.NoAnswer:
            self.commands -= habit == "subtask"

    async def _attempt(self, task, habit):
        draw = self._random
        most = draw.randint(500, 1500)
        cost = None if habit in ("silent", "hang") else draw.randint(1, most - 1)
        async with task.attempt("tool", money=money(most), risk=1, timeout_seconds=_TIMEOUT_SECONDS) as attempt:
            self._record.write(json.dumps([attempt.id, most, cost]) + "\n")
            self.commands += {"observe": 1, "twice": 2, "elsewhere": 1, "tardy": 1}.get(habit, 0)
            if habit == "hang":
                await asyncio.sleep(_TIMEOUT_SECONDS + 1)
            elif draw.random() < 0.2:
                await asyncio.sleep(draw.uniform(0, 1))
            if habit in ("finish", "twice"):
                attempt.report(money=money(cost))
            elif habit == "elsewhere":
                await self._client.report.aio(attempt.ticket, money=money(cost))
        if habit == "tardy":  # On either side of the deadline.
            await asyncio.sleep(WINDOW_SECONDS * draw.uniform(0.5, 1.5))
        for _ in range({"observe": 1, "tardy": 1, "twice": 2}.get(habit, 0)):
            attempt.report(money=money(cost))


async def main(url, prefix, folder, seed, rate):
    folder, loop = Path(folder), asyncio.get_running_loop()
    failures = []
    loop.set_exception_handler(lambda _, context: failures.append(context))
    options = {"prefix": prefix, "properties": {"client.id": folder.name}, "timeout_seconds": 20, "lease_seconds": 1.5}
    with earmark.connect(url, **options) as client, (folder / "grants.jsonl").open("w") as record:
        stopped = loop.run_in_executor(None, sys.stdin.read)
        await Executor(client, record, seed).run(float(rate), stopped, folder / "commands")
        client.flush(120)
    assert not failures, failures[0]


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
