"""Why a model call cannot be priced, split by what the user must do about it."""

from earmark_schemas.errors import EarmarkError


class UnpricedModel(EarmarkError):
    """No rate is known for this model, tier, kind of token or currency. A rates file supplies one."""


class UnboundedRequest(EarmarkError):
    """Nothing enforces a maximum on what this request may cost. The request must change."""


class UnreadableUsage(EarmarkError):
    """What was given is not the usage object of the named API."""
