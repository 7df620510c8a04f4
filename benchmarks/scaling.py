"""The time that the rules and the store take for a command, as the tree and the open attempts grow."""

import itertools
import shutil
import time
from contextlib import closing

from benchmarks.measures import header, row
from benchmarks.workload import Workload
from earmark_reducer.engine import Engine
from earmark_reducer.store import Store
from earmark_schemas.reading import read_command

BATCH = 4000
START = 1_800_000_000_000


def scaling(options):
    header("Sibling budgets", "Open attempts", "µs of CPU a command", "Against the first row")
    first = None
    for siblings, open_attempts in (10, 100), (1000, 100), (100_000, 100), (10, 10_000), (10, 1_000_000):
        workload = Workload(in_flight=100)
        workload.levels[1:] = [["acme/team"], ["acme/team/task"], [f"acme/team/task/{n}" for n in range(siblings)]]
        with closing(Store(options.folder / "scaling")) as store:
            engine = Engine(store)
            held = (commit for commit, _ in itertools.islice(workload.pairs(), open_attempts - 100))
            reduce(engine, store, workload, itertools.chain(workload.tree(), held, workload.backlog(50_000)))
            commands = list(workload.backlog(options.attempts or 50_000))
            before = time.process_time()
            reduce(engine, store, workload, iter(commands))
            micros = (time.process_time() - before) * 1e6 / len(commands)
        shutil.rmtree(store.folder)
        first = first or micros
        row(f"{siblings:,}", f"{open_attempts:,}", f"{micros:.0f}", f"{micros / first:.2f}")


def reduce(engine, store, workload, commands):
    ledger, codec = engine.ledger, workload.codec
    while batch := list(itertools.islice(commands, BATCH)):
        while not ledger.advance(max(START, ledger.clock + 100)):
            pass
        for sent in batch:
            decision = ledger.apply(read_command(sent.value, codec), sent.topic)
            assert decision.code == "OK"
            codec.encode(decision)
        list(engine.publish(codec))
        store.write(*engine.drain(), {})
