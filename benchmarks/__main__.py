"""Measure Earmark on this machine, and print Markdown tables. Run nothing else meanwhile."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import failover, interfaces, scaling, side_by_side
from earmark_cli.broker import LocalBroker
from tests import brokers

PARTS = {
    "peers": side_by_side.peers,
    "cliffs": side_by_side.cliffs,
    "load": side_by_side.load,
    "scaling": scaling.scaling,
    "storms": failover.storms,
    "failover": failover.failover,
    "memory": failover.memory,
    "sdk": interfaces.sdk,
    "fleet": interfaces.fleet,
    "cli": interfaces.cli,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", default=["peers"], help=f"peers by default, or any of: {', '.join(PARTS)}")
parser.add_argument("--attempts", type=int, help="the size of the job, if not each part's own")
parser.add_argument("--rounds", type=int, default=3, help="of peers and cliffs")
parser.add_argument("--brokers", type=int, choices=[1, 3], default=1)
parser.add_argument("--only", nargs="+", metavar="ROW", help="only the rows whose names start so")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")

with ExitStack() as stack:
    options.folder = Path(stack.enter_context(TemporaryDirectory(prefix="earmark-benchmark-")))
    if options.brokers == 3:
        options.servers = brokers.bootstrap(stack.enter_context(brokers.cluster(options.folder)))
    elif options.parts != ["scaling"]:
        options.servers = stack.enter_context(LocalBroker(options.folder / "kafka")).address
    if set(options.parts) & {"peers", "load", "sdk", "fleet"}:
        side_by_side.warm_up(options)
    for part in options.parts:
        PARTS[part](options)
        print()
