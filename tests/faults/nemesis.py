"""The kinds of fault. Each method causes one, sees that it took effect, and mends it."""

import itertools
import resource
import shutil
import signal
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

from confluent_kafka import KafkaException

from tests.faults.proxy import LateEndTxn
from tests.faults.puppet import PATIENCE_SECONDS
from tests.faults.rigged import STEPS
from tests.workers import eventually

# The faults in one lane come one after another, and the lanes run at once. So one worker and two brokers are spared.
LANES = (
    ("kill", "freeze", "rebalance"),
    ("wipe", "corrupt", "disk-full", "kill"),
    ("race", "cut", "delay", "late-endtxn"),
    ("broker-restart", "broker-kill"),
)
KINDS = tuple(dict.fromkeys(itertools.chain(*LANES)))
SHARDS = 3
_LOG_ROOM = 16_384


class Nemesis:
    def __init__(self, cluster, brokers, network, workers, executors):
        self.corrupted = set()
        self._brokers, self._network, self._workers, self._executors = brokers, network, workers, executors
        self._admin = cluster.admin()
        self._idle, self._lock = list(workers), threading.Lock()
        self._kill_steps, self._freeze_steps = itertools.cycle(STEPS), itertools.cycle(STEPS)

    def inject(self, kind, draw):
        """Return a word on what was done, or None if it found nothing to strike."""
        return getattr(self, "_" + kind.replace("-", "_"))(draw)

    def check(self):
        with self._lock:
            for worker in self._idle:
                assert worker.process.poll() is None, worker.last_words()

    def _kill(self, draw):
        with self._victim(draw) as worker:
            worker.die_at(step := next(self._kill_steps))
        return step

    def _freeze(self, draw):
        with self._victim(draw) as worker:
            worker.arm(step := next(self._freeze_steps), signal.SIGSTOP)
            try:
                partition, since = worker.await_freeze()
                others = [other for other in self._workers if other is not worker]
                eventually(lambda: any(other.serves(partition, since) for other in others), PATIENCE_SECONDS)
                time.sleep(draw.uniform(0, 0.5))
            finally:
                worker.resume()
        return step

    def _rebalance(self, draw):
        with self._victim(draw) as worker:
            worker.stop()
        return "leave and join"

    def _wipe(self, draw):
        with self._victim(draw) as worker:
            worker.stop()
            shutil.rmtree(draw.choice(sorted(worker.state.glob("shard-*"))))
        return "a shard"

    def _corrupt(self, draw):
        with self._victim(draw) as worker:
            draw.choice([worker.stop, worker.kill])()
            folder = draw.choice(sorted(worker.state.glob("shard-*")))
            patterns = "*.sst", "*.log", "MANIFEST-*", "CURRENT"
            path = draw.choice(sorted(path for each in patterns for path in folder.glob(each) if path.stat().st_size))
            self.corrupted.add(folder)
            data = path.read_bytes()
            at, harm = draw.randrange(len(data)), draw.choice(["overwritten", "cut short", "deleted"])
            path.write_bytes(data[:at] + (draw.randbytes(16) + data[at + 16 :] if harm == "overwritten" else b""))
            if harm == "deleted":
                path.unlink()
        return f"{path.suffix or path.name.partition('-')[0]} {harm}"

    def _disk_full(self, draw):
        with self._victim(draw) as worker:
            size = worker.log.stat().st_size + _LOG_ROOM  # It must still be able to say why it stops.
            resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (size, size))
            status = worker.process.wait(PATIENCE_SECONDS)
            assert status == 1 and "free some space" in worker.last_words(), worker.last_words()
        return "halted"

    def _race(self, draw):
        """Every worker takes one shard at once, and they fence each other until two have begun to serve it."""
        partition = draw.randrange(SHARDS)

        def takeovers():
            return [sum(worker.status()["takeovers"][partition : partition + 1]) for worker in self._workers]

        def takers():
            return sum(0 != now != was for now, was in zip(takeovers(), before, strict=True))

        before = takeovers()
        with ExitStack() as rivalries:
            for worker in self._workers:
                rivalries.enter_context(worker.rivalling(partition))
            eventually(lambda: takers() > 1, PATIENCE_SECONDS)
        return f"shard-{partition}"

    def _cut(self, draw):
        client, count = self._client(draw), 0
        for _ in range(draw.randint(1, 5)):
            count += self._network.cut(client)
            time.sleep(draw.uniform(0, 0.4))
        return client.partition("-")[0] if count else None

    def _delay(self, draw):
        """The longest outlasts the group's session. After a cut, old requests arrive behind their own retries."""
        client, seconds = self._client(draw), draw.choice([0.05, 0.3, 1, 7])
        self._network.delay(client, seconds)
        time.sleep(draw.uniform(0.5, 2))
        self._network.delay(client, 0)
        return "then cut" if draw.random() < 0.5 and self._network.cut(client) else "only"

    def _late_endtxn(self, draw):
        serving = [worker for worker in self._workers if worker.process.poll() is None and worker.status()["serving"]]
        if not serving:
            return None
        code = self._network.lay(LateEndTxn(draw.choice(serving).name)).done.result(PATIENCE_SECONDS)
        return None if code is None else "refused" if code else "obeyed"

    def _broker_restart(self, draw):
        return self._bounce(broker := draw.choice(self._brokers), broker.stop)

    def _broker_kill(self, draw):
        return self._bounce(broker := draw.choice(self._brokers), broker.kill)

    def _bounce(self, broker, end):
        end()
        broker.start()
        eventually(self._is_replicated, PATIENCE_SECONDS)
        return broker.folder.name

    def _is_replicated(self):
        time.sleep(0.3)
        with suppress(KafkaException):
            found = self._admin.list_topics(timeout=5).topics.values()
            return found and all(len(part.isrs) == 3 for topic in found for part in topic.partitions.values())

    def _client(self, draw):
        return draw.choice([worker.name for worker in self._workers] * 2 + self._executors)

    @contextmanager
    def _victim(self, draw):
        """A worker that no other lane has. It is running again afterwards."""
        with self._lock:
            self._idle.remove(worker := draw.choice(self._idle))
        assert worker.process.poll() is None, worker.last_words()
        yield worker
        while worker.process.poll() is not None:
            worker.start(wait=False)
            worker.until(lambda: worker.get("/readyz"))
            # A worker that cannot reach Kafka as it starts says so and ends, and its supervisor tries again.
            assert worker.process.poll() is None or "Check that it is running" in worker.last_words(), (
                worker.last_words()
            )
        with self._lock:
            self._idle.append(worker)
