"""Plans corrections from the ledger, shows them, and sends them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from earmark._link import Link, NoAnswer, Target
from earmark_cli.finance.corrections import KINDS, Charge, Correction, Settled, correction_of, find_charges
from earmark_cli.finance.places import Roots, is_within
from earmark_cli.finance.quantities import show_amounts
from earmark_cli.finance.reading import mentioning, of_kinds, read_events
from earmark_cli.finance.times import Window
from earmark_cli.operating import new_id
from earmark_cli.progress import progress_bar
from earmark_schemas.commands import CorrectCost, Quantity
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import AttemptCommitted, AttemptCostSettledConservatively
from earmark_schemas.reading import checked
from earmark_schemas.vocabulary import Amounts

# What a charge should become. None stands for what its late report said.
TrueCost = Callable[[Charge], Amounts] | None
# The corrections, and how many attempts were left alone for each reason.
Plan = tuple[list[Correction], Counter[str]]

_AT_ONCE: Final = 500
_SHOWN: Final = 10


@dataclass(frozen=True)
class Selection:
    """Conservative settlements, by when and by whom their attempts were granted."""

    window: Window
    within: str | None
    executors: list[str]
    labels: dict[str, str]

    def granted(self, event: AttemptCommitted, roots: Roots) -> bool:
        return (
            self.window.holds(event.at, roots.zone(event))
            and (not self.executors or event.executor_id in self.executors)
            and is_within(self.within, event.ancestor_path)
        )

    def settled(self, event: Settled) -> bool:
        return isinstance(event, AttemptCostSettledConservatively) and self.labels.items() <= event.labels.items()


def plan_one(target: Target, root_id: str | None, attempt_id: str, true_cost: TrueCost) -> Plan:
    events = read_events(target, root_id, mentioning(attempt_id))
    charges, unsettled = find_charges(events, lambda event, _: event.attempt_id == attempt_id, lambda _: True)
    if len(charges) + unsettled > 1:
        raise EarmarkError(f"Several roots have an attempt {attempt_id!r}. Name one with --root.")
    if not charges:
        state = "is not settled yet" if unsettled else "was never granted"
        raise EarmarkError(f"The attempt {attempt_id!r} {state}, so it has no charge to correct. See `earmark why`.")
    actual = true_cost(charges[0]) if true_cost else charges[0].observed
    if actual is None:
        raise EarmarkError(f"The attempt {attempt_id!r} has no late report. Give its true cost with --to.")
    correction = correction_of(charges[0], actual)
    return ([correction], Counter()) if correction else ([], Counter(["charged that already"]))


def plan_many(target: Target, root_id: str | None, selection: Selection, true_cost: TrueCost) -> Plan:
    """A guess never replaces a correction or a report."""
    charges, unsettled = find_charges(
        read_events(target, root_id, of_kinds(*KINDS)), selection.granted, selection.settled
    )
    corrections, left = [], Counter({"not settled yet": unsettled})
    for charge in charges:
        if charge.corrected:
            left["corrected already"] += 1
        elif true_cost and charge.observed is not None:
            left["with a late report, which --observed would book"] += 1
        elif (actual := true_cost(charge) if true_cost else charge.observed) is None:
            left["with no late report"] += 1
        elif correction := correction_of(charge, actual):
            corrections.append(correction)
        else:
            left["charged that already"] += 1
    return corrections, +left


def preview(corrections: list[Correction]) -> Iterator[str]:
    for each in corrections[:_SHOWN]:
        change = _change(each.charged, each.actual, each.currency)
        yield f"{each.attempt_id} at {each.node_id}, by {each.executor_id}: {change}"
    if len(corrections) > _SHOWN:
        yield f"... and {len(corrections) - _SHOWN:,} more, which --json lists."
    sums: dict[str, tuple[Counter[str], Counter[str]]] = {}
    for each in corrections if len(corrections) > 1 else ():
        charged, actual = sums.setdefault(each.currency, (Counter(), Counter()))
        charged.update(each.charged)
        actual.update(each.actual)
    for currency, (charged, actual) in sums.items():
        yield f"In all: {_change(charged, actual, currency)}"


def _change(charged: Amounts, actual: Amounts, currency: str) -> str:
    return f"{show_amounts(charged, currency)} -> {show_amounts(actual, currency)}"


def send_all(link: Link, corrections: list[Correction], actor: str, note: str | None) -> None:
    """Give each its answer. A command states the true cost, not the difference, so a repeat moves nothing."""
    with progress_bar("Correcting", len(corrections) > _AT_ONCE) as advance:
        for start in range(0, len(corrections), _AT_ONCE):
            some = corrections[start : start + _AT_ONCE]
            futures = [link.submit(_command(each, actor, note)) for each in some]
            for each, future in zip(some, futures, strict=True):
                try:
                    decision = future.result()
                except NoAnswer as error:
                    raise NoAnswer(f"{error} It is safe to run this again, which corrects what is left.") from None
                each.code, each.message = decision.code, decision.message
            if advance:
                advance(start + len(some), len(corrections))


def _command(correction: Correction, actor: str, note: str | None) -> CorrectCost:
    return checked(
        CorrectCost(
            id=new_id(),
            root_id=correction.root_id,
            attempt_id=correction.attempt_id,
            actual=[Quantity(amount, resource) for resource, amount in correction.actual.items()],
            authority=correction.root_id,
            actor=actor,
            note=note,
        )
    )
