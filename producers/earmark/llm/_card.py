"""A rate card: what each class of token costs, for one model at one tier on one day. All arithmetic is on integers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from math import ceil

from earmark.llm._errors import UnpricedModel

MILLION = 10**6
INPUT, OUTPUT = "input_tokens", "output_tokens"
TOOL_FEES = {"web_searches": Decimal(10), "storage_searches": Decimal("2.5")}  # dollars per thousand
LONG_CACHE_WRITES = ("cache_write_1h_tokens", "cache_write_12h_tokens")


@dataclass(frozen=True, slots=True)
class Rate:
    """Billionths of the currency per million units. Past a cliff in input tokens, the whole call pays its rate."""

    base: int
    cliffs: tuple[tuple[int, int], ...] = ()

    def at(self, input_tokens: int) -> int:
        for start, rate in reversed(self.cliffs):
            if input_tokens > start:
                return rate
        return self.base

    def dearest(self, max_input_tokens: int) -> int:
        return max([self.base, *(rate for start, rate in self.cliffs if max_input_tokens > start)])

    def times(self, factor: Fraction | int) -> "Rate":
        return Rate(ceil(self.base * factor), tuple((start, ceil(rate * factor)) for start, rate in self.cliffs))


def per_million(name: str, price: Decimal) -> int:
    """Convert a price as it is quoted, for a million tokens or a thousand of anything else."""
    return ceil(Fraction(price) * 10**9 * (1 if name.endswith("_tokens") else 1000))


def traits(name: str) -> frozenset[str]:
    """The words of a class's name. A class lies inside each one whose traits it has: cached audio is audio input."""
    words = frozenset(name.split("_"))
    return words | {"input"} if "cache" in words else words


class Card:
    """Classes nest, and each count includes the classes inside it. A token pays for the narrowest class with a rate."""

    def __init__(self, model: str, rates: Mapping[str, Rate]) -> None:
        self._model = model
        self.rates = dict(rates)
        if INPUT in rates:
            # Both providers charge twice the input rate for a long-lived cache entry; the list has only Anthropic's.
            for name in LONG_CACHE_WRITES:
                self.rates.setdefault(name, rates[INPUT].times(2))
        self._traits = {name: traits(name) for name in self.rates}
        self._narrowest_first = [
            (name, self.rates[name], [inner for inner, theirs in self._traits.items() if own < theirs])
            for name, own in sorted(self._traits.items(), key=lambda item: -len(item[1]))
        ]

    def cost(self, counts: Mapping[str, int]) -> int:
        """Return the exact price of one model pass, in millionths of a billionth."""
        for fee in TOOL_FEES:
            if fee in counts and fee not in self.rates:
                raise UnpricedModel(f"No fee is known for {fee} on {self._model!r}. Give `{fee}` in the rates file.")
        input_tokens = counts.get(INPUT, 0)
        total = self.fee_per_call()
        own: dict[str, int] = {}
        for name, rate, inner in self._narrowest_first:
            if count := counts.get(name):
                # Overlaps that a provider leaves unstated can make the parts exceed the whole.
                own[name] = max(0, count - sum(own.get(part, 0) for part in inner))
                total += own[name] * rate.at(input_tokens)
        return total

    def fee_per_call(self) -> int:
        """Return what a call costs before any token, in the units of `cost`."""
        return self.rates["requests"].base if "requests" in self.rates else 0

    def dearest(self, direction: str, max_input_tokens: int, ruled_out: Collection[str]) -> int:
        """Return the highest rate for "input" or "output" among the classes that have no ruled-out trait."""
        return max(
            (
                self.rates[name].dearest(max_input_tokens)
                for name, own in self._traits.items()
                if direction in own and own.isdisjoint(ruled_out)
            ),
            default=0,
        )
