"""The operators' commands that change a budget's settings."""

from collections.abc import Mapping
from typing import NoReturn

from earmark_reducer.ledger import holds
from earmark_reducer.ledger.book import Book, check_labels, refuse
from earmark_reducer.ledger.creation import with_policy
from earmark_reducer.ledger.fitting import Claim, check_total, pool_claim, refuse_limit, refuse_short, secure
from earmark_reducer.ledger.forms import with_resources
from earmark_reducer.ledger.limits import Limit, limits_on, rearm, refold
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.queries import settings_of, sizes_of
from earmark_reducer.ledger.rows import LIFETIME, SUSPENSION, Budget, key_of
from earmark_reducer.ledger.schedule import expect_renewal, reschedule
from earmark_reducer.ledger.trial import Trial
from earmark_schemas.commands import Reallocate, ReinstateExecutor, UpdateBudget
from earmark_schemas.decisions import Decision
from earmark_schemas.events import BudgetReallocated, BudgetUpdated, ExecutorReinstated
from earmark_schemas.vocabulary import MAX_AMOUNT, PURPOSES, Amounts, Period, to_millis


def update_budget(book: Book, command: UpdateBudget) -> Decision:
    info = book.root.info
    resources = with_resources(info.resources, command.resources)
    node = book.node(command.node_id)
    row = node.row
    if command.labels is not None:
        check_labels((node.chain[1].labels() if row.parent_id else {}) | command.labels)
    book.check_authority(command.authority, node)
    if command.deadline is not None and to_millis(command.deadline) <= book.now:
        refuse("DEADLINE_PASSED", "The new deadline has passed already. To stop the work now, close the budget.")
    book.check_open(node, frozen_will_do=True)
    with Trial(book, [node]) as trial:
        if command.frozen is False:
            row.frozen = False
        named = [(None, command.limits), *command.period_limits.items()]
        for period, changes in named:
            _set_limits(row, period, changes)
        claims = _resize(book, node, command)
        for period, changes in named:
            for resource in changes or ():
                _check_not_below_used(book, node, resource, period)
        secure(book, claims)
        trial.keep()
    row.child_limits = _merged(row.child_limits, command.child_limits)
    if command.deadline is not None or command.remove_deadline:
        row.deadline = to_millis(command.deadline) if command.deadline else 0
    if command.alert_at is not None:
        row.alert_at = sorted(set(command.alert_at))
    if command.labels is not None:
        row.labels = command.labels
        info.revision += 1
    row.frozen = row.frozen or bool(command.frozen)
    info.resources, info.policy = resources, with_policy(info.policy, command.policy)
    _changed(book, node)
    book.emit_for(command, BudgetUpdated, node, settings=settings_of(node), authority=command.authority)
    return Decision()


def reallocate(book: Book, command: Reallocate) -> Decision:
    giver, receiver, period = book.node(command.from_), book.node(command.to), command.period
    if giver.row.parent_id != receiver.row.parent_id:
        refuse("INVALID", f"{giver.id!r} and {receiver.id!r} are not two siblings.")
    moves = [(r, n, _limit(giver, r, period), _limit(receiver, r, period)) for r, n in command.amounts.items()]
    if any(gains.amount + amount > MAX_AMOUNT for _, amount, _, gains in moves):
        refuse("INVALID", f"The limit of {receiver.id!r} would pass 2^63-1.")
    book.check_authority(command.authority, giver, receiver)
    for node in sorted((giver, receiver), key=lambda node: book.barrier(node)[0] != "DEADLINE_PASSED"):
        book.check_open(node, frozen_will_do=True)
    with Trial(book, [giver, receiver]) as trial:
        for resource, amount, gives, gains in moves:
            delegation = giver.pool(None)
            fund = delegation.funds.get(resource) if delegation else None
            excess = giver.lines[resource][0].used - gives.opening - (gives.amount - amount)
            if amount > gives.amount or excess > (fund.unused if fund else 0):
                refuse_limit(book, giver, resource, gives, amount, "cannot give that much")
            _set_limits(giver.row, period, {resource: gives.amount - amount})
            _set_limits(receiver.row, period, {resource: gains.amount + amount})
            if delegation and excess > 0:
                book.check_open(receiver)
                if (balance := receiver.lines[resource][0]).used + excess > balance.ceiling:
                    refuse_short(book, receiver, resource, excess)
                check_total(resource, sizes_of(receiver.pool(None)).get(resource, 0) + excess)
                holds.hand_over(book, giver, delegation, receiver, resource, excess)
            _check_not_below_used(book, receiver, resource, period)
        trial.keep()
    _changed(book, giver)
    _changed(book, receiver)
    book.emit_for(
        command,
        BudgetReallocated,
        giver,
        to=receiver.id,
        amounts=command.amounts,
        period=period,
        authority=command.authority,
    )
    return Decision()


def reinstate_executor(book: Book, command: ReinstateExecutor) -> Decision:
    book.check_topic()
    key = key_of(SUSPENSION, command.root_id, command.executor_id)
    if (row := book.state.get(key)) is not None:
        book.state.delete(key, row)
        book.root.info.suspended -= 1
        book.emit_for(command, ExecutorReinstated, book.root, executor_id=command.executor_id)
    return Decision()


def _merged(old: Amounts, changes: Mapping[str, int | None]) -> Amounts:
    return {resource: amount for resource, amount in {**old, **changes}.items() if amount is not None}


def _set_limits(row: Budget, period: Period | None, changes: Mapping[str, int | None] | None) -> None:
    earlier = {resource: list(limits_on(row, resource)) for resource in row.balances}
    if period is None:
        row.limits = _merged(row.limits, changes or {})
    else:
        amounts = {} if changes is None else _merged(row.period_limits.get(period, {}), changes)
        row.period_limits = {name: kept for name, kept in (row.period_limits | {period: amounts}).items() if kept}
    refold(row)
    rearm(row, earlier)


def _limit(node: Node, resource: str, period: Period | None) -> Limit:
    for limit in limits_on(node.row, resource):
        if limit.period == period:
            return limit
    refuse("INVALID", f"{node.id!r} has no {(period or 'lifetime').lower()} limit on {resource} to reallocate.")


def _check_not_below_used(book: Book, node: Node, resource: str, period: Period | None) -> None:
    for limit in limits_on(node.row, resource):
        if limit.period == period and node.lines[resource][0].used - limit.opening > limit.amount:
            refuse_limit(book, node, resource, limit, 0, "uses more than that already (freeze it instead)")


def _resize(book: Book, node: Node, command: UpdateBudget) -> list[Claim]:
    """Shrink the pools that are to shrink, and return claims for those that are to grow."""
    claims: list[Claim] = []
    shrinking = []
    # Backwards, since a protected reserve may give back to the delegation what that is to give up.
    for purpose in *reversed(PURPOSES), None:
        pool = node.pool(purpose)
        sizes = sizes_of(pool)
        wanted = command.protected.get(purpose, {}) if purpose else command.reserve
        changes = {resource: size - sizes.get(resource, 0) for resource, size in wanted.items()}
        if growth := {resource: change for resource, change in changes.items() if change > 0}:
            book.check_open(node)
            claims.insert(0, pool_claim(node, node.open_pool(purpose), growth))
        shrinking += [(pool, resource, -change) for resource, change in changes.items() if pool and change < 0]
    for pool, resource, amount in shrinking:
        if amount > pool.funds[resource].unused:
            _refuse_shrink(book, node, resource, sizes_of(pool)[resource], amount)
        holds.shrink(book, node, pool, resource, amount)
    return claims


def _refuse_shrink(book: Book, node: Node, resource: str, size: int, amount: int) -> NoReturn:
    problem = "has less than that unused in the reserve, whose size is given as the limit here"
    refuse_limit(book, node, resource, Limit(LIFETIME, size, 0), amount, problem)


def _changed(book: Book, node: Node) -> None:
    refold(node.row)
    book.touch(node)
    expect_renewal(book, node)
    reschedule(book, node)
