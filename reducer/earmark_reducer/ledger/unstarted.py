"""Remembers for a while what concerns an attempt that was never granted."""

from typing import Final

import msgspec

from earmark_reducer.ledger.book import Book
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.rows import Early, Refused, Unstarted
from earmark_reducer.ledger.settlement import about
from earmark_schemas.commands import AttemptCostObservation, CommitAttempt, Cost, listed
from earmark_schemas.decisions import Decision, Shortfall
from earmark_schemas.events import AttemptRefused, ObservationRetained
from earmark_schemas.vocabulary import Amounts, Code

_HOUR_MS: Final = 3_600_000
# An attempt id has one requester. More tokens or observations than this are mistakes, and the oldest make way.
_MOST: Final = 16
_MOST_BYTES: Final = 500_000


def remember_refusal(book: Book, key: str, row: Unstarted | None, command: CommitAttempt, decision: Decision) -> None:
    row = row or _new(book, key)
    shortfall = decision if isinstance(decision, Shortfall) else None
    row.refused = Refused(command, decision.code, "" if shortfall else decision.message, shortfall, book.now + _HOUR_MS)
    _reschedule(book, key, row)
    fields = about(command)
    fields["code"], fields["message"] = decision.code, decision.message
    book.record(AttemptRefused, book.find(command.node_id) or book.root, fields)


def remember_abandoned(book: Book, key: str, row: Unstarted | None, token_hash: str) -> None:
    row = row or _new(book, key)
    row.abandoned[token_hash] = book.now + _HOUR_MS
    if len(row.abandoned) > _MOST:
        del row.abandoned[next(iter(row.abandoned))]
    _reschedule(book, key, row)


def remember_early(
    book: Book, key: str, row: Unstarted | None, token_hash: str, command: AttemptCostObservation
) -> Decision:
    row = row or _new(book, key)
    cost = Cost(**{name: getattr(command, name) for name in Cost.__struct_fields__})
    duplicate = any(early.token_hash == token_hash and _identity(early.cost) == _identity(cost) for early in row.early)
    if not duplicate:
        row.early.append(Early(token_hash, cost, book.now + book.root.info.policy.settlement_window_ms))
        while len(row.early) > _MOST or len(msgspec.msgpack.encode(row.early)) > _MOST_BYTES:
            retain(book, book.root, command.attempt_id, row.early.pop(0).cost, "OBSERVATION_EARLY")
        _reschedule(book, key, row)
    message = "The attempt is not known yet. The observation waits one settlement window for it."
    return Decision(code="OBSERVATION_EARLY", duplicate=duplicate, message=message)


def on_unstarted_timer(book: Book, key: str, attempt_id: str, row: Unstarted) -> None:
    if row.refused and row.refused.until <= book.now:
        row.refused = None
    row.abandoned = {token_hash: until for token_hash, until in row.abandoned.items() if until > book.now}
    for early in row.early:
        if early.until <= book.now:
            retain(book, book.root, attempt_id, early.cost, "OBSERVATION_EARLY")
    row.early = [early for early in row.early if early.until > book.now]
    _reschedule(book, key, row)


def amounts_of(cost: Cost | AttemptCostObservation) -> Amounts:
    return {quantity.units: quantity.amount for quantity in listed(cost.actual)}


def retain(book: Book, node: Node, attempt_id: str, cost: Cost | AttemptCostObservation, code: Code) -> None:
    book.emit(
        ObservationRetained,
        node,
        attempt_id=attempt_id,
        code=code,
        observed=amounts_of(cost),
        provider_usage_id=cost.provider_usage_id,
        payload_hash=cost.payload_hash,
        observed_at=cost.observed_at,
        details=cost.details,
    )


def _identity(cost: Cost) -> object:
    return amounts_of(cost), cost.provider_usage_id, cost.payload_hash


def _new(book: Book, key: str) -> Unstarted:
    book.state.add(key, row := Unstarted())
    return row


def _reschedule(book: Book, key: str, row: Unstarted) -> None:
    times = [*row.abandoned.values(), *(early.until for early in row.early)]
    if row.refused:
        times.append(row.refused.until)
    if times:
        book.state.schedule(key, row, min(times), urgent=bool(row.early))
    else:
        book.state.delete(key, row)
