"""Grants an attempt the most that it can cost, or refuses it."""

from bisect import bisect_left
from typing import Final

import msgspec

from earmark_reducer.ledger import unstarted
from earmark_reducer.ledger.book import Book, Refusal, check_labels, refuse
from earmark_reducer.ledger.fitting import Claim, check_total, fits, secure
from earmark_reducer.ledger.forms import priced, read_amounts
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.observations import apply_early
from earmark_reducer.ledger.reservation_ends import find_reservation, use_reservation
from earmark_reducer.ledger.rows import ATTEMPT, SUSPENSION, Attempt, Part, Reservation, Unstarted, key_of
from earmark_reducer.ledger.settlement import about, expose, held_by
from earmark_reducer.ledger.shares import split
from earmark_schemas.commands import CommitAttempt
from earmark_schemas.decisions import Decision, Grant
from earmark_schemas.events import AttemptCommitted
from earmark_schemas.vocabulary import (
    BUILT_IN,
    CONCURRENCY,
    RETRIES,
    Amounts,
)

_MOST_LENDER_BYTES: Final = 200_000


def commit_attempt(book: Book, command: CommitAttempt) -> Decision:
    key = key_of(ATTEMPT, command.root_id, command.attempt_id)
    content = msgspec.structs.replace(command, id="-")  # Not blank: a stored command must still be a valid one.
    known = book.state.get(key)
    if type(known) is Attempt or (type(known) is Unstarted and known.refused):
        return _repeat(book, content, known)
    assert known is None or type(known) is Unstarted
    try:
        attempt = _grant(book, key, content, known)
    except Refusal as refusal:
        unstarted.remember_refusal(book, key, known, content, refusal.decision)
        return refusal.decision
    if known is not None:
        apply_early(book, key, attempt, known.early)
    return _decision(attempt, duplicate=False)


def _repeat(book: Book, content: CommitAttempt, known: Attempt | Unstarted) -> Decision:
    first = known if isinstance(known, Attempt) else known.refused
    assert first is not None
    if first.command != content:
        _check_amounts(book, content)
        refuse("ID_CONFLICT", f"The attempt id {content.attempt_id!r} was used for something else. Use a new one.")
    if isinstance(first, Attempt):
        book.check_topic()
        return _decision(first, duplicate=True)
    refusal = first.shortfall or Decision(code=first.code, message=first.message)
    return msgspec.structs.replace(refusal, duplicate=True)


def _grant(book: Book, key: str, command: CommitAttempt, earlier: Unstarted | None) -> Attempt:
    call = command.model_call
    max_tokens = call.max_tokens if call else None
    amounts = _check_amounts(book, command)
    node = book.node(command.node_id)
    sharers = _sharers(book, node, command) if command.shares else []
    if command.labels:
        check_labels(node.labels() | command.labels)
    named = None
    if command.reservation_id is not None:
        named = find_reservation(book, command.reservation_id) or refuse(
            "UNKNOWN_RESERVATION", f"There is no reservation {command.reservation_id!r}."
        )
    if sharers:
        _check_lenders(sharers, named)
    book.check_topic()
    if earlier is not None and command.token_hash.lower() in earlier.abandoned:
        refuse("ATTEMPT_ENDED", "Its requester gave up on this attempt before the commitment arrived.")
    _check_admitted(book, command, node, sharers, named)

    claims = _claims(command, amounts, node, sharers, named)
    if call and max_tokens and call.min_tokens is not None and call.min_tokens < max_tokens and not fits(book, claims):

        def too_many(tokens: int) -> bool:
            return not fits(book, _claims(command, priced(command, tokens), node, sharers, named))

        caps = range(call.min_tokens, max_tokens)
        max_tokens = caps[max(0, bisect_left(caps, True, key=too_many) - 1)]
        claims = _claims(command, priced(command, max_tokens), node, sharers, named)
    secure(book, claims)

    parts = [Part(node.id, claims[0].amounts, claims[0].draws)]
    node.row.references += 1
    book.touch(node)
    for place, sharer in enumerate(sharers, 1) if sharers else ():
        parts.append(Part(sharer.id, claims[place].amounts, claims[place].draws, command.shares[sharer.id]))
        sharer.row.references += 1
        book.touch(sharer)
    if named is not None:
        use_reservation(book, command.reservation_id, references=1)
    if command.contingent:
        expose(node, command.contingent, 1)
    attempt = Attempt(command=command, parts=parts, max_tokens=max_tokens, granted_at=book.now)
    timeout_ms = node.info.policy.attempt_timeout_ms if command.timeout_ms is None else command.timeout_ms
    if earlier is not None:
        book.state.delete(key, earlier)
    book.state.add(key, attempt)
    book.state.schedule(key, attempt, book.now + timeout_ms, True)
    fields = about(command)
    fields["retry_of"], fields["reservation_id"] = command.retry_of, command.reservation_id
    fields["contingent"] = command.contingent
    book.record(AttemptCommitted, node, fields)
    return attempt


def _check_amounts(book: Book, command: CommitAttempt) -> Amounts:
    amounts = read_amounts(command)
    if command.contingent or not BUILT_IN.issuperset(amounts):
        book.check_resources([*amounts, *command.contingent])
        for resource, amount in command.contingent.items():
            check_total(resource, book.root.lines[resource][0].contingent + amount)
    return amounts


def _sharers(book: Book, node: Node, command: CommitAttempt) -> list[Node]:
    found = {name: book.find(name) for name in sorted(command.shares)}
    for sharer in filter(None, found.values()):
        if node.id not in sharer.path:
            refuse("INVALID", f"The share {sharer.id!r} is not in the subtree of {node.id!r}.")
    return [book.node(name) for name in found]


def _check_lenders(sharers: list[Node], named: Reservation | None) -> None:
    """An event may have an entry for each share and each pool above it, and must fit in one Kafka record."""
    size = 0
    for sharer in sharers:
        lenders = [(above.id, pool) for above in sharer.chain for pool in above.row.pools]
        for owner_id, pool in [*lenders, (named.path[-1], named.pool)] if named else lenders:
            size += len("".join([sharer.id, owner_id, *pool.funds]).encode()) + 10 * (len(pool.funds) + 1)
    if size > _MOST_LENDER_BYTES:
        refuse("INVALID", "These shares can draw on more reserves than one event can list. Use fewer shares.")


def _check_admitted(
    book: Book, command: CommitAttempt, node: Node, sharers: list[Node], named: Reservation | None
) -> None:
    if sharers:
        order = "DEADLINE_PASSED", "CLOSED", "FROZEN", "OPEN"
        book.check_open(min(sharers, key=lambda sharer: order.index(book.barrier(sharer)[0])))
    book.check_open(node)
    if node.info.suspended and book.state.get(key_of(SUSPENSION, command.root_id, command.executor_id)):
        refuse(
            "EXECUTOR_INELIGIBLE",
            f"{command.executor_id!r} is suspended, as it cost more than it committed. An operator can reinstate it.",
        )
    if (call := command.model_call) and (call.max_input_tokens is None or call.max_tokens is None):
        refuse("EXECUTOR_INELIGIBLE", "A call without both max_input_tokens and max_tokens has no maximum to enforce.")
    if named is not None:
        if named.pool.ended:
            refuse("RESERVATION_UNAVAILABLE", f"The reservation {command.reservation_id!r} has ended.")
        if named.path[-1] not in node.path or named.action_class not in (None, command.action_class):
            refuse("RESERVATION_UNAVAILABLE", f"{command.reservation_id!r} is for another budget or action class.")


def _claims(
    command: CommitAttempt, amounts: Amounts, node: Node, sharers: list[Node], named: Reservation | None
) -> list[Claim]:
    """The attempt's own part, then each share, then the retry that it counts as."""
    own = {CONCURRENCY: 1} if sharers else {**amounts, CONCURRENCY: 1}
    claims = [Claim(node, own, "COMMITTED", named, command.reason)]
    if sharers:
        weights = [command.shares[sharer.id] for sharer in sharers]
        splits = {resource: split(amount, weights) for resource, amount in amounts.items()}
        for place, sharer in enumerate(sharers):
            part = {resource: parts[place] for resource, parts in splits.items()}
            claims.append(Claim(sharer, part, "COMMITTED", named, command.reason))
    if command.retry_of is not None:
        claims.append(Claim(node, {RETRIES: 1}, "ACTUAL", named, command.reason))
    return claims


def _decision(attempt: Attempt, duplicate: bool) -> Decision:
    command = attempt.command
    return Grant(
        duplicate=duplicate,
        attempt_id=command.attempt_id,
        execution=attempt.execution,
        accounting=attempt.accounting,
        token_hash=command.token_hash,
        committed=held_by(attempt),
        max_input_tokens=command.model_call.max_input_tokens if command.model_call else None,
        max_tokens=attempt.max_tokens,
    )
