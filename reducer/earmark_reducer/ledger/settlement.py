"""An attempt's two lifecycles after its grant: its execution ends, and its commitment is settled."""

from typing import Any

from earmark_reducer.ledger import holds
from earmark_reducer.ledger.book import Book
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.reservation_ends import use_reservation
from earmark_reducer.ledger.rows import FREE, Attempt, Draw, Part, Reservation
from earmark_reducer.ledger.schedule import refer
from earmark_reducer.ledger.shares import apportion
from earmark_schemas.commands import AttemptCostObservation, CommitAttempt, Cost
from earmark_schemas.events import (
    AttemptCostProvisionallySettled,
    AttemptCostSettled,
    AttemptCostSettledConservatively,
    AttemptFinished,
    ExecutionEvent,
)
from earmark_schemas.vocabulary import CONCURRENCY, RISK, Amounts, Outcome, from_millis

Observation = Cost | AttemptCostObservation


def held_by(attempt: Attempt) -> Amounts:
    """What it asked for and was granted, over all its parts."""
    total = attempt.parts[0].committed.copy()
    del total[CONCURRENCY]
    for part in attempt.parts[1:]:
        for resource, amount in part.committed.items():
            total[resource] = total.get(resource, 0) + amount
    return total


def expose(node: Node, contingent: Amounts, sign: int) -> None:
    for resource, amount in contingent.items():
        for balance in node.lines[resource]:
            balance.contingent += sign * amount


def end_execution(book: Book, key: str, attempt: Attempt, outcome: Outcome) -> None:
    """With no new cost to go by."""
    node = book.node(attempt.command.node_id)
    stop(book, node, attempt, outcome)
    book.touch(node)
    if attempt.accounting == "OPEN":
        attempt.accounting = "PROVISIONALLY_SETTLED"
        settles_at = book.now + node.info.policy.settlement_window_ms
        book.state.schedule(key, attempt, settles_at, True)
        emit_about(book, AttemptCostProvisionallySettled, node, attempt, settles_at=from_millis(settles_at))
    else:
        _keep_for_repeats(book, key, attempt)
        emit_about(book, AttemptFinished, node, attempt)


def stop(book: Book, node: Node, attempt: Attempt, outcome: Outcome) -> None:
    """Give back what follows the execution. The caller emits the event."""
    attempt.execution = outcome
    draws = attempt.parts[0].draws
    named = use_reservation(book, attempt.command.reservation_id) if draws else None
    holds.settle(book, node, {CONCURRENCY: 1}, {}, draws, named)
    if attempt.command.contingent:
        expose(node, attempt.command.contingent, -1)


def settle(book: Book, key: str, node: Node, attempt: Attempt, observed: Amounts, cost: Observation | None) -> bool:
    """Charge what was observed, and in full whatever was not. Returns whether that was more than was committed."""
    committed = held_by(attempt)
    actual = committed | observed
    actual.pop(RISK, None)
    named = None if (name := attempt.command.reservation_id) is None else use_reservation(book, name)
    reclaimed, is_over = {}, False
    if committed.get(RISK):
        reclaimed[RISK] = committed[RISK]
    for resource, amount in observed.items():
        if (unused := committed.get(resource, 0) - amount) > 0:
            reclaimed[resource] = unused
        elif unused:
            is_over = True
    for part, charge in zip(attempt.parts, apportion(attempt, actual), strict=True):
        holder = node if part.node_id == node.id else book.node(part.node_id)
        held = part.committed.copy()
        held.pop(CONCURRENCY, None)
        # Rounding can put a share above its part, even when the whole is within the commitment.
        may_be_over = is_over or charge is not actual
        part.actual = {r: min(n, held.get(r, 0)) for r, n in charge.items()} if may_be_over else charge.copy()
        holds.settle(book, holder, held, part.actual, part.draws, named)
        if may_be_over and part.actual != charge:
            excess = {resource: amount - part.actual[resource] for resource, amount in charge.items()}
            charge_more(book, holder, attempt, part, excess, named)
        book.touch(holder)
    attempt.accounting, attempt.settled_at, attempt.conservative = "FINALLY_SETTLED", book.now, cost is None
    if attempt.execution != "RUNNING":
        _keep_for_repeats(book, key, attempt)
    else:
        book.state.dirty[key] = attempt
    fields = charge_fields(node, attempt, actual, cost)
    fields["reclaimed"] = reclaimed
    book.record(AttemptCostSettled if cost else AttemptCostSettledConservatively, node, fields)
    return is_over


def charge_more(
    book: Book, node: Node, attempt: Attempt, part: Part, amounts: Amounts, named: Reservation | None
) -> None:
    """Book spend beyond a commitment, drawn as the commitment was, whether or not it fits."""
    draws = holds.plan(amounts, holds.sources(node, named, attempt.command.reason))
    holds.take(book, node, "ACTUAL", amounts, draws, named)
    for resource, amount in amounts.items():
        before = part.actual.get(resource, 0)
        part.actual[resource] = before + amount
        if resource in draws or resource in part.draws:
            so_far = part.draws.setdefault(resource, [Draw(FREE, 0, before)] if before else [])
            holds.extend(so_far, draws.get(resource) or [Draw(FREE, 0, amount)])


def on_attempt_timer(book: Book, key: str, attempt: Attempt) -> None:
    if attempt.execution == "RUNNING":
        end_execution(book, key, attempt, "TIMED_OUT")
    elif attempt.accounting != "FINALLY_SETTLED":
        settle(book, key, book.node(attempt.command.node_id), attempt, {}, None)
    else:
        book.state.delete(key, attempt)
        use_reservation(book, attempt.command.reservation_id, references=-1)
        for part in attempt.parts:
            refer(book, book.node(part.node_id), -1)


def about(command: CommitAttempt) -> dict[str, Any]:
    """The fields that every event about an attempt has."""
    return {
        "attempt_id": command.attempt_id,
        "action_id": command.action_id,
        "executor_id": command.executor_id,
        "reason": command.reason,
    }


def emit_about(book: Book, kind: type[ExecutionEvent], node: Node, attempt: Attempt, **fields: Any) -> None:
    book.emit(kind, node, **about(attempt.command), execution=attempt.execution, **fields)


def charge_fields(node: Node, attempt: Attempt, actual: Amounts, cost: Observation | None) -> dict[str, Any]:
    command = attempt.command
    fields = about(command)
    fields["actual"], fields["details"] = actual, cost.details if cost else {}
    fields["execution"], fields["retry_of"], fields["currency"] = (
        attempt.execution,
        command.retry_of,
        node.info.currency,
    )
    fields["labels"] = node.labels() | command.labels if command.labels else node.labels()
    if cost is not None:
        fields["provider_usage_id"], fields["payload_hash"] = cost.provider_usage_id, cost.payload_hash
        fields["observed_at"] = cost.observed_at
    return fields


def _keep_for_repeats(book: Book, key: str, attempt: Attempt) -> None:
    policy = book.root.info.policy
    kept_ms = policy.correction_window_ms if attempt.conservative else policy.retention_ms
    book.state.schedule(key, attempt, book.now + kept_ms, False)
