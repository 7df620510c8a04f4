"""List prices in dollars, from genai-prices. Nothing else imports that package, and this only when first asked."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from earmark.llm._card import TOOL_FEES, Rate, per_million
from earmark.llm._errors import UnpricedModel

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# What may follow a model's name and leave it the same model: a date, a revision or a release stage.
SNAPSHOT = re.compile(
    r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|\d\d-\d\d(?:\d\d)?|[01]\d{2,3}|v\d(?::\d)?|latest|preview|exp|customtools))*"
)
_MAKERS = ("openai", "anthropic", "google")


class Listing:
    """One model at one provider."""

    def __init__(self, provider: str, info: "ModelInfo") -> None:
        self.provider = provider
        self.id = info.id
        # The list rounds some windows of 1,047,576 or 1,050,000 tokens down to a million.
        self.context_window = 1_050_000 if info.context_window == 1_000_000 else info.context_window
        self._info = info
        variants = info.price_variants or []
        dated = info.prices if isinstance(info.prices, list) else []
        self._constraints = [price.constraint for price in dated if price.constraint]
        self._constraints += [variant.constraint for variant in variants if variant.constraint]
        self._variants = [(tier, variant) for variant in variants for tier in variant.when.values()]
        self.tiers = frozenset(tier for tier, _ in self._variants) - {"default"}

    def era(self, at: datetime) -> tuple[bool, ...]:
        """Return a value that is the same for any two times at which the prices are."""
        return tuple([constraint.active(at) for constraint in self._constraints])

    def rates(self, at: datetime, tier: str) -> dict[str, Rate] | None:
        """Return the rates by class, or None if the list has none for this tier at that time."""
        context = {}
        for name, variant in self._variants:
            if name == tier and (variant.constraint is None or variant.constraint.active(at)):
                context = variant.when
        if not context and tier != "standard":
            return None
        rates = {fee: Rate(per_million(fee, price)) for fee, price in TOOL_FEES.items()}
        prices = {key: price for key, price in vars(self._info.get_prices(at, context)).items() if price is not None}
        if prices and "input_mtok" not in prices:
            raise UnpricedModel(f"{self.id!r} is not priced by the token. Run it inside `task.attempt(...)` instead.")
        for key, price in prices.items():
            name = key.replace("_mtok", "_tokens").removesuffix("_kcount")
            if name != key:
                cliffs = tuple((cliff.start, per_million(name, cliff.price)) for cliff in getattr(price, "tiers", ()))
                rates[name] = Rate(per_million(name, getattr(price, "base", price)), cliffs)
        return rates


@lru_cache(maxsize=4096)
def find(model: str, provider: str) -> Listing | None:
    """Look a lower-case name up at `provider`; failing that, at the provider that it names or that makes it."""
    providers = _providers()
    model = model.removeprefix("models/")
    prefix, _, rest = model.partition("/")
    places = [(provider, model)]
    if provider in _MAKERS:
        # A proxy serves one maker's models through another's API. A reseller's own prices are not the maker's.
        places += [(prefix, rest)] if prefix in providers else [(maker, model) for maker in _MAKERS]
    for place, name in places:
        info = providers[place].find_model(name, all_providers=list(providers.values()))
        if info and _is_same_model(name, info):
            return Listing(place, info)
    return None


@lru_cache(maxsize=256)
def provider_at(url: str) -> str | None:
    """Return the provider that serves this address, or None for a proxy."""
    return next((name for name, provider in _providers().items() if re.match(provider.api_pattern, url)), None)


def _is_same_model(name: str, info: "ModelInfo") -> bool:
    """The list matches by prefix, which would price a new `claude-opus-4-10` as `claude-opus-4-1`."""
    if name.startswith("ft:"):
        # The rest of a fine-tuned model's name is its owner's choice.
        return any(name.startswith(known) for known in _names(info.match) if known.startswith("ft:"))
    return any(
        found and SNAPSHOT.fullmatch(suffix) and (not prefix or prefix[-1] in "./")
        for known in (info.id.lower(), *_names(info.match))
        for prefix, found, suffix in [name.partition(known)]
    )


def _names(clause: object) -> Iterator[str]:
    for kind, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from _names(inner)
        elif kind != "regex":
            yield value.lower()


@cache
def _providers() -> "dict[str, Provider]":
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError as error:
        raise UnpricedModel("Model prices need the `llm` extra: pip install 'earmark[llm]'.") from error
    return {provider.id: provider for provider in get_snapshot().providers}
