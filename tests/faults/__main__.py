"""Injects faults into a ledger on three real brokers under load, and then checks it. Exits 1 on any violation.

The seed fixes the order of the faults in each lane and the executors' random draws, but not the machine's timing.
"""

import argparse
import logging
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.faults.harness import Harness, Plan
from tests.faults.nemesis import KINDS

# The faults that show each broken rule soonest.
_TELLING = {"fencing": ["freeze"], "timers": ["freeze", "kill"], "epochs": ["late-endtxn"]}


def read_plan():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--seconds", type=float, default=30, help="inject faults for at least so long (30)")
    add("--faults", type=int, default=0, help="and at least so many, spread evenly; without this, as many as fit")
    add("--each", type=int, default=1, help="and at least so many of each kind (1)")
    add("--commands", type=int, default=0, help="and until at least so many commands were sent")
    add("--rate", type=int, default=400, help="commands a second (400)")
    add("--kinds", nargs="+", choices=KINDS, metavar="KIND", help=f"only some of: {', '.join(KINDS)}")
    add("--break", dest="broken", choices=_TELLING, help="break a rule in the workers, so that the run must fail")
    options = parser.parse_args()
    if options.rate < 50:
        parser.error("--rate must be at least 50, so that each fault finds a commit to strike")
    options.kinds = tuple(dict.fromkeys(options.kinds or _TELLING.get(options.broken, KINDS)))
    return Plan(**vars(options))


def summarise(harness):
    print(f"\nFaults: {sum(details.total() for details in harness.faults.values())}")
    for kind, details in sorted(harness.faults.items()):
        print(f"  {kind}: {details.total()} ({', '.join(f'{what} {n}' for what, n in sorted(details.items()))})")
    print("Checked:")
    for what, count in sorted(harness.findings.counts.items()):
        print(f"  {what}: {count:,}")
    print(f"Violations: {sum(map(len, harness.findings.violations.values())):,}")
    for kind, subjects in sorted(harness.findings.violations.items()):
        print(f"  {kind}: {len(subjects):,}, first {subjects[0]}")


def main():
    plan = read_plan()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Brokers that keep restarting would spend most of a small machine on the optimising compiler.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    folder = Path(tempfile.mkdtemp(prefix="earmark-faults-"))
    (folder / "harness").mkdir()
    logging.basicConfig(filename=folder / "harness" / "harness.log", format="%(asctime)s %(message)s")
    print(f"Seed {plan.seed}. The logs and data are in {folder}, and stay there unless the run passes.", flush=True)
    harness = Harness(plan, folder)
    try:
        harness.run()
    finally:
        summarise(harness)
    if harness.findings.violations:
        sys.exit(1)
    shutil.rmtree(folder)


main()
