"""One HTTP request to a model: the most that it can cost, the body that enforces that, and what it did cost."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import msgspec

from earmark.llm import _catalog
from earmark.llm._card import MILLION
from earmark.llm._counts import PROVIDERS, Api, get
from earmark.llm._errors import UnpricedModel
from earmark.llm._rates import LIST_PRICES, Model, Rates
from earmark.llm._reply import Reply, ReplyReader, header
from earmark.llm._survey import Survey, survey, unbounded
from earmark.llm._usage import Terms, Usage, price, tier_name
from earmark_schemas.commands import ModelCall
from earmark_schemas.errors import EarmarkError

# A token is never less than a byte. The allowance covers the framing and the tool prompt that providers add.
_HIDDEN_PROMPT_TOKENS = 1024
_CAP_FIELDS = {
    "chat_completions": ("max_completion_tokens", "max_tokens"),
    "responses": ("max_output_tokens",),
    "messages": ("max_tokens",),
    "embeddings": (),
}
# Quotes inside text are escaped, so in compact JSON this matches only a real key.
_LONG_CACHE = re.compile(rb'"(?:cache_control|prompt_cache_options)":\{[^{}]*"ttl":"(?!5m"|30m")')
_OPENAI_HOST = re.compile(r"(?:mtls[-.])?(?:(\w+)\.)?api\.openai\.com")
_NO_REGIONAL_SURCHARGE = re.compile(r"(ft:)?(gpt-[34]|gpt-5(\.[123])?(-|$)|o\d|text-embedding)")
_SEARCHES_UNASKED = re.compile(r"-search|deep-research|sonar|compound|:online")


@dataclass(frozen=True, slots=True, kw_only=True)
class CallOptions:
    """How a guarded client bounds its calls."""

    rates: Rates = LIST_PRICES
    tier: str | None = None
    """OpenAI's `service_tier` for requests that name none. Unpinned, they commit at the model's dearest tier."""
    region: str | None = None
    """Where requests that name no region run, such as "global" or "us". Unpinned, they commit the surcharge."""
    default_max_tokens: int = 4096
    """The output cap for requests that have none."""
    min_tokens: int | None = None
    """Lets a call that does not fit its budget run with a lower output cap, down to this."""
    max_input_tokens: int | None = None
    """Your ceiling on the input of calls with media or stored state, in place of the model's context window."""
    allow_fields: Collection[str] = ()
    """Request fields unknown to Earmark that cost nothing, such as a proxy's."""

    def __post_init__(self) -> None:
        for name in ("default_max_tokens", "min_tokens", "max_input_tokens"):
            value = getattr(self, name)
            if (value is not None or name == "default_max_tokens") and (type(value) is not int or value < 1):
                raise EarmarkError(f"`{name}` must be a whole number of tokens, at least 1, not {value!r}.")
        if isinstance(self.allow_fields, str):
            raise EarmarkError(f"`allow_fields` takes a list of names: [{self.allow_fields!r}].")


class ModelRequest:
    """Raises `UnpricedModel` unless the model has a price in `currency`, which is that of the budget to be charged.

    Only `worst_case` asks whether the cost is bounded, so a call that would be refused can still be measured.
    """

    def __init__(
        self,
        api: Api,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        options: CallOptions,
        *,
        currency: str,
        at: datetime | None = None,
    ) -> None:
        try:
            self._body = msgspec.json.decode(body, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise unbounded("its body is not a JSON object", "Send one") from None
        if options.rates.currency != currency:
            raise UnpricedModel(
                f"The budget is kept in {currency}, but the rates are in {options.rates.currency}. Give a rates file "
                f"with `currency: {currency}`, and either `per_dollar` or each model's prices."
            )
        if not isinstance(self._body.get("model"), str):
            raise UnpricedModel("The request names no model, so it has no price. Set `model`.")
        self._api, self._raw, self._options = api, body, options
        self._at = at or datetime.now(UTC)
        self._compact = msgspec.json.encode(self._body)
        self._betas = header(headers, "anthropic-beta")
        address = urlsplit(url)
        self._host = address.hostname or ""
        self._seller = _catalog.provider_at(f"{address.scheme}://{self._host}{address.path}") or PROVIDERS[api]
        self.model: str = self._body["model"]
        self._model = options.rates.model(self.model, self._seller)
        self.provider = self._model.provider
        self._hide_usage = False

    def worst_case(self) -> ModelCall:
        """Bound the call, with all `n` choices, at the dearest rates that it permits, or raise `UnboundedRequest`."""
        if _SEARCHES_UNASKED.search(f"{self.model} {self._model.id}"):
            raise unbounded(f"{self.model!r} searches the web, and bills all that it reads", "Use another model")
        found = survey(self._api, self._body, self._options.allow_fields)
        max_input = self._max_input(found)
        audio_output = bool(self._body.get("audio")) or "audio" in str(self._body.get("modalities"))
        tier = self._tier()
        # A request for one tier may be served at standard, and one for none follows the project's setting.
        tiers = {"standard", tier} if tier else self._model.tiers
        cards = [self._model.card(self._at, name, self._regional(self._model) is not False) for name in tiers]
        for used, name in ((found.audio_input, "input_audio"), (audio_output, "output_audio")):
            if used and f"{name}_tokens" not in cards[0].rates:
                raise UnpricedModel(f"No price is known for audio on {self.model!r}. Give `{name}` in a rates file.")
        no_input = self._ruled_out_caching() + ([] if found.audio_input else ["audio"])
        output_price = max(card.dearest("output", max_input, [] if audio_output else ["audio"]) for card in cards)
        choices, cap = self._choices(), self._cap()
        # Predicted tokens that the model rejects are billed as output, and the cap may not hold them.
        predicted = len(msgspec.json.encode(self._body["prediction"])) if self._body.get("prediction") else 0
        fixed = max(card.fee_per_call() for card in cards) + choices * predicted * output_price
        least = self._options.min_tokens
        return ModelCall(
            max_input_tokens=max_input + (choices - 1) * predicted,
            max_tokens=choices * cap,
            input_price=max(card.dearest("input", max_input, no_input) for card in cards),
            output_price=output_price,
            fixed_charge=-(-fixed // MILLION),
            min_tokens=choices * min(cap, max(least, self._least_cap())) if least and cap else None,
        )

    def body(self, max_tokens: int) -> bytes:
        """Return the body to send, given the `max_tokens` that the ledger granted."""
        cap = max_tokens // self._choices()
        stated = self._stated_caps()
        changes: dict[str, object] = {name: cap for name, value in stated.items() if value > cap}
        if not stated and self._api != "embeddings":
            # OpenAI's reasoning models reject the older field, and other sellers may ignore the newer one.
            changes[_CAP_FIELDS[self._api][0 if self.provider in ("openai", "azure") else -1]] = cap
        if self._api in ("chat_completions", "responses") and self._options.tier and not self._stated_tier():
            changes["service_tier"] = "default" if self._tier() == "standard" else self._tier()
        return self._edited(changes)

    def observed_body(self) -> bytes:
        """Return the body for a call that is only measured: as it was, but a chat stream is asked for its usage."""
        return self._edited({})

    def reader(self, headers: Mapping[str, str]) -> ReplyReader:
        """Return a reader for the response with these headers."""
        return ReplyReader(self._api, headers, streamed=bool(self._body.get("stream")), hide_usage=self._hide_usage)

    def usage(self, reply: Reply) -> Usage:
        """Price the reply by the model and tier that served it, at the prices of when the request was made."""
        rates, name, model = self._options.rates, self.model, self._model
        if reply.model and not rates.names(name):
            with suppress(UnpricedModel):
                name, model = reply.model, rates.model(reply.model, self._seller)
        tier = tier_name(reply.service_tier or self._tier())
        terms = Terms(self._seller, self._at, tier, bool(self._regional(model)), self._long_cache())
        return price(self._api, name, reply.usage, terms, rates, reply.tool_calls)

    def _edited(self, changes: dict[str, object]) -> bytes:
        asked = self._body.get("stream_options")
        if self._api == "chat_completions" and self._body.get("stream") and not get(asked, "include_usage"):
            changes["stream_options"] = (asked if isinstance(asked, dict) else {}) | {"include_usage": True}
            self._hide_usage = True
        return msgspec.json.encode(self._body | changes) if changes else self._raw

    def _max_input(self, found: Survey) -> int:
        if self._api == "embeddings":
            return len(self._compact)
        window = self._model.context_window
        if window and "context-1m" in self._betas:
            window = max(window, MILLION)
        if not found.unseen_input:
            bound = len(self._compact) + _HIDDEN_PROMPT_TOKENS + found.tool_tokens
            return min(bound, window or bound)
        if ceilings := [ceiling for ceiling in (window, self._options.max_input_tokens) if ceiling]:
            return min(ceilings)
        raise unbounded(
            f"the tokens of {found.unseen_input} cannot be counted, and {self.model!r} has no known context window",
            "Set `max_input_tokens`, give the model a `context_window` in a rates file",
        )

    def _whole(self, name: str, least: int) -> int:
        value = self._body[name]
        if type(value) is not int or value < least:
            raise unbounded(f"`{name}` is {value!r:.40}", f"Give a whole number from {least}")
        return value

    def _choices(self) -> int:
        return 1 if self._body.get("n") is None else self._whole("n", 1)

    def _stated_caps(self) -> dict[str, int]:
        # At Anthropic a cap of zero only warms the cache. Elsewhere it may mean no cap at all.
        least = 0 if self._api == "messages" else 1
        return {name: self._whole(name, least) for name in _CAP_FIELDS[self._api] if self._body.get(name) is not None}

    def _cap(self) -> int:
        default = max(self._options.default_max_tokens, self._least_cap()) if _CAP_FIELDS[self._api] else 0
        return max(self._stated_caps().values(), default=default)

    def _least_cap(self) -> int:
        """Return the lowest cap that the provider would accept for this request."""
        thinking = get(self._body, "thinking", "budget_tokens")
        return thinking + 1 if isinstance(thinking, int) else 16 if self._api == "responses" else 1

    def _stated_tier(self) -> object:
        return None if self._body.get("service_tier") == "auto" else self._body.get("service_tier")

    def _tier(self) -> str | None:
        """Return the tier that the request or the options fix, or None if the provider's settings choose."""
        if self._api in ("messages", "embeddings"):
            return tier_name(self._body.get("speed"))
        tier = self._stated_tier() or self._options.tier
        return tier_name(tier) if tier and tier != "auto" else None

    def _regional(self, model: Model) -> bool | None:
        """Say whether a region's surcharge applies, or None if the provider's settings or a proxy choose."""
        if model.provider not in ("openai", "anthropic") or _NO_REGIONAL_SURCHARGE.match(model.id):
            return False
        if host := _OPENAI_HOST.fullmatch(self._host):
            return bool(host[1])
        region = self._body.get("inference_geo") or self._options.region
        return str(region).lower() != "global" if region else None

    def _long_cache(self) -> bool:
        return bool(_LONG_CACHE.search(self._compact))

    def _ruled_out_caching(self) -> list[str]:
        """OpenAI writes to its cache unasked; Anthropic only when asked, now or earlier in a thread."""
        if self._long_cache() or self._body.get("thread"):
            return []
        unasked = (self._api, self.provider) != ("messages", "anthropic") and self._api != "embeddings"
        return ["1h", "12h"] if unasked or b'"cache_control":{' in self._compact else ["write"]
