"""The budgets, the operator who keeps their limits tight, and the executors' processes."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import earmark
from tests.faults.executor import ROOTS, TEAMS, WINDOW_SECONDS, money
from tests.faults.puppet import PATIENCE_SECONDS
from tests.workers import eventually, url

_EXECUTORS = 2
# What a root may spend for each command that it gets. Its executors want a little more.
_NANOS_PER_COMMAND = 230


class Load:
    """`rate` is in commands a second."""

    def __init__(self, cluster, folder, seed, rate):
        self._cluster, self._seed, self._rate = cluster, seed, rate
        self._folders = [folder / f"executor-{number}" for number in range(_EXECUTORS)]
        self.names = [folder.name for folder in self._folders]
        self._processes = []
        self._client = earmark.connect(url(cluster), prefix=cluster.prefix, timeout_seconds=30)
        self._stopping = threading.Event()
        self._operator = threading.Thread(target=self._raise_limits, name="operator", daemon=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for process in self._processes:
            process.kill()
            process.communicate()
        self._client.close()

    def start(self):
        with ThreadPoolExecutor(len(ROOTS)) as pool:
            list(pool.map(self._create, ROOTS))
        for folder in self._folders:
            folder.mkdir()
            target = [url(self._cluster), self._cluster.prefix]
            arguments = [*target, folder, f"{self._seed}/{folder.name}", str(self._rate / _EXECUTORS)]
            with (folder / "executor.log").open("w") as log:
                command = [sys.executable, "-m", "tests.faults.executor", *arguments]
                self._processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log))
        self._operator.start()
        counters = [folder / "commands" for folder in self._folders]
        eventually(lambda: self.check() or all(counter.exists() for counter in counters), PATIENCE_SECONDS)

    def commands(self):
        """How many the executors have sent, by their own count."""
        return sum(int((folder / "commands").read_text()) for folder in self._folders)

    def check(self):
        for process, folder in zip(self._processes, self._folders, strict=True):
            assert not process.poll(), f"{folder.name} failed: {(folder / 'executor.log').read_text()[-1000:]}"

    def finish(self):
        """Stop, and return once every command has been answered and every attempt settled."""
        self._stopping.set()
        for process in self._processes:
            process.stdin.close()
            process.stdin = None
        for process in self._processes:
            process.wait(PATIENCE_SECONDS)
        self.check()
        self._operator.join()
        time.sleep(1.1)  # A query is answered after whatever came a second before it, on any input.
        for root in ROOTS:
            eventually(lambda root=root: not patiently(self._client.budget(root).balance).committed, PATIENCE_SECONDS)

    def grants(self):
        """Each attempt that an executor was let run: the most that it could cost, and the cost that it reported."""
        lines = (line for folder in self._folders for line in (folder / "grants.jsonl").read_text().splitlines())
        return {attempt_id: (most, cost) for attempt_id, most, cost in map(json.loads, lines)}

    def _create(self, root):
        retention = 15 if root in ROOTS[::2] else None  # So that the changelog has deletions.
        policy = earmark.Policy(settlement_window_seconds=WINDOW_SECONDS, retention_seconds=retention)
        patiently(self._client.create, root, limit=self._allowance(0), policy=policy)
        risk = self._rate // len(ROOTS) // 4 + 3
        for team in TEAMS:
            patiently(self._client.create, f"{root}/{team}", limit={"risk": risk, "concurrency": risk - 1})

    def _allowance(self, seconds):
        return money(int((seconds + 3) * self._rate / len(ROOTS) * _NANOS_PER_COMMAND))

    def _raise_limits(self):
        started = time.monotonic()
        while not self._stopping.wait(1):
            for root in ROOTS:
                with suppress(earmark.EarmarkError):
                    self._client.budget(root).update(limit=self._allowance(time.monotonic() - started))


def patiently(ask, *arguments, **options):
    def answered():
        with suppress(earmark.NoAnswer):
            return [ask(*arguments, **options)]

    return eventually(answered, PATIENCE_SECONDS)[0]
