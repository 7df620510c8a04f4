"""Refusals, split by what the caller can do about them."""

from datetime import datetime
from decimal import Decimal
from typing import Final

from earmark._amounts import shown
from earmark_schemas.decisions import Decision, Shortfall
from earmark_schemas.errors import EarmarkError
from earmark_schemas.vocabulary import ACCEPTED


class Refused(EarmarkError):
    """The request changed nothing, and its work must not run. `code` says why, and `budget` says where."""

    code: str = "INVALID"
    budget: str | None = None


class OverBudget(Refused):
    """A limit is in the way. `budget` is the nearest one that is short; money is in its `currency`."""

    code = "LIMIT_EXCEEDED"
    resource: str
    currency: str
    period: str | None
    limit: Decimal | int
    spent: Decimal | int
    held: Decimal | int
    asked: Decimal | int
    holds_may_clear: bool
    retry_at: datetime | None


class BudgetClosed(Refused):
    """The budget or an ancestor is closed, frozen or past its deadline."""


class UnknownBudget(Refused):
    """The root, or a parent on the path, does not exist. Nothing is ever created to stand in for it."""


class Suspended(Refused):
    """The executor once cost more than it committed, and an operator has not reinstated it."""


class NoTask(Refused):
    """A guarded call was made outside any task, so there is no budget to charge."""

    code = "NO_TASK"


class Undelivered(EarmarkError):
    """Reports never reached the ledger. Each is logged, and its attempt will be charged its whole commitment."""


_KINDS: Final[dict[str, type[Refused]]] = {
    "BUDGET_CLOSED": BudgetClosed,
    "BUDGET_FROZEN": BudgetClosed,
    "DEADLINE_PASSED": BudgetClosed,
    "UNKNOWN_BUDGET": UnknownBudget,
    "EXECUTOR_INELIGIBLE": Suspended,
}


def check(decision: Decision, budget: str | None) -> None:
    if decision.code not in ACCEPTED:
        raise refusal(decision, budget)


def refusal(decision: Decision, budget: str | None) -> Refused:
    if isinstance(decision, Shortfall):
        return _over_budget(decision)
    error = _KINDS.get(decision.code, Refused)(decision.message)
    error.code, error.budget = decision.code, budget
    return error


def _over_budget(short: Shortfall) -> OverBudget:
    advice = ["Only holds are in the way, so try again once they settle."] if short.holds_may_clear else []
    if short.retry_at:
        advice.append(f"A new period makes room at {short.retry_at:%Y-%m-%d %H:%M} UTC.")
    error = OverBudget(" ".join([short.message, *(advice or ["Waiting will not help: ask for less, or raise it."])]))
    error.budget, error.resource, error.currency = short.node_id, short.resource, short.currency
    error.period, error.holds_may_clear, error.retry_at = short.period, short.holds_may_clear, short.retry_at
    amounts = short.limit, short.spent, short.held, short.asked
    error.limit, error.spent, error.held, error.asked = (shown(short.resource, amount) for amount in amounts)
    return error
