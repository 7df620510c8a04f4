"""Observe mode: tasks and attempts that never wait or refuse. Costs are booked afterwards, in the background."""

from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import msgspec

from earmark import _scope
from earmark._attempt import Attempt
from earmark._errors import OverBudget, Refused, check
from earmark._flow import Flow
from earmark._reservation import Reservation
from earmark._task import Task
from earmark._terms import fields_of
from earmark_schemas.commands import listed
from earmark_schemas.vocabulary import Amounts, Outcome


class ObservedAttempt(Attempt):
    _task: "ObservedTask"

    def _enter(self) -> Flow[None]:
        yield from ()
        command = self._draft(self._task._entered().id)
        self._context = copy_context()
        self._foreseen = self._task._would_refuse(self._most(), command.reason)
        if self._foreseen:
            self._session.keeper.tally.would_refuse(self._foreseen)
        self.max_tokens, self.running = command.model_call.max_tokens if command.model_call else None, True
        self._session.keeper.running[self.id] = self

    def _renew(self, now: float) -> None:
        """The ledger hears of it only once it is over."""

    def _send_finish(self, outcome: Outcome) -> None:
        measured = {quantity.units: quantity.amount for quantity in listed(self._cost.actual)} if self._cost else {}
        amounts = self._started().amounts | self._most() | measured
        self._task._spend(amounts)
        self._task._in_background(self._book(amounts, outcome))

    def _waive(self, outcome: Outcome) -> None:
        self._session.keeper.running.pop(self.id, None)

    def _book(self, amounts: Amounts, outcome: Outcome) -> Flow[None]:
        tally = self._session.keeper.tally
        try:
            node_id = yield from self._task._node()
            # The root's currency and the ids of the sharers are known only now.
            fields = self._context.run(self._describe, self._session.currencies[self._task.root])
            fields = {"node_id": node_id, "amounts": amounts, "shares": fields.get("shares", {})}
            command = msgspec.structs.replace(self._started(), model_call=None, reservation_id=None, **fields)
            answer = self._session.submit(command)
            super()._send_finish(outcome)  # Right behind it, so that a late grant is settled too.
            check((yield answer), node_id)
        except Exception as error:
            tally.unbooked(error)
            if isinstance(error, Refused) and not self._foreseen:
                tally.would_refuse(error)
        else:
            tally.booked()


class _Unreserved(Reservation):
    def _enter(self) -> Flow[None]:
        yield from ()

    def _leave(self, error: BaseException | None) -> Flow[None]:
        yield from ()


class ObservedTask(Task):
    """It is made with no limits, so that every cost can be booked. Its own are checked against this process's spend."""

    _attempt = ObservedAttempt
    _reservation = _Unreserved

    def _open(self) -> Flow[None]:
        yield from ()
        self._stated = fields_of(self._terms, None)
        self._spent: Counter[str] = Counter()
        self._pending: set[Future[None]] = set()
        outer = self._parent._entered() if self._parent else _scope.scope_for(self).task
        self._outer: ObservedTask | None = outer if isinstance(outer, ObservedTask) and outer is not self else None
        self._opening: Future[None] = self._in_background(self._open_after_outer())

    def _open_after_outer(self) -> Flow[None]:
        if self._outer is not None:
            yield from self._outer._node()
        yield from self._ask_to_open()

    def _fields(self, currency: str) -> dict[str, Any]:
        return {"labels": self._stated.get("labels", {})}

    def _node(self) -> Flow[str]:
        if self._entered()._opening.done() and self._opening.exception():  # The outage may be over by now.
            self._opening = self._in_background(self._open_after_outer())
        yield self._opening
        return self.id

    def _close(self) -> Flow[None]:
        yield from ()
        (self._outer or self)._in_background(self._close_after(self._pending.copy()))

    def _close_after(self, pending: set[Future[None]]) -> Flow[None]:
        for work in pending:
            with suppress(Exception):
                yield work
        yield from super()._close()

    def _in_background(self, flow: Flow[None]) -> Future[None]:
        self._pending.add(work := self._session.keeper.in_background(flow))
        work.add_done_callback(self._pending.discard)
        return work

    def _would_refuse(self, asked: Amounts, reason: str) -> Refused | None:
        for resource, limit in self._stated["limits"].items():
            kept = sum(
                size.get(resource, 0) for purpose, size in self._stated["protected"].items() if purpose != reason
            )
            if asked.get(resource) and self._spent[resource] + kept + asked[resource] > limit:
                return OverBudget(f"{self.path!r} has too little left of its {resource} limit.")
        return self._outer._would_refuse(asked, reason) if self._outer else None

    def _spend(self, amounts: Amounts) -> None:
        self._spent.update(amounts)
        if self._outer is not None:
            self._outer._spend(amounts)
