"""Hard, hierarchical budgets for fleets of AI agents. Start with `earmark.connect`."""

from earmark._attempt import Attempt
from earmark._budget import Budget
from earmark._client import Client, connect
from earmark._costs import PricedCall
from earmark._errors import BudgetClosed, NoTask, OverBudget, Refused, Suspended, Undelivered, UnknownBudget
from earmark._link import NoAnswer
from earmark._reservation import Reservation
from earmark._subscriber import Gap, SettlementRow, Subscriber
from earmark._tally import Observed
from earmark._task import Task
from earmark._terms import Policy, Terms
from earmark._view import Balance, PeriodBalance
from earmark_schemas.errors import EarmarkError

__all__ = [
    "Attempt",
    "Balance",
    "Budget",
    "BudgetClosed",
    "Client",
    "EarmarkError",
    "Gap",
    "NoAnswer",
    "NoTask",
    "Observed",
    "OverBudget",
    "PeriodBalance",
    "Policy",
    "PricedCall",
    "Refused",
    "Reservation",
    "SettlementRow",
    "Subscriber",
    "Suspended",
    "Task",
    "Terms",
    "Undelivered",
    "UnknownBudget",
    "connect",
]
