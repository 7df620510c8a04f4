"""Budgets: how much is used, how fast it goes, and who is being refused."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import bars, board, graph, number, q
from dashboards.queries import BUDGET, LIMIT, RESOURCE

_EACH_LIMIT = "{{budget}}: {{resource}}, {{period}}"
_MONEY = 'resource="MONEY"'
_HOUR = 3600


def build() -> Dashboard:
    burn = graph(
        "Burn rate, per hour",
        "Money booked in each budget's subtree. A step up with no new work to explain it is a runaway agent.",
        "short",
        {"{{budget}} ({{unit}})": f"{_HOUR} * {q.burn(_MONEY)}"},
    )
    refused = graph(
        "Who is being refused",
        "Refused attempts, at the nearest exported budget to the one that asked. A steady line is work left undone.",
        "reqps",
        {"{{budget}}": f"{q.rate('budget_refusals_total', 'job, root, budget')} > 0"},
    )
    why = graph(
        "Refusals by code, all budgets",
        "LIMIT_EXCEEDED is a budget doing its job. INVALID and the UNKNOWN codes are faults in a sender.",
        "reqps",
        {"{{code}}": f"{q.rate('refusals_total', 'job, code')} > 0"},
    )
    spent = bars(
        "Spent, of each limit",
        "In the limit's current period. At 100% nothing more is granted, and above it there was an overrun.",
        "percentunit",
        {_EACH_LIMIT: f"sort_desc({q.share_of_limit('budget_spent')})"},
        {0: "green", 0.75: "orange", 0.9: "red"},
    ).max(1)
    left = bars(
        "Time to exhaustion",
        "At the present burn rate, for limits that will be spent before their next period. Under four hours, act.",
        "dtdurations",
        {_EACH_LIMIT: f"sort({q.seconds_left()})"},
        {0: "red", 4 * _HOUR: "orange", 24 * _HOUR: "green"},
    ).no_value("Nothing is running out")
    used = graph(
        "Spent or held, of each limit",
        "At 100% only guarantees and reserves can be drawn on. Far above what is spent, holds are not being settled.",
        "percentunit",
        {_EACH_LIMIT: q.share_of_limit("budget_used")},
    )
    holds = q.owned("budget_balance", f"{RESOURCE}, status", f'{_MONEY}, status!="actual"')
    held = graph(
        "Money held",
        "Promised but not spent. Committed money that only grows means that executors are not reporting costs.",
        "short",
        {"{{budget}}: {{status}} ({{unit}})": f"{holds} > 0"},
    )
    limits = number(
        "Money left to spend",
        "Each limit less what is spent in its period. Below zero, an overrun has been booked.",
        "short",
        {
            "{{budget}}: {{period}} ({{unit}})": (
                f"{q.owned('budget_limit', LIMIT, _MONEY)} - {q.owned('budget_spent', LIMIT, _MONEY)}"
            )
        },
    )
    frozen = number(
        "Frozen budgets",
        "Those under a frozen ancestor count too. They grant nothing, so one that was forgotten stops work.",
        "none",
        {"frozen": f"sum({q.owned('budget_frozen', BUDGET)})"},
    )
    rows = [burn, refused, why], [spent, left], [used, held], [limits, frozen]
    return board("budgets", "Budgets", rows, by_budget=True)
