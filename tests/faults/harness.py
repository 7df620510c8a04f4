"""One run: start everything, inject faults under load, heal, and judge."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from earmark_cli.broker import free_port
from earmark_reducer.errors import StoreError
from earmark_reducer.topics import create_topics
from earmark_schemas.connection import Cluster
from tests import brokers
from tests.faults import stores
from tests.faults.executor import WINDOW_SECONDS
from tests.faults.judge import Findings, Judge
from tests.faults.load import Load
from tests.faults.nemesis import LANES, SHARDS, Nemesis
from tests.faults.proxy import Network, front
from tests.faults.puppet import PATIENCE_SECONDS, Puppet
from tests.workers import earmark, eventually, flags

_WORKERS = 3
_BROKERS = {"transaction.state.log.num.partitions": 3}
_AUDIT_SECONDS = 1800
_HEAD_START = 1.1
_UNSETTLED = "never settled"


@dataclass(frozen=True)
class Plan:
    """The faults go on until all four minimums are met."""

    seed: int
    seconds: float
    faults: int
    each: int
    commands: int
    rate: int
    kinds: tuple
    broken: str | None


class Harness:
    def __init__(self, plan, folder):
        self.findings = Findings()
        self.faults = {kind: Counter() for kind in plan.kinds}  # By kind, and then by what was done.
        self._plan, self._folder = plan, folder
        self._started = time.monotonic()
        self._over = threading.Event()

    def run(self):
        with ExitStack() as held:
            ports = [free_port() for _ in range(3)]
            nodes = held.enter_context(brokers.cluster(self._folder, _BROKERS, ports))
            network = held.enter_context(Network())
            cluster = Cluster(front(network, nodes, ports))
            create_topics(cluster, SHARDS)
            workers = [Puppet(cluster, self._folder / f"worker-{n}", self._plan.broken) for n in range(_WORKERS)]
            for worker in workers:
                held.callback(worker.kill)
                worker.start(wait=False)
            eventually(lambda: all(worker.status()["serving"] for worker in workers), PATIENCE_SECONDS)
            load = held.enter_context(Load(cluster, self._folder, self._plan.seed, self._plan.rate))
            load.start()
            nemesis = Nemesis(cluster, nodes, network, workers, load.names)
            held.callback(self._over.set)  # So that an interrupted run starts nothing again.
            self._say("The load has begun.")
            self._torment(nemesis, load)
            self._say("Healed. Waiting for everything to settle.")
            with self._noting(_UNSETTLED):
                load.finish()
                nemesis.check()
            if _UNSETTLED in self.findings.violations:  # The topics must stand still to be compared.
                for worker in workers:
                    worker.kill()
            self._say("Judging.")
            self._judge(cluster, workers, load.grants(), nemesis.corrupted)
            self._say("Done.")

    def _torment(self, nemesis, load):
        plan, began = self._plan, time.monotonic()
        lanes = [kinds for lane in LANES if (kinds := [kind for kind in lane if kind in plan.kinds])]
        threads = [
            threading.Thread(target=self._lane, args=[nemesis, load, kinds, number, began], daemon=True)
            for number, kinds in enumerate(lanes)
        ]
        for thread in threads:
            thread.start()
        with self._noting("process failed"):
            while not self._over.wait(0.2):
                nemesis.check()
                load.check()
                counts = [self.faults[kind].total() for kind in plan.kinds]
                is_long_enough = time.monotonic() - began >= plan.seconds and load.commands() >= plan.commands
                if is_long_enough and sum(counts) >= plan.faults and min(counts) >= plan.each:
                    self._over.set()
        for thread in threads:
            thread.join()

    def _lane(self, nemesis, load, kinds, number, began):
        draw = random.Random(f"{self._plan.seed}/{number}")
        while True:
            for kind in draw.sample(kinds, len(kinds)):
                if self._over.wait(draw.uniform(0.2, 1)):
                    return
                # Waiting for a kind that has had its share would hold up the lane's others for good.
                if not self._is_due(kind, time.monotonic() - began, load.commands()):
                    continue
                with self._noting(f"no recovery from {kind}"):
                    struck = time.monotonic()
                    if detail := nemesis.inject(kind, random.Random(draw.random())):
                        self.faults[kind][detail] += 1
                        self._say(f"{kind}: {detail}, mended in {time.monotonic() - struck:.1f} s")

    def _is_due(self, kind, elapsed, commands):
        """A stated number of faults is spread over the run, so that the ledger gets work done between them."""
        plan = self._plan
        share = min(1, _HEAD_START * min(elapsed / max(1, plan.seconds), (commands + 1) / (plan.commands + 1)))
        total = sum(details.total() for details in self.faults.values())
        return not plan.faults or total < share * plan.faults or self.faults[kind].total() < share * plan.each

    def _judge(self, cluster, workers, grants, corrupted):
        judge = Judge(cluster, grants, WINDOW_SECONDS * 1000, self.findings)
        self.findings.require(grants, "nothing granted", "so the run proves nothing")
        with ThreadPoolExecutor() as pool:
            live = "--no-live" if _UNSETTLED in self.findings.violations else "--live"
            auditing = pool.submit(earmark, "audit", live, *flags(cluster), timeout=_AUDIT_SECONDS)
            for partition in range(SHARDS):
                judge.shard(partition)
            audit = auditing.result()
            self.findings.require(
                audit.returncode == 0, "audit failed", " ".join((audit.stdout + audit.stderr).split())
            )
            with self._noting("no clean stop"):
                list(pool.map(Puppet.stop, [worker for worker in workers if worker.process.poll() is None]))
        for worker in workers:
            worker.kill()
        for partition in range(SHARDS):
            cold = judge.cold_store(partition)
            for worker in workers:
                self._compare_store(cluster, partition, worker.state / f"shard-{partition}", cold, corrupted)
        judge.finish(self._folder.glob("*/*.log"))

    def _compare_store(self, cluster, partition, folder, cold, corrupted):
        try:
            local = stores.reopened(cluster, partition, folder)
        except StoreError as error:  # Damage that no worker has come across yet. It would rebuild the store then.
            self.findings.require(error.is_damage and folder in corrupted, "store damaged", error)
            return
        if local is not None:
            self.findings.counts["stores compared"] += 1
            wrong = stores.differences(local, cold)
            self.findings.require(not wrong, "store differs from a cold restore", f"{folder}: {wrong[:3]}")

    @contextmanager
    def _noting(self, kind):
        """Whatever goes wrong here is a violation, and ends the faults."""
        try:
            yield
        except Exception as error:
            self.findings.require(False, kind, f"{type(error).__name__}: {str(error)[-500:]}")
            self._over.set()

    def _say(self, text):
        print(f"{time.monotonic() - self._started:6.1f} s  {text}\n", end="", flush=True)
