"""Light traffic for the tests of single faults, judged as the harness judges its own."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import earmark
from earmark_reducer.topics import Admin
from tests.faults.executor import ROOTS, money
from tests.faults.judge import Findings, Judge
from tests.faults.load import patiently
from tests.workers import eventually, url

_LONG_SECONDS = 900  # No timer fires.


class Traffic:
    def __init__(self, cluster):
        self.grants = {}
        self._cluster = cluster
        options = {"prefix": cluster.prefix, "timeout_seconds": 5, "lease_seconds": _LONG_SECONDS}
        self._client = earmark.connect(url(cluster), **options)
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(len(ROOTS))

    def __enter__(self):
        policy = earmark.Policy(settlement_window_seconds=_LONG_SECONDS)
        for root in ROOTS:
            patiently(self._client.create, root, limit="$1000", policy=policy)
        tasks = [patiently(lambda root=root: self._client.task(f"{root}/work").__enter__()) for root in ROOTS]
        self._work = [self._pool.submit(self._spend, task) for task in tasks]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        with suppress(earmark.Undelivered):
            self._client.close()
        self._pool.shutdown()

    def flow(self):
        """Wait for some more grants."""
        enough = len(self.grants) + 20
        eventually(lambda: len(self.grants) >= enough)

    def finish(self):
        """Stop, and return once the ledger has answered everything."""
        self._stopping.set()
        for work in self._work:
            work.result()
        for root in ROOTS:
            patiently(self._client.budget(root).balance)

    def violations(self):
        self.finish()
        findings = Findings()
        judge = Judge(self._cluster, self.grants, _LONG_SECONDS * 1000, findings)
        for partition in range(Admin(self._cluster).layout().partitions):
            judge.shard(partition)
        judge.finish([])
        return dict(findings.violations)

    def _spend(self, task):
        while not self._stopping.is_set():
            with suppress(earmark.NoAnswer), task.attempt("tool", money=money(100)) as attempt:
                self.grants[attempt.id] = 100, 60
                attempt.report(money=money(60))
            time.sleep(0.02)
