"""The catalogue of metrics, read off a worker's numbers at each scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from earmark_reducer.stats import BASES, BUCKETS_SECONDS, RECLAIMED, Histogram, ShardStats, Stats
from earmark_schemas.decisions import BudgetAnswer
from earmark_schemas.events import AnyEvent
from earmark_schemas.vocabulary import MONEY, Code

Sample = tuple[list[str], float]
_CODES = [code for code in get_args(get_args(Code)[0]) if code != "OK"]
_RETAINED = [*(code for code in _CODES if code.startswith("OBSERVATION_")), "INVALID_TOKEN", "INVALID"]
_CAUSES = ["UNREADABLE", "OVERSIZED", "MISROUTED"]
_BUDGET = ["root", "budget", "resource", "unit"]


class Metrics(Collector):
    def __init__(self, stats: Stats) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        shards = self._stats.shards
        # Only a shard's owner speaks for it, so that nothing is counted twice.
        served = [shard for shard in shards if shard.is_serving]
        yield from _work(shards)
        yield from _health(shards, served)
        yield from _money(served)
        yield from _budgets(served)


def _work(shards: list[ShardStats]) -> Iterator[Metric]:
    counts = sum((Counter(dict(shard.counts)) for shard in shards), Counter[tuple[str, str]]())

    def by(kind: str, values: list[str]) -> list[Sample]:
        return [([value], counts[kind, value]) for value in values]

    yield _counter("commands", "Commands that the ledger answered.", [], [([], sum(s.commands for s in shards))])
    yield _counter("refusals", "Decisions other than OK, by code.", ["code"], by("decisions", _CODES))
    yield _counter("rejected_records", "Input records sent to `rejected`.", ["cause"], by("rejected", _CAUSES))
    yield _counter("retained_observations", "Observations kept only for audit.", ["code"], by("retained", _RETAINED))
    events = [([kind.__struct_config__.tag], sum(s.events[kind] for s in shards)) for kind in get_args(AnyEvent)]
    yield _counter("events", "Ledger events: grants, settlements, overruns and the rest.", ["type"], events)
    yield _histogram("grant", "From a command's append to its decision's commit.", (s.command_seconds for s in shards))
    yield _histogram("commit", "How long a Kafka transaction takes.", (s.commit_seconds for s in shards))
    yield _histogram("takeover", "How long fencing and restoring a shard takes.", (s.takeover_seconds for s in shards))
    restored: list[Sample] = [([], sum(shard.restored for shard in shards))]
    yield _counter("restored_records", "Changelog records read into local stores.", [], restored)


def _health(shards: list[ShardStats], served: list[ShardStats]) -> Iterator[Metric]:
    yield _gauge("shards", "How many shards the ledger has.", [], [([], len(shards))])
    for name, attribute, among, text in [
        ("shard_serving", "is_serving", shards, "1 if this worker serves the shard."),
        ("restore_remaining_records", "restore_left", shards, "Changelog offsets that a restore has yet to read."),
        ("lag_records", "lag", served, "Input records that wait to be applied."),
        ("oldest_command_seconds", "wait_seconds", served, "How long the oldest record read has waited."),
        ("timer_delay_seconds", "timer_delay_seconds", served, "How far overdue the next deadline is."),
        ("clock_skew_seconds", "skew_seconds", served, "How far a broker's clock is ahead of this worker's."),
        ("last_commit_timestamp_seconds", "committed_at", served, "When it last committed. Idle ones do each minute."),
    ]:
        yield _gauge(name, text, ["shard"], [([str(shard.partition)], getattr(shard, attribute)) for shard in among])


def _money(served: list[ShardStats]) -> Iterator[Metric]:
    totals = [([str(s.partition), currency], bases) for s in served for currency, bases in s.money.items()]
    yield _gauge(
        "spend",
        "All the money ever booked, in currency units. It is kept in the state, and corrections can lower it.",
        ["shard", "currency", "basis"],
        [([*labels, basis], bases.get(basis, 0) / 1e9) for labels, bases in totals for basis in BASES.values()],
    )
    yield _gauge(
        "reclaimed",
        "All the money that measured settlements ever gave back, in currency units.",
        ["shard", "currency"],
        [(labels, bases.get(RECLAIMED, 0) / 1e9) for labels, bases in totals],
    )


def _budgets(served: list[ShardStats]) -> Iterator[Metric]:
    watched = [(list(key), answer) for shard in served for key, answer in shard.watched.budgets.items()]
    balances: list[Sample] = []
    limits: list[Sample] = []
    used: list[Sample] = []
    for names, answer in watched:
        for resource, balance in answer.balances.items():
            labels, scale = [*names, resource, _unit(answer, resource)], 1e9 if resource == MONEY else 1
            held = balance.reserved + balance.committed + balance.protected
            for status in "actual", "reserved", "committed", "protected":
                balances.append(([*labels, status], getattr(balance, status) / scale))
            spans = {period.lower(): (span.limit, span.actual) for period, span in balance.periods.items()}
            if balance.limit is not None:
                spans["lifetime"] = balance.limit, balance.actual
            for period, (limit, actual) in spans.items():
                limits.append(([*labels, period], limit / scale))
                used.append(([*labels, period], (actual + held) / scale))
    yield _gauge("budget_balance", "A managed budget's lifetime balances.", [*_BUDGET, "status"], balances)
    yield _gauge("budget_limit", "A managed budget's own limits.", [*_BUDGET, "period"], limits)
    yield _gauge("budget_used", "What is spent or held against each of those limits.", [*_BUDGET, "period"], used)
    frozen = [(names, float(answer.state == "FROZEN")) for names, answer in watched]
    yield _gauge("budget_frozen", "1 if it or an ancestor is frozen.", ["root", "budget"], frozen)
    refusals = [(list(key), float(count)) for shard in served for key, count in dict(shard.refusals).items()]
    yield _counter("budget_refusals", "Refused attempts, at the nearest exported budget.", ["root", "budget"], refusals)
    suspended = [(names[:1], float(len(answer.suspended))) for names, answer in watched if names[0] == names[1]]
    yield _gauge("suspended_executors", "Executors suspended for an overrun, up to 100.", ["root"], suspended)
    capped = [([str(shard.partition)], float(shard.watched.is_capped)) for shard in served]
    yield _gauge("budgets_capped", "1 if the shard has more managed budgets than it exports.", ["shard"], capped)


def _unit(answer: BudgetAnswer, resource: str) -> str:
    return answer.settings.currency if resource == MONEY else "count"


def _counter(name: str, text: str, labels: list[str], samples: Iterable[Sample]) -> Metric:
    return _filled(CounterMetricFamily(f"earmark_{name}", text, labels=labels), samples)


def _gauge(name: str, text: str, labels: list[str], samples: Iterable[Sample]) -> Metric:
    return _filled(GaugeMetricFamily(f"earmark_{name}", text, labels=labels), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Iterable[Sample]) -> Metric:
    for labels, value in samples:
        family.add_metric(labels, value)
    return family


def _histogram(name: str, text: str, parts: Iterable[Histogram]) -> Metric:
    merged = [Histogram(), *parts]
    counts = accumulate(sum(column) for column in zip(*(part.counts for part in merged), strict=True))
    buckets = list(zip([*(str(float(bound)) for bound in BUCKETS_SECONDS), "+Inf"], counts, strict=True))
    return HistogramMetricFamily(f"earmark_{name}_seconds", text, buckets, sum(part.sum for part in merged))
