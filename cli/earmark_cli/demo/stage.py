"""Sets up a ledger for the demo alone, and takes it away afterwards."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from earmark._link import NoAnswer, Target, open_link
from earmark_cli.demo.fleet import ROOT
from earmark_reducer.local import exists
from earmark_schemas import topics
from earmark_schemas.commands import Query
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError

_START_SECONDS: Final = 90.0


@contextmanager
def stage(target: Target | None, kafka: bool, say: Callable[[str], None]) -> Iterator[Target]:
    with ExitStack() as held:
        scratch = Path(held.enter_context(TemporaryDirectory(prefix="earmark-demo-")))
        # They are for the user's own ledger. What `target` needs of them, it has.
        for variable in [name for name in os.environ if name.startswith("EARMARK_")]:
            del os.environ[variable]
        if kafka:
            from earmark_cli.broker import LocalBroker

            say("Starting Apache Kafka. The first start downloads it.")
            broker = held.enter_context(LocalBroker(scratch / "kafka"))
            held.callback(broker.kill)  # Its data is about to go, so a clean shutdown would only take time.
            target = Cluster(broker.address)
        if isinstance(target, Cluster):
            target = replace(target, prefix=f"{target.prefix}demo-{secrets.token_hex(4)}.")
            say(f"Starting a reducer on {target}, with the topics {target.topic('*')}. They are deleted at the end.")
            held.enter_context(_topics(target, say))
            held.enter_context(_reducer(target, scratch))
        elif target is None:
            say("Running on an embedded ledger, in a scratch folder. Add --kafka for the real thing.")
        elif exists(target):
            raise EarmarkError(f"There is a ledger in {target} already. Give the demo a new folder.")
        else:
            say(f"Running on an embedded ledger, which stays in {target}.")
        yield target or scratch / "ledger"


@contextmanager
def _topics(cluster: Cluster, say: Callable[[str], None]) -> Iterator[None]:
    from earmark_reducer.topics import create_topics

    create_topics(cluster, partitions=1)
    try:
        yield
    finally:
        admin = cluster.admin()
        deleted, _ = wait(admin.delete_topics(list(map(cluster.topic, topics.ALL)), request_timeout=10).values())
        if any(result.exception() for result in deleted):
            say(f"The topics {cluster.topic('*')} could not be deleted. Delete them when you can.")


@contextmanager
def _reducer(cluster: Cluster, scratch: Path) -> Iterator[None]:
    from earmark_cli.broker import free_port
    from earmark_cli.jvm import tethered_group

    command = [sys.executable, "-m", "earmark_cli", "run", f"--url={cluster}", f"--prefix={cluster.prefix}"]
    command += [f"--state-dir={scratch / 'state'}", f"--metrics-port={free_port()}"]
    # In the environment, as a command line would show a password to other users.
    secret = {
        f"EARMARK_KAFKA_{name.replace('.', '_').upper()}": (
            f"{value.__module__}:{value.__qualname__}" if callable(value) else str(value)
        )
        for name, value in cluster.properties.items()
    }
    log = scratch / "reducer.log"
    with (
        log.open("wb") as output,
        tethered_group() as group,
        subprocess.Popen(
            command,
            env=os.environ | secret,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=group,
        ) as reducer,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            with open_link(cluster) as link:
                while isinstance(link.submit(_probe(), timeout_seconds=2).exception(), NoAnswer):
                    if reducer.poll() is not None or time.monotonic() > deadline:
                        said = log.read_text(errors="replace")[-2000:]
                        raise EarmarkError(f"The demo's reducer did not start. It said:\n{said}")
            yield
        finally:
            reducer.kill()


def _probe() -> Query:
    return Query(id=secrets.token_hex(16), root_id=ROOT, node_id=ROOT)
