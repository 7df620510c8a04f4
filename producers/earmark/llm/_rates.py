"""Which rates apply to a model: the list's, with the user's aliases, prices and currency laid over them."""

from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from os import PathLike
from typing import Self

from earmark import _yaml
from earmark.llm import _catalog, _rates_file
from earmark.llm._card import INPUT, OUTPUT, TOOL_FEES, Card, Rate, per_million, traits
from earmark.llm._errors import UnpricedModel
from earmark.llm._rates_file import Override, RatesFile

# The dearest that each tier has been, against standard, for a model whose own rate at that tier is not listed.
_TIER_CEILINGS = {"flex": "1", "batch": "1", "priority": "2.5", "fast": "2.5", "ultrafast": "6"}
_ANTHROPIC_FAST_CEILING = 6
_REGIONAL = Fraction(11, 10)
_CACHE_WRITE = Fraction(5, 4)


class Model:
    """A priced model, which makes a card for each time, tier and region once."""

    def __init__(
        self, name: str, provider: str, listing: _catalog.Listing | None, own: Override | None, file: RatesFile
    ) -> None:
        self.id = listing.id if listing else name
        self.provider = listing.provider if listing else provider
        self.context_window = (own and own.context_window) or (listing.context_window if listing else None)
        self._factors = own.tiers if own else {}
        self.tiers = frozenset({"standard", *self._factors, *(listing.tiers if listing else ())})
        self._listing = listing
        self._own = own
        self._per_dollar = file.per_dollar
        self._cards: dict[object, Card] = {}

    def card(self, at: datetime, tier: str, regional: bool) -> Card:
        key = (self._listing and self._listing.era(at), tier, regional)
        if key not in self._cards:
            rates = self._rates(at, tier)
            self._cards[key] = Card(self.id, _tokens_times(rates, _REGIONAL) if regional else rates)
        return self._cards[key]

    def _rates(self, at: datetime, tier: str) -> dict[str, Rate]:
        listed = self._listing.rates(at, tier) if self._listing else None
        if tier != "standard" and (listed is None or tier in self._factors):
            return _tokens_times(self._rates(at, "standard"), self._tier_factor(tier))
        dollars = listed or {fee: Rate(per_million(fee, price)) for fee, price in TOOL_FEES.items()}
        rates = {name: rate.times(self._per_dollar) for name, rate in dollars.items()} if self._per_dollar else {}
        if self._own:
            standard = (self._listing and self._listing.rates(at, "standard")) or {}
            rates |= _reprice(dollars, standard, self._own.prices)
        return rates

    def _tier_factor(self, tier: str) -> Fraction | int:
        if tier in self._factors:
            return self._factors[tier]
        if (self.provider, tier) == ("anthropic", "fast"):
            return _ANTHROPIC_FAST_CEILING
        if tier in _TIER_CEILINGS:
            return Fraction(_TIER_CEILINGS[tier])
        raise UnpricedModel(
            f"No rate is known for {self.id!r} at the service tier {tier!r}. Use another tier, or give the model "
            f"`tiers: {{{tier}: FACTOR}}` in a rates file."
        )


class Rates:
    """Prices for models. `Rates()` has the list prices in dollars; `Rates.load` adds the user's own."""

    def __init__(self, file: RatesFile | None = None) -> None:
        self._file = file or RatesFile()
        self.currency = self._file.currency
        self.model = lru_cache(maxsize=4096)(self._find)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a rates file, in which every section is optional:

            currency: EUR               # of every price here; USD if left out
            per_dollar: 0.92            # converts list prices; without it, only the models below are priced
            aliases:
              fast: claude-haiku-4-5    # a proxy's name for a listed model, or for one below
            models:
              gpt-5: {input: 1, output: 8}              # per million tokens
              house-model:
                input: 0.20
                output: 0.60
                cache_read: 0.02        # also cache_write[_1h|_12h] and [input|output]_[audio|image]
                web_searches: 9         # per thousand; also storage_searches
                tiers: {priority: 2}    # times the standard price
                context_window: 128000
                like: gpt-5.4           # a listed model to take the rest from

        What a listed model's entry leaves out (cache, tiers, long context) keeps its ratio to `input` or `output`.
        """
        return cls(_rates_file.read(_yaml.load(path)))

    def names(self, model: str) -> bool:
        """Say whether the user's file decides what this name costs."""
        return model.lower() in self._file.aliases or model.lower() in self._file.models

    def _find(self, model: str, provider: str) -> Model:
        name = self._file.aliases.get(model.lower(), model.lower())
        listing = _catalog.find(name, provider) or (_catalog.find(name, "openai") if self.names(model) else None)
        own = self._override(name, provider, listing)
        if own and own.like:
            listing = _catalog.find(own.like, "openai")
        if not own and not listing:
            raise UnpricedModel(
                f"No price is known for the model {model!r}. Check its name, upgrade genai-prices, or add it to a "
                "rates file: under `aliases` if it is another name for a listed model, else under `models`."
            )
        if not own and not self._file.per_dollar:
            raise UnpricedModel(
                f"The model {model!r} is listed only in USD, and the rates file is in {self.currency}. "
                f"Price it under `models`, or set `per_dollar` to what one dollar costs in {self.currency}."
            )
        return Model(name, provider, listing, own, self._file)

    def _override(self, name: str, provider: str, listing: _catalog.Listing | None) -> Override | None:
        """A price for a model covers its snapshots and other spellings, unless the list prices those apart."""
        if name in self._file.models:
            return self._file.models[name]
        for known, own in self._file.models.items():
            if listing:
                if (other := _catalog.find(known, provider)) and other.id == listing.id:
                    return own
            elif name.startswith(known) and _catalog.SNAPSHOT.fullmatch(name, len(known)):
                return own
        return None


def _reprice(listed: dict[str, Rate], standard: dict[str, Rate], prices: dict[str, int]) -> dict[str, Rate]:
    """Put the user's standard prices in place of the list's. Only ratios are kept, so no dollar amount survives."""
    rates = {}
    for name in (INPUT, OUTPUT, *prices, *listed):
        whole = INPUT if "input" in traits(name) else OUTPUT if "output" in traits(name) else name
        stated = name if name in prices else whole
        if stated not in prices:
            continue
        # A class that the list lacks follows its whole through tiers and cliffs.
        shape = name if name in listed else whole
        yardstick = standard.get(stated if name in listed else whole)
        if yardstick and yardstick.base and shape in listed:
            rates[name] = listed[shape].times(Fraction(prices[stated], yardstick.base))
        else:
            rates[name] = Rate(prices[stated])
    if INPUT not in standard:
        rates.setdefault("cache_write_tokens", rates[INPUT].times(_CACHE_WRITE))
    return rates


def _tokens_times(rates: dict[str, Rate], factor: Fraction | int) -> dict[str, Rate]:
    return {name: rate.times(factor) if name.endswith("_tokens") else rate for name, rate in rates.items()}


LIST_PRICES = Rates()
