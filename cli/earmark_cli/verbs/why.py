"""`earmark why`: one attempt's whole story, or a budget's latest refusals."""

from heapq import nlargest
from pathlib import Path
from typing import Annotated

import typer

from earmark_cli.finance.options import Root, Within
from earmark_cli.lines import print_json
from earmark_cli.operating import Json
from earmark_cli.options import Target
from earmark_cli.terminal import safe
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import AttemptCommitted, AttemptRefused, BudgetCreated, Event


def main(
    target: Target,
    attempt: Annotated[str | None, typer.Argument(help="Its id. Without one, the latest refusals are listed.")] = None,
    within: Within = None,
    root: Root = None,
    last: Annotated[int, typer.Option(min=1, help="How many refusals to list.")] = 20,
    as_json: Json = False,
) -> None:
    """Tell what happened to an attempt and what to do about it, or list the latest refusals."""
    if attempt is None:
        _list_refusals(target, root, within, last, as_json)
    elif within is None:
        _tell(target, root, attempt, as_json)
    else:
        raise EarmarkError("Give an attempt's id for its story, or --budget for a budget's refusals, not both.")


def _tell(target: Cluster | Path, root: str | None, attempt: str, as_json: bool) -> None:
    from earmark_cli.finance.places import Roots
    from earmark_cli.finance.reading import mentioning, read_events
    from earmark_cli.finance.story import tell

    roots = Roots()
    stories: dict[str, list[Event]] = {}
    for event in read_events(target, root, mentioning(attempt)):
        roots.follow(event)
        retries = isinstance(event, AttemptCommitted) and event.retry_of == attempt
        if retries or getattr(event, "attempt_id", None) == attempt:
            stories.setdefault(event.root_id, []).append(event)
    if not stories:
        raise EarmarkError(
            f"The ledger has nothing about an attempt {attempt!r}. Check the id, or list a budget's refusals with "
            "`earmark why --budget PATH`. A request that was malformed, or named no existing root, leaves no event."
        )
    for number, (_, story) in enumerate(sorted(stories.items())):
        if as_json:
            for event in story:
                print_json(event)
        else:
            print("\n" * bool(number) + "\n".join(map(safe, tell(attempt, story, roots))))


def _list_refusals(target: Cluster | Path, root: str | None, within: str | None, last: int, as_json: bool) -> None:
    from earmark_cli.finance.places import Tree
    from earmark_cli.finance.reading import of_kinds, read_events
    from earmark_cli.finance.story import remedy
    from earmark_cli.finance.times import show_time
    from earmark_cli.listing import path_of

    tree, refusal, creation = Tree(within), of_kinds(AttemptRefused), of_kinds(BudgetCreated)
    name = (within or "").rstrip("/").rpartition("/")[2].encode(errors="replace")

    def keep(value: bytes) -> bool:
        """The creations that may be the budget's own show whether it ever existed."""
        return refusal(value) or (bool(name) and creation(value) and name in value)

    def is_wanted(event: Event) -> bool:
        tree.follow(event)
        return isinstance(event, AttemptRefused) and tree.covers(event.ancestor_path)

    wanted = enumerate(filter(is_wanted, read_events(target, root, keep)))
    latest = nlargest(last, wanted, key=lambda pair: (pair[1].at, pair[0]))
    tree.check_met()
    refusals = [event for _, event in reversed(latest) if isinstance(event, AttemptRefused)]
    for event in refusals:
        if as_json:
            print_json(event)
        else:
            when, where = show_time(event.at, tree.roots.zone(event)), path_of(event.root_id, event.node_id)
            print(safe(f"{when}  {event.attempt_id}  {where}  {event.executor_id}  {event.code}"))
            print(safe(f"  {event.message}"))
    if refusals and not as_json:
        print("\n".join(map(safe, ["", "For the latest:", *remedy(refusals[-1])])))
    elif not as_json:
        print(safe(f"No attempt has been refused{f' under {within}' if within else ''}."))
