"""The money panels, evaluated by promtool at every scrape of histories in which shards change hands."""

import pytest

from tests.dashboards.tools import query_of, rule_test

STEP, STEPS = 15, 61  # promtool loads whole minutes.
TEAM = 'root="acme", budget="acme", resource="MONEY", unit="USD"'
VARIABLES = {"rate_interval": "2m", "interval": "15s"}


def steady(*steps):
    return {step: step for step in steps}


# For each worker: at which scrapes it shows the shard, and as of which scrape its values are.
BEFORE, AFTER = steady(*range(30)), steady(*range(33, STEPS))
HISTORIES = {
    "a restart": {"a": BEFORE | AFTER},
    "a move": {"a": BEFORE, "b": AFTER},
    "a move and back": {"a": BEFORE | steady(*range(45, STEPS)), "b": steady(*range(32, 44))},
    "an overlap": {"a": steady(*range(35)), "b": AFTER},
    "an owner that was cut off and does not know": {"a": BEFORE | dict.fromkeys(range(30, STEPS), 29), "b": AFTER},
    "a frozen owner that wakes for one scrape": {"a": BEFORE | {45: 29}, "b": AFTER},
}


def series_of(history):
    """Shard 0 spends a dollar a second, less ten cents in corrections. Shard 1 stays put, and does the same."""
    gauges = {
        "ledger_timestamp_seconds{%s}": lambda seconds: 1000 + seconds,
        "snapshot_timestamp_seconds{%s}": lambda seconds: 1000 + seconds,
        'spend{%s, currency="USD", basis="measured"}': lambda seconds: 5000 + seconds,
        'spend{%s, currency="USD", basis="corrected"}': lambda seconds: -seconds / 10,
        f'budget_balance{{%s, {TEAM}, status="actual"}}': lambda seconds: 5000 + 0.9 * seconds,
    }
    owners = [(0, worker, shown) for worker, shown in history.items()] + [(1, "c", steady(*range(STEPS)))]
    return {
        "earmark_" + gauge % f'job="earmark", instance="{worker}", shard="{shard}"': " ".join(
            str(value(shown[step] * STEP)) if step in shown else "stale" if step - 1 in shown else "_"
            for step in range(STEPS)
        )
        for shard, worker, shown in owners
        for gauge, value in gauges.items()
    }


def expect(expression, step, **values):
    samples = [
        {"labels": f'{{basis="{basis}"}}' if basis != "all" else "{}", "value": v} for basis, v in values.items()
    ]
    return {"expr": f"round(sum by (basis) ({expression}))", "eval_time": f"{step * STEP}s", "exp_samples": samples}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_a_change_of_owner_is_no_spike_and_no_drop(history, tmp_path):
    checks = []
    for step in range(24, STEPS):
        latest = max(as_of for shown in history.values() for at, as_of in shown.items() if at <= step)
        total = 10_000 + 0.9 * STEP * (latest + step)
        checks += [
            expect(query_of("Spend per hour, by basis", **VARIABLES), step, measured=7200, corrected=-720),
            expect(query_of("Burn rate, per hour", **VARIABLES), step, all=6480),
            expect(f"10 * {query_of('Spend since the ledger began')}", step, all=round(10 * total)),
        ]
    # A range that starts within the history, and one that starts before Prometheus saw anything.
    for span, seconds in ("10m", 600), ("1h", (STEPS - 1) * STEP):
        in_range = query_of("Spend in the time range", range=span, **VARIABLES)
        checks.append(expect(in_range, STEPS - 1, measured=2 * seconds, corrected=-seconds // 5))
    rule_test(tmp_path, {"interval": f"{STEP}s", "input_series": series_of(history), "promql_expr_test": checks})
