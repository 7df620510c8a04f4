"""Several resources' amounts, as they are typed on a command line and shown in a sentence."""

from collections.abc import Iterable, Mapping

from earmark._amounts import resource_named
from earmark_cli.amounts import show_amount, typed_limit
from earmark_schemas.errors import EarmarkError
from earmark_schemas.money import format_money
from earmark_schemas.vocabulary import MONEY, Amounts


def read_amounts(texts: Iterable[str], currency: str, signed: bool = False) -> Amounts:
    """Each is money, or RESOURCE=N."""
    amounts: Amounts = {}
    for text in texts:
        name, equals, figure = text.rpartition("=")
        resource, figure = resource_named(name.strip()) if equals else MONEY, figure.strip()
        negative = figure.startswith("-")
        if negative and not signed:
            raise EarmarkError(f"A cost cannot be negative, as {text!r} is. Give the true cost, not the difference.")
        if figure[negative:].startswith("."):
            raise EarmarkError(f"{text!r} may have lost a $ and a digit to the shell. Write it like 0.50, with no $.")
        _, period, amount = typed_limit(resource, figure[negative:], currency)
        if period is not None:
            raise EarmarkError(f"{text!r} is a rate. Give a plain amount, with no period.")
        if resource in amounts:
            raise EarmarkError(f"{resource!r} is given twice.")
        amounts[resource] = -amount if negative else amount
    return amounts


def show_amounts(amounts: Mapping[str, int], currency: str) -> str:
    """Money first."""
    shown = [format_money(amounts[MONEY], currency)] if MONEY in amounts else []
    shown += [show_amount(name, amounts[name], currency) for name in sorted(amounts) if name != MONEY]
    return ", ".join(shown) or "nothing"
