"""`earmark adjust`: books spend that had no attempt."""

from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from earmark_cli.operating import Actor, BudgetPath, Json, connect, new_id, resolve, send
from earmark_cli.options import Target
from earmark_schemas.commands import Adjust
from earmark_schemas.errors import EarmarkError


def main(
    target: Target,
    path: BudgetPath,
    amount: Annotated[
        list[str], typer.Option("--amount", "-a", help="12.50, -12.50 for a credit, or RESOURCE=N. May be repeated.")
    ],
    note: Annotated[str, typer.Option("--note", "-m", help="Why, for the record.")],
    booked_at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The past time, day or month that it belongs to.", show_default="now"),
    ] = None,
    key: Annotated[
        str | None, typer.Option("--id", help="A name such as an invoice's number. Each is booked only once.")
    ] = None,
    *,
    actor: Actor,
    as_json: Json = False,
) -> None:
    """Book spend that had no attempt, such as an opening balance or an invoice difference."""
    from earmark_cli.finance.quantities import read_amounts, show_amounts
    from earmark_cli.finance.times import last_moment, read_time, show_time

    span = None if booked_at is None else read_time(booked_at)
    with connect(target) as link:
        found = resolve(link, path)
        currency, zone = found.budget.settings.currency, ZoneInfo(found.budget.settings.zone)
        amounts = read_amounts(amount, currency, signed=True)
        if not any(amounts.values()):
            raise EarmarkError("An adjustment of zero would book nothing. Give the difference, not the new total.")
        moment = span and last_moment(span, zone)
        if span and span(zone)[0] <= datetime.now(UTC) <= last_moment(span, zone):
            moment = None  # The period is still running.
        command = Adjust(
            id=new_id() if key is None else f"adjust:{key}",
            root_id=found.root_id,
            node_id=found.node_id,
            amounts=amounts,
            authority=found.root_id,
            booked_at=moment,
            actor=actor,
            note=note,
        )
        when = f", in the periods of {show_time(moment, zone)}" if moment else ""
        decision = send(link, command, f"{found.node_id}: {show_amounts(amounts, currency)} is booked{when}.", as_json)
        if decision.duplicate and key is not None and not as_json:
            print("It was booked before under this --id, so nothing changed now.")
