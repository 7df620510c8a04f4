from datetime import UTC, datetime
from decimal import Decimal
from textwrap import dedent

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from earmark.llm import Rates, UnpricedModel, read_usage
from earmark_schemas.errors import EarmarkError

NOW = datetime(2027, 1, 2, tzinfo=UTC)


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "rates.yaml").write_text(text, encoding="utf-8")
        return Rates.load(tmp_path / "rates.yaml")

    return load


def micros(rates, model, input=1000, output=100, tier=None, **details):
    usage = {"input_tokens": input, "output_tokens": output, "input_tokens_details": details}
    return read_usage("responses", model, usage, NOW, service_tier=tier, rates=rates).money * 10**6


@pytest.mark.parametrize("input_tokens", [5000, 300_000])
def test_every_token_priced_model_of_the_three_makers_costs_what_the_list_says(input_tokens):
    counts = {"input_tokens": input_tokens, "output_tokens": 700, "cache_read_tokens": 900, "cache_write_tokens": 50}
    models = [
        (provider.id, model.id)
        for provider in providers
        if provider.id in ("openai", "anthropic", "google")
        for model in provider.models
        if model.is_match(model.id) and model.get_prices(NOW).input_mtok and "/" not in model.id
    ]
    assert len(models) > 200
    for provider, model in models:
        listed = calc_price(Usage(**counts), model, provider_id=provider, genai_request_timestamp=NOW).total_price
        assert Rates().model(model, provider).card(NOW, "standard", False).cost(counts) == listed * 10**15, model


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("Claude-Sonnet-4-6", "claude-sonnet-4-6"),
        ("claude-3-5-haiku-20241022", "claude-3-5-haiku-latest"),
        ("anthropic/claude-opus-4-1@20250805", "claude-opus-4-1"),
        ("gpt-5.2-20251211", "gpt-5.2"),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", "ft:gpt-4o-mini"),
        ("gemini-2.5-pro-preview-05-06", "gemini-2.5-pro"),
        ("gemini-2.0-flash-001", "gemini-2.0-flash"),
    ],
)
def test_snapshots_and_other_spellings_are_the_same_model(name, listed):
    assert Rates().model(name, "openai").id == listed


@pytest.mark.parametrize(
    "name", ["claude-sonnet-4-6-mega", "claude-opus-4-10", "gpt-5-nano-pro", "gemini-2.5-pro-ultra", "moderation-x", ""]
)
def test_a_name_that_only_resembles_a_listed_one_has_no_price(name):
    with pytest.raises(UnpricedModel, match="rates file"):
        micros(Rates(), name)


def test_a_model_that_is_not_priced_by_the_token_is_not_free():
    with pytest.raises(UnpricedModel, match="not priced by the token"):
        micros(Rates(), "whisper-1")


def test_the_documented_file_prices_aliases_and_models_in_its_currency(load):
    rates = load(dedent(Rates.load.__doc__.split("\n\n")[1]))
    assert rates.currency == "EUR"
    assert micros(rates, "FAST") == 1500 * Decimal("0.92")
    assert micros(rates, "gpt-5") == micros(rates, "gpt-5-2025-08-07") == 1800
    assert micros(rates, "house-model", tier="priority") == 2 * micros(rates, "house-model") == 520


def test_what_a_negotiated_price_leaves_out_keeps_its_ratio(load):
    rates = load("models: {gpt-5.6-sol: {input: 2.5, output: 15}}")
    for case in ({"tier": "priority"}, {"input": 300_000}, {"cached_tokens": 500}, {"cache_write_tokens": 500}):
        assert micros(rates, "gpt-5.6", **case) == micros(Rates(), "gpt-5.6", **case) / 2


def test_an_unlisted_model_gets_no_cache_discount_and_the_usual_surcharge(load):
    rates = load("aliases: {mine: House}\nmodels:\n  house: {input: $1, output: 2}")
    assert micros(rates, "mine", cached_tokens=500) == micros(rates, "house-2027-01-01") == 1200
    assert micros(rates, "house", cache_write_tokens=400) == 1300
    with pytest.raises(UnpricedModel):
        micros(rates, "house-xl")


def test_no_dollar_rate_is_booked_as_another_currency(load):
    rates = load("currency: jpy\nmodels: {claude-sonnet-4-6: {input: 450, output: 2250}}")
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_read_input_tokens": 10**6}
    read = read_usage("messages", "claude-sonnet-4-6", usage, NOW, rates=rates)
    assert (read.money, read.currency) == (45, "JPY")
    with pytest.raises(UnpricedModel, match="web_searches"):
        read_usage(
            "messages", "claude-sonnet-4-6", usage | {"server_tool_use": {"web_search_requests": 1}}, rates=rates
        )
    with pytest.raises(UnpricedModel, match="only in USD"):
        micros(rates, "gpt-5")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {}", ":1: unknown key 'model'. Did you mean 'models'"),
        ("", ":1: the rates file is empty"),
        ("currency: euro", ":1: 'euro' is not a currency code"),
        ("per_dollar: 0.9", ":1: .*Name it in `currency`"),
        ("currency: EUR\nper_dollar: 0", ":2: a factor of zero"),
        ("currency: EUR\nmodels:\n  m: {input: $1, output: 2}", ":3: .* is not in EUR"),
        ("models:\n  m: {input: 1}", ":2: 'output' is missing"),
        ("models:\n  m: {input: -1, output: 1}", ":2: -1 is negative"),
        ("models:\n  m: {input: 1,5, output: 1}", ":2: unknown key '5'"),
        ("models:\n  m:\n    input: 1,250\n    output: 1", ":3: '1,250' is ambiguous"),
        ("models:\n  m: {input: 1, output: 1, context_window: 128}", ":2: .*too small"),
        ("models:\n  m: {input: 1, output: 1, like: nothing}", ":2: no price is listed for 'nothing'"),
        ("aliases:\n  a: gpt-5\n  A: gpt-4o", ":3: 'A' was already given"),
        ("aliases:\n  a: hous\nmodels:\n  house: {input: 1, output: 1}", ":2: .*Did you mean 'house'"),
        ("aliases:\n  m: gpt-5\nmodels:\n  m: {input: 1, output: 1}", ":2: 'm' is both"),
    ],
)
def test_a_mistake_in_the_file_is_named_when_it_is_loaded(load, text, message):
    with pytest.raises(EarmarkError, match=r"rates\.yaml" + message):
        load(text)
