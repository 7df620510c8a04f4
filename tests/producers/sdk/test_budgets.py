"""What operators do, on both transports."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal as D

import pytest

import earmark
from earmark import EarmarkError, OverBudget, Policy, Refused
from tests.producers.sdk.helpers import rows
from tests.workers import eventually


def test_a_tree_is_made_with_its_terms_and_making_it_again_is_harmless(budgets, root):
    for _ in range(2):
        acme = budgets.create(root, limit=["€60,000/month", "€500/hour"], currency="EUR", zone="Europe/Paris")
        team = acme.create("support", limit={"tool_calls": "100/day"}, reserve="€50", child_limit="€5", alert_at=[80])
    assert {name: period.limit for name, period in acme.balance().periods.items()} == {"MONTH": 60_000, "HOUR": 500}
    assert (acme.balance().reserved, team.balances()["TOOL_CALLS"].available) == (50, 100)
    assert [child.node_id for child in acme.children()] == [f"{root}/support"]
    with budgets.task(f"{root}/support/ticket", limit="€1000") as task:
        assert task.balance().limit == 5
    with pytest.raises(Refused) as caught:
        budgets.create(f"{root}/support", limit="€1")
    assert caught.value.code == "ID_CONFLICT"
    with pytest.raises(EarmarkError, match="not in EUR"):
        budgets.create(f"{root}/sales", limit="$1")
    team.release()
    assert acme.balance().reserved == 0


def test_an_update_changes_only_what_it_names(acme):
    deadline = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    acme.update(limit={"money": "$9/day", "PAGES": 5}, child_limit="$1", deadline=deadline, keep="$2")
    assert acme.status().settings.deadline == deadline
    acme.update(
        remove_limits=["money/day", "PAGES"],
        remove_child_limits=["money"],
        remove_deadline=True,
        resources=["SEATS"],
        policy=Policy(idle_seconds=90),
    )
    settings = acme.status().settings
    assert (settings.limits, settings.period_limits, settings.child_limits) == ({"MONEY": 100 * 10**9}, {}, {})
    assert (settings.deadline, settings.resources, acme.balance().protected) == (None, ["PAGES", "SEATS"], 2)
    assert (settings.policy.idle_ms, settings.policy.corrections) == (90_000, "MANUAL")
    with pytest.raises(OverBudget):
        acme.update(limit="$1")


def test_limit_moves_between_siblings_once_for_each_request_id(budgets, acme, root):
    red, blue = (acme.create(name, limit=["$10", "$5/week"]) for name in ("red", "blue"))
    for _ in range(2):
        red.reallocate("$3", to=blue, request_id="move-1")
    asyncio.run(blue.reallocate.aio("$1/week", to=red.id))
    assert [(team.balance().limit, team.balance().periods["WEEK"].limit) for team in (red, blue)] == [(7, 6), (13, 4)]
    with pytest.raises(Refused) as caught:
        budgets.budget(red.id, authority=red.id).reallocate("$1", to=blue)
    assert caught.value.code == "NOT_AUTHORISED"


def test_an_overrun_suspends_one_executor_until_it_is_reinstated(budgets, acme, root):
    with budgets.task(f"{root}/ticket") as task:
        with task.attempt("ocr", money="$1") as attempt:
            attempt.report(money="$2")
        with pytest.raises(earmark.Suspended), task.attempt("ocr", money="$1"):
            pass
        with task.attempt("search", money="$1"):
            assert acme.status().suspended == ["triage/ocr"]
        acme.reinstate("triage/ocr")
        with task.attempt("ocr", money="$1") as attempt:
            assert attempt.running


def test_corrections_and_adjustments_are_booked_as_differences(budgets, acme, root):
    with budgets.task(root) as task, task.attempt("ocr", money="$5") as attempt:
        attempt.report()
    finance = budgets.budget(root, actor="finance")
    finance.correct(attempt.id, money="$3", note="invoice")
    finance.adjust(money="-$0.50", note="credit")
    assert [(row.kind, row.money, row.actor, row.note) for row in rows(budgets, root)] == [
        ("SETTLEMENT", 5, None, None),
        ("CORRECTION", -2, "finance", "invoice"),
        ("ADJUSTMENT", D("-0.5"), "finance", "credit"),
    ]


def test_freezing_pauses_and_closing_never_overtakes_a_report(budgets, acme, root):
    team = acme.create("team")
    with budgets.task(team.id) as task:
        team.freeze()
        with pytest.raises(earmark.BudgetClosed, match="frozen"), task.attempt("step", money=1):
            pass
        team.unfreeze()
        with task.attempt("step", money=1) as attempt:
            attempt.report()
        team.close()
    assert team.status().state == "CLOSED"
    assert [row.execution for row in rows(budgets, root)] == ["SUCCEEDED"]


def test_a_task_past_its_deadline_admits_nothing(budgets, acme, root):
    with budgets.task(f"{root}/ticket", ttl_seconds=0.1) as task:
        eventually(lambda: task.status().state == "DEADLINE_PASSED")
        with pytest.raises(earmark.BudgetClosed) as caught, task.attempt("step", money=1):
            pass
    assert caught.value.code == "DEADLINE_PASSED"
