"""`earmark reallocate`: move limit between siblings in one step."""

from typing import Annotated

import typer

from earmark_cli.amounts import show_limit, typed_limit
from earmark_cli.changing import Resource, resource_under
from earmark_cli.operating import Actor, Json, Note, connect, new_id, resolve, send
from earmark_cli.options import Target
from earmark_schemas.commands import Reallocate
from earmark_schemas.errors import EarmarkError
from earmark_schemas.vocabulary import MONEY


def main(
    target: Target,
    source: Annotated[str, typer.Argument(metavar="FROM", help="The budget that gives, such as acme/research.")],
    to: Annotated[str, typer.Argument(metavar="TO", help="Its sibling, which receives.")],
    amount: Annotated[str, typer.Argument(help="How much of which limit: 2000/month, or 2000 of the lifetime's.")],
    resource: Resource = MONEY,
    *,
    actor: Actor,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Move part of one budget's limit to a sibling, with any guarantee that no longer fits. All or nothing."""
    with connect(target) as link:
        giver, receiver = resolve(link, source), resolve(link, to)
        if giver.root_id != receiver.root_id:
            raise EarmarkError("Nothing is shared between roots. Use `earmark set-limit` on each budget.")
        currency = giver.budget.settings.currency
        moved = typed_limit(resource_under(link, giver.root_id, resource), amount, currency)
        command = Reallocate(
            id=new_id(),
            root_id=giver.root_id,
            from_=giver.node_id,
            to=receiver.node_id,
            amounts={moved.resource: moved.amount},
            period=moved.period,
            authority=giver.root_id,
            actor=actor,
            note=note,
        )
        done = f"Moved {show_limit(moved, currency)} from {giver.node_id} to {receiver.node_id}."
        send(link, command, done, as_json)
