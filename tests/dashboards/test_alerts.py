"""Each alert stays quiet on a near miss, and on trouble until the minute at which it must fire."""

import re
from typing import NamedTuple

import pytest

from tests.dashboards.tools import FOLDER, REPOSITORY, RULES, promtool, rule_test

JOB, WORKER, SHARD = {"job": "e"}, {"job": "e", "instance": "a"}, {"job": "e", "shard": "0"}
BUDGET = {"root": "acme", "budget": 'acme/{{ "ops" }}'}
RESOURCE = BUDGET | {"resource": "MONEY", "unit": "USD"}
LIMIT = RESOURCE | {"period": "day"}


class Case(NamedTuple):
    labels: dict
    minute: int
    firing: dict
    quiet: dict  # Laid over the firing series.


def one(metric, values, **labels):
    name = metric if metric == "up" else f"earmark_{metric}"
    pairs = ",".join(f"{label}={value!r}" for label, value in (WORKER | labels).items())
    return {f"{name}{{{pairs}}}": values}


def shard(metric, values, **labels):
    return one(metric, values, shard="0", **labels)


def grants(quick):
    """A hundred a minute."""
    counts = {"1.0": quick, "2.5": 100, "+Inf": 100}
    return {
        s: v for le, count in counts.items() for s, v in one("grant_seconds_bucket", f"0+{count}x60", le=le).items()
    }


CLOCKS = shard("ledger_timestamp_seconds", "0+60x60") | shard("snapshot_timestamp_seconds", "0+60x60")
LIMITED = CLOCKS | shard("budget_limit", "100x60", **LIMIT)
CONSERVATIVE = "ATTEMPT_COST_SETTLED_CONSERVATIVELY"
CASES = {
    "MetricsAbsent": Case({}, 3, shard("shard_serving", "1 stale"), shard("shard_serving", "1 stale 1x60")),
    "ShardUnserved": Case(SHARD, 2, shard("shard_serving", "1 0x60"), shard("shard_serving", "0 0 1x60", instance="b")),
    "ShardStalled": Case(
        SHARD,
        5,
        shard("last_commit_timestamp_seconds", "0x60"),
        shard("last_commit_timestamp_seconds", "0+60x60", instance="b"),
    ),
    "CommandsWaiting": Case(
        SHARD, 2, shard("oldest_command_seconds", "6x60"), shard("oldest_command_seconds", "9 9 4x60")
    ),
    "WorkerDown": Case(WORKER, 6, one("up", "1 0x60") | one("shards", "4 stale"), one("shards", "_")),
    "GrantsSlow": Case(JOB, 11, grants(98), grants(100)),
    "TimersLate": Case(SHARD, 5, shard("timer_delay_seconds", "61x60"), shard("timer_delay_seconds", "59x60")),
    "ShardsFlapping": Case(
        JOB,
        11,
        one("shards", "4x60") | one("takeover_seconds_count", "0+30x60"),
        one("takeover_seconds_count", "0 4 8 0 4x60"),
    ),
    "ClockSkew": Case(WORKER, 10, shard("clock_skew_seconds", "-6x60"), shard("clock_skew_seconds", "-4x60")),
    "RecordsRejected": Case(
        JOB | {"cause": "MISROUTED"},
        2,
        one("rejected_records_total", "0 1x60", cause="MISROUTED"),
        one("rejected_records_total", "7 7 0x60", cause="MISROUTED"),
    ),
    "BudgetsCapped": Case(SHARD, 30, shard("budgets_capped", "1x60"), shard("budgets_capped", "0x60")),
    # Quiet: the new owner has seen a new day begin, though the old one still shows yesterday.
    "BudgetNearlySpent": Case(
        SHARD | LIMIT,
        5,
        LIMITED | shard("budget_spent", "91x60", **LIMIT),
        shard("ledger_timestamp_seconds", "0x60")
        | shard("ledger_timestamp_seconds", "_ 60+60x60", instance="b")
        | shard("budget_limit", "_ 100x60", instance="b", **LIMIT)
        | shard("budget_spent", "_ 1x60", instance="b", **LIMIT),
    ),
    # Quiet: a new period comes first.
    "BudgetRunningOut": Case(
        SHARD | LIMIT,
        30,
        LIMITED
        | shard("budget_spent", "0+1x60", **LIMIT)
        | shard("budget_balance", "500+1x60", status="actual", **RESOURCE)
        | shard("budget_reset_timestamp_seconds", "86400x60", **LIMIT),
        shard("budget_reset_timestamp_seconds", "3600x60", **LIMIT),
    ),
    "BudgetRefusing": Case(
        JOB | BUDGET,
        16,
        shard("budget_refusals_total", "0+1x60", **BUDGET),
        shard("budget_refusals_total", "0 500x60", **BUDGET),
    ),
    "ConservativeSettlements": Case(
        JOB,
        16,
        one("events_total", "0+94x60", type="ATTEMPT_COST_SETTLED") | one("events_total", "0+6x60", type=CONSERVATIVE),
        one("events_total", "0+4x60", type=CONSERVATIVE),
    ),
    "ExecutorsSuspended": Case(
        SHARD | {"root": "acme"},
        5,
        CLOCKS | shard("suspended_executors", "1x60", root="acme"),
        shard("suspended_executors", "1 1 1 0x60", root="acme"),
    ),
}


def test_prometheus_accepts_the_rules():
    promtool("check", "rules", "--lint-fatal", FOLDER / "alerts.yml")


def test_every_alert_is_explained_and_has_a_runbook_entry():
    entries = re.findall(r"^## (Earmark\w+)$", (REPOSITORY / "docs/runbook.md").read_text(), re.MULTILINE)
    assert entries == list(RULES)
    for name, rule in RULES.items():
        notes = rule["annotations"]
        assert rule["for"] and rule["labels"]["severity"] and notes["summary"] and notes["description"]
        assert notes["runbook_url"].endswith(f"#{name.lower()}")


@pytest.mark.parametrize("name", RULES)
def test_an_alert_fires_on_trouble_and_not_before(name, tmp_path):
    rule, case = RULES[name], CASES[name.removeprefix("Earmark")]
    annotations = {
        key: re.sub(r"\{\{ \$labels\.(\w+) \}\}", lambda found: case.labels[found[1]], text)
        for key, text in rule["annotations"].items()
    }
    fired = [{"exp_labels": case.labels | rule["labels"], "exp_annotations": annotations}]

    def at(minute, alerts):
        return {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": alerts}

    firing = [at(case.minute - 1, []), at(case.minute, fired)]
    quiet = [at(minute, []) for minute in range(case.minute + 10)]
    rule_test(
        tmp_path,
        {"name": "firing", "input_series": case.firing, "alert_rule_test": firing},
        {"name": "quiet", "input_series": case.firing | case.quiet, "alert_rule_test": quiet},
    )
