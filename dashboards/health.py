"""Reducer health: whether commands are answered, how soon, and by whom."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import board, graph, q

_SHARD = "shard {{shard}}"
_WORKER = "job, instance"


def build() -> Dashboard:
    commands = graph(
        "Commands",
        "Answered, refusals included. A fall to zero while agents run means that they are waiting.",
        "reqps",
        {"{{instance}}": q.rate("commands_total", _WORKER)},
    )
    rejected = graph(
        "Rejected records",
        "Unreadable or misrouted input. Any at all is a faulty sender, whose cost reports may be lost.",
        "ops",
        {"{{cause}}": q.rate("rejected_records_total", "job, cause")},
    )
    grant = graph(
        "Grant latency",
        "From any command's append to its decision's commit. Every agent's call waits this long: a second is bad.",
        "s",
        _percentiles("grant_seconds"),
    )
    lag = graph(
        "Lag",
        "Input records that wait. If it keeps growing, the shard has more work than a core can do, or is held up.",
        "short",
        {_SHARD: q.worst("lag_records")},
    )
    waiting = graph(
        "Oldest waiting command",
        "The SDK gives up after ten seconds. A long wait with little lag means that an input is held up.",
        "s",
        {_SHARD: q.worst("oldest_command_seconds")},
    )
    timers = graph(
        "Timer delay",
        "How far overdue the next timeout or settlement is. While it grows, holds are not being freed.",
        "s",
        {_SHARD: q.worst("timer_delay_seconds")},
    )
    served = graph(
        "Shards served",
        "The workers' lines should add up to the ledger's. Nobody answers the roots of a shard that is missing.",
        "none",
        {
            "{{instance}}": f"sum by ({_WORKER}) ({q.series('shard_serving')})",
            "in the ledger": f"max by (job) ({q.series('shards')})",
        },
    )
    taking_over = q.rate("takeover_seconds_sum", _WORKER)
    takeovers = graph(
        "Takeover time",
        "Fencing and restoring, during which a shard answers nothing. Points with no deploy to explain them are bad.",
        "s",
        {"{{instance}}": f"{taking_over} / ({q.rate('takeover_seconds_count', _WORKER)} > 0)"},
    )
    restores = graph(
        "Restored records",
        "A standby reads these all the time. A tall burst is a store being rebuilt, which delays a takeover.",
        "ops",
        {"{{instance}}": q.rate("restored_records_total", _WORKER)},
    )
    commit = graph(
        "Commit latency",
        "One Kafka transaction. Above 100 ms, the brokers or the network are what slows grants.",
        "s",
        _percentiles("commit_seconds"),
    )
    since_commit = graph(
        "Time since the last commit",
        "Even an idle shard commits each minute. Past three minutes it is stuck, or cannot reach Kafka.",
        "s",
        {_SHARD: f"time() - {q.worst('last_commit_timestamp_seconds')}"},
    )
    skew = graph(
        "Clock skew",
        "Between the brokers and each worker. Deadlines go by the brokers, so seconds of it may shift them.",
        "s",
        {"{{instance}}": q.skew()},
    )
    cpu = graph(
        "CPU",
        "A worker can use little more than one core. Near 100%, add workers.",
        "percentunit",
        {"{{instance}}": f"rate(process_cpu_seconds_total{{{q.workers}}}[{q.window}]) {_reducers_only()}"},
    )
    memory = graph(
        "Memory",
        "It should level off once the caches are full. If it nears the container's limit, lower --cache-rows.",
        "bytes",
        {"{{instance}}": f"process_resident_memory_bytes{{{q.workers}}} {_reducers_only()}"},
    )
    rows = (
        [commands, rejected, grant],
        [lag, waiting, timers],
        [served, takeovers, restores],
        [commit, since_commit, skew],
        [cpu, memory],
    )
    return board("health", "Reducer health", rows)


def _percentiles(histogram: str) -> dict[str, str]:
    return {"median": q.quantile(0.5, histogram), "99th percentile": q.quantile(0.99, histogram)}


def _reducers_only() -> str:
    """Other programs export the same process metrics, and "All" matches their jobs too."""
    return f"and on ({_WORKER}) {q.series('shards')}"
