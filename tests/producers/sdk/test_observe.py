"""Observe mode changes no answer, and books and counts afterwards."""

import asyncio
from decimal import Decimal as D

import openai
import pytest

from earmark import EarmarkError, Observed, Undelivered
from earmark_cli.broker import free_port
from earmark_schemas.connection import Cluster
from tests.producers.sdk.helpers import CALLS, HELLO, client_for, connect, rows


@pytest.fixture
def observer(shared_target, monkeypatch):
    monkeypatch.setenv("EARMARK_MODE", "observe")
    with connect(shared_target) as client:
        yield client


def test_every_cost_is_booked_even_past_the_tasks_limit(acme, observer, root, provider):
    gpt, claude = observer.guard(client_for("chat", provider)), observer.guard(client_for("messages", provider, True))

    async def main():
        async with observer.task(f"{root}/ticket", limit="$0.01", labels={"team": "red"}) as task:
            async with task.child("research"):
                await CALLS["messages"](claude)
            with task.reserve(money="$1000"), task.attempt("ocr", money="$0.50", tool_calls=1) as attempt:
                attempt.report(money="$0.25")
            with observer.task(f"{root}/ticket/draft"):
                chunks = list(gpt.chat.completions.create(model="gpt-4o", messages=HELLO, stream=True))
        assert all(chunk.choices for chunk in chunks)

    asyncio.run(main())
    settled = rows(observer, root)
    assert "max_completion_tokens" not in provider.requests[1]
    assert {row.task_path.split("/")[-1]: (row.money, row.execution, row.labels["team"]) for row in settled} == {
        "research": (provider.charges[0], "SUCCEEDED", "red"),
        "ticket": (D("0.25"), "SUCCEEDED", "red"),
        "draft": (provider.charges[1], "SUCCEEDED", "red"),
    }
    assert observer.observed == Observed(booked=3, would_refuse={"LIMIT_EXCEEDED": 2}, unbooked={})
    assert (acme.children(), acme.balance().available) == ([], 100 - provider.bill - D("0.25"))


def test_what_enforcing_would_refuse_runs_and_is_counted_by_cause(budgets, acme, observer, root, provider, caplog):
    acme.create("broke", limit=0)
    budgets.create(f"euro-{root}", currency="EUR")
    gpt = observer.guard(client_for("chat", provider, max_retries=0))
    CALLS["chat"](gpt)
    with observer.task(root):
        CALLS["chat"](gpt, model="house-model")
        CALLS["chat"](gpt, web_search_options={})
        for fault in 429, "drop":
            provider.fail_next(fault)
            with pytest.raises(openai.APIError):
                CALLS["chat"](gpt)
    for path in f"{root}/broke", f"{root}/no/parent", f"euro-{root}":
        with observer.task(path):
            CALLS["chat"](gpt)
    observer.flush()
    both = {"NO_TASK": 1, "UNPRICED_MODEL": 2, "LIMIT_EXCEEDED": 1, "UNKNOWN_BUDGET": 1}
    assert observer.observed == Observed(1, both | {"UNBOUNDED_REQUEST": 1}, both | {"NO_USAGE": 1})
    assert (len(provider.requests), acme.balance().actual) == (8, provider.charges[2])
    assert budgets.budget(f"euro-{root}").balance().actual == 0
    assert caplog.text.count("would have been refused (UNPRICED_MODEL") == 1


def test_with_kafka_down_calls_are_answered_before_anything_is_given_up_on(provider):
    observer = connect(Cluster(f"127.0.0.1:{free_port()}"), mode="observe", timeout_seconds=3600)
    claude = observer.guard(client_for("messages", provider))
    with observer.task("acme/ticket", limit="$5") as task, task.child("research"):
        assert CALLS["messages"](claude).content[0].text == "Hello there."
    assert observer.observed == Observed(0, {}, {})
    observer._session.timeout_seconds = 0.01
    with pytest.raises(Undelivered):
        observer.close()
    assert observer.observed == Observed(0, {}, {"NO_ANSWER": 1})


def test_a_task_that_could_not_be_opened_is_tried_again_for_the_next_cost(tmp_path):
    with connect(tmp_path, mode="observe") as observer, observer.task("acme/ticket") as task:
        observer.flush()
        acme = observer.create("acme")
        with task.attempt("ocr", money="$1") as attempt:
            attempt.report()
        observer.flush()
        assert acme.balance().actual == 1


def test_a_misspelt_mode_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("EARMARK_MODE", "watch")
    with pytest.raises(EarmarkError, match="'enforce' or 'observe'"):
        connect(tmp_path)
