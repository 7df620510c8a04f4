"""Folds a budget's limits and thresholds into two numbers for each resource, and keeps them right as periods turn."""

from collections.abc import Iterator
from sys import intern
from typing import NamedTuple

from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.periods import calendar
from earmark_reducer.ledger.rows import LIFETIME, Balance, Budget
from earmark_schemas.vocabulary import MAX_AMOUNT, PERIODS, Period


class Limit(NamedTuple):
    span: int  # An index into PERIODS, or LIFETIME.
    amount: int
    opening: int  # The actual from before its period, which does not count against it.

    @property
    def period(self) -> Period | None:
        return None if self.span == LIFETIME else PERIODS[self.span]

    def mark(self, percent: int) -> int:
        """The lifetime actual at which this share of the limit is reached."""
        return self.opening - (-self.amount * percent // 100)


def shown(figure: int) -> int:
    """A difference of two totals can pass what Avro holds, once corrections have taken one of them below zero."""
    return max(-MAX_AMOUNT, min(figure, MAX_AMOUNT))


def limits_on(row: Budget, resource: str) -> Iterator[Limit]:
    """The lifetime limit first, then from the shortest period to the longest."""
    if resource in row.limits:
        yield Limit(LIFETIME, row.limits[resource], 0)
    if row.period_limits:
        for span, period in enumerate(PERIODS):
            if (amount := row.period_limits.get(period, {}).get(resource)) is not None:
                yield Limit(span, amount, row.balances[resource].opening[span])


def limited_periods(row: Budget, resource: str) -> list[int]:
    return [limit.span for limit in limits_on(row, resource) if limit.span != LIFETIME]


def is_limited(node: Node, resource: str) -> bool:
    return any(any(limits_on(above.row, resource)) for above in node.chain)


def refold(row: Budget) -> None:
    """Call this whenever a limit, a threshold or an opening has changed."""
    for amounts in row.limits, *row.period_limits.values():
        for resource in amounts:
            if resource not in row.balances:
                row.balances[intern(resource)] = Balance()
    for resource, balance in row.balances.items():
        balance.ceiling = balance.alarm = MAX_AMOUNT
        for limit in limits_on(row, resource):
            balance.ceiling = min(balance.ceiling, limit.amount + limit.opening)
            for percent in row.alert_at:
                if (limit.span, percent) not in balance.fired:
                    balance.alarm = min(balance.alarm, limit.mark(percent))


def rearm(row: Budget, earlier: dict[str, list[Limit]]) -> None:
    """A limit that has changed may cross again those of its thresholds that now lie above the actual."""
    for resource, balance in row.balances.items():
        if balance.fired:
            limits = {limit.span: limit for limit in limits_on(row, resource)}
            balance.fired = tuple(
                (span, percent)
                for span, percent in balance.fired
                if (limit := limits.get(span)) and (limit in earlier[resource] or limit.mark(percent) <= balance.actual)
            )


def roll(node: Node, now: int) -> None:
    """Start any new periods, up the chain. The outcome depends only on the time, so it need not be stored."""
    starts, ends = calendar(node.info.zone, now)
    for above in node.chain:
        if above.current_until > now:
            break
        above.current_until = ends[0]
        row = above.row
        if row.rolled_at < starts[0]:
            begun = [span for span, start in enumerate(starts) if start > row.rolled_at]
            row.rolled_at = starts[0]
            for balance in row.balances.values():
                balance.opening = tuple(balance.actual if s in begun else n for s, n in enumerate(balance.opening))
                balance.fired = tuple(fired for fired in balance.fired if fired[0] not in begun)
            if row.period_limits:
                refold(row)


def backdate(node: Node, resource: str, amount: int, booked_at: int, now: int) -> None:
    """Keep an actual that is about to be booked out of the periods that have begun since `booked_at`."""
    begun = [span for span, start in enumerate(calendar(node.info.zone, now).starts) if start > booked_at]
    for above, balance in zip(node.chain, node.lines[resource], strict=True):
        balance.opening = tuple(n + amount * (span in begun) for span, n in enumerate(balance.opening))
        refold(above.row)


def period_began(node: Node, resource: str, since: int, now: int) -> bool:
    """Whether a period in which the resource is limited, anywhere up the chain, has begun since then."""
    starts = calendar(node.info.zone, now).starts
    return any(
        began > since
        for above in node.chain
        for began in (above.row.renewed.get(resource, 0), *(starts[s] for s in limited_periods(above.row, resource)))
    )
