"""Waiting, with backoff, for the holds that are in a request's way to settle."""

import random
import time
from typing import Final

from earmark_schemas.decisions import Decision, Shortfall

_FIRST_PAUSE_SECONDS: Final = 0.05
_LONGEST_PAUSE_SECONDS: Final = 2.0


def pause_after(refusal: Decision, tries: int, deadline: float) -> float | None:
    """How long to wait before asking again, or None if that is not worth it."""
    left = deadline - time.monotonic()
    if not isinstance(refusal, Shortfall) or not refusal.holds_may_clear or left <= 0:
        return None
    # The jitter keeps a crowd that was refused together from coming back together.
    return min(min(_FIRST_PAUSE_SECONDS * 2.0 ** min(tries, 10), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1), left)
