"""`earmark run`: the reducer."""

import logging
import re
import signal
from pathlib import Path
from typing import Annotated

import typer

from earmark_cli.options import Prefix, Properties, Url, cluster_at
from earmark_schemas import topics
from earmark_schemas.errors import EarmarkError

_RECOVERY = "After a halt"


def main(
    state_dir: Annotated[
        Path, typer.Option(envvar="EARMARK_STATE_DIR", file_okay=False, help="This worker's own folder for RocksDB.")
    ],
    url: Url = None,
    metrics_port: Annotated[
        int, typer.Option(envvar="EARMARK_METRICS_PORT", min=0, max=65535, help="For /metrics, /healthz and /readyz.")
    ] = 9464,
    metrics_host: Annotated[str, typer.Option(envvar="EARMARK_METRICS_HOST", help="Where they listen.")] = "127.0.0.1",
    metrics_budgets: Annotated[
        int, typer.Option(envvar="EARMARK_METRICS_BUDGETS", min=0, help="How many budgets each shard exports.")
    ] = 100,
    standby: Annotated[
        bool, typer.Option(envvar="EARMARK_STANDBY", help="Keep warm copies of other workers' shards.")
    ] = True,
    cache_rows: Annotated[
        int, typer.Option(envvar="EARMARK_CACHE_ROWS", min=1, help="How many budgets and attempts to keep in memory.")
    ] = 50_000,
    accept_gap: Annotated[
        list[str] | None,
        typer.Option(
            envvar="EARMARK_ACCEPT_GAP",
            metavar="TOPIC",
            help="Give up the records that this topic has lost.",
            rich_help_panel=_RECOVERY,
        ),
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            envvar="EARMARK_SKIP",
            metavar="TOPIC:PARTITION:OFFSET",
            help="Reject this record unread.",
            rich_help_panel=_RECOVERY,
        ),
    ] = None,
    prefix: Prefix = None,
    properties: Properties = None,
) -> None:
    """Run a reducer until SIGTERM or Ctrl-C. Start several to share the shards and stand in for each other."""
    from earmark_reducer.monitor import monitor
    from earmark_reducer.plant import Settings
    from earmark_reducer.stats import Stats
    from earmark_reducer.worker import Worker

    cluster = cluster_at(url, prefix, properties)
    if not set(accept_gap or ()) <= {*topics.INPUTS, *topics.OUTPUTS}:
        raise EarmarkError(f"--accept-gap takes one of {', '.join([*topics.INPUTS, *topics.OUTPUTS])}.")
    if not all(re.fullmatch(rf"({'|'.join(topics.INPUTS)}):\d+:\d+", record) for record in skip or ()):
        raise EarmarkError("--skip takes an input topic, a partition and an offset, like attempts:3:1200.")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if "debug" in cluster.properties:
        logging.getLogger("earmark.kafka").setLevel(logging.DEBUG)
    stats = Stats(metrics_budgets)
    worker = Worker(cluster, Settings(state_dir, standby, cache_rows, accept_gap or [], skip or []), stats)
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, lambda *_: worker.stop())
    with monitor(stats, metrics_host, metrics_port):
        try:
            worker.run()
        except EarmarkError as error:
            if error.__cause__:
                logging.error("The fault, for a report:", exc_info=error.__cause__)
            raise
