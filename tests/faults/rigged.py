"""`python -m tests.faults.rigged FOLDER RULE run ...` is `earmark run`, taking orders and breaking a rule.

It reads each order from a file in the folder, and keeps its status in another.
"""

import json
import os
import random
import secrets
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from earmark_cli.main import main
from earmark_reducer.owner import Owner
from earmark_reducer.replica import Replica
from earmark_reducer.shard import Shard
from earmark_reducer.transactions import Transactions
from earmark_schemas.connection import Cluster
from earmark_schemas.topics import SETTLED_CONSERVATIVELY

# The steps of a commit: nothing sent, some records at the brokers, all of them, EndTxn on its way, EndTxn answered,
# and the local store written. An order may also name "settling": just before a conservative settlement is sent.
STEPS = ("reduced", "begun", "flushed", "ending", "committed", "stored")


class Rig:
    def __init__(self, folder):
        self.step = self.signal = None
        self.rivalled = set()
        self._folder = folder
        self._assigned = {}  # What the group says, by shard.
        self._struck = None
        self._lock = threading.RLock()

    def install(self):
        rig, make_producer, write, make_shard = self, Cluster.producer, Replica.write, Shard.__init__
        self._assign = Shard.assign

        def producer(cluster, settings):
            made = make_producer(cluster, settings)
            return _Producer(made, rig) if "transactional.id" in settings else made

        def written(*arguments):
            write(*arguments)
            rig.reach("stored")

        def shard(made, *arguments):
            make_shard(made, *arguments)
            rig.assign(made, False)

        Cluster.producer, Replica.write, Shard.__init__ = producer, written, shard
        Shard.assign = lambda shard, assigned: rig.assign(shard, assigned)
        threading.Thread(target=self._obey, args=[os.getppid()], daemon=True).start()

    def assign(self, shard, assigned):
        with self._lock:
            self._assigned[shard] = assigned
            self._assign(shard, assigned or shard in self.rivalled)

    def reach(self, step, delay=0):
        if step != self.step:
            return
        with self._lock:
            if step != self.step:
                return
            self.step, self._struck = None, threading.current_thread().stats.partition
            self._report()
        if delay:
            threading.Timer(delay, os.kill, [os.getpid(), self.signal]).start()
        else:
            signal.raise_signal(self.signal)

    def _obey(self, parent):
        path = self._folder / "order.json"
        while os.getppid() == parent:
            with suppress(FileNotFoundError):
                order = json.loads(path.read_text())
                self.signal, self.step = order["signal"], order["step"]
                path.unlink()
            self._rival()
            self._report()
            time.sleep(0.1)
        os._exit(1)

    def _rival(self):
        """While its file is there, act on an assignment that the group has since given to another."""
        with self._lock:
            for shard, assigned in self._assigned.items():
                if (self._folder / f"rival-{shard.stats.partition}").exists() != (shard in self.rivalled):
                    self.rivalled ^= {shard}
                    self.assign(shard, assigned)

    def _report(self):
        with self._lock:
            shards = [shard.stats for shard in self._assigned]
            status = {
                "at": time.time(),
                "serving": [stats.partition for stats in shards if stats.is_serving],
                "takeovers": [stats.takeovers for stats in shards],
                "struck": self._struck,
            }
            (draft := self._folder / "status.new").write_text(json.dumps(status))
            draft.replace(self._folder / "status.json")


class _Producer:
    def __init__(self, producer, rig):
        self._producer, self._rig = producer, rig

    def __getattr__(self, name):
        is_watched = name == "produce" and self._rig.step in ("begun", "settling")
        return self._produce_watched if is_watched else getattr(self._producer, name)

    def init_transactions(self, timeout):
        self._producer.init_transactions(timeout)
        if threading.current_thread() in self._rig.rivalled:
            time.sleep(random.uniform(0, 0.3))  # So that rivals' steps interleave in every order.

    def begin_transaction(self):
        self._rig.reach("reduced")
        self._producer.begin_transaction()

    def commit_transaction(self, timeout):
        if self._rig.step in ("flushed", "ending"):
            self._producer.flush(timeout)
            self._rig.reach("flushed")
            self._rig.reach("ending", delay=random.uniform(0.0001, 0.002))
        self._producer.commit_transaction(timeout)
        self._rig.reach("committed")

    def _produce_watched(self, topic, *arguments, **options):
        if topic.endswith(SETTLED_CONSERVATIVELY):
            self._rig.reach("settling")
        self._producer.produce(topic, *arguments, **options)
        if self._rig.step == "begun":
            self._producer.flush(10)
            self._rig.reach("begun")


def _break_fencing():
    """Each process has transactional ids of its own, so a new owner does not shut the old one out."""
    make, suffix = Cluster.producer, secrets.token_hex(4)

    def producer(cluster, settings):
        name = settings.get("transactional.id")
        return make(cluster, settings | {"transactional.id": f"{name}-{suffix}"} if name else settings)

    Cluster.producer = producer


def _break_timers():
    """Deadlines go by the worker's own clock, whatever is still unread."""
    reduce = Owner._reduce

    def hasty(owner):
        while not owner._ledger.advance(int(time.time() * 1000)):
            pass
        return reduce(owner)

    Owner._reduce = hasty


def _break_epochs():
    """A producer keeps its epoch although it may have sent an EndTxn twice."""
    Transactions.is_sound = lambda _: True


RULES = {"fencing": _break_fencing, "timers": _break_timers, "epochs": _break_epochs}

if __name__ == "__main__":
    folder, rule = Path(sys.argv.pop(1)), sys.argv.pop(1)
    if rule:
        RULES[rule]()
    Rig(folder).install()
    main()
