"""Finds the charges that `earmark correct` is about, and works out what each should become."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Final

from msgspec import Struct

from earmark_cli.finance.places import Roots
from earmark_schemas.events import (
    AttemptCommitted,
    AttemptCostCorrected,
    AttemptCostSettled,
    AttemptCostSettledConservatively,
    Event,
    ObservationRetained,
)
from earmark_schemas.vocabulary import Amounts

KINDS: Final = (
    AttemptCommitted,
    AttemptCostSettled,
    AttemptCostSettledConservatively,
    AttemptCostCorrected,
    ObservationRetained,
)
Settled = AttemptCostSettled | AttemptCostSettledConservatively


@dataclass(slots=True)
class Charge:
    settlement: Settled
    actual: Counter[str]  # With its corrections.
    corrected: bool = False
    observed: Amounts | None = None  # The first report that came too late.


class Correction(Struct, gc=False):
    root_id: str
    attempt_id: str
    node_id: str
    executor_id: str
    settled_at: datetime
    currency: str
    charged: Amounts
    actual: Amounts
    # The ledger's answer, once it has been sent.
    code: str | None = None
    message: str = ""


def find_charges(
    events: Iterable[Event], granted: Callable[[AttemptCommitted, Roots], bool], settled: Callable[[Settled], bool]
) -> tuple[list[Charge], int]:
    """The charges whose grant and settlement are both wanted, and how many wanted grants are not settled yet."""
    roots = Roots()
    unsettled: set[tuple[str, str]] = set()
    charges: dict[tuple[str, str], Charge] = {}
    for event in events:
        roots.follow(event)
        if not isinstance(event, KINDS):
            continue
        key = event.root_id, event.attempt_id
        if isinstance(event, AttemptCommitted):
            charges.pop(key, None)  # The id has been used again, so a correction would reach the new attempt.
            if granted(event, roots):
                unsettled.add(key)
        elif isinstance(event, Settled):
            if key in unsettled and settled(event):
                charges[key] = Charge(event, Counter(event.actual))
            unsettled.discard(key)
        elif charge := charges.get(key):
            if isinstance(event, AttemptCostCorrected):
                charge.actual.update(event.actual)
                charge.corrected = True
            elif event.code == "OBSERVATION_LATE" and charge.observed is None:
                charge.observed = event.observed
    return list(charges.values()), len(unsettled)


def correction_of(charge: Charge, actual: Amounts) -> Correction | None:
    """None if that is what it is charged already."""
    event, charged = charge.settlement, {resource: charge.actual[resource] for resource in actual}
    if charged == actual:
        return None
    return Correction(
        event.root_id, event.attempt_id, event.node_id, event.executor_id, event.at, event.currency, charged, actual
    )
