"""What an attempt may cost and what it did cost, as callers state them."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec

from earmark._amounts import Amount, counted
from earmark._session import new_id, quantities
from earmark_schemas.commands import AttemptCostObservation, Cost, ModelCall
from earmark_schemas.errors import EarmarkError
from earmark_schemas.reading import checked
from earmark_schemas.vocabulary import MAX_ATTEMPT_AMOUNT, MONEY, UNOBSERVABLE, Amounts


@dataclass(frozen=True, slots=True, kw_only=True)
class PricedCall:
    """A call that is priced by the token. Prices are money per million tokens, as in "$3".

    With `min_tokens`, a call that does not fit is granted the largest cap that does: send `attempt.max_tokens`.
    """

    max_input_tokens: int
    max_tokens: int
    input_price: Amount
    output_price: Amount
    fixed_charge: Amount = 0
    min_tokens: int | None = None


def model_call(call: PricedCall, currency: str | None) -> ModelCall:
    prices = call.input_price, call.output_price, call.fixed_charge
    input_price, output_price, fixed_charge = (counted(price, currency)[MONEY] for price in prices)
    return ModelCall(
        max_input_tokens=call.max_input_tokens,
        max_tokens=call.max_tokens,
        input_price=input_price,
        output_price=output_price,
        fixed_charge=fixed_charge,
        min_tokens=call.min_tokens,
    )


def cost_of(actual: Amounts, details: Mapping[str, int] | None, usage_id: str | None) -> Cost:
    """Checked here, as nobody waits for the ledger's answer to a report."""
    for resource, amount in actual.items():
        if resource in UNOBSERVABLE:
            raise EarmarkError(f"{resource} cannot be reported: the ledger accounts for it by itself.")
        if amount > MAX_ATTEMPT_AMOUNT:
            raise EarmarkError(f"That much {resource} is more than one attempt can report.")
    cost = Cost(actual=quantities(actual), details=dict(details or {}), provider_usage_id=usage_id)
    if details or usage_id is not None:
        try:
            msgspec.convert(msgspec.to_builtins(cost), Cost)
        except (msgspec.ValidationError, TypeError) as error:
            raise EarmarkError(f"`details` are counts by name, and `usage_id` is a short text: {error}") from None
    return cost


class Ticket(NamedTuple):
    """All that it takes to report an attempt's cost from elsewhere."""

    root: str
    attempt_id: str
    token: str
    currency: str | None

    def text(self) -> str:
        return urlsafe_b64encode(msgspec.json.encode(self)).decode()

    @classmethod
    def read(cls, text: str) -> Self:
        try:
            return msgspec.json.decode(urlsafe_b64decode(text), type=cls)
        except (ValueError, TypeError, msgspec.DecodeError):
            raise EarmarkError("This is not a ticket. Pass on `attempt.ticket` as it is.") from None

    def observation(self, cost: Cost) -> AttemptCostObservation:
        fields = {"attempt_id": self.attempt_id, "attempt_token": self.token, **msgspec.structs.asdict(cost)}
        return checked(AttemptCostObservation(id=new_id(), root_id=self.root, **fields))
