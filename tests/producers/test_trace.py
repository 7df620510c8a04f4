"""An hour of production traffic, through the SDK and real Kafka."""

import asyncio
import csv
import gzip
from collections import Counter
from decimal import Decimal
from pathlib import Path

import earmark
from earmark._feed import read_topic
from earmark_schemas.topics import SETTLEMENTS
from tests.workers import Worker

TRACE = Path(__file__).parents[1] / "data" / "AzureLLMInferenceTrace_conv.csv.gz"
CAP = 1000
# Billionths of a dollar per token: $3 and $15 per million.
INPUT_NANOS, OUTPUT_NANOS = 3000, 15_000


def is_silent(number):
    return number % 97 == 0


async def run_fleet(budgets, requests):
    async def agent(name):
        async with budgets.task(f"acme/agent-{name}") as task:
            for number, (tokens_in, tokens_out) in requests:
                call = earmark.PricedCall(max_input_tokens=tokens_in, max_tokens=CAP, input_price=3, output_price=15)
                async with task.attempt("chat", call=call) as attempt:
                    if not is_silent(number):
                        attempt.report(input_tokens=tokens_in, output_tokens=tokens_out)
                if number % 53 == 0 and not is_silent(number):
                    attempt.report(input_tokens=tokens_in, output_tokens=tokens_out)

    root = await budgets.create.aio("acme", limit="$1000", policy=earmark.Policy(settlement_window_seconds=0.2))
    await asyncio.gather(*map(agent, range(300)))
    while (balance := await root.balance.aio()).committed:
        await asyncio.sleep(0.1)
    return balance.actual


def test_the_settlement_topics_the_root_and_the_csv_agree_exactly(cluster, tmp_path):
    with gzip.open(TRACE, "rt", newline="") as text:
        requests = [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in csv.DictReader(text)]
    assert len(requests) == 19_366
    expected = {topic: Counter() for topic in SETTLEMENTS}
    for number, (tokens_in, tokens_out) in enumerate(requests):
        topic, charged = ("settled-conservatively", CAP) if is_silent(number) else ("settled", tokens_out)
        expected[topic][tokens_in * INPUT_NANOS + charged * OUTPUT_NANOS] += 1
    total = Decimal(sum(sum(costs.elements()) for costs in expected.values())) / 10**9

    with Worker(cluster, tmp_path), earmark.connect(str(cluster), prefix=cluster.prefix, timeout_seconds=60) as budgets:
        assert asyncio.run(run_fleet(budgets, enumerate(requests))) == total
        assert sum(row.money for row in budgets.subscribe("trace", until_end=True)) == total
    for topic, costs in expected.items():
        assert Counter(record.message.actual["MONEY"] for record in read_topic(cluster, topic)) == costs
