"""Waiting, with backoff, for the holds that are in a request's way to settle."""

import random
import time
from typing import Final

from earmark._flow import Flow
from earmark._session import Session, new_id
from earmark_schemas.commands import CommitAttempt, Query
from earmark_schemas.decisions import BudgetAnswer, Decision, Shortfall

_FIRST_PAUSE_SECONDS: Final = 0.05
_LONGEST_PAUSE_SECONDS: Final = 2.0


class Patience:
    def __init__(self, session: Session, command: CommitAttempt, deadline: float) -> None:
        self._session, self._command, self._deadline = session, command, deadline
        self._pause = _FIRST_PAUSE_SECONDS
        self._kept: dict[tuple[str, str], int] = {}

    def outwaits(self, refusal: Decision) -> Flow[bool]:
        """Pause and return True if it is worth asking again."""
        if not isinstance(refusal, Shortfall) or not refusal.holds_may_clear or time.monotonic() >= self._deadline:
            return False
        if refusal.spent + (yield from self._kept_at(refusal)) + refusal.asked > refusal.limit:
            refusal.holds_may_clear = False
            return False
        # The jitter keeps a crowd that was refused together from coming back together.
        yield max(0.0, min(self._pause * random.uniform(0.5, 1), self._deadline - time.monotonic()))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        return True

    def _kept_at(self, short: Shortfall) -> Flow[int]:
        """What the short budget protects for other purposes. That counts as held, but lasts as long as the budget."""
        key = short.node_id, short.resource
        if key not in self._kept:
            query = Query(id=new_id(), root_id=self._command.root_id, node_id=short.node_id)
            answer = yield from self._session.ask(query, BudgetAnswer, short.node_id)
            reserves = answer.settings.protected.items()
            sizes = sum(size.get(short.resource, 0) for purpose, size in reserves if purpose != self._command.reason)
            balance = answer.balances.get(short.resource)
            self._kept[key] = min(sizes, balance.protected if balance else 0)
        return self._kept[key]
