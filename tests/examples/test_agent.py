import runpy
import threading
from collections import Counter
from decimal import Decimal

import pytest

from tests.examples.helpers import EXAMPLES, QUICK, environment
from tests.producers.sdk.helpers import rows
from tests.provider import Answer, Provider
from tests.workers import eventually


@pytest.fixture
def provider():
    """The lead asks for two sub-agents. In the race, Haiku starts and never ends."""
    racing, over = threading.Event(), threading.Event()

    def answer(body):
        if "sonnet" in body["model"]:
            topics = [("research", {"topic": topic}) for topic in ("refunds", "shipping")]
            return Answer(tools=topics if len(body["messages"]) == 1 else ())
        if body["model"] == "gpt-4o-mini":
            racing.wait(60)
            return Answer("Your refund is on its way.")
        if "Answer the customer" in str(body["system"]):
            racing.set()
            over.wait()
        return Answer("A fact.")

    with Provider(answer) as stand_in:
        yield stand_in
        over.set()


@pytest.fixture
def run(shared_cluster, root, provider, monkeypatch, capsys):
    """In this process, because importing the providers' packages takes seconds."""
    addresses = {"ANTHROPIC_BASE_URL": provider.url, "OPENAI_BASE_URL": f"{provider.url}/v1"}
    for name, value in environment(
        shared_cluster, ANTHROPIC_API_KEY="none", OPENAI_API_KEY="none", **addresses
    ).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("sys.argv", ["agent.py", f"{root}/ticket", "Where is my refund?"])

    def as_a_script():
        runpy.run_path(str(EXAMPLES / "agent.py"), run_name="__main__")
        return capsys.readouterr()

    return as_a_script


def test_sub_agents_a_retry_and_both_sides_of_a_race_are_each_charged(run, budgets, root, provider):
    budget = budgets.create(root, policy=QUICK)
    provider.fail_next(500)

    ran = run()

    assert ran.out.startswith("Your refund is on its way.\nSpent $0.0")
    eventually(lambda: budget.balance().committed == 0)
    failed, retry, *_, loser = charges = rows(budgets, root)
    assert Counter((row.task_path.removeprefix(root), row.model, row.execution) for row in charges) == {
        ("/ticket", "claude-sonnet-5-5", "FAILED"): 1,
        ("/ticket", "claude-sonnet-5-5", "SUCCEEDED"): 2,
        ("/ticket/research", "claude-haiku-4-5", "SUCCEEDED"): 2,
        ("/ticket", "gpt-4o-mini", "SUCCEEDED"): 1,
        ("/ticket", "claude-haiku-4-5", "CANCELLED"): 1,
    }
    assert (failed.money, retry.retry_of) == (0, failed.attempt_id)
    assert (loser.basis, loser.reason) == ("CONSERVATIVE", "INTEGRATION")
    assert budget.balance().actual - loser.money == provider.bill


def test_a_ticket_that_cannot_pay_for_research_still_answers(run, budgets, root, provider):
    budget = budgets.create(root, child_limit="$0.02")

    ran = run()

    assert "Research stopped early" in ran.err
    assert ran.out.startswith("Your refund is on its way.")
    assert {body["model"] for body in provider.requests} == {"claude-haiku-4-5", "gpt-4o-mini"}
    assert budget.balance().actual == provider.bill < Decimal("0.02")
