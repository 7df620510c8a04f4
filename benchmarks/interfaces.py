"""Everything else that users call: the SDK, the guard, a fleet of executors, and the command line."""

import asyncio
import itertools
import json
import multiprocessing
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil

import earmark
from benchmarks.contenders import Client
from benchmarks.measures import chosen, cpu_seconds, fresh_cluster, header, latency, percentiles, row, run
from benchmarks.side_by_side import closed_loop
from benchmarks.workload import Workload, new_id
from earmark._link import open_link
from earmark_schemas.commands import Query
from tests.provider import Provider
from tests.workers import Worker, flags, url

SECONDS = 5


@contextmanager
def served(options):
    with fresh_cluster(options) as cluster, Worker(cluster, options.folder / cluster.prefix):
        yield cluster


def connect(target):
    return earmark.connect(url(target), prefix=getattr(target, "prefix", None), service="bench", timeout_seconds=60)


def attempt_once(task):
    started = time.perf_counter()
    with task.attempt("tool", money="$0.02", tool_calls=1) as attempt:
        waited = time.perf_counter() - started
        attempt.report(money="$0.01")
    return waited


def in_threads(task, count):
    end = time.monotonic() + SECONDS

    def work(_):
        return [attempt_once(task) for _ in iter(lambda: time.monotonic() > end, True)]

    with ThreadPoolExecutor(count) as pool:
        return sum(map(len, pool.map(work, range(count))))


def in_asyncio(task, count):
    end = time.monotonic() + SECONDS

    async def work():
        done = 0
        while time.monotonic() < end:
            async with task.attempt("tool", money="$0.02", tool_calls=1) as attempt:
                attempt.report(money="$0.01")
            done += 1
        return done

    async def main():
        return sum(await asyncio.gather(*(work() for _ in range(count))))

    return asyncio.run(main())


def sdk(options):
    header("One process", "On", "A second", "Per CPU-second of that process")
    with served(options) as cluster:
        for name, target in ("Kafka", cluster), ("file:", options.folder / "embedded"):
            with connect(target) as budgets:
                budgets.create("bench", limit="$1000000")
                with budgets.task("bench/task") as task:
                    for what, job in {
                        "Attempts, one at a time": lambda: in_threads(task, 1),
                        "Attempts, 200 threads": lambda: in_threads(task, 200),
                        "Attempts, 500 asyncio tasks": lambda: in_asyncio(task, 500),
                        "Settlements to a subscriber": lambda: sum(1 for _ in budgets.subscribe("b", until_end=True)),
                    }.items():
                        started, cpu = time.perf_counter(), time.process_time()
                        count = job()
                        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
                        row(what, name, f"{count / seconds:,.0f}", f"{count / cpu:,.0f}")
        print()
        overheads(cluster)


def overheads(cluster):
    import anthropic

    def spaced(call):
        """With a pause, so that a grant does not queue behind the report before it."""
        return percentiles([(time.sleep(0.01), call())[1] for _ in range(500)])[0]

    def timed(client):
        started = time.perf_counter()
        client.messages.create(model="claude-haiku-4-5", max_tokens=100, messages=[{"role": "user", "content": text}])
        return time.perf_counter() - started

    text = "word " * 1000
    with closing(Client(cluster, Workload())) as client:
        ends = client.ends()
        client.start_at("decisions", ends)
        count, _ = client.load(client.workload.tree())
        for _ in range(count):
            client.consumer.poll(60)
        raw = percentiles(closed_loop(client, 1, pause=0.01))[0]
    with connect(cluster) as budgets, budgets.task("bench/guarded") as task, Provider() as provider:
        plain = anthropic.Anthropic(base_url=provider.url, api_key="none")
        guarded = budgets.guard(plain)
        grant = spaced(lambda: attempt_once(task))
        added = spaced(lambda: timed(guarded)) - spaced(lambda: timed(plain)) - grant
    header("Median, on Kafka", "ms")
    row("A raw client's grant", f"{raw:.2f}")
    row("The SDK's grant", f"{grant:.2f}")
    row("What the guard adds to that, for a 5 kB prompt", f"{added:.2f}")


def executor(cluster, ready, results):
    with connect(cluster) as budgets, budgets.task(f"fleet/{os.getpid()}") as task:
        ready.wait()
        start = time.monotonic() + random.random() / 10
        waits = []
        for n in range(200):
            time.sleep(max(0, start + n / 10 - time.monotonic()))
            waits.append(attempt_once(task))
        time.sleep(8)
        before = cpu_seconds(psutil.Process())
        time.sleep(10)
        results.put((waits, (cpu_seconds(psutil.Process()) - before) / 10))


def fleet(options):
    context = multiprocessing.get_context("spawn")
    ready, results = context.Barrier(50), context.Queue()
    with served(options) as cluster, connect(cluster) as budgets:
        budgets.create("fleet", limit="$1000000")
        executors = [context.Process(target=executor, args=(cluster, ready, results)) for _ in range(50)]
        for each in executors:
            each.start()
        waits, idle = zip(*(results.get(timeout=300) for _ in executors), strict=True)
        for each in executors:
            each.join()
    header("", "Grant p50 / p99 ms", "An idle process's CPU")
    in_time_order = [wait for moment in zip(*waits, strict=True) for wait in moment]
    row("50 processes, 500 grants a second on one root", latency(in_time_order), f"{sum(idle) / len(idle):.2%}")


def cli(options):
    large = options.attempts or 200_000
    header("Command", "Attempts", "Seconds", "Attempts a second", "Peak resident MB")
    for attempts in 100, large:
        with served(options) as cluster, fresh_cluster(options) as copy, open_link(cluster) as link:
            with closing(Client(cluster, workload := Workload())) as client:
                workload.levels = [level[: attempts // 10] for level in workload.levels]
                client.load(itertools.chain(workload.tree(), workload.backlog(attempts)))
            link.ask(Query(id=new_id(), root_id="acme", node_id="acme"), timeout_seconds=3600)
            backup, lines = options.folder / f"{attempts}.backup", min(attempts, 50_000)
            jobs = {
                "audit": ["audit", *flags(cluster)],
                "report": ["report", "--by", "executor", *flags(cluster)],
                "ledger": ["ledger", "--json", *flags(cluster)],
                "export": ["export", backup, *flags(cluster)],
                "import": ["import", backup, *flags(copy)],
                "replay": ["replay", write_lines(options.folder / "replay.jsonl", lines, at="2027-03-01T12:00:00Z")],
                "send": ["send", write_lines(options.folder / "send.jsonl", lines), *flags(cluster)],
            }
            for name, arguments in chosen(options, jobs).items():
                count = lines if name in ("replay", "send") else attempts
                seconds, resident = run(arguments)
                row(f"`{name}`", f"{count:,}", f"{seconds:.1f}", f"{count / seconds:,.0f}", resident)
    print()
    header("Command", "Seconds")
    row("`status --help`", f"{min(run(['status', '--help'])[0] for _ in range(5)):.2f}")


def write_lines(path, attempts, **more):
    workload = Workload(json=True)
    workload.levels = [[name.replace("acme", "sent") for name in level[: attempts // 10]] for level in workload.levels]
    with path.open("w") as file:
        for sent in itertools.chain(workload.tree(), workload.backlog(attempts)):
            print(json.dumps(json.loads(sent.value) | {"topic": sent.topic} | more), file=file)
    return path
