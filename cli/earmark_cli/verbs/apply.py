"""`earmark apply`: make the live tree match a budget file."""

import sys
from typing import TYPE_CHECKING

from earmark_cli.budget_file import DEFAULT, NO_CHANGES, File
from earmark_cli.lines import print_json
from earmark_cli.operating import Actor, Json, Note, Yes, ask_all, confirm, connect
from earmark_cli.options import Target
from earmark_cli.terminal import safe
from earmark_schemas.errors import EarmarkError

if TYPE_CHECKING:
    from earmark._link import Link
    from earmark_cli.budget_file.planning import Plan
    from earmark_cli.budget_file.steps import Step


def main(
    target: Target, file: File = DEFAULT, yes: Yes = False, *, actor: Actor, note: Note = None, as_json: Json = False
) -> None:
    """Make the live tree match a budget file. Asks first if that undoes a change made by hand, or closes a budget."""
    from earmark_cli.budget_file.history import applied_note
    from earmark_cli.budget_file.planning import compare
    from earmark_cli.budget_file.reading import read
    from earmark_cli.budget_file.showing import present, summary
    from earmark_cli.budget_file.steps import steps_of

    roots = read(file)
    with connect(target) as link:
        plans = present(link, target, roots, as_json)
        sys.stdout.flush()
        if risks := _risks(plans):
            confirm(f"This {risks}. Go on?", yes)
        steps = [step for plan in plans for step in steps_of(plan, actor, applied_note(file.name, note))]
        # Finding who changed what, and asking, both take time.
        if steps and [compare(link, root).premises() for root in roots] != [plan.premises() for plan in plans]:
            raise EarmarkError("Nothing was changed, as the live tree has changed since this plan. Apply again.")
        _take(link, steps, as_json)
    if not as_json:
        counts = summary(plans, ("created", "changed", "closed"))
        print(f"\nApplied: {counts}." if counts else NO_CHANGES)


def _risks(plans: "list[Plan]") -> str:
    risks = ["undoes what was changed by hand"] * any(budget.by_hand for plan in plans for budget in plan.budgets)
    if closing := [view.node_id for plan in plans for view in plan.closing]:
        risks.append(f"closes {closing[0] if len(closing) == 1 else f'{len(closing):,} budgets'} for good")
    return ", and ".join(risks)


def _take(link: "Link", steps: "list[Step]", as_json: bool) -> None:
    """A refusal does not stop the rest, so that one budget's trouble does not hold up the others' limits."""
    refused = False
    for step, decision in zip(steps, ask_all(link, [step.command for step in steps]), strict=True):
        if decision.code != "OK" and not step.optional:
            refused = True
            if as_json:
                print_json(decision)
            else:
                remedy = f" {step.remedy}" if step.remedy and decision.code == "LIMIT_EXCEEDED" else ""
                print(safe(f"earmark: {step.node_id}: {decision.code}: {decision.message}{remedy}"), file=sys.stderr)
    if refused:
        raise EarmarkError("The ledger refused some changes, and made the rest. `earmark plan` shows what is left.")
