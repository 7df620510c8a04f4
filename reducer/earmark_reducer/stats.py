"""The numbers behind the metrics. A shard's thread writes its own once a batch, and a scrape only reads them."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Final

from earmark_reducer.checkpoint import Checkpoint
from earmark_reducer.engine import Engine
from earmark_reducer.lanes import Lanes
from earmark_reducer.watchlist import Name, Watched, watch
from earmark_schemas.events import (
    AttemptCostCorrected,
    AttemptCostSettled,
    AttemptCostSettledConservatively,
    AttemptRefused,
    BudgetAdjusted,
    Event,
    ObservationRetained,
)
from earmark_schemas.topics import LEDGER
from earmark_schemas.vocabulary import MAX_AMOUNT, MONEY

BUCKETS_SECONDS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
BASES: Final[dict[type[Event], str]] = {
    AttemptCostSettled: "measured",
    AttemptCostSettledConservatively: "conservative",
    AttemptCostCorrected: "corrected",
    BudgetAdjusted: "adjusted",
}
RECLAIMED: Final = "reclaimed"
_ITEMISED: Final = frozenset({*BASES, AttemptRefused, ObservationRetained})
_MOST_CURRENCIES: Final = 16
# A shard goes this many times as long between snapshots as the last one took, up to the longest rest.
_REST_FACTOR: Final = 200
_LONGEST_REST_SECONDS: Final = 15


class Tally:
    """What one batch did. It counts only once the batch is committed."""

    __slots__ = ("counts", "events", "money", "refusals", "stamps")

    def __init__(self) -> None:
        self.counts: defaultdict[tuple[str, str], int] = defaultdict(int)
        self.events: defaultdict[type[Event], int] = defaultdict(int)
        self.money: defaultdict[tuple[str, str], int] = defaultdict(int)  # By currency and basis.
        self.stamps: defaultdict[int, int] = defaultdict(int)  # Of the commands that the ledger answered.
        self.refusals: list[tuple[str, ...]] = []  # Each refused attempt's path.

    def count(self, events: list[Event]) -> None:
        money, kinds = self.money, self.events
        for event in events:
            kinds[kind := type(event)] += 1
            if kind not in _ITEMISED:
                continue
            if type(event) is AttemptCostSettled:
                money[event.currency, "measured"] += event.actual.get(MONEY, 0)
                money[event.currency, RECLAIMED] += event.reclaimed.get(MONEY, 0)
            elif type(event) is AttemptRefused:
                self.refusals.append(tuple(event.ancestor_path))
            elif type(event) is ObservationRetained:
                self.counts["retained", event.code] += 1
            elif isinstance(event, AttemptCostSettledConservatively | AttemptCostCorrected | BudgetAdjusted):
                money[event.currency, BASES[kind]] += event.actual.get(MONEY, 0)
                if type(event) is AttemptCostCorrected:
                    self.counts["corrections", "late_report" if event.authority is None else "operator"] += 1

    def book(self, checkpoint: Checkpoint) -> None:
        """Money is totalled in the state, so that its metrics survive restarts and moves."""
        if self.money:
            totals = checkpoint.money = {currency: dict(bases) for currency, bases in checkpoint.money.items()}
            for (currency, basis), amount in self.money.items():
                if currency in totals or len(totals) < _MOST_CURRENCIES:
                    bases = totals.setdefault(currency, {})
                    bases[basis] = max(-MAX_AMOUNT, min(bases.get(basis, 0) + amount, MAX_AMOUNT))


@dataclass(frozen=True)
class Snapshot:
    """A shard's committed money and budgets at one moment. It is replaced whole, so a scrape never sees a mixture."""

    clock: int  # The ledger's, which never runs backwards, whoever owns the shard.
    good_at: int  # The latest time at which it is known to have been right. While nothing happens, this still moves.
    events: int
    money: dict[str, dict[str, int]]
    watched: Watched
    refusals: dict[Name, int]  # Since this process first exported each budget.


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
        self.snapshot: Snapshot | None = None
        self.committed_at = self.wait_seconds = self.timer_delay_seconds = self.skew_seconds = 0.0
        self.lag = 0
        self._most_budgets = most_budgets
        self._snapshot_at = 0.0
        self._refused_paths: Counter[tuple[str, ...]] = Counter()  # Since the last snapshot.
        self._refusals: dict[Name, int] = {}

    def take_over(self, checkpoint: Checkpoint, seconds: float) -> None:
        self.takeovers += 1
        self.takeover_seconds.observe(seconds)
        # A takeover is no commit: a shard that only ever changes hands must still look stalled.
        self.offsets, self.committed_at = checkpoint.offsets, checkpoint.clock / 1000 or time.time()
        self.lag = self.restore_left = 0
        self.wait_seconds = self.timer_delay_seconds = self._snapshot_at = 0.0
        self.is_serving = True

    def give_up(self) -> None:
        self.is_serving, self.snapshot = False, None

    def committed(self, tally: Tally, checkpoint: Checkpoint, seconds: float, now: int) -> None:
        self.offsets, self.committed_at = checkpoint.offsets, time.time()
        for key, count in tally.counts.items():
            self.counts[key] += count
        for kind, count in tally.events.items():
            self.events[kind] += count
        self.commit_seconds.observe(seconds)
        for stamp, times in tally.stamps.items():
            self.commands += times
            self.command_seconds.observe(max(0, now - stamp) / 1000, times)
        if tally.refusals:
            self._refused_paths.update(tally.refusals)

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
        if time.monotonic() > self._snapshot_at:
            started = time.thread_time()
            self.take_snapshot(engine, 0 if self.lag else now)
            rest = min(_REST_FACTOR * (time.thread_time() - started), _LONGEST_REST_SECONDS)
            self._snapshot_at = time.monotonic() + rest

    def take_snapshot(self, engine: Engine, caught_up_at: int) -> None:
        """Call this only when all that the engine holds is committed."""
        checkpoint, last = engine.checkpoint, self.snapshot
        clock, events = checkpoint.clock, checkpoint.sequences[LEDGER]
        # Balances change only by an event, or as a period begins, which it does on the minute.
        if last and (last.events, last.clock // 60_000) == (events, clock // 60_000):
            watched = last.watched
        else:
            watched = watch(engine.ledger, self._most_budgets)
        refusals = self._refusals = {name: self._refusals.get(name, 0) for name in watched.budgets}
        for path, count in self._refused_paths.items():
            if nearest := watched.nearest(path):
                refusals[nearest] += count
        self._refused_paths.clear()
        good_at = max(clock, caught_up_at, last.good_at if last else 0)
        self.snapshot = Snapshot(clock, good_at, events, checkpoint.money, watched, refusals)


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
