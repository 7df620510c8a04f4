"""Makes the plans for a file, and prints them."""

from collections.abc import Iterator
from typing import Any

from earmark._link import Link, Target
from earmark_cli.budget_file.facts import Key, show_key, show_value
from earmark_cli.budget_file.history import attribute
from earmark_cli.budget_file.planning import Budget, Plan, compare
from earmark_cli.budget_file.reading import Wanted
from earmark_cli.lines import print_json
from earmark_cli.terminal import safe
from earmark_schemas.events import Requested
from earmark_schemas.views import Policy


def present(link: Link, target: Target, roots: list[Wanted], as_json: bool) -> list[Plan]:
    plans = [compare(link, root) for root in roots]
    for plan in plans:
        attribute(target, plan)
        for record in _records(plan) if as_json else ():
            print_json(record)
        for line in () if as_json else _lines(plan):
            print(safe(line))
    return plans


def summary(plans: list[Plan], words: tuple[str, str, str]) -> str:
    """Empty if there is nothing to do. The words are for budgets that are new, changed and closed."""
    changes = [budget for plan in plans for budget in plan.changes]
    new = sum(budget.live is None for budget in changes)
    counts = new, len(changes) - new, sum(len(plan.closing) for plan in plans)
    return ", ".join(f"{count:,} {word}" for count, word in zip(counts, words, strict=True) if count)


def _lines(plan: Plan) -> Iterator[str]:
    for budget in plan.budgets:
        settings = budget.wanted.settings
        if budget.live is None:
            yield f"+ {budget.node_id}" + ("" if budget.parent else f" ({settings.currency}, {settings.zone})")
        elif budget.changed:
            yield f"~ {budget.node_id}"
        for key in _shown(budget):
            old, new = (show_value(key, facts.get(key), settings.currency) for facts in (budget.old, budget.new))
            yield f"    {show_key(key)}: {f'{old} -> {new}' if budget.live else new}"
            if event := budget.by_hand.get(key):
                yield f"      ! undoes a change made by hand {_origin(event)}"
        if budget.live and budget.live.settings.frozen:
            yield f"  {budget.node_id} is frozen, and stays so until `earmark unfreeze`."
    for view in plan.closing:
        yield f"- {view.node_id}"
        yield "      ! is not in the file, so it closes for good, and its running attempts are cancelled"


def _shown(budget: Budget) -> list[Key]:
    """A new root's policy is shown only where it is not the default."""
    usual = Policy()
    return [
        key
        for key in budget.changed
        if budget.live or key.section != "policy" or budget.new[key] != getattr(usual, key.name)
    ]


def _origin(event: Requested) -> str:
    who, why = f"{event.actor}, " if event.actor else "", f": {event.note}" if event.note else ""
    return f"({who}{event.at:%Y-%m-%d %H:%M} UTC{why})"


def _records(plan: Plan) -> Iterator[dict[str, Any]]:
    for budget in plan.changes:
        changes = [_change(budget, key) for key in budget.changed]
        kind = "UPDATE" if budget.live else "CREATE"
        yield {"type": kind, "root_id": plan.root_id, "node_id": budget.node_id, "changes": changes}
    for view in plan.closing:
        yield {"type": "CLOSE", "root_id": plan.root_id, "node_id": view.node_id, "changes": []}


def _change(budget: Budget, key: Key) -> dict[str, Any]:
    event = budget.by_hand.get(key)
    by_hand = event and {"actor": event.actor, "note": event.note, "at": event.at}
    return key._asdict() | {"old": budget.old.get(key), "new": budget.new.get(key), "by_hand": by_hand}
