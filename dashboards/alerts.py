"""The alert rules. Only the critical ones should page: each of those means that agents are waiting, or may be."""

from typing import Final, Literal

from dashboards.queries import Queries

# Set this to where your team reads the runbook, and generate the rules again.
RUNBOOK: Final = "docs/runbook.md"

_q: Final = Queries("5m")
_slow: Final = Queries("15m")
_SHARD: Final = "Shard {{ $labels.shard }}"
_LIMIT: Final = "The {{ $labels.period }} limit on {{ $labels.resource }} of {{ $labels.budget }}"


def _rule(
    name: str, severity: Literal["critical", "warning", "info"], wait: str, expr: str, summary: str, description: str
) -> dict[str, object]:
    alert = f"Earmark{name}"
    annotations = {"summary": summary, "description": description, "runbook_url": f"{RUNBOOK}#{alert.lower()}"}
    return {"alert": alert, "expr": expr, "for": wait, "labels": {"severity": severity}, "annotations": annotations}


_REDUCER: Final = [
    _rule(
        "MetricsAbsent",
        "critical",
        "2m",
        "absent(earmark_shard_serving)",
        "No reducer reports any shard.",
        "Either no command is being answered, or Prometheus cannot see the workers that answer them.",
    ),
    _rule(
        "ShardUnserved",
        "critical",
        "1m",
        f"{_q.worst('shard_serving')} == 0",
        "A shard has no owner.",
        f"{_SHARD} is served by no worker, so its roots get no grants.",
    ),
    _rule(
        "ShardStalled",
        "critical",
        "1m",
        f"time() - {_q.worst('last_commit_timestamp_seconds')} > 180",
        "A shard has stopped committing.",
        f"{_SHARD} has committed nothing for over three minutes, though even an idle one commits each minute.",
    ),
    _rule(
        "CommandsWaiting",
        "critical",
        "2m",
        f"{_q.worst('oldest_command_seconds')} > 5",
        "Commands wait too long.",
        f"{_SHARD} keeps commands waiting for over five seconds. The SDK gives up after ten.",
    ),
    _rule(
        "WorkerDown",
        "warning",
        "5m",
        "up == 0 and on (job, instance) last_over_time(earmark_shards[1d])",
        "A worker is down.",
        "{{ $labels.instance }} does not answer scrapes. The others carry its shards, with less to spare.",
    ),
    _rule(
        "GrantsSlow",
        "warning",
        "10m",
        f"{_q.quantile(0.99, 'grant_seconds')} > 1",
        "Grants are slow.",
        "More than one command in a hundred waits over a second for its decision.",
    ),
    _rule(
        "TimersLate",
        "warning",
        "5m",
        f"{_q.worst('timer_delay_seconds')} > 60",
        "Timeouts and settlements are overdue.",
        f"{_SHARD} is over a minute behind on its deadlines, so holds are not being freed.",
    ),
    _rule(
        "ShardsFlapping",
        "warning",
        "10m",
        "sum by (job) (increase(earmark_takeover_seconds_count[15m])) > 5 * max by (job) (earmark_shards)",
        "Shards keep changing hands.",
        "There have been over five takeovers for each shard in 15 minutes. Each one pauses its roots.",
    ),
    _rule(
        "ClockSkew",
        "warning",
        "10m",
        f"{_q.skew()} > 5",
        "A broker's clock and a worker's disagree.",
        "{{ $labels.instance }} is over five seconds from a broker. Deadlines and periods go by the brokers.",
    ),
    _rule(
        "RecordsRejected",
        "warning",
        "1m",
        f"{_slow.rate('rejected_records_total', 'job, cause')} > 0",
        "A sender writes records that the ledger cannot take.",
        "{{ $labels.cause }} records were rejected in the last 15 minutes. Cost reports may be among them.",
    ),
    _rule(
        "BudgetsCapped",
        "info",
        "30m",
        f"{_q.worst('budgets_capped')} == 1",
        "Some budgets are not monitored.",
        f"{_SHARD} has more managed budgets than it exports, so no budget alert covers the deepest.",
    ),
]
_MONEY: Final = [
    _rule(
        "BudgetNearlySpent",
        "warning",
        "5m",
        f"{_q.share_of_limit('budget_spent')} > 0.9",
        "A budget is nearly spent.",
        f"{_LIMIT} is over 90% spent.",
    ),
    _rule(
        "BudgetRunningOut",
        "warning",
        "15m",
        f"{_slow.seconds_left()} < 4 * 3600",
        "A budget is running out.",
        f"{_LIMIT} will be spent within four hours, at the rate of the last 15 minutes.",
    ),
    _rule(
        "BudgetRefusing",
        "warning",
        "15m",
        f"{_q.rate('budget_refusals_total', 'job, root, budget')} > 0",
        "Work keeps being refused.",
        "Attempts at or below {{ $labels.budget }} have been refused for 15 minutes.",
    ),
    _rule(
        "ConservativeSettlements",
        "warning",
        "15m",
        f"{_slow.conservative_share()} > 0.05",
        "Costs are not being reported.",
        "Over 5% of attempts are charged their whole commitment, because no cost came in time.",
    ),
    _rule(
        "ExecutorsSuspended",
        "warning",
        "5m",
        f"{_q.owned('suspended_executors', 'job, shard, root')} > 0",
        "An executor is suspended for an overrun.",
        "An executor under {{ $labels.root }} cost more than it committed, and is refused until it is reinstated.",
    ),
]
RULES: Final = {"groups": [{"name": "earmark-reducer", "rules": _REDUCER}, {"name": "earmark-money", "rules": _MONEY}]}
