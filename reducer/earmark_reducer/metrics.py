"""The catalogue of metrics, read off a worker's numbers at each scrape.

Amounts become floats only here, as Prometheus has nothing else. Exact balances come from the ledger.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Final, NamedTuple, get_args
from urllib.parse import quote

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from earmark_reducer.stats import BASES, BUCKETS_SECONDS, RECLAIMED, Histogram, ShardStats, Snapshot, Stats
from earmark_schemas.decisions import BudgetAnswer
from earmark_schemas.events import AnyEvent
from earmark_schemas.vocabulary import ACCEPTED, MONEY, Code

# A metric's name without the prefix, its labels' values, and its value.
_Sample = tuple[str, Sequence[str], float]


class Entry(NamedTuple):
    labels: tuple[str, ...]
    text: str


PREFIX: Final = "earmark_"
_SHARD: Final = ("shard",)
_BUDGET: Final = ("shard", "root", "budget")
_LIMIT: Final = (*_BUDGET, "resource", "unit", "period")
HISTOGRAMS: Final = {
    "grant_seconds": "From the append of a command, of any kind, to the commit of its decision.",
    "commit_seconds": "How long a Kafka transaction takes to commit.",
    "takeover_seconds": "How long fencing and restoring a shard takes.",
}
# Those that end in _total are counters, and the rest are gauges.
CATALOGUE: Final = {
    "commands_total": Entry((), "Commands that the ledger answered."),
    "refusals_total": Entry(("code",), "Commands that were refused."),
    "events_total": Entry(("type",), "Ledger events: grants, settlements, overruns and the rest."),
    "corrections_total": Entry(("cause",), "Corrections, made by an operator or by a late report."),
    "retained_observations_total": Entry(("code",), "Cost reports that changed nothing, and were kept for audit."),
    "rejected_records_total": Entry(("cause",), "Input records that were unreadable or misrouted."),
    "restored_records_total": Entry((), "Changelog records read into local stores, a standby's included."),
    "shards": Entry((), "How many shards the ledger has."),
    "shard_serving": Entry(_SHARD, "1 if this worker serves the shard."),
    "restore_remaining_records": Entry(_SHARD, "Changelog offsets that a restore has yet to read."),
    "lag_records": Entry(_SHARD, "Input records that wait to be applied."),
    "oldest_command_seconds": Entry(_SHARD, "How long the oldest record that has been read has waited."),
    "timer_delay_seconds": Entry(_SHARD, "How far overdue the next timeout or settlement deadline is."),
    "clock_skew_seconds": Entry(_SHARD, "How far a broker's clock is ahead of this worker's."),
    "last_commit_timestamp_seconds": Entry(_SHARD, "When the shard last committed. An idle one does each minute."),
    "ledger_timestamp_seconds": Entry(_SHARD, "The ledger's clock. A shard's current owner shows the latest."),
    "snapshot_timestamp_seconds": Entry(_SHARD, "The time at which the money and budget gauges were right."),
    "spend": Entry(("shard", "currency", "basis"), "All the money ever booked. Corrections and credits lower it."),
    "reclaimed": Entry(("shard", "currency"), "All the money that measured settlements ever gave back."),
    "budget_balance": Entry((*_LIMIT[:-1], "status"), "Lifetime balances of money, and of what the budget limits."),
    "budget_limit": Entry(_LIMIT, "Each of a budget's own limits."),
    "budget_spent": Entry(_LIMIT, "What is spent against that limit."),
    "budget_used": Entry(_LIMIT, "What is spent or held against that limit."),
    "budget_reset_timestamp_seconds": Entry(_LIMIT, "When that limit's next period starts. +Inf for a lifetime."),
    "budget_frozen": Entry(_BUDGET, "1 if it or an ancestor is frozen."),
    "budget_refusals_total": Entry(_BUDGET, "Refused attempts, each counted at the nearest exported budget."),
    "suspended_executors": Entry(("shard", "root"), "Executors suspended for an overrun, up to 100."),
    "budgets_capped": Entry(_SHARD, "1 if the shard has more managed budgets than it exports."),
}

# The series that start at zero, by the kind of count in a Tally.
_COUNTED: Final = {
    "decisions": ("refusals_total", [code for code in get_args(get_args(Code)[0]) if code not in ACCEPTED]),
    "corrections": ("corrections_total", ["late_report", "operator"]),
    "retained": ("retained_observations_total", [*sorted(ACCEPTED - {"OK"}), "INVALID_TOKEN"]),
    "rejected": ("rejected_records_total", ["UNREADABLE", "OVERSIZED", "MISROUTED"]),
}
_NANOS: Final = 1e9
_UNSAFE: Final = re.compile(r'["\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\$(?=[_{])|%(?=[0-9A-Fa-f]{2})')


def as_label(text: str) -> str:
    """Users' text, with whatever Grafana would take for part of a query percent-encoded. `unquote` undoes it.

    Grafana escapes a regular expression's characters in a variable, but not quotes, line ends or its own variables.
    """
    return _UNSAFE.sub(lambda found: quote(found[0]), text)


class Metrics(Collector):
    def __init__(self, stats: Stats) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        shards = self._stats.shards
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                PREFIX + name, entry.text, labels=entry.labels
            )
            for name, entry in CATALOGUE.items()
        }
        for name, labels, value in _worker(shards):
            families[name].add_metric(labels, value)
        for shard in shards:
            for name, labels, value in _shard(shard):
                families[name].add_metric([str(shard.partition), *labels], value)
        yield from families.values()
        yield _histogram("grant_seconds", (shard.command_seconds for shard in shards))
        yield _histogram("commit_seconds", (shard.commit_seconds for shard in shards))
        yield _histogram("takeover_seconds", (shard.takeover_seconds for shard in shards))


def _worker(shards: list[ShardStats]) -> Iterator[_Sample]:
    yield "shards", [], len(shards)
    yield "commands_total", [], sum(shard.commands for shard in shards)
    yield "restored_records_total", [], sum(shard.restored for shard in shards)
    for event in get_args(AnyEvent):
        yield "events_total", [event.__struct_config__.tag], sum(shard.events[event] for shard in shards)
    counts = Counter({(kind, value): 0 for kind, (_, values) in _COUNTED.items() for value in values})
    for shard in shards:
        counts.update(dict(shard.counts))  # A copy, as the shard's thread may add a key.
    for (kind, value), count in counts.items():
        if kind != "decisions" or value not in ACCEPTED:
            yield _COUNTED[kind][0], [value], count


def _shard(shard: ShardStats) -> Iterator[_Sample]:
    yield "shard_serving", [], shard.is_serving
    yield "restore_remaining_records", [], shard.restore_left
    # Only a shard's owner speaks for it.
    if shard.is_serving:
        yield "lag_records", [], shard.lag
        yield "oldest_command_seconds", [], shard.wait_seconds
        yield "timer_delay_seconds", [], shard.timer_delay_seconds
        yield "clock_skew_seconds", [], shard.skew_seconds
        yield "last_commit_timestamp_seconds", [], shard.committed_at
    if snapshot := shard.snapshot:
        yield "ledger_timestamp_seconds", [], snapshot.clock / 1000
        if snapshot.good_at:  # A new shard does not know the time at first.
            yield "snapshot_timestamp_seconds", [], snapshot.good_at / 1000
        yield "budgets_capped", [], snapshot.watched.is_capped
        yield from _money(snapshot)
        for (root, budget), answer in snapshot.watched.budgets.items():
            names = [as_label(root), as_label(budget)]
            yield "budget_frozen", names, answer.state == "FROZEN"
            yield "budget_refusals_total", names, snapshot.refusals[root, budget]
            yield from _balances(names, answer)
            if budget == root:
                yield "suspended_executors", names[:1], len(answer.suspended)


def _money(snapshot: Snapshot) -> Iterator[_Sample]:
    for currency in {*snapshot.money, *(answer.settings.currency for answer in snapshot.watched.budgets.values())}:
        totals = snapshot.money.get(currency, {})
        yield "reclaimed", [as_label(currency)], totals.get(RECLAIMED, 0) / _NANOS
        for basis in BASES.values():
            yield "spend", [as_label(currency), basis], totals.get(basis, 0) / _NANOS


def _balances(names: list[str], answer: BudgetAnswer) -> Iterator[_Sample]:
    for resource, balance in answer.balances.items():
        limits = [(name.lower(), p.limit, p.actual, p.ends_at.timestamp()) for name, p in balance.periods.items()]
        if balance.limit is not None:
            limits.append(("lifetime", balance.limit, balance.actual, math.inf))
        if not limits and resource != MONEY:
            continue
        unit, scale = (answer.settings.currency, _NANOS) if resource == MONEY else ("count", 1)
        labels = [*names, as_label(resource), as_label(unit)]
        for status in "actual", "reserved", "committed", "protected":
            yield "budget_balance", [*labels, status], getattr(balance, status) / scale
        held = balance.reserved + balance.committed + balance.protected
        for period, limit, spent, resets_at in limits:
            yield "budget_limit", [*labels, period], limit / scale
            yield "budget_spent", [*labels, period], spent / scale
            yield "budget_used", [*labels, period], (spent + held) / scale
            yield "budget_reset_timestamp_seconds", [*labels, period], resets_at


def _histogram(name: str, parts: Iterable[Histogram]) -> Metric:
    merged = [Histogram(), *parts]
    counts = accumulate(sum(column) for column in zip(*(part.counts for part in merged), strict=True))
    buckets = list(zip([*(str(float(bound)) for bound in BUCKETS_SECONDS), "+Inf"], counts, strict=True))
    return HistogramMetricFamily(PREFIX + name, HISTOGRAMS[name], buckets, sum(part.sum for part in merged))
