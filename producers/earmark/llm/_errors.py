"""Why a model call cannot be priced, split by what the user must do about it."""

from earmark._errors import Refused
from earmark_schemas.errors import EarmarkError


class UnpricedModel(Refused):
    """No rate is known for this model, tier, kind of token or currency. A rates file supplies one."""

    code = "UNPRICED_MODEL"


class UnboundedRequest(Refused):
    """Nothing enforces a maximum on what this request may cost. The request must change."""

    code = "UNBOUNDED_REQUEST"


class UnreadableUsage(EarmarkError):
    """What was given is not the usage object of the named API."""
