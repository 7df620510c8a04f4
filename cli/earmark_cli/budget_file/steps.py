"""The commands that carry out a plan, in an order that works.

Capacity is given back before any is taken. First the budgets that left the file close. Then reserves shrink, children
first, as theirs are drawn from their parents'. Last, parents first, each budget is made or gets all its other changes
at once, so a reserve grows only when the limits and the guarantees above it are final.

Each command states an end, not a difference, so the next plan picks up wherever an interrupted one stopped.
"""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import msgspec

from earmark_cli.budget_file.facts import Facts, Key
from earmark_cli.budget_file.planning import Budget, Plan
from earmark_cli.changing import update
from earmark_cli.operating import new_id
from earmark_schemas.commands import CloseBudget, CreateBudget, OperatorCommand, PolicyChange, Release

_IN_USE: Final = (
    "A reserve cannot shrink below what has been spent from it or lent to tasks. "
    "Keep it until its next period begins, or those tasks end."
)


class Step(NamedTuple):
    node_id: str
    command: OperatorCommand
    # What to tell the user, beside the ledger's message, if it does not fit.
    remedy: str = ""
    # A refusal leaves the tree as the file asks all the same.
    optional: bool = False


def steps_of(plan: Plan, actor: str, note: str) -> Iterator[Step]:
    who: dict[str, Any] = {"root_id": plan.root_id, "actor": actor, "note": note}
    for view in plan.closing:
        yield Step(view.node_id, CloseBudget(id=new_id(), node_id=view.node_id, **who))
    for budget in reversed(plan.budgets):
        yield from _giving_back(budget, who)
    for budget in plan.budgets:
        if budget.live is None:
            yield Step(budget.node_id, _creation(budget, who))
        elif rest := [*(key for key in budget.changed if not _shrinks(budget, key)), *_redrawn(budget)]:
            yield Step(budget.node_id, update(node_id=budget.node_id, **who, **_changes(rest, budget.new)))


def _giving_back(budget: Budget, who: dict[str, Any]) -> Iterator[Step]:
    node_id = budget.node_id
    for section in "protected", "guarantee":  # The first are drawn from the second.
        if keys := [key for key in budget.changed if key.section == section and _shrinks(budget, key)]:
            if section == "guarantee" and not _guaranteed(budget.new):
                # Unlike shrinking it to nothing, this works when some of it is spent or lent.
                yield Step(node_id, Release(id=new_id(), reservation_id=node_id, **who))
            else:
                yield Step(node_id, update(node_id=node_id, **who, **_changes(keys, budget.new)), _IN_USE)
        for key in _redrawn(budget):
            if key.section == section:
                yield Step(node_id, update(node_id=node_id, **who, **_changes([key], {})), optional=True)


def _guaranteed(facts: Facts) -> set[str]:
    return {key.name for key in facts if key.section == "guarantee"}


def _shrinks(budget: Budget, key: Key) -> bool:
    return key.is_reserve and bool(budget.new.get(key, 0) < budget.old.get(key, 0))


def _redrawn(budget: Budget) -> list[Key]:
    """Its reserves that must be given back and drawn again, because a guarantee that covers them comes or goes.

    Otherwise a new guarantee would be held beside them, not include them, and an old one could not shrink to nothing.
    """
    if budget.live is None or budget.live.state != "OPEN":
        return []
    above, covering = budget.parent, set[str]()
    while above:
        covering |= _switched(above)
        above = above.parent
    scope = {"guarantee": covering, "protected": covering | _switched(budget)}
    return [key for key in budget.old if key in budget.new and key.name in scope.get(key.section, ())]


def _switched(budget: Budget) -> set[str]:
    wanted = _guaranteed(budget.new)
    return wanted ^ _guaranteed(budget.old) if wanted else set()


def _changes(keys: list[Key], new: Facts) -> dict[str, Any]:
    """The fields of an update that give these keys their values in `new`."""
    fields: dict[str, Any] = {}
    for key in keys:
        match key.section:
            case "limits" if key.within:
                fields.setdefault("period_limits", {}).setdefault(key.within, {})[key.name] = new.get(key)
            case "limits" | "per_task":
                fields.setdefault("limits" if key.section == "limits" else "child_limits", {})[key.name] = new.get(key)
            case "guarantee":
                fields.setdefault("reserve", {})[key.name] = new.get(key, 0)
            case "protected":
                fields.setdefault("protected", {}).setdefault(key.within, {})[key.name] = new.get(key, 0)
            case "alert_at":
                fields["alert_at"] = new.get(key, [])
            case "labels":
                fields["labels"] = _section(new, "labels")
            case "resources":
                fields["resources"] = list(_section(new, "resources"))
            case "policy":
                fields["policy"] = msgspec.convert(_section(new, "policy"), PolicyChange)
    return fields


def _section(facts: Facts, section: str) -> dict[str, Any]:
    return {key.name: value for key, value in facts.items() if key.section == section}


def _creation(budget: Budget, who: dict[str, Any]) -> CreateBudget:
    fields = who | _changes(list(budget.new), budget.new)
    if budget.parent:
        fields["parent_id"] = budget.parent.node_id
    else:
        fields |= {"currency": budget.wanted.settings.currency, "zone": budget.wanted.settings.zone}
    return CreateBudget(id=new_id(), node_id=budget.node_id, **fields)
