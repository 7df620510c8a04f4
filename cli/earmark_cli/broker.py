"""A real Apache Kafka node on the loopback interface, for trying Earmark out and for testing it."""

import base64
import fcntl
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from earmark_cli.jvm import BrokerError, java_command, tethered_group

HOST = "127.0.0.1"
# What makes any single node, this launcher's or a container's, fit for Earmark.
TUNING = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "6000",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
}

_START_SECONDS = 120
_STOP_SECONDS = 30
_DATA = "kafka-data"
_SETTINGS = "kafka.properties"
_DEFAULTS = TUNING | {
    "process.roles": "broker,controller",
    "node.id": "1",
    "log.dirs": _DATA,  # Relative, as Kafka would split a folder's name at its commas.
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "INTERNAL",
    "listener.security.protocol.map": "CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "log.cleaner.dedupe.buffer.size": str(32 << 20),  # The default would take a quarter of the heap.
    # A node that was killed cannot come back until its old session has expired.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "5000",
}

_handed_out: set[int] = set()


def free_port() -> int:
    """A loopback port that is free now, and that this process has not been given before."""
    for _ in range(1000):
        # Below the ephemeral range, so that no outgoing connection takes it while its server is down.
        port = 20_000 + secrets.randbelow(12_000)
        if port not in _handed_out:
            with suppress(OSError), socket.create_server((HOST, port)):
                _handed_out.add(port)
                return port
    raise BrokerError(f"Could not listen on any port of {HOST}. Check that the loopback interface is up.")


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")


class LocalBroker:
    """One KRaft node, with its data and its log in `folder`. It can be stopped and started again, and keeps its data.

    `properties` override the server's. Clients use the listener named CLIENT, which can be secured, or advertised
    at a proxy's `advertised_port`; other nodes and the readiness check use INTERNAL, which must stay open. The nodes
    of a cluster share a `cluster_id`, list each other's `controller_port` as voters, and first start concurrently.
    """

    def __init__(
        self,
        folder: Path | str,
        port: int | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        advertised_port: int | None = None,
        controller_port: int | None = None,
        cluster_id: str | None = None,
    ) -> None:
        self.folder = Path(folder).absolute()
        self.port = free_port() if port is None else port
        self.address = f"{HOST}:{self.port}"
        self.log = self.folder / "kafka.log"
        self.properties = dict(properties or {})
        self._advertised_port = advertised_port or self.port
        self._controller_port = controller_port or free_port()
        self._internal_port = free_port()
        self._cluster_id = cluster_id or new_cluster_id()
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        """The id of Kafka's own process."""
        return self._running().pid

    def start(self) -> None:
        """Return once the node serves clients, transactions and consumer groups."""
        java = java_command()
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            lock = held.enter_context(_locked(self.folder))
            _check_port(self.port)
            self._write_settings()
            group = held.enter_context(tethered_group())
            if not (self.folder / _DATA / "meta.properties").exists():
                arguments = ["format", f"--cluster-id={self._cluster_id}", f"--config={_SETTINGS}"]
                with self._spawn([*java, "kafka.tools.StorageTool", *arguments], group, lock) as formatter:
                    if formatter.wait() != 0:
                        raise self._failure("could not format its folder")
            self._process = held.enter_context(self._spawn([*java, "kafka.Kafka", _SETTINGS], group, lock))
            self._await_ready()
            self._held = held.pop_all()

    def stop(self) -> None:
        """Shut down cleanly, or by force if that takes too long. Does nothing to a stopped node."""
        try:
            if self._process is not None:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """End the node at once, as `kill -9` would."""
        self._held.close()
        self._process = None

    def watch(self) -> None:
        """Block for as long as the node runs, and raise if it ends without having been stopped."""
        raise self._failure(f"stopped by itself with status {self._running().wait()}")

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise BrokerError(f"The Kafka in {self.folder} is not running. Start it first.")
        return self._process

    def _write_settings(self) -> None:
        internal, controller = f"INTERNAL://{HOST}:{self._internal_port}", f"{HOST}:{self._controller_port}"
        settings = {
            **_DEFAULTS,
            "listeners": f"CLIENT://{self.address},{internal},CONTROLLER://{controller}",
            "advertised.listeners": f"CLIENT://{HOST}:{self._advertised_port},{internal}",
            "controller.quorum.voters": f"{self.properties.get('node.id', _DEFAULTS['node.id'])}@{controller}",
            **self.properties,
        }
        path = self.folder / _SETTINGS
        path.touch(mode=0o600)  # The properties may hold passwords.
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    @contextmanager
    def _spawn(self, command: list[str], group: int, lock: int) -> Iterator[subprocess.Popen[bytes]]:
        # The child shares the lock, so that the folder stays taken for the moment that it outlives a killed parent.
        with (
            self.log.open("ab") as log,
            subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=group,
                pass_fds=[lock],
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()
                process.wait()

    def _await_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        self._retry(lambda: socket.create_connection((HOST, self.port), timeout=1).close(), deadline)
        # Kafka makes its coordinators' topics on first use. Use them now, so that no client has to wait for that.
        name = f"earmark-launcher-{self._controller_port}"
        client: dict[str, Any] = {
            "bootstrap.servers": f"{HOST}:{self._internal_port}",
            "retry.backoff.ms": 20,
            "log_level": 0,
        }
        with closing(Consumer(client | {"group.id": name, "coordinator.query.interval.ms": 100})) as consumer:
            producer = Producer(client | {"transactional.id": name})
            self._retry(lambda: producer.init_transactions(1), deadline)
            self._retry(lambda: consumer.committed([TopicPartition(name, 0)], timeout=1), deadline)

    def _retry(self, probe: Callable[[], object], deadline: float) -> None:
        while self._running().poll() is None:
            with suppress(OSError, KafkaException):
                probe()
                return
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {_START_SECONDS} seconds")
            time.sleep(0.05)
        raise self._failure("stopped while starting")

    def _failure(self, what: str) -> BrokerError:
        return BrokerError(f"The local Kafka {what}. Look for the cause at the end of {self.log}.")


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    with (folder / "kafka.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BrokerError(f"Another Kafka is using {folder}. Stop it, or choose another folder.") from None
        try:
            yield lock.fileno()
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough: a forked child may have a copy.


def _check_port(port: int) -> None:
    if not 0 < port < 65536:
        raise BrokerError(f"{port} is not a port. Choose one from 1 to 65535.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise BrokerError(
            f"Kafka cannot listen on {HOST}:{port}: {os.strerror(error.errno or 0)}. "
            "Stop what is using that port, or choose another."
        ) from None
