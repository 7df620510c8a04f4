"""`earmark kafka`: a local broker, with no Docker."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from earmark_cli.broker import LocalBroker
from earmark_cli.jvm import KAFKA_VERSION


def main(
    folder: Annotated[
        Path, typer.Option("--dir", file_okay=False, help="Where Kafka keeps its data and its log, from run to run.")
    ],
    port: Annotated[int, typer.Option(min=1, max=65535, help="The loopback port for clients.")] = 9092,
) -> None:
    """Run a single-node Apache Kafka on this machine until interrupted. Needs Java 17 or later."""
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, signal.default_int_handler)
    typer.echo(f"Starting Apache Kafka {KAFKA_VERSION}. The first start downloads it.", err=True)
    with suppress(KeyboardInterrupt), LocalBroker(folder, port) as broker:
        typer.echo(f"kafka://{broker.address}")
        typer.echo(f"Ready, and logging to {broker.log}. Ctrl-C stops it.", err=True)
        broker.watch()
