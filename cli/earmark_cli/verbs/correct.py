"""`earmark correct`: books the true cost of one attempt, or of many that were settled conservatively."""

import sys
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from earmark_cli.finance.options import Root, Since, Until, Within
from earmark_cli.lines import print_json
from earmark_cli.operating import Actor, Json, Note, Yes, confirm, connect
from earmark_cli.options import Target
from earmark_cli.terminal import safe
from earmark_schemas.errors import EarmarkError

if TYPE_CHECKING:
    from earmark_cli.finance.correcting import TrueCost
    from earmark_cli.finance.corrections import Correction


def main(
    target: Target,
    attempt: Annotated[
        str | None, typer.Argument(help="Its id. Without one, conservative settlements are corrected in bulk.")
    ] = None,
    to: Annotated[
        list[str] | None, typer.Option(metavar="AMOUNT", help="The true cost: 0.42, or RESOURCE=N. May be repeated.")
    ] = None,
    zero: Annotated[bool, typer.Option("--zero", help="It cost nothing, in any resource.")] = False,
    observed: Annotated[bool, typer.Option("--observed", help="It cost what its late report said.")] = False,
    since: Since = None,
    until: Until = None,
    within: Within = None,
    executor: Annotated[list[str] | None, typer.Option(help="Only this executor's. May be repeated.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only those with this label.")] = None,
    root: Root = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and stop.")] = False,
    yes: Yes = False,
    *,
    actor: Actor,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Book an attempt's true cost. In bulk, choose attempts by when they were granted. Safe to run twice."""
    from earmark_cli.finance.correcting import Selection, plan_many, plan_one, preview, send_all
    from earmark_cli.finance.times import Window

    true_cost = _true_cost(to, zero, observed)
    if (attempt is not None) == any((since, until, within, executor, label)):
        raise EarmarkError(
            "Name one attempt, or else choose many with --since, --until, --budget, --executor or --label."
        )
    if attempt is None:
        selection = Selection(Window(since=since, until=until), within, executor or [], _labels(label or []))
        plan = partial(plan_many, target, root, selection, true_cost)
    else:
        plan = partial(plan_one, target, root, attempt, true_cost)
    corrections, left = plan()
    for line in *preview(corrections), *(f"Left alone: {count:,} {reason}." for reason, count in left.items()):
        _say(line, as_json)
    if corrections and not dry_run:
        if attempt is None and not yes:
            confirm(f"Correct {len(corrections):,}?", yes)
            # A late report or another operator may have come while the question waited.
            unchanged = {(each.root_id, each.attempt_id, each.settled_at) for each in plan()[0]}
            corrections = [
                each for each in corrections if (each.root_id, each.attempt_id, each.settled_at) in unchanged
            ]
        with connect(target) as link:
            send_all(link, corrections, actor, note)
    _conclude(corrections, dry_run, as_json)


def _true_cost(to: list[str] | None, zero: bool, observed: bool) -> "TrueCost":
    from earmark_cli.finance.quantities import read_amounts

    if bool(to) + zero + observed != 1:
        raise EarmarkError("Give the true cost in one way: --to AMOUNT, --zero or --observed.")
    if to:
        return lambda charge: read_amounts(to, charge.settlement.currency)
    return (lambda charge: dict.fromkeys(charge.actual, 0)) if zero else None


def _labels(texts: list[str]) -> dict[str, str]:
    labels = {name: value for name, equals, value in (text.partition("=") for text in texts) if equals}
    if len(labels) < len(texts):
        raise EarmarkError("Write each label once, as --label NAME=VALUE.")
    return labels


def _conclude(corrections: list["Correction"], dry_run: bool, as_json: bool) -> None:
    for each in corrections if as_json else ():
        print_json(each)
    if dry_run or not corrections:
        _say(f"Would correct {len(corrections):,}." if corrections else "There is nothing to correct.", as_json)
        return
    refused = [each for each in corrections if each.code != "OK"]
    _say(f"Corrected {len(corrections) - len(refused):,}.", as_json)
    examples = {each.code: each.message for each in refused}
    for code, count in Counter(each.code for each in refused).items():
        print(safe(f"earmark: {count:,} refused, {code}: {examples[code]}"), file=sys.stderr)
    if refused:
        raise typer.Exit(1)


def _say(line: str, as_json: bool) -> None:
    print(safe(line), file=sys.stderr if as_json else sys.stdout, flush=True)
