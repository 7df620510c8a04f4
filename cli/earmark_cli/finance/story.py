"""Tells an attempt's events in words, and says what can be done about how it stands."""

import re
from ast import literal_eval
from collections import Counter
from collections.abc import Iterator
from shlex import quote
from typing import Final

from earmark_cli.finance.places import Roots
from earmark_cli.finance.quantities import show_amounts
from earmark_cli.finance.times import show_time
from earmark_cli.listing import path_of
from earmark_schemas import events
from earmark_schemas.events import Event
from earmark_schemas.vocabulary import CONCURRENCY, MONEY

# The event keeps only the refusal's words, which name the budget that was in the way. It may be an ancestor.
_NAMED: Final = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") is (?:frozen|short)""")
_LIMIT: Final = re.compile(r" is short: its (.+?) limit is .+?(?: per (hour|day|week|month))?, with ")
_REMEDIES: Final = {
    "BUDGET_CLOSED": "A closed budget never opens again. Run the work under a new one.",
    "DEADLINE_PASSED": "A budget whose deadline has passed never opens again. Run the work under a new one.",
    "UNKNOWN_BUDGET": "Check the budget's id against `earmark status`, or create it.",
    "UNKNOWN_RESOURCE": "Correct the resource's name, or add it to the root's `resources`.",
    "UNKNOWN_RESERVATION": "Make the reservation first, or commit without naming one.",
    "RESERVATION_UNAVAILABLE": "Make a new reservation, or commit without naming one.",
    "ATTEMPT_ENDED": "The requester gave up waiting for the answer. `earmark doctor` shows whether the reducer lags.",
    "EXECUTOR_INELIGIBLE": "Give the call both of its token limits.",
}
_RETAINED: Final = {
    "OBSERVATION_LATE": "it came after the settlement deadline",
    "OBSERVATION_CONFLICTING": "another report had settled the attempt",
    "OBSERVATION_EARLY": "no such attempt was granted in time",
    "INVALID_TOKEN": "its token was wrong",
}


def tell(attempt_id: str, story: list[Event], roots: Roots) -> Iterator[str]:
    """One root's events about the attempt, the grants of its retries among them."""
    own = [event for event in story if getattr(event, "attempt_id", None) == attempt_id]
    yield f"Attempt {attempt_id} under {story[0].root_id}"
    asked = next((event for event in reversed(own) if isinstance(event, events.AttemptEvent)), None)
    if asked is not None:
        budget = path_of(asked.root_id, asked.node_id)
        yield f"Budget {budget}, action {asked.action_id}, executor {asked.executor_id}, reason {asked.reason}"
    yield ""
    for event in story:
        other = getattr(event, "attempt_id", attempt_id)
        words = _words(event, roots) if other == attempt_id else f"Retried as {other}."
        yield f"{show_time(event.at, roots.zone(event))}  {words}"
    yield ""
    yield from _standing(own, roots)


def remedy(refusal: events.AttemptRefused) -> list[str]:
    named = _NAMED.match(refusal.message)
    budget = quote(path_of(refusal.root_id, literal_eval(named[1]) if named else refusal.node_id))
    if refusal.code == "LIMIT_EXCEEDED" and (limit := _LIMIT.search(refusal.message)):
        resource, period = limit.groups()
        amount = f"AMOUNT{f'/{period}' if period else ''}{'' if resource == MONEY else f' -r {quote(resource)}'}"
        return [
            *([f"Spend counts against this limit only until the {period} ends."] if period else []),
            f"To see what is held: earmark holds {budget}",
            f"To raise the limit: earmark set-limit {budget} {amount}",
        ]
    if refusal.code == "BUDGET_FROZEN":
        return [f"To admit work again: earmark unfreeze {budget}"]
    if refusal.code == "EXECUTOR_INELIGIBLE" and "suspended" in refusal.message:
        return [_reinstate(refusal)]
    return [_REMEDIES.get(refusal.code, "Correct the request as the message says.")]


def _words(event: Event, roots: Roots) -> str:
    currency = roots.currency(event)
    ending = ""
    if isinstance(event, events.ExecutionEvent) and any(CONCURRENCY in entry.amounts for entry in event.entries):
        ending = f"{event.execution.capitalize().replace('_', ' ')}. "
    match event:
        case events.AttemptRefused():
            return f"Refused, {event.code}: {event.message}"
        case events.AttemptCommitted():
            retry = f" It retries {event.retry_of}." if event.retry_of else ""
            named = f" It named the reservation {event.reservation_id}." if event.reservation_id else ""
            return f"Granted, holding {_held(event, currency)}.{retry}{named}"
        case events.AttemptCostProvisionallySettled():
            deadline = show_time(event.settles_at, roots.zone(event))
            return f"{ending}No cost was reported, so the hold stays until one is, or until {deadline}."
        case events.AttemptCostSettled():
            usage = f" The provider's id is {event.provider_usage_id}." if event.provider_usage_id else ""
            actual, reclaimed = show_amounts(event.actual, currency), show_amounts(event.reclaimed, currency)
            return f"{ending}Charged its measured cost of {actual}, and got back {reclaimed}.{usage}"
        case events.AttemptCostSettledConservatively():
            return f"No cost came in time, so all that it held was charged: {show_amounts(event.actual, currency)}."
        case events.AttemptCostCorrected():
            who = "a late report" if event.authority is None else event.actor or "an operator"
            why = f" Note: {event.note}" if event.note else ""
            return f"Corrected by {who}, a change of {show_amounts(event.actual, currency)}.{why}"
        case events.AttemptCostOverrun():
            return f"It cost {show_amounts(event.excess, currency)} more than it held, so its executor was suspended."
        case events.ObservationRetained():
            cause = _RETAINED.get(event.code, event.code)
            return f"A report of {show_amounts(event.observed, currency)} changed nothing: {cause}."
    return ending.strip()


def _held(grant: events.AttemptCommitted, currency: str) -> str:
    parts: dict[str, Counter[str]] = {}
    for entry in grant.entries:
        if entry.status == "COMMITTED" and (amounts := {r: n for r, n in entry.amounts.items() if r != CONCURRENCY}):
            parts.setdefault(entry.node_id, Counter()).update(amounts)
    if parts.keys() <= {grant.node_id}:
        return show_amounts(parts.get(grant.node_id, {}), currency)
    return " and ".join(f"{show_amounts(amounts, currency)} at {node_id}" for node_id, amounts in parts.items())


def _standing(story: list[Event], roots: Roots) -> Iterator[str]:
    # An id can be used again once the reducer has forgotten it, and only its latest use still matters.
    starts = [n for n, event in enumerate(story) if isinstance(event, events.AttemptCommitted | events.AttemptRefused)]
    if not starts:
        yield "It was never granted or refused under this root."
        return
    first, *rest = story[starts[-1] :]
    if isinstance(first, events.AttemptRefused):
        yield "It was refused, and nothing was charged. Asking again takes a new attempt id."
        yield from remedy(first)
        return
    charges = [event for event in rest if isinstance(event, events.AttemptCharge)]
    if not charges:
        ended = any(isinstance(event, events.AttemptCostProvisionallySettled) for event in rest)
        yield f"It is {'waiting for its cost' if ended else 'running'}, and still holds its commitment."
        return
    charged: Counter[str] = Counter()
    for charge in charges:
        charged.update(charge.actual)
    yield f"In all it is charged {show_amounts(charged, roots.currency(first))}."
    if isinstance(charges[-1], events.AttemptCostSettledConservatively):
        late = any(isinstance(event, events.ObservationRetained) and event.code == "OBSERVATION_LATE" for event in rest)
        command = f"earmark correct {quote(charges[-1].attempt_id)} --root {quote(first.root_id)}"
        yield f"That is assumed. To book the true cost: {command} {'--observed' if late else '--to AMOUNT'}"
    if any(isinstance(event, events.AttemptCostOverrun) for event in rest):
        yield _reinstate(charges[0])


def _reinstate(event: events.AttemptEvent) -> str:
    return f"If the executor is still suspended: earmark reinstate {quote(event.root_id)} {quote(event.executor_id)}"
