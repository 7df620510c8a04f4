"""The real `openai` and `anthropic` packages, guarded, against a stand-in that keeps its own bill."""

import asyncio
import gc
import pickle
import random
from decimal import Decimal as D

import anthropic
import httpx2
import openai
import pytest
from anthropic import AsyncAnthropic

import earmark
from earmark import EarmarkError, OverBudget
from earmark.llm import UnboundedRequest, UnpricedModel
from earmark_cli.broker import free_port
from tests.producers.sdk.helpers import CALLS, CHAT, HELLO, MESSAGE, client_for, connect, rows
from tests.provider import Answer
from tests.workers import eventually, url

STYLES = [
    (api, stream, is_async)
    for api in CALLS
    for stream in (False, True)
    for is_async in (False, True)
    if not (stream and api == "embeddings")
]


def call(budgets, path, provider, api, stream=False, is_async=False, **options):
    """One call in a task, read to its end."""
    http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(verify=False)  # Loading certificates is slow.
    client = budgets.guard(client_for(api, provider, is_async, http_client=http_client, **options))
    streaming = {"stream": True} if stream else {}

    async def main():
        async with client, budgets.task(path):
            reply = await CALLS[api](client, **streaming)
            return [event async for event in reply] if stream else reply

    if is_async:
        return asyncio.run(main())
    with client, budgets.task(path):
        reply = CALLS[api](client, **streaming)
        return list(reply) if stream else reply


def test_three_lines_put_an_agent_under_budget(shared_target, root, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    monkeypatch.setenv("EARMARK_PREFIX", getattr(shared_target, "prefix", ""))

    async def ocr(page):
        return D("0.015")

    async def main():
        claude = budgets.guard(AsyncAnthropic())
        async with budgets.task(f"{root}/support/ticket-81", limit="$5", keep="$0.50") as task:
            async with task.child("research", limit="$2"):
                await claude.messages.create(**MESSAGE)
            async with task.attempt("ocr", money="$0.02", tool_calls=1) as attempt:
                attempt.report(money=await ocr(1))
            async with task.wrapping_up():
                await claude.messages.create(**MESSAGE)

    with earmark.connect(url(shared_target), service="triage") as budgets:
        budgets.create(root).create("support")
        asyncio.run(main())
        settled = rows(budgets, root)
    assert [(row.task_path.split("/")[-1], row.executor_id, row.reason, row.money) for row in settled] == [
        ("research", "triage/anthropic/claude-haiku-4-5", "EXECUTION", provider.charges[0]),
        ("ticket-81", "triage/ocr", "EXECUTION", D("0.015")),
        ("ticket-81", "triage/anthropic/claude-haiku-4-5", "INTEGRATION", provider.charges[1]),
    ]
    first = settled[0]
    assert (first.provider, first.model, first.output_tokens) == ("anthropic", "claude-haiku-4-5", 50)
    assert (first.provider_usage_id, len(first.event.payload_hash)) == ("call_1", 64)


def test_every_kind_of_call_is_charged_what_the_provider_bills(budgets, acme, root, provider):
    for fault in "ok", "gzip":
        for style in STYLES:
            provider.fail_next(fault)
            assert call(budgets, root, provider, *style)
    settled = rows(budgets, root)
    assert [row.money for row in settled] == provider.charges
    assert (len(settled), {row.execution for row in settled}) == (2 * len(STYLES), {"SUCCEEDED"})
    assert acme.balance().committed == 0


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_each_try_has_its_own_commitment_and_a_providers_refusal_costs_nothing(budgets, acme, root, provider, api):
    for is_async in False, True:
        provider.fail_next(429, 500)
        call(budgets, root, provider, api, is_async=is_async)
    settled = rows(budgets, root)
    assert [row.money for row in settled] == [0, 0, provider.charges[0], 0, 0, provider.charges[1]]
    for first, second, third in settled[:3], settled[3:]:
        assert (first.retry_of, second.retry_of, third.retry_of) == (None, first.attempt_id, second.attempt_id)
        assert (first.action_id, first.execution, first.model_calls) == (third.action_id, "FAILED", 0)


@pytest.mark.parametrize(
    ("fault", "stream", "execution"),
    [("hang", False, "TIMED_OUT"), ("drop", True, "FAILED"), ("drop", False, "FAILED"), (504, False, "FAILED")],
)
def test_a_call_whose_cost_is_unknown_stays_held(budgets, acme, root, provider, fault, stream, execution):
    timeout = httpx2.Timeout(60, read=0.1 if fault == "hang" else 60)
    for api in "chat", "messages":
        for is_async in False, True:
            provider.fail_next(fault)
            with pytest.raises((openai.APIError, anthropic.APIError)):
                call(budgets, root, provider, api, stream, is_async, max_retries=0, timeout=timeout)
    assert [(hold.execution, hold.accounting) for hold in acme.holds()] == [(execution, "PROVISIONALLY_SETTLED")] * 4
    assert acme.balance().committed > provider.bill


def test_a_request_that_never_left_costs_nothing(embedded, provider):
    provider.url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(openai.APIConnectionError):
        call(embedded, "acme", provider, "chat", max_retries=0)
    assert [(row.execution, row.money) for row in rows(embedded, "acme")] == [("FAILED", 0)]


def test_a_stream_that_is_abandoned_frees_its_slot_and_stays_held(embedded, provider):
    gpt = embedded.guard(client_for("chat", provider))
    with embedded.task("acme") as task:
        with gpt.chat.completions.create(**CHAT, stream=True) as closed:
            pass
        gpt.chat.completions.create(**CHAT, stream=True)
        gc.collect()
        eventually(lambda: [hold.execution for hold in task.holds()] == ["CANCELLED"] * 2)
        assert closed.response.is_closed and task.balance().committed > provider.bill


def test_cancelling_a_call_in_flight_leaves_it_held(embedded, provider):
    claude = embedded.guard(client_for("messages", provider, is_async=True))
    provider.fail_next("hang")

    async def main():
        async with embedded.task("acme"):
            flying = asyncio.create_task(claude.messages.create(**MESSAGE))
            await asyncio.to_thread(eventually, lambda: provider.charges)
            flying.cancel()
            await asyncio.wait([flying])

    asyncio.run(main())
    assert [(hold.execution, hold.accounting) for hold in embedded.budget("acme").holds()] == [
        ("CANCELLED", "PROVISIONALLY_SETTLED")
    ]


def test_the_sdks_stream_helpers_work_and_see_no_chunk_that_they_did_not_ask_for(embedded, provider):
    gpt, claude = (embedded.guard(client_for(api, provider)) for api in ("chat", "messages"))
    with embedded.task("acme") as task:
        assert all(chunk.choices for chunk in gpt.chat.completions.create(**CHAT, stream=True))
        *_, last = gpt.chat.completions.create(**CHAT, stream=True, stream_options={"include_usage": True})
        assert last.usage.completion_tokens == 50
        with claude.messages.stream(**MESSAGE) as stream:
            assert "".join(stream.text_stream) == "Hello there."
        assert gpt.chat.completions.with_raw_response.create(**CHAT).parse().choices[0].message.content
        assert task.balance().actual == provider.bill


def test_a_missing_cap_gets_the_default_and_a_callers_is_lowered_only_on_request(embedded, provider):
    plain = client_for("messages", provider)
    with embedded.task("acme/roomy"):
        embedded.guard(client_for("chat", provider)).chat.completions.create(model="gpt-4o", messages=HELLO)
    assert provider.requests[-1]["max_completion_tokens"] == 4096
    with embedded.task("acme/tight", limit="$0.004"):
        with pytest.raises(OverBudget):
            embedded.guard(plain).messages.create(**MESSAGE | {"max_tokens": 2000})
        embedded.guard(plain, min_tokens=100).messages.create(**MESSAGE | {"max_tokens": 2000})
    assert len(provider.requests) == 2 and 100 < provider.requests[-1]["max_tokens"] < 800


@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize(
    ("path", "change", "kind", "remedy"),
    [
        ("acme/broke", {}, OverBudget, "ask for less"),
        ("acme", {"model": "house-model"}, UnpricedModel, "rates file"),
        ("euro", {}, UnpricedModel, "kept in EUR"),
        ("acme", {"extra_body": {"web_search_options": {}}}, UnboundedRequest, "task.attempt"),
        (None, {}, earmark.NoTask, "budgets.task"),
    ],
)
def test_a_refusal_reaches_the_caller_once_with_its_remedy(embedded, provider, api, path, change, kind, remedy):
    embedded.create("acme/broke", limit=0)
    embedded.create("euro", currency="EUR")
    tries = []
    client = embedded.guard(
        client_for(api, provider, http_client=httpx2.Client(event_hooks={"request": [tries.append]}))
    )
    with pytest.raises(kind, match=remedy) as caught, embedded.task(path) if path else client:
        CALLS[api](client, **change)
    assert isinstance(caught.value, earmark.Refused) and type(pickle.loads(pickle.dumps(caught.value))) is kind
    assert (len(tries), provider.requests) == (1, [])


def test_copies_stay_guarded_and_the_original_stays_unguarded(embedded, provider):
    for api in "chat", "messages":
        plain = client_for(api, provider)
        guarded = embedded.guard(plain)
        copies = [guarded.with_options(timeout=9).copy(), guarded.copy(http_client=httpx2.Client()).with_options()]
        with embedded.task(f"acme/{api}") as task:
            for client in *copies, embedded.guard(guarded), plain:
                CALLS[api](client)
            assert task.balance("model_calls").actual == 3
        assert guarded.models.list().data == []
        del guarded, copies
        gc.collect()
        assert CALLS[api](plain)
    with pytest.raises(EarmarkError, match="openai or anthropic"):
        embedded.guard(httpx2.Client())


def test_a_proxys_name_for_a_model_is_priced_from_a_rates_file(embedded, provider, tmp_path):
    (rates := tmp_path / "rates.yaml").write_text("aliases: {house: gpt-4o}")
    with embedded.task("acme") as task:
        CALLS["chat"](embedded.guard(client_for("chat", provider), rates=rates), model="house")
        assert task.balance().actual == provider.bill > 0


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_pydantic_ai_is_charged_for_each_step_and_sees_the_refusal(embedded, provider, api):
    from pydantic_ai import Agent
    from pydantic_ai.models import anthropic as claude
    from pydantic_ai.models import openai as gpt
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    client = embedded.guard(client_for(api, provider, is_async=True))
    if api == "chat":
        model = gpt.OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
    else:
        model = claude.AnthropicModel("claude-haiku-4-5", provider=AnthropicProvider(anthropic_client=client))
    agent = Agent(model, model_settings={"max_tokens": 200})
    provider.answer = lambda body: Answer(tools=[("look_up", {})] * (len(body["messages"]) == 1))

    @agent.tool_plain
    def look_up() -> str:
        with embedded.current_task.attempt("search", tool_calls=1) as attempt:
            attempt.report()
        return "found"

    async def main():
        async with embedded.task("acme/ticket", limit="$1") as task:
            assert (await agent.run("Look it up.")).output == "Hello there."
            with pytest.raises(OverBudget):
                async with task.child("broke", limit=0):
                    await agent.run("Again.")
        return {resource: balance.actual for resource, balance in task.balances().items()}

    spent = asyncio.run(main())
    assert (spent["MONEY"], spent["MODEL_CALLS"], spent["TOOL_CALLS"]) == (provider.bill, 2, 1)


def test_two_hundred_sub_agents_spend_most_of_a_dollar_and_never_more(shared_cluster, root, provider):
    sizes = random.Random(6)  # About a thousand tokens in and two hundred out, as in chat traffic.
    provider.answer = lambda body: Answer(output_tokens=1 + int(sizes.lognormvariate(5, 0.8)))

    async def sub_agent(claude, task, number):
        async with task.child(f"agent-{number}"):
            with pytest.raises(OverBudget):
                while True:
                    prompt = "word" * min(4000, 1 + int(sizes.lognormvariate(6.7, 0.9)))
                    messages = [{"role": "user", "content": prompt}]
                    await claude.messages.create(model="claude-haiku-4-5", max_tokens=1000, messages=messages)

    async def main():
        claude = budgets.guard(client_for("messages", provider, is_async=True))
        async with claude, budgets.task(f"{root}/swarm", limit="$1") as task:
            await asyncio.gather(*(sub_agent(claude, task, number) for number in range(200)))

    with connect(shared_cluster) as budgets:
        acme = budgets.create(root)
        asyncio.run(main())
        assert D("0.85") < provider.bill == acme.balance().actual <= 1


def test_calls_in_an_action_block_share_it_and_a_refusal_names_the_cap(tmp_path, root, provider):
    with connect(tmp_path) as budgets:
        budgets.create(root, limit="$0.05")
        client = budgets.guard(client_for("messages", provider))
        with budgets.task(f"{root}/ticket") as task:
            with task.action("answer"):
                for _ in range(2):
                    CALLS["messages"](client)
            CALLS["messages"](client)
            with pytest.raises(OverBudget, match=r"output cap of 20,000.*min_tokens"):
                CALLS["messages"](client, max_tokens=20_000)
        assert [row.action_id == "answer" for row in rows(budgets, root)] == [True, True, False]
