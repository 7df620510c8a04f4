"""Workers with a large state: how soon grants resume, how fast a restore is, and what a burst of timers does."""

import itertools
import re
import shutil
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psutil

from benchmarks.contenders import Client
from benchmarks.measures import fresh_cluster, header, latency, row, run
from benchmarks.workload import Workload, new_id
from earmark._link import open_link
from earmark_reducer.ledger.rows import ATTEMPT
from earmark_reducer.store import Store
from earmark_schemas.commands import CloseBudget, CreateBudget, PolicyChange, Query, UpdateBudget
from earmark_schemas.topics import BUDGETS, CHANGELOG, partition_for
from tests.workers import Worker, eventually, flags

DAY_MS = 86_400_000
HOME = partition_for("acme", 12)


def failover(options):
    attempts = options.attempts or 1_000_000
    header(f"With {attempts:,} open attempts", "")
    with (
        fresh_cluster(options) as cluster,
        open_link(cluster) as link,
        Worker(cluster, options.folder / "one") as one,
        Worker(cluster, options.folder / "two") as two,
    ):
        commits = fill(cluster, link, attempts)
        shard = str(HOME)

        def grant():
            assert link.ask(Workload().codec.decode(next(commits).value), timeout_seconds=600).code == "OK"

        row("Peak resident MB, owner and standby", " and ".join(map(str, sorted(map(peak, (one, two)), reverse=True))))
        for name, end in ("a clean stop", psutil.Process.terminate), ("kill -9", psutil.Process.kill):
            waits = []
            for _ in range(3):
                eventually(lambda: all(worker.metric("earmark_shard_serving") == 6 for worker in (one, two)))
                grant()
                owner = one if one.metric("earmark_shard_serving", shard=shard) else two
                started = time.perf_counter()
                end(psutil.Process(owner.pid))
                owner.process.wait()
                grant()
                waits.append(time.perf_counter() - started)
                owner.start()
            row(f"Seconds to the next grant after {name}, three tries", ", ".join(f"{wait:.1f}" for wait in waits))
        one.stop()
        two.stop()
        shutil.rmtree(one.state)
        one.start(wait=False)
        eventually(lambda: one.get("/readyz"), timeout=3600)
        grant()
        count, seconds = re.findall(rf"Shard {shard} restored (\d+) records in ([\d.]+) s", one.log.read_text())[-1]
        row("Cold restore, records a second", f"{int(count) / float(seconds):,.0f}")
        row("Peak resident MB in that restore", peak(one))


def memory(options):
    """Granting so many attempts would take long, so their rows are copies of a real one, put on the changelog."""
    attempts = options.attempts or 10_000_000
    header(f"With {attempts:,} open attempts", "")
    with fresh_cluster(options) as cluster, open_link(cluster) as link:
        with Worker(cluster, options.folder / "memory") as worker:
            fill(cluster, link, 1)
            worker.stop()
        with closing(Store(worker.state / f"shard-{HOME}")) as store:
            ((key, value),) = ((key, value) for key, value in store.rows() if key[0] == ATTEMPT)
        name, producer = key[-32:], cluster.producer({"delivery.report.only.error": True, "compression.type": "lz4"})
        for n in range(attempts):
            copy = new_id()
            producer.produce(
                cluster.topic(CHANGELOG), value.replace(name.encode(), copy.encode()), key[:-32] + copy, HOME
            )
            if not n % 50_000:
                producer.flush()
        producer.flush()
        with closing(Client(cluster, Workload())) as client:
            client.load(client.workload.backlog(100_000))
        try:
            worker.start(wait=False)
            assert link.ask(Query(id=new_id(), root_id="acme", node_id="acme"), timeout_seconds=7200).code == "OK"
            row("Peak resident MB, restoring them and then settling 100,000 more", peak(worker))
        finally:
            worker.kill()


def storms(options):
    attempts = options.attempts or 1_000_000
    header("", "Seconds", "Transactions", "Takeovers", "Another shard's answers, p50 / p99 ms")
    with (
        fresh_cluster(options) as cluster,
        open_link(cluster) as link,
        Worker(cluster, options.folder / "storms") as worker,
    ):

        def storm(name, command):
            assert link.ask(command, BUDGETS, 600).code == "OK"
            started, waits = time.perf_counter(), []
            before = [worker.metric(f"earmark_{kind}_seconds_count") for kind in ("commit", "takeover")]
            time.sleep(1)
            over = link.submit(Query(id=new_id(), root_id=command.root_id, node_id=command.root_id), None, 3600)
            while not over.done():
                asked = time.perf_counter()
                link.ask(Query(id=new_id(), root_id="quiet", node_id="quiet"))
                waits.append(time.perf_counter() - asked)
                time.sleep(0.1)
            assert not any(balance.committed for balance in over.result().balances.values())
            commits, takeovers = [worker.metric(f"earmark_{kind}_seconds_count") for kind in ("commit", "takeover")]
            seconds = time.perf_counter() - started
            row(
                name,
                f"{seconds:.0f}",
                int(commits - before[0] - len(waits)),
                int(takeovers - before[1]),
                latency(waits),
            )

        assert len({partition_for(root, 12) for root in ("acme", "wide", "quiet")}) == 3
        fill(cluster, link, attempts)
        for root in "quiet", "wide":
            link.ask(CreateBudget(id=new_id(), root_id=root, node_id=root))
        for n in range(attempts // 10):
            made = link.submit(CreateBudget(id=new_id(), root_id="wide", node_id=f"{n}", parent_id="wide"), None, 600)
        made.result()
        status = max(run(["status", "wide", *flags(cluster)])[0] for _ in range(3))
        storm(f"Closing {attempts // 10:,} budgets", CloseBudget(id=new_id(), root_id="wide", node_id="wide"))
        # A budget's deadline times out all its attempts in one instant, and with no window they settle in it too.
        soon, policy = datetime.now(UTC) + timedelta(seconds=0.5), PolicyChange(settlement_window_ms=0)
        update = UpdateBudget(
            id=new_id(), root_id="acme", node_id="acme", authority="acme", deadline=soon, policy=policy
        )
        storm(f"{attempts:,} settlement deadlines at once", update)
        print()
        header("Command", "Seconds", "Peak resident MB")
        row(f"`status` on {attempts // 10:,} budgets, the slowest of three", f"{status:.2f}", "")
        seconds, resident = run(["report", "--by", "executor", *flags(cluster)])
        row(f"`report` on {attempts:,} settlements", f"{seconds:.0f}", resident)


def fill(cluster, link, attempts):
    """Leave so many attempts running, and return further commitments."""
    workload = Workload()
    commits = (commit for commit, _ in workload.pairs())
    with closing(Client(cluster, workload)) as client:
        client.load(workload.tree())
        policy = PolicyChange(attempt_timeout_ms=DAY_MS)
        link.ask(UpdateBudget(id=new_id(), root_id="acme", node_id="acme", authority="acme", policy=policy), None, 60)
        client.load(itertools.islice(commits, attempts))
    answer = link.ask(Query(id=new_id(), root_id="acme", node_id="acme"), timeout_seconds=7200)
    assert answer.balances["MODEL_CALLS"].committed == attempts
    return commits


def peak(worker):
    with open(f"/proc/{worker.pid}/status") as status:
        return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) >> 10
