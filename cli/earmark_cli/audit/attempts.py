"""The rules for events about attempts: each grant ends once, and is settled once, out of what it committed."""

from collections import Counter
from datetime import timedelta
from operator import attrgetter
from typing import Final

from earmark_cli.audit.books import Attempt, Books, Budget, require
from earmark_cli.audit.budgets import Rule, check_admits, check_authority, check_compensation
from earmark_cli.audit.entries import CHARGE, COMMIT, SPEND, UNCOMMIT, Move, agree, minus, total
from earmark_schemas import events
from earmark_schemas.vocabulary import CONCURRENCY, RETRIES, UNOBSERVABLE, Amounts

_identity: Final = attrgetter("node_id", "action_id", "executor_id", "reason")


def _committed(books: Books, budget: Budget, event: events.AttemptCommitted) -> None:
    require(event.attempt_id not in books.attempts, "the attempt was granted already")
    require(event.executor_id not in books.suspended, "its executor is suspended")
    require(event.reservation_id is None or event.reservation_id in books.reservations, "its reservation is not open")
    for node_id in {entry.node_id for entry in event.entries}:
        check_admits(books.budget(node_id))
    retries = {RETRIES: int(event.retry_of is not None)}
    agree(books, total(event, CHARGE), "its entries charge", retries, "this grant costs")
    held = _parts(event, COMMIT)
    require(held.pop((budget.id, CONCURRENCY), 0) == 1, "it does not commit one of CONCURRENCY")
    books.attempts[event.attempt_id] = Attempt(event, held)
    _expose(budget, event.contingent, 1)


def _finished(books: Books, budget: Budget, event: events.AttemptFinished) -> None:
    attempt = _follow(books, budget, event, must_end=True)
    require(attempt.settled, "the attempt is not settled yet")


def _provisionally_settled(books: Books, budget: Budget, event: events.AttemptCostProvisionallySettled) -> None:
    attempt = _follow(books, budget, event, must_end=True)
    require(not attempt.settled, "the attempt was settled already")
    window = timedelta(milliseconds=books.policy.settlement_window_ms)
    require(event.settles_at - event.at == window, "its deadline is not one settlement window away")
    attempt.settles_at = event.settles_at


def _settled(
    books: Books, budget: Budget, event: events.AttemptCostSettled | events.AttemptCostSettledConservatively
) -> None:
    attempt = _follow(books, budget, event, must_end=False)
    require(not attempt.settled, "the attempt was settled already")
    require(event.currency == books.currency, "its currency is not the root's")
    require(event.retry_of == attempt.grant.retry_of, "its `retry_of` is not the grant's")
    require(UNOBSERVABLE.isdisjoint(event.actual), "it charges a resource that is not consumed")
    committed: Amounts = {}
    for (_, resource), amount in attempt.held.items():
        committed[resource] = committed.get(resource, 0) + amount
    agree(books, total(event, SPEND, CHARGE), "its entries charge", event.actual, "it states")
    reclaimed = minus(total(event, UNCOMMIT), {CONCURRENCY: _parts(event, UNCOMMIT)[budget.id, CONCURRENCY]})
    agree(books, reclaimed, "its entries reclaim", event.reclaimed, "it states")
    balance = minus(committed, event.actual)
    unused = {resource: amount for resource, amount in balance.items() if amount > 0}
    agree(books, reclaimed, "it reclaims", unused, "the commitment leaves")
    released = _parts(event, SPEND, UNCOMMIT)
    del released[budget.id, CONCURRENCY]
    require(released == attempt.held, "it does not release exactly what the attempt committed at each budget")

    if isinstance(event, events.AttemptCostSettledConservatively):
        require(attempt.settles_at == event.at, "it is not at the attempt's settlement deadline")
        require(UNOBSERVABLE.issuperset(unused), "it charges less than the whole commitment")
    else:
        require(event.at <= (attempt.settles_at or event.at), "it comes after the attempt's settlement deadline")
        excess = {resource: -amount for resource, amount in balance.items() if amount < 0}
        if any(above.limits(resource) for resource in excess for above in budget.chain()):
            books.overrun = event.attempt_id, excess
    attempt.settled = True
    if not attempt.running:
        del books.attempts[event.attempt_id]


def _follow(books: Books, budget: Budget, event: events.ExecutionEvent, must_end: bool) -> Attempt:
    """Find the open attempt that an event is about, and end its execution if the event does."""
    require(event.attempt_id in books.attempts, "the attempt was never granted, or was settled already")
    attempt = books.attempts[event.attempt_id]
    require(_identity(event) == _identity(attempt.grant), "its budget, action, executor or reason is not the grant's")
    require(attempt.running or event.execution != "RUNNING", "the attempt's execution has ended")
    ends = attempt.running and event.execution != "RUNNING"
    returned = _parts(event, UNCOMMIT)
    require(returned.pop((budget.id, CONCURRENCY), 0) == ends, "CONCURRENCY must return just when the execution ends")
    if must_end:
        require(ends, "it ends no execution")
        require(not returned, "it reclaims more than CONCURRENCY")
    if ends:
        attempt.running = False
        _expose(budget, attempt.grant.contingent, -1)
        if attempt.settled:
            del books.attempts[event.attempt_id]
    return attempt


def _corrected(books: Books, budget: Budget, event: events.AttemptCostCorrected) -> None:
    attempt = books.attempts.get(event.attempt_id)
    require(attempt is None or attempt.settled, "the attempt is not settled yet")
    check_compensation(books, event)
    if event.authority is None:
        automatic = books.policy.corrections == "AUTOMATIC" and event.basis == "CONSERVATIVE"
        require(automatic, "it has no authority, and the root's policy does not make it automatic")
    else:
        check_authority(books, budget, event.authority)


def _overran(books: Books, budget: Budget, event: events.AttemptCostOverrun) -> None:
    # A late observation may show an overrun too, of a commitment that is long forgotten here.
    if books.overrun is not None:
        (attempt_id, excess), books.overrun = books.overrun, None
        require(attempt_id == event.attempt_id and event.excess, "it is not the overrun that was just settled")
        settled = {resource: excess.get(resource, 0) for resource in event.excess}
        agree(books, event.excess, "it states an excess of", settled, "the settlement's was")
    books.suspended.add(event.executor_id)


def _reinstated(books: Books, budget: Budget, event: events.ExecutorReinstated) -> None:
    require(event.executor_id in books.suspended, "the executor was not suspended")
    books.suspended.remove(event.executor_id)


def _parts(event: events.Event, *moves: Move) -> Counter[tuple[str, str]]:
    """Its entries of these kinds, by budget and resource."""
    parts: Counter[tuple[str, str]] = Counter()
    for entry in event.entries:
        if (entry.status, entry.was) in moves:
            for resource, amount in entry.amounts.items():
                if amount:
                    parts[entry.node_id, resource] += amount
    return parts


def _expose(budget: Budget, contingent: Amounts, sign: int) -> None:
    for resource, amount in contingent.items():
        for above in budget.chain():
            above.totals[resource].contingent += sign * amount


RULES: Final[dict[type[events.Event], Rule]] = {
    events.AttemptCommitted: _committed,
    events.AttemptFinished: _finished,
    events.AttemptCostProvisionallySettled: _provisionally_settled,
    events.AttemptCostSettled: _settled,
    events.AttemptCostSettledConservatively: _settled,
    events.AttemptCostCorrected: _corrected,
    events.AttemptCostOverrun: _overran,
    events.ExecutorReinstated: _reinstated,
}
