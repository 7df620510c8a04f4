"""Compares the file with the live tree."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from earmark._link import Link
from earmark_cli import listing
from earmark_cli.amounts import limits_of, show_amount, show_limit
from earmark_cli.budget_file.facts import Facts, Key, differing, facts_of
from earmark_cli.budget_file.reading import Wanted
from earmark_cli.operating import look_up, look_up_all, new_id
from earmark_cli.terminal import safe
from earmark_schemas.commands import ListBudgets
from earmark_schemas.decisions import BudgetAnswer
from earmark_schemas.errors import EarmarkError
from earmark_schemas.events import Requested
from earmark_schemas.views import BudgetView
from earmark_schemas.vocabulary import MAX_PAGE


@dataclass(slots=True)
class Budget:
    """One that is in the file."""

    node_id: str
    parent: "Budget | None"
    wanted: Wanted
    live: BudgetView | None
    old: Facts
    new: Facts
    # For each difference that a person made, the event that made it.
    by_hand: dict[Key, Requested] = field(default_factory=dict)

    @property
    def changed(self) -> list[Key]:
        return differing(self.old, self.new)


@dataclass(slots=True)
class Plan:
    """For one root."""

    root_id: str
    budgets: list[Budget]  # Parents come first.
    closing: list[BudgetView]

    @property
    def changes(self) -> list[Budget]:
        return [budget for budget in self.budgets if budget.live is None or budget.changed]

    def premises(self) -> object:
        """All that it takes from the live tree, which an approval is given for."""
        return [(b.node_id, b.live is None, b.old) for b in self.budgets], [view.node_id for view in self.closing]


def compare(link: Link, root: Wanted) -> Plan:
    """Raises an error that lists whatever is sure to be refused, so that `apply` does not stop half way."""
    answer = look_up(link, root.name, root.name)
    request = ListBudgets(id=new_id(), root_id=root.name, managed=True, limit=MAX_PAGE)
    live = {view.node_id: view for view in listing.budgets(link, request)} if answer else {}
    budgets = list(_matched(root, None, live))
    kept = {budget.node_id for budget in budgets}
    plan = Plan(root.name, budgets, [view for node_id, view in live.items() if node_id not in kept])
    absent = [budget for budget in budgets if answer and not budget.live and (not budget.parent or budget.parent.live)]
    taken = zip(absent, look_up_all(link, [(root.name, budget.node_id) for budget in absent]), strict=True)
    problems = [(budget, _why_taken(holder)) for budget, holder in taken if holder]
    problems += [(budget, problem) for budget in budgets for problem in _obstacles(budget)]
    if problems:
        raise EarmarkError("\n".join(safe(str(budget.wanted.place.error(problem))) for budget, problem in problems))
    return plan


def _matched(wanted: Wanted, parent: Budget | None, live: dict[str, BudgetView]) -> Iterator[Budget]:
    parent_id = parent and parent.node_id
    path = f"{parent_id}/{wanted.name}" if parent else wanted.name
    # One that was made with `create_budget` may have its bare name as its id.
    views = (live.get(node_id) for node_id in (path, wanted.name))
    view = next((view for view in views if view and view.settings.parent_id == parent_id), None)
    old, new = facts_of(view.settings) if view else {}, facts_of(wanted.settings)
    # The ledger never forgets a resource, as there may be totals of it.
    new |= {key: value for key, value in old.items() if key.section == "resources"}
    yield (budget := Budget(view.node_id if view else path, parent, wanted, view, old, new))
    for child in wanted.children:
        yield from _matched(child, budget, live)


def _why_taken(holder: BudgetAnswer) -> str:
    if holder.state in ("CLOSED", "DEADLINE_PASSED"):
        free = ", or wait until the policy's `retention` frees its id" if holder.settings.parent_id else ""
        return f"{holder.node_id} is closed, and cannot open again. Take it out of the file or rename it{free}."
    if holder.settings.managed:
        return f"the id {holder.node_id} belongs to a budget under {holder.settings.parent_id}. Use another name."
    return (
        f"{holder.node_id} is a task that an executor opened, and cannot become a managed budget. Use another name, "
        "or close it and wait until the policy's `retention` frees its id."
    )


def _obstacles(budget: Budget) -> Iterator[str]:
    live, wanted = budget.live, budget.wanted.settings
    if live is None:
        if budget.parent and budget.parent.live and budget.parent.live.state == "FROZEN":
            yield f"{budget.node_id} cannot be made while {budget.parent.node_id} is frozen. Unfreeze it first."
        return
    for name in ("currency", "zone") if budget.parent is None else ():
        if (was := getattr(live.settings, name)) != getattr(wanted, name):
            yield (
                f"the {name} of {budget.node_id} is {was}, and cannot change to {getattr(wanted, name)}, as its totals "
                f"rest on it. Write `{name}: {was}`, or start a root with another name."
            )
    grows = any(key.is_reserve and size > budget.old.get(key, 0) for key, size in budget.new.items())
    if grows and live.state == "FROZEN":
        yield f"the reserves of {budget.node_id} cannot grow while it is frozen. Unfreeze it first."
    for limit in limits_of(wanted):
        balance = live.balances.get(limit.resource)
        known = balance.periods.get(limit.period) if balance and limit.period else balance
        if known and limit.amount < known.actual and Key("limits", limit.resource, limit.period) in budget.changed:
            yield (
                f"{budget.node_id} has spent {show_amount(limit.resource, known.actual, wanted.currency)}, so its "
                f"limit cannot be {show_limit(limit, wanted.currency)}. To stop it spending, use `earmark freeze`."
            )
