"""What a finished call cost."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from earmark.llm._card import INPUT, OUTPUT
from earmark.llm._counts import PROVIDERS, Counts, count, entries, get, get_gemini
from earmark.llm._errors import UnreadableUsage
from earmark.llm._rates import LIST_PRICES, Rates

# Prepaid capacity has no price per token, so it is booked at the standard one.
_STANDARD = {"default", "auto", "scale", "on_demand", "provisioned_throughput", "unspecified"}


@dataclass(frozen=True, slots=True)
class Usage:
    """`input_tokens` includes the cache, and `output_tokens` includes reasoning. `money` is exact, in `currency`.

    `details` has every count that is not zero, by class: those two, `cache_read_tokens`, `web_searches` and so on.
    """

    input_tokens: int
    output_tokens: int
    money: Decimal
    currency: str
    details: dict[str, int]
    provider: str
    model: str


@dataclass(frozen=True, slots=True)
class Terms:
    """What decides a price and may not show in the usage object."""

    provider: str
    at: datetime
    tier: str = "standard"
    regional: bool = False
    long_cache: bool = False


def read_usage(
    api: str,
    model: str,
    usage: object,
    at: datetime | None = None,
    *,
    service_tier: str | None = None,
    rates: Rates = LIST_PRICES,
) -> Usage:
    """Count and price a reply's usage object (Gemini's `usageMetadata`), given as a dict or as the SDK's own object.

    `api` is "chat_completions", "responses", "embeddings", "messages" or "generate_content". `at` picks the prices of
    that time (default now; UTC if it has no zone). OpenAI names the tier outside `usage`, so pass the reply's
    `service_tier`. OpenAI's and Gemini's tool fees are not in `usage`, and are left out.
    """
    if api not in PROVIDERS:
        raise UnreadableUsage(f"Unknown api {api!r}. Use one of: {', '.join(PROVIDERS)}.")
    if not isinstance(model, str) or not (at is None or isinstance(at, datetime)):
        raise UnreadableUsage("`model` must be the model's name, and `at` a datetime or None.")
    return price(api, model, usage, Terms(PROVIDERS[api], at or datetime.now(UTC), tier_name(service_tier)), rates, {})


def price(api: str, model: str, usage: object, terms: Terms, rates: Rates, tool_calls: Mapping[str, int]) -> Usage:
    tier, regional = _as_served(api, usage, terms)
    details: Counts = {}
    cost = 0
    for name, counts in [(model, count(api, usage) | dict(tool_calls)), *_other_passes(model, usage)]:
        if terms.long_cache:
            _assume_long_cache(api, counts)
        cost += rates.model(name, terms.provider).card(terms.at, tier, regional).cost(counts)
        for kind, number in counts.items():
            details[kind] = details.get(kind, 0) + number
    units, fraction = divmod(cost, 10**15)
    money = Decimal(f"{units}.{fraction:015}".rstrip("0"))
    provider = rates.model(model, terms.provider).provider
    return Usage(details.get(INPUT, 0), details.get(OUTPUT, 0), money, rates.currency, details, provider, model)


def tier_name(tier: object) -> str:
    """Give the providers' many words for a tier the one that the rates use."""
    name = str(tier or "standard").lower().removeprefix("on_demand_")
    name = name.removeprefix("service_tier_").removeprefix("traffic_type_")
    return "standard" if name in _STANDARD else name


def _as_served(api: str, usage: object, terms: Terms) -> tuple[str, bool]:
    """Return the tier and whether a region's surcharge applies. The usage object knows best, where it says."""
    tier, region = None, None
    if api == "messages":
        # Anthropic's priority tier is prepaid capacity; it is `speed` that changes the price.
        tier = "batch" if get(usage, "service_tier") == "batch" else get(usage, "speed")
        region = get(usage, "inference_geo")
    elif api == "generate_content":
        tier = get_gemini(usage, "serviceTier") or get_gemini(usage, "trafficType")
    regional = region not in ("global", "not_available") if region else terms.regional
    return tier_name(tier) if tier else terms.tier, regional


def _other_passes(model: str, usage: object) -> Iterator[tuple[str, Counts]]:
    """Yield Anthropic's passes that the top-level counts leave out, each with the model that ran it."""
    passes = entries(get(usage, "iterations"), "iterations")
    fallback = next((get(entry, "model") for entry in passes if get(entry, "type") == "fallback_message"), None)
    for entry in passes:
        ran_on = get(entry, "model") or model
        counted = get(entry, "type") in ("message", "fallback_message")
        declined_part_way = fallback and ran_on != fallback and get(entry, "output_tokens")
        if not counted or declined_part_way:
            yield str(ran_on), count("messages", entry)


def _assume_long_cache(api: str, counts: Counts) -> None:
    """Where a request asked for long-lived cache entries, writes of no stated lifetime are taken to be those."""
    short, long = ("5m", "1h") if api == "messages" else ("30m", "12h")
    if written := counts.get("cache_write_tokens", 0) - counts.get(f"cache_write_{short}_tokens", 0):
        counts[f"cache_write_{long}_tokens"] = max(0, written)
