"""What makes a command INVALID whatever the state holds, and so comes before every other refusal."""

from collections.abc import Collection, Iterable
from functools import cache
from importlib.resources import files
from typing import Final

from earmark_reducer.ledger.book import check_labels, refuse
from earmark_schemas import commands
from earmark_schemas.commands import Command, CommitAttempt, CreateBudget, Quantity, listed
from earmark_schemas.vocabulary import (
    BUILT_IN,
    COUNTED,
    MAX_ATTEMPT_AMOUNT,
    MAX_RESOURCES,
    UNOBSERVABLE,
    Amounts,
)

# An event names a resource again in every entry, and must fit in one Kafka record.
_MAX_RESOURCE_BYTES: Final = 64


def check_form(command: Command) -> Iterable[str]:
    """Returns the resources that it names, less any that it declares."""
    match command:
        case commands.NewBudget() | commands.UpdateBudget():
            declared = _check_settings(command)
            stated = command.limits, command.child_limits, command.reserve
            groups = *stated, *command.period_limits.values(), *command.protected.values()
            return [resource for amounts in groups for resource in amounts or () if resource not in declared]
        case commands.Reserve():
            return command.amounts
        case commands.Reallocate():
            if command.from_ == command.to:
                refuse("INVALID", "`from` and `to` are the same budget.")
            return command.amounts
        case commands.Adjust():
            _check_consumed(command.amounts)
            return command.amounts
        case commands.CorrectCost() | commands.AttemptCostObservation():
            return read_actual(command.actual)
        case commands.FinishAttempt() if command.cost:
            return read_actual(command.cost.actual)
        case commands.CommitAttempt():
            return [*read_amounts(command), *command.contingent]
    return ()


def read_actual(actual: list[Quantity] | Quantity) -> Amounts:
    quantities = listed(actual)
    amounts = {quantity.units: quantity.amount for quantity in quantities}
    if len(amounts) != len(quantities):
        refuse("INVALID", "`actual` names a resource twice.")
    _check_consumed(amounts)
    return amounts


def read_amounts(command: CommitAttempt) -> Amounts:
    if command.shares and not any(command.shares.values()):
        refuse("INVALID", "At least one share must have a weight above zero.")
    if not (COUNTED.isdisjoint(command.amounts) and COUNTED.isdisjoint(command.contingent)):
        refuse("INVALID", "The reducer counts CONCURRENCY, RETRIES and DESCENDANTS. An attempt cannot state them.")
    return priced(command, command.model_call.max_tokens) if command.model_call else command.amounts


def priced(command: CommitAttempt, max_tokens: int | None) -> Amounts:
    """The stated amounts, with a priced call's hard maximum."""
    call = command.model_call
    if call is None or call.max_input_tokens is None or max_tokens is None:
        return command.amounts
    amounts = call.amounts(call.max_input_tokens, max_tokens)
    for resource, amount in command.amounts.items():
        amounts[resource] = amounts.get(resource, 0) + amount
    if max(amounts.values()) > MAX_ATTEMPT_AMOUNT:
        refuse("INVALID", "The call's maximum is more than an attempt may commit, which is 10^17.")
    return amounts


def with_resources(known: list[str], added: list[str] | None) -> list[str]:
    resources = [name for name in dict.fromkeys([*known, *(added or [])]) if name not in BUILT_IN]
    if len(resources) > MAX_RESOURCES:
        refuse("INVALID", f"A root can have at most {MAX_RESOURCES} custom resources.")
    if any(len(name.encode()) > _MAX_RESOURCE_BYTES for name in resources):
        refuse("INVALID", f"A resource's name can have at most {_MAX_RESOURCE_BYTES} bytes.")
    return resources


def _check_consumed(resources: Collection[str]) -> None:
    if not UNOBSERVABLE.isdisjoint(resources):
        refuse("INVALID", "RISK, CONCURRENCY, RETRIES and DESCENDANTS are not consumed, so they have no cost.")


def _check_settings(command: commands.NewBudget | commands.UpdateBudget) -> list[str]:
    """Returns the resources that it declares."""
    check_labels(command.labels or {})
    if isinstance(command, commands.OpenTask):
        names = command.path.split("/")
        if "" in names:
            refuse("INVALID", f"The path {command.path!r} has an empty name in it.")
        if command.parent_id is None and names[0] != command.root_id:
            refuse("INVALID", f"The path {command.path!r} does not start with its root, {command.root_id!r}.")
        return []
    assert isinstance(command, CreateBudget | commands.UpdateBudget)
    is_root = command.node_id == command.root_id
    if not is_root and any(getattr(command, n, None) is not None for n in ("currency", "zone", "resources", "policy")):
        refuse("INVALID", "Only a root has `currency`, `zone`, `resources` or `policy`.")
    if isinstance(command, CreateBudget):
        if is_root != (command.parent_id is None):
            refuse("INVALID", "A root's node_id is its root_id and it has no parent_id. Every other budget has one.")
        if command.zone is not None and command.zone not in _zones():
            refuse("INVALID", f"{command.zone!r} is not an IANA time zone, such as Europe/Paris.")
    return with_resources([], command.resources)


@cache
def _zones() -> frozenset[str]:
    """From the package, since what else ZoneInfo would open, such as `localtime`, differs from machine to machine."""
    return frozenset(files("tzdata").joinpath("zones").read_text().split())
