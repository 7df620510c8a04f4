"""The one gate for new holds: they all fit, after pre-empting soft reservations if need be, or none is made."""

from typing import NamedTuple, NoReturn

from earmark_reducer.ledger import holds
from earmark_reducer.ledger.book import Book, Refusal, refuse
from earmark_reducer.ledger.indexes import by_age, soft_below
from earmark_reducer.ledger.limits import Limit, limits_on, shown
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.periods import calendar
from earmark_reducer.ledger.reservation_ends import end_reservation, find_reservation
from earmark_reducer.ledger.rows import LIFETIME, Balance, Pool, Reservation
from earmark_reducer.ledger.trial import Trial
from earmark_schemas.decisions import Shortfall
from earmark_schemas.events import ReservationPreempted
from earmark_schemas.money import format_money
from earmark_schemas.vocabulary import MAX_AMOUNT, MONEY, Amounts, Status, from_millis


class Claim:
    """A wish for capacity at one budget: to commit it, to spend it at once, or to add it to a pool."""

    __slots__ = ("amounts", "draws", "into", "named", "node", "reason", "skip")
    draws: holds.Draws  # Filled in when it is checked.

    def __init__(
        self,
        node: Node,
        amounts: Amounts,
        into: Status | Pool,
        named: Reservation | None = None,
        reason: str = "",
        skip: int = 0,
    ) -> None:
        self.node, self.amounts, self.into = node, amounts, into
        self.named, self.reason, self.skip = named, reason, skip


class Short(NamedTuple):
    node: Node
    resource: str
    need: int
    by: int


def pool_claim(node: Node, pool: Pool, amounts: Amounts) -> Claim:
    """To grow one of a budget's own pools. A delegation cannot draw on itself."""
    return Claim(node, amounts, pool, skip=0 if pool.purpose else 1)


def secure(book: Book, claims: list[Claim], may_preempt: bool = True) -> None:
    """Make the holds, or refuse."""
    if shorts := _shorts(book, claims):
        yielding = _yielding(book, claims, shorts) if may_preempt else None
        if yielding is None:
            _refuse(book, min(shorts, key=lambda short: -short.node.row.depth), shorts)
        pending, book.entries = book.entries, []
        for name, reservation in yielding:
            end_reservation(book, name, reservation, ReservationPreempted)
        book.entries = pending
        _shorts(book, claims)
    for claim in claims:
        _make(book, claim)


def fits(book: Book, claims: list[Claim]) -> bool:
    shorts = _shorts(book, claims)
    return not shorts or _yielding(book, claims, shorts) is not None


def room(node: Node, resource: str, pools: list[holds.Source]) -> int | None:
    """The most that a hold with these sources could take, with nothing pre-empted. None if nothing limits it."""
    return min(
        (
            max(0, balance.ceiling - balance.used)
            + sum(s.pool.funds[resource].unused for s in pools if s.up <= up and resource in s.pool.funds)
            for up, (above, balance) in enumerate(zip(node.chain, node.lines[resource], strict=True))
            if any(limits_on(above.row, resource))
        ),
        default=None,
    )


def check_total(resource: str, total: int) -> None:
    if abs(total) > MAX_AMOUNT:
        refuse("INVALID", f"A total of {resource} would pass 2^63-1.")


def check_charge(node: Node, resource: str, change: int, backdated: bool = False) -> None:
    """At every ancestor, since adjustments can leave a parent's totals below its child's."""
    for balance in node.lines[resource]:
        for total in balance.used, balance.actual, *(balance.opening if backdated else ()):
            check_total(resource, total + change)


def refuse_limit(
    book: Book, node: Node, resource: str, limit: Limit, asked: int, problem: str, retry_at: int = 0
) -> NoReturn:
    balance = node.lines[resource][0]
    spent, held = shown(balance.actual - limit.opening), shown(balance.used - balance.actual)
    currency = node.info.currency
    texts = [format_money(n, currency) if resource == MONEY else f"{n:,}" for n in (limit.amount, spent, held, asked)]
    per = f" per {limit.period.lower()}" if limit.period else ""
    # What the budget's own reserves have unused counts as held, but lasts as long as the budget.
    lasting = balance.actual + sum([pool.funds[resource].unused for pool in node.row.pools if resource in pool.funds])
    holds_may_clear = balance.used > lasting and all(
        lasting - other.opening + asked <= other.amount for other in limits_on(node.row, resource)
    )
    raise Refusal(
        Shortfall(
            code="LIMIT_EXCEEDED",
            message=f"{node.id!r} {problem}: its {resource} limit is {texts[0]}{per}, "
            f"with {texts[1]} spent, {texts[2]} held and {texts[3]} asked.",
            node_id=node.id,
            resource=resource,
            period=limit.period,
            limit=limit.amount,
            asked=shown(asked),
            spent=spent,
            held=held,
            currency=currency,
            holds_may_clear=holds_may_clear,
            retry_at=from_millis(retry_at) if retry_at else None,
        )
    )


def refuse_short(book: Book, node: Node, resource: str, need: int) -> NoReturn:
    """Name the limit in the way that lasts longest."""
    used = node.lines[resource][0].used
    check_total(resource, used + need)
    passed = [limit for limit in limits_on(node.row, resource) if used - limit.opening + need > limit.amount]
    if passed[0].span == LIFETIME:
        refuse_limit(book, node, resource, passed[0], need, "is short")
    ends = calendar(node.info.zone, book.now).ends
    last = max(passed, key=lambda limit: ends[limit.span])
    ever_fits = all(need <= limit.amount for limit in passed)
    refuse_limit(book, node, resource, last, need, "is short", ends[last.span] if ever_fits else 0)


def _refuse(book: Book, nearest: Short, shorts: list[Short]) -> NoReturn:
    for node, resource, _, by in shorts:
        check_total(resource, node.lines[resource][0].ceiling + by)
    used = nearest.node.lines[nearest.resource][0].used
    ceiling = nearest.node.lines[nearest.resource][0].ceiling
    # Earlier claims of the same request count as asked too.
    refuse_short(book, nearest.node, nearest.resource, max(nearest.need, ceiling + nearest.by - used))


def _shorts(book: Book, claims: list[Claim]) -> list[Short]:
    if len(claims) == 1:
        return _check(claims[0])
    wanted = [resource for claim in claims for resource in claim.amounts]
    if len(wanted) == len(set(wanted)):
        return [short for claim in claims for short in _check(claim)]
    # Claims on one resource bear on each other, so each is checked with those before it in place.
    shorts = []
    with Trial(book, (claim.node for claim in claims), [claims[0].named]):
        for claim in claims:
            shorts += _check(claim)
            _make(book, claim)
    return shorts


def _check(claim: Claim) -> list[Short]:
    node = claim.node
    draws = claim.draws = holds.plan(claim.amounts, holds.sources(node, claim.named, claim.reason, claim.skip))
    shorts = []
    for resource, amount in claim.amounts.items():
        line = node.lines[resource]
        for balance in line:
            if balance.used + amount > balance.ceiling:
                shorts += _shorts_on(node, resource, line, amount, draws)
                break
    return shorts


def _shorts_on(node: Node, resource: str, line: tuple[Balance, ...], amount: int, draws: holds.Draws) -> list[Short]:
    shorts = []
    for up, balance in enumerate(line):
        # What is drawn from a pool at or below a budget is in that budget's `used` already.
        need = amount - sum([draw.amount for draw in draws.get(resource, ()) if draw.up <= up])
        if not need:
            break
        if balance.used + need > balance.ceiling:
            shorts.append(Short(node.chain[up], resource, need, balance.used + need - balance.ceiling))
    return shorts


def _make(book: Book, claim: Claim) -> None:
    if isinstance(claim.into, Pool):
        holds.grow(book, claim.node, claim.into, claim.amounts, claim.draws)
    else:
        holds.take(book, claim.node, claim.into, claim.amounts, claim.draws, claim.named)


def _yielding(book: Book, claims: list[Claim], shorts: list[Short]) -> list[tuple[str, Reservation]] | None:
    """The soft reservations that help, newest first, until the claims fit. None if they would not."""
    if any(min(short.by, short.need) > short.node.lines[short.resource][0].soft for short in shorts):
        return None
    # A soft reservation can help only from within a budget that is short.
    paths = [short.node.path for short in shorts]
    top = next(name for name in reversed(paths[0]) if all(name in path for path in paths))
    chosen: list[tuple[str, Reservation]] = []
    trials: list[Trial] = []
    named = claims[0].named
    try:
        for member in book.state.members(soft_below(book.root.id, top)):
            name = member[19:]
            candidate = find_reservation(book, name)
            if not candidate or member != by_age(name, candidate) or candidate.pool.ended or candidate is named:
                continue
            owner = book.node(candidate.path[-1])
            with Trial(book, [owner], [candidate]) as trial:
                holds.end(book, owner, candidate.pool)
                left = _shorts(book, claims)
                if _lack(left) < _lack(shorts):
                    shorts = left
                    chosen.append((name, candidate))
                    trials.append(trial)
                    trial.keep()
            if not shorts:
                return chosen
        return None
    finally:
        for trial in reversed(trials):
            trial.undo()


def _lack(shorts: list[Short]) -> int:
    return sum(short.by for short in shorts)
