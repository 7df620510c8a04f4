"""Splits amounts exactly."""

from earmark_reducer.ledger.rows import Attempt
from earmark_schemas.vocabulary import Amounts


def split(amount: int, weights: list[int]) -> list[int]:
    """By largest remainder. Ties go to the earlier weight."""
    total = sum(weights)
    parts, remainders = zip(*(divmod(amount * weight, total) for weight in weights), strict=True)
    rounded_up = sorted(range(len(weights)), key=lambda place: -remainders[place])[: amount - sum(parts)]
    return [part + (place in rounded_up) for place, part in enumerate(parts)]


def apportion(attempt: Attempt, actual: Amounts) -> list[Amounts]:
    """A cost for each of the attempt's parts, in proportion to what they committed, or else to their weights."""
    if len(attempt.parts) == 1:
        return [actual]
    shared = attempt.parts[1:]
    costs: list[Amounts] = [{} for _ in shared]
    for resource, amount in actual.items():
        weights = [part.committed.get(resource, 0) for part in shared]
        amounts = split(amount, weights if any(weights) else [part.weight for part in shared])
        for cost, share in zip(costs, amounts, strict=True):
            cost[resource] = share
    return [{}, *costs]
