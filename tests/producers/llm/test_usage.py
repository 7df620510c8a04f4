import json
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal, localcontext
from enum import Enum
from pathlib import Path
from types import SimpleNamespace

import pytest

from earmark.llm import UnpricedModel, UnreadableUsage, read_usage

RECORDED_AT = datetime(2025, 11, 6, 12, tzinfo=UTC)
NOW = datetime(2027, 1, 2, tzinfo=UTC)
ROWS = [json.loads(line) for line in (Path(__file__).parents[2] / "data/provider_usage.jsonl").read_text().splitlines()]
MILLION_EACH = {"input_tokens": 10**6, "output_tokens": 10**6}


def has_uncounted_passes(row):
    return any(entry["type"] != "message" for entry in row["usage"].get("iterations", []))


def test_every_recorded_payload_has_its_expected_counts_and_price():
    rows = [row for row in ROWS if not has_uncounted_passes(row)]
    assert len(rows) == 459
    for row in rows:
        with localcontext(prec=2):
            usage = read_usage(row["api"], row["model"], row["usage"], RECORDED_AT)
        expected = row["expected_usage"]
        assert (usage.details, usage.money, usage.provider) == (expected, Decimal(row["total_price"]), row["provider"])
        assert (usage.input_tokens, usage.output_tokens) == (expected["input_tokens"], expected["output_tokens"])


def test_advisor_and_compaction_passes_are_added_at_their_own_models_rates():
    read = [read_usage(r["api"], r["model"], r["usage"], RECORDED_AT) for r in ROWS if has_uncounted_passes(r)]
    assert [(usage.input_tokens, usage.output_tokens, usage.money * 10**6) for usage in read] == [
        (2482 + 2564, 166 + 99, 6624 + 2564 * 10 + 99 * 50),
        (2417 + 2529, 133 + 38, 6164 + 2529 * 5 + 38 * 25),
        (220 + 55196, 8 + 125, 780 + 55196 * 3 + 125 * 15),
    ]


@pytest.mark.parametrize(("declined_output", "micros"), [(0, 750), (4, 750 + 100 * 10 + 4 * 50)])
def test_a_model_that_declined_part_way_is_charged_beside_its_fallback(declined_output, micros):
    served = {"input_tokens": 100, "output_tokens": 10}
    passes = [
        {"type": "message", "model": "claude-fable-5", "input_tokens": 100, "output_tokens": declined_output},
        {"type": "fallback_message", "model": "claude-opus-4-8", **served},
    ]
    assert read_usage("messages", "claude-opus-4-8", served | {"iterations": passes}, NOW).money * 10**6 == micros


def test_the_sdks_own_objects_read_like_their_json():
    from anthropic.types.beta import BetaUsage
    from openai.types import CompletionUsage
    from openai.types.responses import ResponseUsage

    types = {"messages": BetaUsage, "chat_completions": CompletionUsage, "responses": ResponseUsage}
    for row in ROWS:
        if row["api"] in types:
            as_object = types[row["api"]].construct(**row["usage"])
            expected = read_usage(row["api"], row["model"], row["usage"], NOW)
            assert read_usage(row["api"], row["model"], as_object, NOW) == expected


def test_geminis_sdk_spells_fields_in_snake_case_and_modalities_as_enums():
    audio = SimpleNamespace(modality=Enum("Modality", {"AUDIO": "AUDIO"}).AUDIO, token_count=600)
    usage = SimpleNamespace(prompt_token_count=1000, prompt_tokens_details=[audio], thoughts_token_count=10)
    assert read_usage("generate_content", "models/gemini-2.5-flash", usage, RECORDED_AT).money == Decimal("0.000745")


@pytest.mark.parametrize(
    ("api", "model", "usage", "tier", "money"),
    [
        ("messages", "claude-opus-4-8", MILLION_EACH, None, "30"),
        ("messages", "claude-opus-4-8", MILLION_EACH | {"speed": "fast", "inference_geo": "us"}, None, "66"),
        ("messages", "claude-opus-4-8", MILLION_EACH | {"service_tier": "batch"}, None, "15"),
        ("messages", "claude-haiku-5-5", {"input_tokens": 100_000, "output_tokens": 0}, None, "0.01"),
        ("messages", "claude-haiku-5-5", {"input_tokens": 100_001, "output_tokens": 0}, None, "0.0500005"),
        ("responses", "gpt-4o", MILLION_EACH, "default", "12.5"),
        ("responses", "gpt-4o", MILLION_EACH, "priority", "21.25"),
        ("responses", "gpt-5-nano", MILLION_EACH, "priority", "1.125"),
        ("embeddings", "text-embedding-3-small", {"prompt_tokens": 1, "total_tokens": 1}, None, "0.00000002"),
        ("generate_content", "gemini-4-neon", {"promptTokenCount": 10**6, "serviceTier": "flex"}, None, "1.5"),
    ],
)
def test_tier_region_and_long_context_change_the_price(api, model, usage, tier, money):
    assert read_usage(api, model, usage, NOW, service_tier=tier).money == Decimal(money)


def test_a_twelve_hour_cache_write_costs_twice_the_input_rate():
    details = {"cache_write_tokens": 300, "cache_write_tokens_details": {"ttl_12h_tokens": 100, "ttl_30m_tokens": 200}}
    usage = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": details}
    assert read_usage("responses", "gpt-6-sol", usage, NOW).money * 10**6 == 700 * 2 + 200 * Decimal("2.5") + 100 * 4


def test_prices_follow_the_date():
    usage = {"input_tokens": 1000, "output_tokens": 0}
    days = [datetime(2026, 8, 20), datetime(2026, 8, 21), datetime(2026, 12, 1)]
    assert [read_usage("responses", "gpt-5.6-sol", usage, day).money * 1000 for day in days] == [5, 4, 5]


@pytest.mark.parametrize(
    ("api", "usage", "cause"),
    [
        ("chat", MILLION_EACH, "Use one of"),
        ("chat_completions", MILLION_EACH, "no 'prompt_tokens'"),
        ("responses", {"usage": MILLION_EACH}, "not the whole reply"),
        ("responses", MILLION_EACH | {"cache_read_input_tokens": 5}, "api='messages'"),
        ("messages", MILLION_EACH | {"input_tokens_details": {}}, "api='responses'"),
        ("messages", None, "no 'input_tokens'"),
        ("messages", {"input_tokens": -1, "output_tokens": 1}, "not a count"),
        ("messages", {"input_tokens": "1", "output_tokens": 1}, "not a count"),
        ("generate_content", {}, "no 'promptTokenCount'"),
    ],
)
def test_usage_that_cannot_be_read_is_never_free(api, usage, cause):
    with pytest.raises(UnreadableUsage, match=cause):
        read_usage(api, "gpt-5", usage)


def test_an_unknown_tier_is_not_priced_as_standard():
    with pytest.raises(UnpricedModel, match="tiers"):
        read_usage("responses", "gpt-5", MILLION_EACH, service_tier="ludicrous")


def test_the_extra_is_needed_only_for_a_price():
    script = (
        "import sys; sys.modules['genai_prices'] = None; import earmark, earmark.llm; "
        "earmark.llm.read_usage('embeddings', 'text-embedding-3-small', {'prompt_tokens': 1})"
    )
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert error.splitlines()[-1].endswith("pip install 'earmark[llm]'.")
