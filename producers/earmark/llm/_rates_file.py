"""The user's file of prices and aliases. `Rates.load` describes the format."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import partial

from earmark._yaml import Node, suggest
from earmark.llm import _catalog
from earmark.llm._card import TOOL_FEES, per_million
from earmark_schemas.errors import EarmarkError
from earmark_schemas.money import from_nanos, parse_amount

_TOKENS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "cache_write_12h")
_MEDIA = ("input_audio", "output_audio", "input_image", "output_image")
_CLASSES = {key: f"{key}_tokens" for key in _TOKENS + _MEDIA} | {fee: fee for fee in TOOL_FEES}


@dataclass(frozen=True, slots=True)
class Override:
    prices: dict[str, int]
    like: str | None
    tiers: dict[str, Fraction]
    context_window: int | None


@dataclass(frozen=True, slots=True)
class RatesFile:
    currency: str = "USD"
    per_dollar: Fraction | None = Fraction(1)
    aliases: dict[str, str] = field(default_factory=dict)
    models: dict[str, Override] = field(default_factory=dict)


def read(root: Node) -> RatesFile:
    top = root.fields(("currency", "per_dollar", "aliases", "models"))
    if not top:
        raise root.error("the rates file is empty. Add `aliases` or `models`, or go without it to use list prices.")
    currency = top["currency"].parse(_currency) if "currency" in top else "USD"
    per_dollar = Fraction(1) if currency == "USD" else None
    if "per_dollar" in top:
        if currency == "USD":
            raise top["per_dollar"].error("`per_dollar` converts dollars to another currency. Name it in `currency`.")
        per_dollar = top["per_dollar"].parse(partial(_factor, currency=currency))
    models = {name: _override(node, currency) for name, node in _by_name(top.get("models")).items()}
    aliases = {}
    for name, node in _by_name(top.get("aliases")).items():
        aliases[name] = target = node.text().lower()
        if name in models:
            raise node.error(f"{name!r} is both an alias and a model. Keep one of them.")
        if target not in models:
            _listed(node, f"Name a listed model, or one under `models`. {suggest(target, models)}")
    return RatesFile(currency, per_dollar, aliases, models)


def _by_name(section: Node | None) -> dict[str, Node]:
    # Model names match in any letter case, so two spellings of one name are a repeat.
    return section.fields([name.lower() for name in section.mapping()]) if section else {}


def _override(node: Node, currency: str) -> Override:
    given = node.fields([*_CLASSES, "like", "tiers", "context_window"], required=("input", "output"))
    price = partial(_price, currency=currency)
    return Override(
        prices={name: per_million(name, given[key].parse(price)) for key, name in _CLASSES.items() if key in given},
        like=_listed(given["like"], "`like` must name a listed model.") if "like" in given else None,
        tiers={tier: factor.parse(_factor) for tier, factor in _by_name(given.get("tiers")).items()},
        context_window=given["context_window"].parse(_window) if "context_window" in given else None,
    )


def _listed(node: Node, remedy: str) -> str:
    name = node.text().lower()
    if not _catalog.find(name, "openai"):
        raise node.error(f"no price is listed for {name!r}. {remedy}".strip())
    return name


def _currency(text: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}", text):
        raise EarmarkError(f"{text!r} is not a currency code. Use three letters, such as EUR.")
    return text.upper()


def _price(text: str, currency: str | None) -> Decimal:
    # Prices often have three decimals and are rarely in the thousands, so `1,250` is as likely a decimal comma.
    if "," in text and "." not in text:
        raise EarmarkError(f"{text!r} is ambiguous. Write decimals with a point, and thousands without a comma.")
    nanos = parse_amount("MONEY", text, currency)
    if nanos < 0:
        raise EarmarkError(f"{text} is negative. Give zero or more.")
    return from_nanos(nanos)


def _factor(text: str, currency: str | None = None) -> Fraction:
    if factor := _price(text, currency):
        return Fraction(factor)
    raise EarmarkError("a factor of zero would make every call free. Give more than zero.")


def _window(text: str) -> int:
    tokens = parse_amount("context_window", text)
    if tokens < 1024:
        raise EarmarkError(f"a context window of {text} tokens is too small. Write it in full, such as 128000.")
    return tokens
