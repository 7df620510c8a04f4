"""The numbers behind the metrics. A shard's thread writes its own once a batch, and a scrape only reads them."""

import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from typing import Final

from earmark_reducer.checkpoint import Checkpoint
from earmark_reducer.engine import Engine
from earmark_reducer.lanes import Lanes
from earmark_reducer.watchlist import Watched, watch
from earmark_schemas.events import (
    AttemptCostCorrected,
    AttemptCostSettled,
    AttemptCostSettledConservatively,
    AttemptRefused,
    BudgetAdjusted,
    Event,
    ObservationRetained,
)
from earmark_schemas.vocabulary import MAX_AMOUNT, MONEY

BUCKETS_SECONDS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
BASES: Final[dict[type[Event], str]] = {
    AttemptCostSettled: "measured",
    AttemptCostSettledConservatively: "conservative",
    AttemptCostCorrected: "corrected",
    BudgetAdjusted: "adjusted",
}
RECLAIMED: Final = "reclaimed"
_MOST_CURRENCIES: Final = 16
_WATCH_SECONDS: Final = 5


@dataclass(slots=True)
class Tally:
    """What one batch did. It counts only once the batch is committed."""

    counts: Counter[tuple[str, str]]
    stamps: list[int]  # Of the commands that the ledger answered.
    money: Counter[tuple[str, str]] = field(default_factory=Counter)  # By currency and basis.
    refusals: list[list[str]] = field(default_factory=list)  # Each refused attempt's path.
    events: Counter[type[Event]] = field(default_factory=Counter)

    def count(self, events: list[Event]) -> None:
        self.events.update(map(type, events))
        money = self.money
        for event in events:
            if type(event) is AttemptCostSettled:
                money[event.currency, "measured"] += event.actual.get(MONEY, 0)
                money[event.currency, RECLAIMED] += event.reclaimed.get(MONEY, 0)
            elif type(event) is AttemptRefused:
                self.refusals.append(event.ancestor_path)
            elif type(event) is ObservationRetained:
                self.counts["retained", event.code] += 1
            elif type(event) in BASES:
                assert isinstance(event, AttemptCostSettledConservatively | AttemptCostCorrected | BudgetAdjusted)
                money[event.currency, BASES[type(event)]] += event.actual.get(MONEY, 0)


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS_SECONDS) + 1)
        self.sum = 0.0

    def observe(self, seconds: float, times: int = 1) -> None:
        self.counts[bisect_left(BUCKETS_SECONDS, seconds)] += times
        self.sum += seconds * times


class ShardStats:
    def __init__(self, partition: int, most_budgets: int) -> None:
        self.partition = partition
        self.is_assigned = self.is_serving = False
        # Since this process began.
        self.counts: Counter[tuple[str, str]] = Counter()
        self.events: Counter[type[Event]] = Counter()
        self.commands = self.takeovers = self.restored = self.restore_left = 0
        self.command_seconds, self.commit_seconds, self.takeover_seconds = Histogram(), Histogram(), Histogram()
        # Good only while it is served here.
        self.offsets: dict[str, int] = {}
        self.money: dict[str, dict[str, int]] = {}
        self.watched = Watched()
        self.refusals: Counter[tuple[str, str]] = Counter()  # By root and nearest watched budget.
        self.committed_at = self.wait_seconds = self.timer_delay_seconds = self.skew_seconds = 0.0
        self.lag = 0
        self._most_budgets = most_budgets
        self._watch_at = 0.0

    def take_over(self, checkpoint: Checkpoint, seconds: float) -> None:
        self.takeovers += 1
        self.takeover_seconds.observe(seconds)
        self.offsets, self.money, self.committed_at = checkpoint.offsets, checkpoint.money, time.time()
        self.watched, self._watch_at, self.is_serving = Watched(), 0, True

    def give_up(self) -> None:
        self.is_serving = False

    def book(self, tally: Tally, checkpoint: Checkpoint) -> None:
        """Money is totalled in the state, so that its metrics survive restarts and moves."""
        if tally.money:
            totals = checkpoint.money = {currency: dict(bases) for currency, bases in checkpoint.money.items()}
            for (currency, basis), amount in tally.money.items():
                if currency in totals or len(totals) < _MOST_CURRENCIES:
                    bases = totals.setdefault(currency, {})
                    bases[basis] = max(-MAX_AMOUNT, min(bases.get(basis, 0) + amount, MAX_AMOUNT))

    def committed(self, tally: Tally, checkpoint: Checkpoint, seconds: float, now: int) -> None:
        self.offsets, self.money, self.committed_at = checkpoint.offsets, checkpoint.money, time.time()
        self.counts.update(tally.counts)
        self.events.update(tally.events)
        self.commands += len(tally.stamps)
        self.commit_seconds.observe(seconds)
        for stamp, times in Counter(tally.stamps).items():
            self.command_seconds.observe(max(0, now - stamp) / 1000, times)
        watched = self.watched.budgets
        for path in tally.refusals:
            if nearest := next(((path[0], name) for name in reversed(path) if (path[0], name) in watched), None):
                self.refusals[nearest] += 1

    def survey(self, engine: Engine, lanes: Lanes) -> None:
        """Call this about once a second, between batches."""
        now = lanes.now()
        timer = engine.state.urgent.first(now)
        self.lag = lanes.lag()
        self.timer_delay_seconds = (now - timer[0]) / 1000 if timer else 0
        self.wait_seconds = max([0, *(now - lane.records[0][0] for lane in lanes.all if lane.records)]) / 1000
        local = time.time() - time.monotonic()
        skews = [lane.origin_ms / 1000 - local for lane in lanes.all if lane.origin_ms is not None]
        self.skew_seconds = max(skews, key=abs, default=0)
        if time.monotonic() > self._watch_at:
            self._watch_at = time.monotonic() + _WATCH_SECONDS
            self.watched = watch(engine, self._most_budgets, self.watched)
            self.refusals = Counter({key: self.refusals[key] for key in self.watched.budgets})


class Stats:
    def __init__(self, most_budgets: int) -> None:
        self.shards: list[ShardStats] = []
        self.has_joined = False
        self._most_budgets = most_budgets

    def for_shards(self, partitions: int) -> list[ShardStats]:
        self.shards = [ShardStats(partition, self._most_budgets) for partition in range(partitions)]
        return self.shards

    @property
    def is_ready(self) -> bool:
        return self.has_joined and all(shard.is_serving for shard in self.shards if shard.is_assigned)
