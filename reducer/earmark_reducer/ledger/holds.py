"""Moves capacity: draws it for a hold, spends it, and returns it the way it came. Nothing here checks a limit.

A movement is first counted as if it were free capacity. Whatever a pool gives or gets back is then shifted out of
that pool or into it, so that drawn capacity is never counted twice.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from earmark_reducer.ledger.book import Book
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.rows import FREE, NAMED, Draw, Fund, Pool, Reservation
from earmark_reducer.ledger.schedule import expect_renewal
from earmark_schemas.events import Entry, Lender
from earmark_schemas.vocabulary import MAX_AMOUNT, Amounts, Held, Status

Draws = dict[str, list[Draw]]
_ENDED_KEPT: Final = 16


class Source:
    __slots__ = ("number", "pool", "up")

    def __init__(self, up: int, number: int, pool: Pool) -> None:
        self.up, self.number, self.pool = up, number, pool


def held_as(pool: Pool) -> Held:
    return "RESERVED" if pool.purpose is None else "PROTECTED"


def sources(node: Node, named: Reservation | None = None, reason: str = "", skip: int = 0) -> list[Source]:
    """The pools that a hold at this budget may draw on, in order, from `skip` steps up."""
    found: list[Source] = []
    if named is None:
        for above in node.chain:
            if above.row.pools:
                break
        else:
            return found
    for up, above in enumerate(node.chain):
        if named is not None and above.id == named.path[-1] and not named.pool.ended:
            found.append(Source(up, NAMED, named.pool))
        if above.row.pools and up >= skip:
            start = len(found)
            for pool in above.row.pools:
                if not pool.ended and pool.purpose in (None, reason):
                    found.insert(start if pool.purpose else len(found), Source(up, pool.number, pool))
    return found


def plan(amounts: Amounts, pools: list[Source]) -> Draws:
    """Where the amounts would come from. A resource that would be all free capacity is left out."""
    planned: Draws = {}
    for resource, need in amounts.items() if pools else ():
        draws = []
        for source in pools:
            if not need:
                break
            if resource in source.pool.funds and (unused := source.pool.funds[resource].unused):
                draws.append(Draw(source.up, source.number, taken := min(need, unused)))
                need -= taken
        if draws:
            planned[resource] = [*draws, Draw(FREE, 0, need)] if need else draws
    return planned


def take(
    book: Book, node: Node, status: Status, amounts: Amounts, draws: Draws, named: Reservation | None = None
) -> None:
    """Draw a commitment, or for ACTUAL a charge that had none."""
    for resource, amount in amounts.items():
        for balance in node.lines[resource]:
            balance.used += amount
    _borrow(book, node, status, amounts, draws, named)
    if status == "ACTUAL":
        for resource, amount in amounts.items():
            _spend(book, node, resource, amount, 0)
            _mark_spent(book, node, resource, draws.get(resource, []), 0, amount, named)


def grow(book: Book, node: Node, pool: Pool, amounts: Amounts, draws: Draws) -> None:
    for resource, amount in amounts.items():
        if amount:
            fund = pool.funds.setdefault(resource, Fund())
            extend(fund.draws, draws.get(resource) or [Draw(FREE, 0, amount)])
            _shift(node, pool, resource, amount)
    _borrow(book, node, held_as(pool), amounts, draws, None)


def settle(
    book: Book, node: Node, held: Amounts, spent: Amounts, draws: Draws, named: Reservation | None = None
) -> None:
    """Turn the `spent` part of a commitment into actual, and reclaim the rest. `draws` keeps the spent part."""
    actual, freed = {}, {}
    for resource, amount in held.items():
        if charged := spent.get(resource, 0):
            actual[resource] = charged
        unused = amount - charged
        _spend(book, node, resource, charged, unused)
        if resource in draws:
            _repay(book, node, "COMMITTED", resource, draws[resource], unused, named)
            _mark_spent(book, node, resource, draws[resource], 0, charged, named)
        elif unused:
            freed[resource] = unused
    if actual:
        book.entries.append(Entry(node.id, "ACTUAL", actual, "COMMITTED"))
    if freed:
        book.entries.append(Entry(node.id, "RECLAIMED", freed, "COMMITTED"))


def refund(book: Book, node: Node, resource: str, amount: int, draws: list[Draw], named: Reservation | None) -> None:
    """Take back a charge, and return it along its draws. With no draws it becomes free capacity."""
    for balance in node.lines[resource]:
        balance.used -= amount
        balance.actual -= amount
        balance.refunded = True
    size = sum(draw.amount for draw in draws)
    _mark_spent(book, node, resource, draws, size, size - amount, named)
    for lender, returned in _unwind(node, resource, draws, amount, named):
        book.post(node, "ACTUAL", None, lender, resource, -returned)


def shrink(book: Book, node: Node, pool: Pool, resource: str, amount: int) -> None:
    """Return some of what a pool has unused."""
    if amount:
        _shift(node, pool, resource, -amount)
        for balance in node.lines[resource]:
            balance.reclaimed = min(balance.reclaimed + amount, MAX_AMOUNT)
        _repay(book, node, held_as(pool), resource, pool.funds[resource].draws, amount, None)


def end(book: Book, node: Node, pool: Pool) -> None:
    for resource, fund in pool.funds.items():
        shrink(book, node, pool, resource, fund.unused)
    pool.ended = True


def forget_ended(node: Node) -> None:
    """Drop all but the latest of the ended pools that have nothing lent out. Only a correction could reach them."""
    pools = node.row.pools
    idle = [pool.number for pool in pools if pool.ended and all(f.spent >= size_of(f) for f in pool.funds.values())]
    node.row.pools = [pool for pool in pools if pool.number not in idle[:-_ENDED_KEPT]]


def size_of(fund: Fund) -> int:
    return sum(draw.amount for draw in fund.draws)


def hand_over(book: Book, giver: Node, given: Pool, receiver: Node, resource: str, amount: int) -> None:
    """Move unused delegation to a sibling, which then owes it to the same lenders."""
    pool = receiver.open_pool(None)
    extend(pool.funds.setdefault(resource, Fund()).draws, _cut(given.funds[resource].draws, amount)[::-1])
    _shift(giver, given, resource, -amount)
    _shift(receiver, pool, resource, amount)
    book.post(receiver, "RESERVED", None, Lender(giver.id, "RESERVED"), resource, amount)


def forget_spent(fund: Fund, amount: int) -> None:
    """Drop spent capacity from a fund's size, so that it can be drawn again."""
    fund.spent -= amount
    fund.draws.reverse()
    _cut(fund.draws, amount)
    fund.draws.reverse()


def extend(draws: list[Draw], more: list[Draw]) -> None:
    for draw in more:
        if draws and (draws[-1].up, draws[-1].pool) == (draw.up, draw.pool):
            draws[-1].amount += draw.amount
        elif draw.amount:
            draws.append(Draw(draw.up, draw.pool, draw.amount))


def _spend(book: Book, node: Node, resource: str, charged: int, unused: int) -> None:
    line = node.lines[resource]
    if unused:
        for balance in line:
            balance.used -= unused
            balance.reclaimed += unused
        if balance.reclaimed > MAX_AMOUNT:  # The root's is the largest.
            for balance in line:
                balance.reclaimed = min(balance.reclaimed, MAX_AMOUNT)
    if charged:
        for balance in line:
            balance.actual += charged
            if balance.actual >= balance.alarm:
                book.alarms += [(n, resource) for n in node.chain if n.row.balances[resource] is balance]


def _borrow(book: Book, node: Node, status: Status, amounts: Amounts, draws: Draws, named: Reservation | None) -> None:
    if draws or not all(amounts.values()):
        free = {resource: amount for resource, amount in amounts.items() if amount and resource not in draws}
    else:
        free = amounts.copy()
    if free:
        book.entries.append(Entry(node.id, status, free))
    for resource, planned in draws.items():
        for draw in planned:
            lender = None
            if draw.up != FREE:
                owner, pool = _pool_of(node, draw, named)
                _shift(owner, pool, resource, -draw.amount)
                lender = Lender(owner.id, held_as(pool))
            book.post(node, status, None, lender, resource, draw.amount)


def _repay(
    book: Book, node: Node, was: Held, resource: str, draws: list[Draw], amount: int, named: Reservation | None
) -> None:
    for lender, returned in _unwind(node, resource, draws, amount, named):
        book.post(node, "RECLAIMED", was, lender, resource, returned)


def _unwind(
    node: Node, resource: str, draws: list[Draw], amount: int, named: Reservation | None
) -> Iterator[tuple[Lender | None, int]]:
    """Give capacity back, last draw first, and say who got how much."""
    for draw in _cut(draws, amount):
        if draw.up != FREE:
            amount -= draw.amount
            owner, pool = _pool_of(node, draw, named)
            if pool.ended:
                yield from _unwind(owner, resource, pool.funds[resource].draws, draw.amount, None)
            else:
                _shift(owner, pool, resource, draw.amount)
                yield Lender(owner.id, held_as(pool)), draw.amount
    if amount:
        yield None, amount


def _mark_spent(
    book: Book, node: Node, resource: str, draws: list[Draw], before: int, after: int, named: Reservation | None
) -> None:
    """The spent part of these draws has gone from `before` to `after`. Tell the pools that they came from."""
    start = 0
    for draw in draws:
        stop = start + draw.amount
        if start <= before <= stop and start <= after <= stop:
            change = after - before
        else:
            change = min(max(after, start), stop) - min(max(before, start), stop)
        start = stop
        if change and draw.up != FREE:
            owner, pool = _pool_of(node, draw, named)
            fund = pool.funds[resource]
            spent, fund.spent = fund.spent, max(0, fund.spent + change)
            if not (spent and fund.spent) and draw.pool != NAMED:
                expect_renewal(book, owner)
            _mark_spent(book, owner, resource, fund.draws, spent, fund.spent, None)


def _cut(draws: list[Draw], amount: int) -> list[Draw]:
    """Remove so much from the end of the draws, and return it, last first."""
    cut: list[Draw] = []
    while amount and draws:
        last = draws[-1]
        if last.amount > amount:
            last.amount -= amount
            return [*cut, Draw(last.up, last.pool, amount)]
        cut.append(draws.pop())
        amount -= last.amount
    return cut


def _pool_of(node: Node, draw: Draw, named: Reservation | None) -> tuple[Node, Pool]:
    owner = node.chain[draw.up]
    if named and draw.pool == NAMED:
        return owner, named.pool
    for pool in owner.row.pools:
        if pool.number == draw.pool:
            return owner, pool
    # It has been forgotten, so what comes back to it is free capacity.
    return owner, Pool(ended=True, funds=defaultdict(Fund))


def _shift(owner: Node, pool: Pool, resource: str, amount: int) -> None:
    pool.funds[resource].unused += amount
    for balance in owner.lines[resource]:
        balance.used += amount
        if pool.purpose:
            balance.protected += amount
        else:
            balance.reserved += amount
            if pool.soft:
                balance.soft += amount
