"""Compensating entries: corrections to a settled charge, and spend that had no attempt. Nothing is rewritten."""

from earmark_reducer.ledger import holds
from earmark_reducer.ledger.book import Book, refuse
from earmark_reducer.ledger.fitting import check_charge
from earmark_reducer.ledger.forms import read_actual
from earmark_reducer.ledger.limits import backdate, limits_on, period_began
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.periods import calendar
from earmark_reducer.ledger.reservation_ends import use_reservation
from earmark_reducer.ledger.rows import ATTEMPT, Attempt, key_of
from earmark_reducer.ledger.settlement import Observation, charge_fields, charge_more
from earmark_reducer.ledger.shares import apportion
from earmark_schemas.commands import Adjust, CorrectCost
from earmark_schemas.decisions import Decision
from earmark_schemas.events import AttemptCostCorrected, BudgetAdjusted
from earmark_schemas.vocabulary import Amounts, from_millis, to_millis


def correct_cost(book: Book, command: CorrectCost) -> Decision:
    actual = read_actual(command.actual)
    key = key_of(ATTEMPT, command.root_id, command.attempt_id)
    attempt = book.state.get(key)
    if type(attempt) is not Attempt:
        refuse("UNKNOWN_ATTEMPT", f"No attempt {command.attempt_id!r} is in the state. Use `adjust` for an old one.")
    check_totals(book, attempt, actual)
    _check_allowed(book, command.authority, book.node(attempt.command.node_id))
    if attempt.accounting != "FINALLY_SETTLED":
        refuse("ATTEMPT_NOT_SETTLED", "The attempt is not finally settled yet, so there is no charge to correct.")
    correct(book, key, attempt, actual, None, command)
    return Decision()


def check_totals(book: Book, attempt: Attempt, actual: Amounts) -> None:
    """Whether the totals have room for this as the attempt's cost."""
    settled = attempt.accounting == "FINALLY_SETTLED"
    for resource, amount in actual.items():
        if settled or amount > attempt.parts[0].committed.get(resource, 0):
            counted = sum((part.actual if settled else part.committed).get(resource, 0) for part in attempt.parts)
            for part in attempt.parts:
                check_charge(book.node(part.node_id), resource, amount - counted, backdated=settled)


def correct(
    book: Book, key: str, attempt: Attempt, actual: Amounts, cost: Observation | None, command: CorrectCost | None
) -> None:
    differences = _differences(attempt, actual)
    named = use_reservation(book, attempt.command.reservation_id)
    for part, charge in zip(attempt.parts, apportion(attempt, actual), strict=True):
        node = book.node(part.node_id)
        for resource, amount in charge.items():
            change = amount - part.actual.get(resource, 0)
            backdate(node, resource, change, attempt.settled_at, book.now)
            if period_began(node, resource, attempt.settled_at, book.now):
                part.draws.pop(resource, None)
                _book(book, node, resource, change)
            elif change > 0:
                charge_more(book, node, attempt, part, {resource: change}, named)
            else:
                holds.refund(book, node, resource, -change, part.draws.get(resource, []), named)
            part.actual[resource] = amount
        book.touch(node)
    attempt.corrected = True
    book.state.dirty[key] = attempt
    node = book.node(attempt.command.node_id)
    book.emit(
        AttemptCostCorrected,
        node,
        **charge_fields(node, attempt, differences, cost),
        basis="CONSERVATIVE" if attempt.conservative else "MEASURED",
        booked_at=from_millis(attempt.settled_at),
        authority=command and command.authority,
        actor=command and command.actor,
        note=command and command.note,
    )


def adjust(book: Book, command: Adjust) -> Decision:
    booked_at = book.now if command.booked_at is None else to_millis(command.booked_at)
    if booked_at > book.now:
        refuse("INVALID", "`booked_at` is in the future.")
    node = book.node(command.node_id)
    for resource, amount in command.amounts.items():
        check_charge(node, resource, amount, backdated=booked_at < book.now)
        if amount < 0 and -amount > _least_actual(book, node, resource, booked_at):
            refuse("INVALID", f"That would take an actual of {resource} below zero. Is `booked_at` in its period?")
    _check_allowed(book, command.authority, node)
    for resource, amount in command.amounts.items():
        backdate(node, resource, amount, booked_at, book.now)
        _book(book, node, resource, amount)
    book.touch(node)
    book.emit_for(
        command,
        BudgetAdjusted,
        node,
        actual=command.amounts,
        booked_at=from_millis(booked_at),
        authority=command.authority,
        currency=node.info.currency,
        labels=node.labels(),
    )
    return Decision()


def _book(book: Book, node: Node, resource: str, amount: int) -> None:
    """Out of free capacity, or back to it."""
    if amount > 0:
        holds.take(book, node, "ACTUAL", {resource: amount}, {})
    else:
        holds.refund(book, node, resource, -amount, [], None)


def _least_actual(book: Book, node: Node, resource: str, booked_at: int) -> int:
    """The smallest of the actuals, up the chain and in the limited periods, that a booking then would change."""
    starts = calendar(node.info.zone, book.now).starts
    actuals = []
    for above, balance in zip(node.chain, node.lines[resource], strict=True):
        actuals.append(balance.actual)
        for limit in limits_on(above.row, resource):
            if limit.period and starts[limit.span] <= booked_at:
                actuals.append(balance.actual - limit.opening)
    return min(actuals)


def _differences(attempt: Attempt, actual: Amounts) -> Amounts:
    return {r: amount - sum(part.actual.get(r, 0) for part in attempt.parts) for r, amount in actual.items()}


def _check_allowed(book: Book, authority: str, node: Node) -> None:
    book.check_authority(authority, node)
    if node.info.policy.corrections == "NONE":
        refuse("NOT_AUTHORISED", "The root's policy allows no corrections. Set `corrections` to MANUAL or AUTOMATIC.")
