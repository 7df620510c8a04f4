"""Throughput and grant latency through the topics, for Earmark and the baselines."""

import itertools
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.contenders import contender
from benchmarks.measures import chosen, cpu_seconds, header, latency, megabytes, percentiles, row
from benchmarks.workload import Workload

PLOT = Path(__file__).parent.parent / "docs" / "latency.svg"
LATENCY_SECONDS = 5


def peers(options):
    """The contenders take turns, as a machine's speed drifts, and each cell is the median of the rounds."""
    rounds = chosen(options, {name: [] for name in ("bare", "earmark", "earmark:compiled", "streams:1", "quix:100")})
    for _ in range(options.rounds):
        for name, results in rounds.items():
            with contender(options, name) as (client, running):
                loaded = preload(client, options.attempts or 100_000)
                with running as process:
                    drained = drain(client, process, *loaded)
                    waits = [wait for waiting in (1, 50) for wait in percentiles(closed_loop(client, waiting))]
                    results.append([*drained, *waits, idle_share(process) if not results else results[0][-1]])
            print(name, *(f"{value:.3g}" for value in results[-1]), file=sys.stderr)
    header("", "Commands per CPU-second", "Grant p50 / p99 ms, 1 waiting", "50 waiting", "Resident MB", "Idle CPU")
    for name, results in rounds.items():
        rate, resident, *waits, idle = map(median, zip(*results, strict=True))
        pairs = (f"{p50:.1f} / {p99:.1f}" for p50, p99 in (waits[:2], waits[2:]))
        row(name, f"{rate:,.0f}", *pairs, f"{resident:.0f}", f"{idle:.1%}")


def warm_up(options):
    """Or the first contender would wait for the broker's compiler."""
    with contender(options, "bare") as (client, running):
        loaded = preload(client, 2000)
        with running as process:
            drain(client, process, *loaded)
            for _ in range(4):
                closed_loop(client, 1)
                open_loop(client, 500)


def cliffs(options):
    attempts = options.attempts or 100_000
    cases = {
        "One root": (Workload(), []),
        "10,000 roots over 12 partitions": (Workload(roots=10_000), []),
        "Open attempts ten times the cache": (Workload(in_flight=attempts // 2), [f"--cache-rows={attempts // 20}"]),
        "Periods and delegations on every level": (Workload(periods=True), []),
        "JSON input": (Workload(json=True), []),
        "Every commitment refused": (Workload(refused=True), []),
    }
    header("Earmark with", "Commands per CPU-second", "Against the first row", "Resident MB")
    rounds = {name: [] for name in chosen(options, cases)}
    for _ in range(options.rounds):
        for name, results in rounds.items():
            with contender(options, "earmark", *cases[name]) as (client, running):
                loaded = preload(client, attempts)
                with running as process:
                    results.append(drain(client, process, *loaded))
    first = None
    for name, results in rounds.items():
        rate, resident = map(median, zip(*results, strict=True))
        first = first or rate
        row(name, f"{rate:,.0f}", f"{rate / first:.2f}", f"{resident:.0f}")


def load(options):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    header("", "Commands a second", "Grant p50 / p99 ms")
    for name in chosen(options, dict.fromkeys(["bare", "earmark", "streams:1"])):
        points = {}
        with contender(options, name) as (client, running):
            loaded = preload(client, 30_000)
            with running as process:
                drain(client, process, *loaded)
                for rate in 250, 1000, 2000, 4000, 6000, 8000, 12_000, 16_000:
                    points[rate] = percentiles(seconds := open_loop(client, rate))
                    row(name, f"{rate:,}", latency(seconds))
                    if points[rate][0] > 300:
                        break
        (line,) = axes.loglog(list(points), [p50 for p50, _ in points.values()], "o-", label=f"{name} p50")
        axes.loglog(list(points), [p99 for _, p99 in points.values()], ":", color=line.get_color(), label=f"{name} p99")
    axes.set(xlabel="Commands offered a second", ylabel="Request to grant, ms")
    axes.grid(alpha=0.3)
    axes.legend(ncols=3, fontsize="small")
    figure.savefig(PLOT, metadata={"Creator": None, "Date": None})


def preload(client, attempts):
    count, money = client.load(itertools.chain(client.workload.tree(), client.workload.backlog(attempts)))
    return count, money, 0 if client.workload.refused else attempts


def drain(client, process, total, money, settlements):
    """Commands per CPU-second over the second half of a backlog, and resident megabytes. It checks the answers."""
    samples = [(0, 0)]
    while samples[-1][0] < total:
        time.sleep(0.1)
        assert process.status() != "zombie", "it has stopped"
        samples.append((sum(client.ends()), cpu_seconds(process)))
    half, resident = next(sample for sample in samples if sample[0] > total / 2), megabytes(process)
    workload = client.workload
    assert sum(map(workload.read_money, client.values("settled", settlements))) == money
    codes = {workload.read_decision(value)[1] for value in client.values("decisions", total)}
    assert codes == {"OK", "LIMIT_EXCEEDED" if workload.refused else "OK"}, codes
    return (samples[-1][0] - half[0]) / (samples[-1][1] - half[1]), resident


def closed_loop(client, waiting, pause=0):
    commits = iter([commit for commit, _ in itertools.islice(client.workload.pairs(), 3000 + 1500 * waiting)])
    sent, seconds, end = {}, [], time.perf_counter() + LATENCY_SECONDS
    while time.perf_counter() < end or sent:
        while len(sent) < waiting and time.perf_counter() < end and (commit := next(commits, None)):
            sent[commit.id] = time.perf_counter()
            client.send(commit)
        client.producer.poll(0)
        if not sent:
            break
        command_id, code = client.workload.read_decision(client.consumer.poll(60).value())
        seconds.append(time.perf_counter() - sent.pop(command_id))
        assert code == "OK"
        if pause:
            time.sleep(pause)
    return seconds


def open_loop(client, rate):
    """Commands go out on schedule, answered or not, and each wait counts from when it was due."""
    commands = list(client.workload.backlog(rate * LATENCY_SECONDS // 2))
    arrivals, sent, start = [], 0, time.perf_counter()
    while len(arrivals) < len(commands):
        due = min(len(commands), int((time.perf_counter() - start) * rate) + 1)
        for command in commands[sent:due]:
            client.send(command)
        sent = due
        client.producer.poll(0)
        if client.consumer.poll(0.001) is not None:
            arrivals += [time.perf_counter()] * (1 + len(client.consumer.consume(10_000, 0)))
    # One root's decisions come in the order of its commands.
    return [at - start - place / rate for place, at in enumerate(arrivals) if not commands[place].money]


def idle_share(process):
    time.sleep(3)
    before = cpu_seconds(process)
    time.sleep(10)
    return (cpu_seconds(process) - before) / 10
