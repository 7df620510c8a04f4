"""Settlement: how much of the spend was measured, and how well executors report it."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import board, graph, number, q
from dashboards.queries import CONSERVATIVE, MEASURED, RECLAIMED, SPEND

_BY_BASIS = "{{basis}} ({{currency}})"


def build() -> Dashboard:
    rate = graph(
        "Spend per hour, by basis",
        "Conservative spend is whole commitments, charged because no cost came. It should stay near zero.",
        "short",
        {_BY_BASIS: f"3600 * sum by (currency, basis) {q.per_second('spend', SPEND)}"},
    )
    counts = graph(
        "Settlements",
        "A rise in conservative ones means that executors are crashing, or that their reports are lost or late.",
        "ops",
        {
            "measured": q.rate("events_total", where=MEASURED),
            "conservative": q.rate("events_total", where=CONSERVATIVE),
        },
    )
    share = graph(
        "Conservative share of settlements",
        "Above 5%, the ledger overstates what was spent, and budgets run out early.",
        "percentunit",
        {"conservative": q.conservative_share()},
    )
    in_range = number(
        "Spend in the time range",
        "By when it was booked. Large conservative or corrected sums mean that it will differ from the invoice.",
        "short",
        {_BY_BASIS: f"sum by (currency, basis) {q.over_range('spend', SPEND)}"},
    ).decimals(2)
    total = number(
        "Spend since the ledger began",
        "The sum of every root's actual. It falls only by corrections and credits, or if a shard goes unreported.",
        "short",
        {"{{currency}}": f"sum by (currency) ({q.owned('spend', SPEND)})"},
    ).decimals(2)
    returned = f"sum by (currency) {q.change('reclaimed', RECLAIMED)}"
    charged = "sum by (currency) " + q.change("spend", SPEND, 'basis="measured"')
    reclaimed = graph(
        "Reclaimed share of measured commitments",
        "Money held and then given back. Near 100%, commitments are far too large, and crowd out other work.",
        "percentunit",
        {"{{currency}}": f"{returned} / ({returned} + {charged} > 0)"},
    )
    late = graph(
        "Late reports",
        "Costs that came after the settlement deadline. If they are steady, the settlement window is too short.",
        "ops",
        {
            "corrected the charge": q.rate("corrections_total", where='cause="late_report"'),
            "kept for audit only": q.rate("retained_observations_total", where='code="OBSERVATION_LATE"'),
        },
    )
    overruns = graph(
        "Overruns",
        "Attempts that cost more than they committed. Any at all means that an executor's stated maximum is wrong.",
        "ops",
        {"overruns": q.rate("events_total", where='type="ATTEMPT_COST_OVERRUN"')},
    )
    suspended = graph(
        "Suspended executors",
        "Each overran, and is refused under that root until an operator reinstates it.",
        "none",
        {"{{root}}": q.owned("suspended_executors", "job, shard, root")},
    )
    rows = [rate, counts, share], [in_range, total], [reclaimed, late], [overruns, suspended]
    return board("settlement", "Settlement", rows)
