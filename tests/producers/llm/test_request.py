import json
import random
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from earmark.llm import CallOptions, UnboundedRequest, UnpricedModel
from earmark.llm._request import ModelRequest
from earmark.llm._survey import api_of
from earmark_schemas.commands import ModelCall
from earmark_schemas.errors import EarmarkError
from earmark_schemas.money import to_nanos

NOW = datetime(2027, 1, 2, tzinfo=UTC)
CHAT, RESPONSES, MESSAGES = "chat_completions", "responses", "messages"
HELLO = [{"role": "user", "content": "Hello"}]
BODIES = {
    CHAT: {"model": "gpt-4o", "messages": HELLO},
    RESPONSES: {"model": "gpt-6-sol", "input": "Hello"},
    MESSAGES: {"model": "claude-opus-4-8", "max_tokens": 1000, "messages": HELLO},
    "embeddings": {"model": "text-embedding-3-small", "input": ["a", "b"]},
}
CACHE = {"type": "ephemeral"}


def compact(body):
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


def request(api, fields=(), url=None, headers=(), currency="USD", **options):
    url = url or f"https://api.{'anthropic' if api == MESSAGES else 'openai'}.com/v1/"
    body = compact(BODIES[api] | dict(fields))
    return ModelRequest(api, url, dict(headers), body, CallOptions(**options), currency=currency, at=NOW)


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


def settle(call, **reply):
    reader = call.reader({"content-type": "application/json"})
    reader.feed(compact(reply))
    reader.close()
    return call.usage(reader.reply)


def test_a_text_request_is_bounded_by_its_bytes_and_its_cap():
    size = len(compact(BODIES[MESSAGES]))
    worst = request(MESSAGES, region="global").worst_case()
    assert worst == ModelCall(
        max_input_tokens=size + 1024, max_tokens=1000, input_price=5 * 10**9, output_price=25 * 10**9
    )
    assert worst.amounts(worst.max_input_tokens, worst.max_tokens)["MONEY"] == (size + 1024) * 5000 + 1000 * 25_000


def test_embeddings_have_no_output_and_go_unchanged():
    call, body = request("embeddings", min_tokens=5, tier="default"), compact(BODIES["embeddings"])
    assert call.worst_case() == ModelCall(
        max_input_tokens=len(body), max_tokens=0, input_price=20_000_000, output_price=0
    )
    assert call.body(0) == body


@pytest.mark.parametrize(
    ("api", "fields", "options", "prices"),
    [
        (MESSAGES, {}, {}, "5.5 27.5"),
        (MESSAGES, {"inference_geo": "global"}, {}, "5 25"),
        (MESSAGES, {"inference_geo": "us"}, {"region": "global"}, "5.5 27.5"),
        (MESSAGES, {"cache_control": CACHE}, {"region": "global"}, "6.25 25"),
        (
            MESSAGES,
            {"system": [{"type": "text", "cache_control": CACHE | {"ttl": "1h"}}], "speed": "fast"},
            {},
            "22 55",
        ),
        (MESSAGES, {"system": '"cache_control":{"ttl":"1h"}'}, {"region": "global"}, "5 25"),
        (MESSAGES, {"model": "claude-opus-4-6", "speed": "fast"}, {"region": "global"}, "30 150"),
        (MESSAGES, {"model": "claude-haiku-5-5", "system": "x" * 100_000}, {"region": "global"}, "0.5 2.5"),
        (CHAT, {}, {}, "4.25 17"),
        (CHAT, {"service_tier": "auto"}, {"tier": "default"}, "2.5 10"),
        (CHAT, {"service_tier": "priority"}, {"tier": "default"}, "4.25 17"),
        (CHAT, {"model": "gpt-audio"}, {}, "2.5 10"),
        (CHAT, {"model": "gpt-audio", "modalities": ["audio"], "messages": said({"type": "input_audio"})}, {}, "32 64"),
        (RESPONSES, {}, {}, "5 20"),
        (RESPONSES, {"model": "gpt-6.2-sol"}, {}, "7.5 30"),
        (RESPONSES, {"service_tier": "flex"}, {}, "2.5 10"),
        (RESPONSES, {"prompt_cache_options": {"ttl": "12h"}}, {"tier": "default"}, "4 10"),
        (RESPONSES, {}, {"tier": "default", "url": "https://eu.api.openai.com/v1"}, "2.75 11"),
        (RESPONSES, {}, {"tier": "default", "url": "http://proxy.example/v1"}, "2.75 11"),
        (RESPONSES, {}, {"tier": "default", "url": "http://proxy.example/v1", "region": "global"}, "2.5 10"),
        (CHAT, {"model": "llama-3.3-70b-versatile"}, {"url": "https://api.groq.com/openai/v1"}, "0.59 0.79"),
    ],
)
def test_the_rates_are_the_dearest_that_the_request_permits(api, fields, options, prices):
    worst = request(api, fields, **options).worst_case()
    assert [worst.input_price, worst.output_price] == [to_nanos(Decimal(price)) for price in prices.split()]


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        (CHAT, {"messages": said({"type": "image_url"})}),
        (MESSAGES, {"messages": said({"type": "tool_result", "content": [{"type": "image"}]})}),
        (MESSAGES, {"messages": said({"type": "document", "source": {"type": "url"}})}),
        (MESSAGES, {"thread": {"type": "continue"}}),
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (RESPONSES, {"input": [{"id": "msg_1"}]}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "rs_1"}]}),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": [{"type": "input_file"}]}]}),
        (RESPONSES, {"input": [{"type": "not_invented_yet"}]}),
    ],
)
def test_input_that_bytes_do_not_show_is_bounded_by_the_window_or_the_users_ceiling(api, fields):
    assert request(api, fields).worst_case().max_input_tokens == (128_000 if api == CHAT else 1_050_000)
    assert request(api, fields, max_input_tokens=9000).worst_case().max_input_tokens == 9000


def test_a_tool_loop_is_text_whatever_its_arguments_hold():
    call = {"type": "tool_use", "input": {"type": "image", "tools": [{"type": "mcp"}]}}
    fields = {"tools": [{"name": "f"}, {"type": "bash_20250124"}], "messages": said(call, {"type": "thinking"})}
    assert request(MESSAGES, fields).worst_case().max_input_tokens < 4000


def test_a_beta_header_can_widen_the_window():
    fields = {"model": "claude-sonnet-4-5", "system": "x" * 300_000, "inference_geo": "global"}
    plain = request(MESSAGES, fields).worst_case()
    wide = request(MESSAGES, fields, headers={"Anthropic-Beta": "a,context-1m-2025-08-07"}).worst_case()
    assert (plain.max_input_tokens, plain.input_price) == (200_000, 3 * 10**9)
    assert (wide.max_input_tokens > 300_000, wide.input_price) == (True, 6 * 10**9)


@pytest.mark.parametrize(
    ("api", "fields", "cause"),
    [
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"model": "gpt-4o-mini-search-preview"}, "searches the web"),
        (CHAT, {"best_of": 9}, "allow_fields"),
        (CHAT, {"n": "2"}, "whole number"),
        (CHAT, {"max_tokens": -1}, "whole number"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "web_search"),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "shell"),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, "mcp"),
        (RESPONSES, {"input": [{"type": "configuration_update", "tools": {"add": [{"type": "mcp"}]}}]}, "mcp"),
        (RESPONSES, {"background": True}, "before the cost is known"),
        (RESPONSES, {"reasoning": {"mode": "pro"}}, "standard mode"),
        (RESPONSES, {"multi_agent": {"enabled": True}}, "multi_agent"),
        (RESPONSES, {"context_management": [{"type": "compaction"}]}, "context_management"),
        (RESPONSES, {"model": "gpt-6-cyber", "conversation": "c"}, "max_input_tokens"),
        (MESSAGES, {"tools": [{"type": "advisor_20260301"}]}, "advisor"),
        (MESSAGES, {"messages": said({"type": "tool_addition", "tool": {"definition": {"type": "web_x"}}})}, "web_x"),
        (MESSAGES, {"fallbacks": "default"}, "other models"),
        (MESSAGES, {"compaction": {}}, "compaction"),
        (MESSAGES, {"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compact_"),
    ],
)
def test_a_request_with_no_enforceable_maximum_is_refused_with_the_remedy(api, fields, cause):
    with pytest.raises(UnboundedRequest, match=cause + r".*task\.attempt"):
        request(api, fields).worst_case()


def test_fields_that_are_off_or_declared_free_pass():
    fields = {"background": False, "multi_agent": {"enabled": False}, "prompt": None, "trace": "t"}
    assert request(RESPONSES, fields, allow_fields=["trace"]).worst_case().max_tokens == 4096


def test_a_call_is_refused_where_it_has_no_price():
    with pytest.raises(UnpricedModel, match="currency: EUR"):
        request(CHAT, currency="EUR")
    with pytest.raises(UnpricedModel, match="names no model"):
        request(CHAT, {"model": None})
    with pytest.raises(UnpricedModel, match="output_audio"):
        request(CHAT, {"model": "gpt-4o-audio-preview", "modalities": ["audio"]}).worst_case()


@pytest.mark.parametrize("options", [{"min_tokens": 0}, {"default_max_tokens": None}, {"allow_fields": "trace"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(EarmarkError, match=next(iter(options))):
        CallOptions(**options)


def test_only_known_endpoints_pass():
    assert api_of("POST", "/openai/deployments/d/chat/completions") == CHAT
    assert api_of("POST", "/v1/messages") == MESSAGES
    assert api_of("GET", "/v1/models") is api_of("POST", "/v1/messages/count_tokens") is None
    for path in ("/v1/messages/batches", "/v1/images/generations", "/v1/responses/compact", "/v1/threads/t/messages"):
        with pytest.raises(UnboundedRequest, match=path):
            api_of("POST", path)


@pytest.mark.parametrize(
    ("api", "fields", "options", "granted", "changes"),
    [
        (MESSAGES, {"stream": True}, {"tier": "default"}, 1000, {}),
        (MESSAGES, {}, {"min_tokens": 10}, 300, {"max_tokens": 300}),
        (CHAT, {}, {}, 4096, {"max_completion_tokens": 4096}),
        (CHAT, {"model": "claude-haiku-4-5"}, {"url": "http://proxy.example"}, 4096, {"max_tokens": 4096}),
        (CHAT, {"max_tokens": 100, "n": 3}, {"min_tokens": 10}, 200, {"max_tokens": 66}),
        (CHAT, {"max_tokens": 9, "stream": True}, {}, 9, {"stream_options": {"include_usage": True}}),
        (RESPONSES, {}, {"tier": "standard"}, 4096, {"max_output_tokens": 4096, "service_tier": "default"}),
        (RESPONSES, {"max_output_tokens": 99, "service_tier": "flex"}, {"tier": "default"}, 99, {}),
    ],
)
def test_the_body_changes_only_as_far_as_the_grant_needs(api, fields, options, granted, changes):
    assert json.loads(request(api, fields, **options).body(granted)) == BODIES[api] | fields | changes


@pytest.mark.parametrize(
    ("api", "fields", "least"),
    [
        (CHAT, {"n": 3}, 30),
        (CHAT, {"max_tokens": 4}, 4),
        (RESPONSES, {}, 16),
        (MESSAGES, {"max_tokens": 5000, "thinking": {"type": "enabled", "budget_tokens": 2000}}, 2001),
    ],
)
def test_a_cap_may_be_lowered_only_with_min_tokens_and_only_to_what_the_provider_accepts(api, fields, least):
    assert request(api, fields).worst_case().min_tokens is None
    assert request(api, fields, min_tokens=10).worst_case().min_tokens == least


@pytest.mark.parametrize("asked", [True, False])
def test_the_usage_chunk_is_hidden_only_if_the_caller_did_not_ask_for_it(asked):
    call = request(CHAT, {"stream": True, "stream_options": {"include_usage": asked}})
    assert json.loads(call.observed_body())["stream_options"] == {"include_usage": True}
    assert call.reader({}).hide_usage is not asked


def test_a_reply_is_priced_by_the_model_and_tier_that_served_it():
    usage = {"prompt_tokens": 10**6, "completion_tokens": 0}
    assert settle(request(CHAT), usage=usage, model="gpt-4o-2024-05-13").money == 5
    assert settle(request(CHAT), usage=usage, model="unheard-of", service_tier="priority").money == Decimal("4.25")
    assert settle(request(CHAT, {"service_tier": "priority"}), usage=usage, service_tier="default").money == 2.5


def test_writes_of_unstated_lifetime_are_priced_as_the_request_asked():
    call = request(CHAT, {"model": "gpt-6-sol", "prompt_cache_options": {"ttl": "12h"}})
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cache_write_tokens": 1000}}
    assert settle(call, usage=usage).money == Decimal("0.004")


def test_a_call_that_would_be_refused_can_still_be_measured_with_its_tool_fees():
    call = request(RESPONSES, {"tools": [{"type": "web_search"}]})
    usage = settle(call, usage={"input_tokens": 1000, "output_tokens": 0}, output=[{"type": "web_search_call"}])
    assert (usage.money, usage.details) == (Decimal("0.012"), {"input_tokens": 1000, "web_searches": 1})


def random_request(rng, api):
    def maybe(name, *values):
        return {name: rng.choice(values)} if rng.random() < 0.5 else {}

    text = rng.choice("xé語") * rng.choice([1, 3000, 99_000, 280_000])
    if api == MESSAGES:
        model = rng.choice(["claude-haiku-5-5", "claude-sonnet-4-5", "claude-opus-4-6", "claude-opus-5-5"])
        fields = maybe("speed", "fast") | maybe("inference_geo", "us", "global")
        fields |= maybe("cache_control", CACHE, CACHE | {"ttl": "1h"}) | {"system": text}
    else:
        model = rng.choice(["gpt-4o", "gpt-5-mini", "gpt-5.4", "gpt-5.6-sol", "gpt-6.2-astra"])
        fields = maybe("service_tier", "auto", "default", "flex", "priority", "ultrafast")
        fields |= maybe("prompt_cache_options", {"ttl": "12h"}, {"ttl": "30m"})
        if api == CHAT:
            fields |= maybe("n", 3) | maybe("max_tokens", 7, 9000) | {"messages": said({"type": "text", "text": text})}
        else:
            fields |= maybe("previous_response_id", "r") | {"input": text}
    options = maybe("tier", "default", "flex") | maybe("region", "global", "us") | maybe("min_tokens", 1, 500)
    options |= maybe("url", "https://eu.api.openai.com/v1", "http://proxy.example") if api != MESSAGES else {}
    return fields | {"model": model}, options


def random_reply(rng, api, sent, max_input, region):
    """A provider that does anything which the body it was sent allows, and often the most."""

    def up_to(most):
        return rng.choice([0, most, most, rng.randint(0, most)])

    cap = next(sent[name] for name in ("max_tokens", "max_completion_tokens", "max_output_tokens") if name in sent)
    tokens, output = up_to(max_input), up_to(cap * sent.get("n", 1))
    written = up_to(tokens) if api != MESSAGES or "cache_control" in sent else 0
    cached = up_to(tokens - written)
    if api == MESSAGES:
        long = up_to(written) if "ttl" in sent.get("cache_control", {}) else 0
        usage = {
            "input_tokens": tokens - written - cached,
            "output_tokens": output,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_1h_input_tokens": long, "ephemeral_5m_input_tokens": written - long},
            "inference_geo": sent.get("inference_geo") or region or rng.choice(["us", "global"]),
            "speed": rng.choice(["standard", sent.get("speed")]),
        }
        return {"usage": usage}
    inward, outward = ("prompt_tokens", "completion_tokens") if api == CHAT else ("input_tokens", "output_tokens")
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    tier = sent.get("service_tier", "auto")
    tiers = [tier] if tier != "auto" else ["priority", "flex"] + ["ultrafast"] * (sent["model"] == "gpt-6.2-astra")
    usage = {inward: tokens, outward: output, f"{inward}_details": details}
    return {"usage": usage, "service_tier": rng.choice(["default", *tiers])}


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES])
def test_no_reply_that_the_sent_body_allows_costs_more_than_was_granted(api):
    rng, exact = random.Random(api), 0
    for _ in range(300):
        fields, options = random_request(rng, api)
        call = request(api, fields, **options)
        worst = call.worst_case()
        max_tokens = rng.choice([worst.max_tokens, rng.randint(worst.min_tokens or worst.max_tokens, worst.max_tokens)])
        granted = worst.amounts(worst.max_input_tokens, max_tokens)["MONEY"]
        sent = json.loads(call.body(max_tokens))
        for _ in range(5):
            usage = settle(call, **random_reply(rng, api, sent, worst.max_input_tokens, options.get("region")))
            assert to_nanos(usage.money) <= granted, (api, options, worst, usage)
            assert usage.output_tokens <= max_tokens
            exact += to_nanos(usage.money) == granted
    assert exact > 10, "the bound is never reached, so it is looser than it need be"
