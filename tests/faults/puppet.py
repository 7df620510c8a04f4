"""A worker that can be told where to die or freeze."""

import json
import signal
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import psutil

from tests.workers import Worker, eventually

PATIENCE_SECONDS = 180


class Puppet(Worker):
    """Its `client.id` is its folder's name. `broken` is one of the rules in `rigged`.

    A static member gets its shards back as soon as it restarts, without waiting for its old session to end.
    """

    def __init__(self, cluster, folder, broken=None, is_static=False):
        self.name, self._folder = folder.name, folder
        command = [sys.executable, "-m", "tests.faults.rigged", str(folder), broken or ""]
        properties = {"client.id": self.name} | ({"group.instance.id": self.name} if is_static else {})
        super().__init__(replace(cluster, properties=properties), folder, command=command)

    def start(self, wait=True):
        for name in "order.json", "status.json":
            (self._folder / name).unlink(missing_ok=True)
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        return super().start(wait)

    def status(self):
        try:
            return json.loads((self._folder / "status.json").read_text())
        except FileNotFoundError:
            return {"at": 0, "serving": [], "takeovers": [], "struck": None}

    def serves(self, partition, since=0):
        status = self.status()
        return status["at"] > since and partition in status["serving"]

    def arm(self, step, signal_number):
        """It sends itself the signal when a commit next reaches that step."""
        (draft := self._folder / "order.new").write_text(json.dumps({"step": step, "signal": signal_number}))
        path = draft.replace(self._folder / "order.json")
        self.until(lambda: not path.exists())

    def die_at(self, step):
        self.arm(step, signal.SIGKILL)
        self.await_death()

    def await_death(self):
        assert self.process.wait(PATIENCE_SECONDS) == -signal.SIGKILL, self.last_words()

    def await_freeze(self):
        """Return the shard that was committing, and when it was found frozen."""
        self.until(lambda: psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)
        assert self.process.poll() is None, self.last_words()
        return self.status()["struck"], time.time()

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def rivalling(self, partition):
        """Meanwhile it takes the shard for its own, whatever the group says."""
        (path := self._folder / f"rival-{partition}").touch()
        yield
        path.unlink()

    def until(self, predicate):
        """Wait until it is true, or the worker has ended."""
        eventually(lambda: self.process.poll() is not None or predicate(), PATIENCE_SECONDS)

    def last_words(self):
        log = self.log.read_bytes()[self._log_start :].decode(errors="replace")
        said = log.rpartition("earmark: ")[2].partition("\n")[0] if "earmark: " in log else log[-300:]
        return f"{self.name} ended with status {self.process.returncode}: {said}"
