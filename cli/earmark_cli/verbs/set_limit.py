"""`earmark set-limit`: one limit of one budget, changed by hand."""

from typing import Annotated

import typer

from earmark_cli.amounts import limits_of, per, show_limit, typed_limit, unit
from earmark_cli.changing import Resource, resource_under, update
from earmark_cli.operating import Actor, BudgetPath, Json, Note, connect, resolve, send
from earmark_cli.options import Target
from earmark_schemas.errors import EarmarkError
from earmark_schemas.vocabulary import MONEY


def main(
    target: Target,
    path: BudgetPath,
    limit: Annotated[str, typer.Argument(help="500/hour, or 500 for its whole life. none/hour removes that limit.")],
    resource: Resource = MONEY,
    *,
    actor: Actor,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Set or remove one of a budget's limits. Its other limits stay."""
    from earmark._limits import split_period

    with connect(target) as link:
        found = resolve(link, path)
        resource = resource_under(link, found.root_id, resource)
        currency, (figure, period) = found.budget.settings.currency, split_period(limit)
        new = None if figure.lower() == "none" else typed_limit(resource, limit, currency)
        others = {
            each.period: show_limit(each, currency)
            for each in limits_of(found.budget.settings)
            if each.resource == resource
        }
        old = others.pop(period, None)
        remaining = f" Still in force: {', '.join(others.values())}." if others else ""
        if new is None and old is None:
            raise EarmarkError(f"There is no {unit(resource)}{per(period) or ' lifetime'} limit to remove.{remaining}")
        amounts = {resource: new and new.amount}
        changes = {"period_limits": {period: amounts}} if period else {"limits": amounts}
        done = f"{found.node_id}: {old or 'no limit'} -> {show_limit(new, currency) if new else 'no limit'}.{remaining}"
        send(link, update(found.root_id, found.node_id, actor, note, **changes), done, as_json)
