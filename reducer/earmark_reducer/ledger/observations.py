"""The commands that an attempt's token authorises: extending it, finishing it, and reporting its cost."""

from hashlib import sha256
from typing import Final

from earmark_reducer.ledger import unstarted
from earmark_reducer.ledger.book import Book, Refusal, refuse
from earmark_reducer.ledger.corrections import check_totals, correct
from earmark_reducer.ledger.forms import read_actual
from earmark_reducer.ledger.limits import is_limited
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.rows import ATTEMPT, SUSPENSION, Attempt, Early, Seen, Suspension, Unstarted, key_of
from earmark_reducer.ledger.settlement import Observation, emit_about, end_execution, held_by, settle, stop
from earmark_schemas.commands import AttemptCostObservation, ExtendAttempt, FinishAttempt
from earmark_schemas.decisions import AttemptDecision, Decision
from earmark_schemas.events import AttemptCostOverrun
from earmark_schemas.vocabulary import CONSUMED, Amounts, Code

_MOST_SEEN: Final = 16
_MESSAGES: Final = {
    "OK": "",
    "ATTEMPT_ENDED": "The attempt's execution is over, so it cannot be extended.",
    "OBSERVATION_LATE": "The attempt was settled conservatively already. The observation is kept for audit.",
    "OBSERVATION_CONFLICTING": "The attempt was settled by a different observation. This one is kept for audit.",
}


def extend_attempt(book: Book, command: ExtendAttempt) -> Decision:
    key = key_of(ATTEMPT, command.root_id, command.attempt_id)
    attempt = _owned(book, book.state.get(key), command)
    if attempt.execution != "RUNNING":
        return _decision(attempt, "ATTEMPT_ENDED")
    if book.now + command.timeout_ms > attempt.due:
        book.state.schedule(key, attempt, book.now + command.timeout_ms, True)
        book.touch(book.node(attempt.command.node_id))
    return _decision(attempt, "OK")


def finish_attempt(book: Book, command: FinishAttempt) -> Decision:
    cost = command.cost
    observed = _read(book, cost) if cost else {}
    key = key_of(ATTEMPT, command.root_id, command.attempt_id)
    known = book.state.get(key)
    if (known is None or type(known) is Unstarted) and not book.misrouted:
        unstarted.remember_abandoned(book, key, known, _hash(command.attempt_token))
    attempt = _owned(book, known, command)
    check_totals(book, attempt, observed)
    node = book.node(attempt.command.node_id)
    if attempt.execution == "RUNNING":
        if cost and attempt.accounting == "OPEN":
            stop(book, node, attempt, command.outcome)
        else:
            end_execution(book, key, attempt, command.outcome)
    return _observe(book, key, node, attempt, observed, cost) if cost else _decision(attempt, "OK")


def attempt_cost_observation(book: Book, command: AttemptCostObservation) -> Decision:
    observed = _read(book, command)
    key = key_of(ATTEMPT, command.root_id, command.attempt_id)
    known = book.state.get(key)
    if known is None or type(known) is Unstarted:
        book.check_topic()
        return unstarted.remember_early(book, key, known, _hash(command.attempt_token), command)
    attempt = _owned(book, known, command)
    check_totals(book, attempt, observed)
    return _observe(book, key, book.node(attempt.command.node_id), attempt, observed, command)


def apply_early(book: Book, key: str, attempt: Attempt, waiting: list[Early]) -> None:
    node = book.node(attempt.command.node_id)
    for early in waiting:
        observed = unstarted.amounts_of(early.cost)
        try:
            _check_token(attempt, early.token_hash)
            check_totals(book, attempt, observed)
        except Refusal as refusal:
            unstarted.retain(book, node, attempt.command.attempt_id, early.cost, refusal.decision.code)
        else:
            _observe(book, key, node, attempt, observed, early.cost)


def _hash(token: str) -> str:
    return sha256(token.encode()).hexdigest()


def _check_token(attempt: Attempt, token_hash: str) -> None:
    if token_hash != attempt.command.token_hash.lower():
        refuse("INVALID_TOKEN", "The token is not the one that the attempt was committed with.")


def _owned(book: Book, known: object, command: ExtendAttempt | FinishAttempt | AttemptCostObservation) -> Attempt:
    if type(known) is not Attempt:
        refuse("UNKNOWN_ATTEMPT", f"No attempt {command.attempt_id!r} has been granted, or it has left the state.")
    _check_token(known, _hash(command.attempt_token))
    book.check_topic()
    return known


def _read(book: Book, cost: Observation) -> Amounts:
    observed = read_actual(cost.actual)
    if not CONSUMED.issuperset(observed):
        book.check_resources(observed)
    return observed


def _observe(book: Book, key: str, node: Node, attempt: Attempt, observed: Amounts, cost: Observation) -> Decision:
    seen = Seen(observed, cost.provider_usage_id, cost.payload_hash, "OK")
    if attempt.accounting != "FINALLY_SETTLED":
        attempt.seen.append(seen)
        if settle(book, key, node, attempt, observed, cost):
            _flag_overrun(book, node, attempt, observed)
        return _decision(attempt, "OK")
    mends = attempt.conservative and not attempt.corrected and node.info.policy.corrections == "AUTOMATIC"
    for earlier in attempt.seen:
        seen.code = earlier.code
        if earlier == seen and not mends:
            return _decision(attempt, earlier.code, duplicate=True)
    if mends:
        seen.code = "OK"
        correct(book, key, attempt, observed, cost, None)
    else:
        seen.code = "OBSERVATION_LATE" if attempt.conservative else "OBSERVATION_CONFLICTING"
        unstarted.retain(book, node, attempt.command.attempt_id, cost, seen.code)
    attempt.seen.insert(0 if mends else len(attempt.seen), seen)
    if len(attempt.seen) > _MOST_SEEN:
        del attempt.seen[1]  # The first is the one that counted.
    book.state.dirty[key] = attempt
    if attempt.conservative:
        _flag_overrun(book, node, attempt, observed)
    return _decision(attempt, seen.code)


def _flag_overrun(book: Book, node: Node, attempt: Attempt, observed: Amounts) -> None:
    committed, holders = held_by(attempt), [book.node(part.node_id) for part in attempt.parts]
    excess = {
        resource: amount - committed.get(resource, 0)
        for resource, amount in observed.items()
        if amount > committed.get(resource, 0) and any(is_limited(holder, resource) for holder in holders)
    }
    if excess:
        key = key_of(SUSPENSION, node.root_id, attempt.command.executor_id)
        if book.state.get(key) is None:
            book.state.add(key, row := Suspension())
            book.state.schedule(key, row, 0, False)
            node.info.suspended += 1
        emit_about(book, AttemptCostOverrun, node, attempt, excess=excess)


def _decision(attempt: Attempt, code: Code, duplicate: bool = False) -> Decision:
    return AttemptDecision(
        code=code,
        duplicate=duplicate,
        message=_MESSAGES[code],
        attempt_id=attempt.command.attempt_id,
        execution=attempt.execution,
        accounting=attempt.accounting,
    )
