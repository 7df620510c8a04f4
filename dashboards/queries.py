"""The PromQL that panels and alerts share.

Money and budget gauges belong to a shard, not to a worker. Prometheus may hold two workers' series for one shard: a
former owner's can linger, or come back for a scrape when a frozen process wakes. It may also hold none, while the shard
changes hands. So `owned` takes, for each shard, the last values of the worker whose ledger clock is furthest on. Every
difference is taken shard by shard after that, and only then summed.
"""

from dataclasses import dataclass
from typing import Final

# How long a shard's last values stand while nobody reports it.
_BRIDGE: Final = "5m"
_SHARD: Final = "job, shard"
BUDGET: Final = "job, shard, root, budget"
RESOURCE: Final = f"{BUDGET}, resource, unit"
LIMIT: Final = f"{RESOURCE}, period"
SPEND: Final = "job, shard, currency, basis"
RECLAIMED: Final = "job, shard, currency"
MEASURED: Final = 'type="ATTEMPT_COST_SETTLED"'
CONSERVATIVE: Final = 'type="ATTEMPT_COST_SETTLED_CONSERVATIVELY"'


@dataclass(frozen=True)
class Queries:
    """Queries over some workers and budgets, with one window for rates. A metric is named without its prefix."""

    window: str
    workers: str = ""
    budgets: str = ""

    def series(self, metric: str, where: str = "") -> str:
        matchers = ", ".join(filter(None, [self.workers, self.budgets if metric.startswith("budget_") else "", where]))
        return f"earmark_{metric}{{{matchers}}}" if matchers else f"earmark_{metric}"

    def rate(self, metric: str, by: str = "job", where: str = "") -> str:
        return f"sum by ({by}) (rate({self.series(metric, where)}[{self.window}]))"

    def quantile(self, share: float, histogram: str) -> str:
        return f"histogram_quantile({share}, {self.rate(f'{histogram}_bucket', 'job, le')})"

    def worst(self, metric: str) -> str:
        return f"max by ({_SHARD}) ({self.series(metric)})"

    def skew(self) -> str:
        return f"max by (job, instance) (abs({self.series('clock_skew_seconds')}))"

    def owned(self, metric: str, by: str, where: str = "", ago: str = "") -> str:
        """A gauge as each shard's owner gives it, now or some time ago."""
        span = f"[{_BRIDGE}] offset {ago}" if ago else f"[{_BRIDGE}]"
        owner = f"topk by ({_SHARD}) (1, last_over_time({self.series('ledger_timestamp_seconds')}{span}))"
        values = f"last_over_time({self.series(metric, where)}{span})"
        return f"max by ({by}) ({values} and on ({_SHARD}, instance) {owner})"

    def change(self, metric: str, by: str, where: str = "", over: str = "") -> str:
        return f"({self.owned(metric, by, where)} - {self.owned(metric, by, where, over or self.window)})"

    def per_second(self, metric: str, by: str, where: str = "") -> str:
        """Divided by the time between the two snapshots, not by the window, so that a held value makes no dip."""
        seconds = self.change("snapshot_timestamp_seconds", _SHARD)
        return f"({self.change(metric, by, where)} / on ({_SHARD}) group_left () ({seconds} > 0))"

    def over_range(self, metric: str, by: str) -> str:
        """The change over a dashboard's range. For a series that began within it, the changes since are added up."""
        steps = f"sum_over_time({self.change(metric, by, over='$__interval')}[$__range:$__interval])"
        return f"({self.change(metric, by, over='$__range')} or {steps})"

    def share_of_limit(self, metric: str) -> str:
        return f"{self.owned(metric, LIMIT)} / ({self.owned('budget_limit', LIMIT)} > 0)"

    def burn(self, where: str = "") -> str:
        """By the lifetime actual, which no new period resets."""
        return self.per_second("budget_balance", RESOURCE, ", ".join(filter(None, ['status="actual"', where])))

    def seconds_left(self) -> str:
        """Until a limit is spent at the present rate, for those that will be before their next period."""
        left = f"clamp_min({self.owned('budget_limit', LIMIT)} - {self.owned('budget_spent', LIMIT)}, 0)"
        seconds = f"({left} / on ({RESOURCE}) group_left () ({self.burn()} > 0))"
        return f"({seconds} < ({self.owned('budget_reset_timestamp_seconds', LIMIT)} - time()))"

    def conservative_share(self) -> str:
        settled = self.rate("events_total", where='type=~"ATTEMPT_COST_SETTLED|ATTEMPT_COST_SETTLED_CONSERVATIVELY"')
        return f"{self.rate('events_total', where=CONSERVATIVE)} / ({settled} > 0)"
