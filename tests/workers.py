"""Runs the `earmark` command, and reducers, as a user would."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from earmark_cli.broker import HOST, free_port

COMMAND = [sys.executable, "-m", "earmark_cli"]


def url(target):
    return f"file:{target}" if isinstance(target, Path) else str(target)


def flags(target):
    if isinstance(target, Path):
        return ["--url", url(target)]
    properties = [f"-X{name}={value}" for name, value in target.properties.items()]
    return ["--url", url(target), "--prefix", target.prefix, *properties]


def earmark(*arguments, input=None, timeout=120):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], input=input, capture_output=True, text=True, timeout=timeout
    )


def eventually(predicate, timeout=60):
    """The predicate's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.05)
    return value


class Worker:
    """An `earmark run` process, with its state and its log in `folder`. It can be started again after it ends."""

    def __init__(self, cluster, folder, *options, command=COMMAND):
        folder.mkdir(parents=True, exist_ok=True)
        self.state = folder / "state"
        self.log = folder / "worker.log"
        self.metrics_port = free_port()
        self.options = list(options)
        self.process = None
        self._command = [*command, "run", *flags(cluster), f"--state-dir={self.state}"]

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self.process.pid

    def start(self, wait=True):
        with self.log.open("ab") as log:
            command = [*self._command, f"--metrics-port={self.metrics_port}", *self.options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        if wait:
            eventually(lambda: self.process.poll() is not None or self.get("/readyz"))
            assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log.read_text()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def halted(self):
        """Wait for it to end with an error, and return what it said last."""
        assert self.process.wait(60) == 1, self.log.read_text()
        return self.log.read_text().rpartition("earmark: ")[2]

    def get(self, path):
        with (
            suppress(OSError),
            build_opener(ProxyHandler({})).open(f"http://{HOST}:{self.metrics_port}{path}") as reply,
        ):
            return reply.read().decode()

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics") or "")
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
