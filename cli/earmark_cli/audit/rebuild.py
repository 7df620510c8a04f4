"""Takes the ledger's events one at a time, and checks each against all that came before it."""

from zoneinfo import ZoneInfoNotFoundError

from earmark_cli.audit import attempts, budgets
from earmark_cli.audit.books import Books, Wrong, periods_at, require
from earmark_cli.audit.entries import CHARGE, check_entries, total
from earmark_schemas import events
from earmark_schemas.events import Event


def rebuild(roots: dict[str, Books], event: Event) -> Books:
    """Apply an event to its root's books, and return them. Raises Wrong, after which they are of no use."""
    books = roots.get(event.root_id) or _open(roots, event)
    books.events += 1
    if event.id != (expected := f"{event.root_id}:{books.events}"):
        raise Wrong(f"{expected} should be here, so an event was dropped, doubled or moved")
    books.move_clock(event.at)
    if books.overrun and not isinstance(event, events.AttemptCostOverrun | events.BudgetThresholdCrossed):
        raise Wrong(f"an ATTEMPT_COST_OVERRUN for {books.overrun[0]!r} should be here")
    if isinstance(event, events.BudgetCreated):
        budgets.add_budget(books, event)
    budget = books.budget(event.node_id)
    require(event.ancestor_path == budget.path, "its ancestor_path is not its budget's")
    check_entries(books, event)
    if rule := attempts.RULES.get(type(event)):
        rule(books, budget, event)
    booked_at = event.booked_at if isinstance(event, events.AttemptCostCorrected | events.BudgetAdjusted) else None
    raised = books.post(event, booked_at)
    if rule := budgets.RULES.get(type(event)):
        rule(books, budget, event)
    # Money already spent is never hidden: corrections, adjustments and overruns may pass a limit.
    if raised and booked_at is None:
        overrun = total(event, CHARGE) if isinstance(event, events.AttemptCostSettled) else {}
        for above, resource in raised:
            for period, limit in () if resource in overrun else above.limits(resource).items():
                books.check_within(above, resource, period, limit)
    return books


def _open(roots: dict[str, Books], event: Event) -> Books:
    if not isinstance(event, events.BudgetCreated):
        raise Wrong(f"the root {event.root_id!r} has not been created")
    try:
        periods_at(event.settings.zone, event.at)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Wrong(f"{event.settings.zone!r} is not a time zone") from None
    books = roots[event.root_id] = Books(event.root_id, event.settings)
    return books
