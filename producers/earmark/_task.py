"""An executor's budget for one piece of work, opened or joined by its path."""

import os
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, ClassVar, Final, Self, Unpack

from earmark import _scope
from earmark._amounts import Amount, AmountSpec, counted, millis
from earmark._attempt import Attempt
from earmark._costs import PricedCall, model_call
from earmark._errors import check
from earmark._flow import Block, Flow
from earmark._keeper import Inside, log
from earmark._reservation import Reservation
from earmark._session import Session, new_id, root_of
from earmark._terms import WRAPPING_UP, Terms, fields_of, purpose_named, ttl_of
from earmark._view import BudgetReader
from earmark_schemas.commands import CloseBudget, OpenTask
from earmark_schemas.decisions import BudgetDecision, Decision
from earmark_schemas.errors import EarmarkError
from earmark_schemas.reading import checked
from earmark_schemas.topics import ATTEMPTS

_CLOSE_SECONDS: Final = 2.0
_MOST_UNCLAIMED: Final = 10_000


class Task(Block, BudgetReader):
    """Entering it joins the open budget at its path, or else makes one. Only the handle that made it closes it.

    `path` is the same for every run. `id` names this run, and `created` says whether this handle made it.
    """

    _attempt: ClassVar[type[Attempt]] = Attempt
    _reservation: ClassVar[type[Reservation]] = Reservation

    def __init__(
        self, session: Session, parent: "Task | None", name: str, ttl_seconds: float | None, terms: Terms
    ) -> None:
        self.path: str = name if parent is None else f"{parent.path}/{name}"
        self.root, self.id, self.created = root_of(self.path), self.path, False
        self._session, self._parent, self._name = session, parent, name
        self._terms, self._ttl_ms = terms, ttl_of(ttl_seconds)
        self._pid: int | None = None
        # Children of one handle that share a name are as one handle, so the first to leave does not end the others.
        self._shared_as = object() if parent is None else (parent, name)

    def __repr__(self) -> str:
        return f"<earmark.Task {self.id!r}>"

    def child(self, name: str, *, ttl_seconds: float | None = None, **terms: Unpack[Terms]) -> Self:
        """A task below this one. Those that run at once under one name share a budget, until the last leaves."""
        return type(self)(self._session, self, name, ttl_seconds, terms)

    def attempt(
        self,
        tool: str,
        /,
        *,
        call: PricedCall | None = None,
        action: str | None = None,
        retry_of: Attempt | str | None = None,
        shares: Mapping[Any, int] | None = None,
        contingent: AmountSpec | None = None,
        reservation: str | None = None,
        action_class: str | None = None,
        labels: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        wait_seconds: float = 0,
        **amounts: Amount,
    ) -> Attempt:
        """One try, given the most that it can cost of each resource, as in `money="$0.02", tool_calls=1`.

        The executor is `service/tool`. Retries and speculative branches share an `action`, by default the tool's name.
        `shares` splits the cost by weight among tasks below this one, or their ids. `contingent` is what retries might
        add: it is reported, not held. Where only holds are in the way, it asks again for up to `wait_seconds`.
        """
        millis("wait_seconds", wait_seconds)
        earlier = retry_of._started() if isinstance(retry_of, Attempt) else None

        def describe(currency: str | None) -> dict[str, Any]:
            fields = self._circumstances(action_class, reservation)
            fields["executor_id"] = f"{self._session.service}/{tool}"
            fields["action_id"] = action or (earlier.action_id if earlier else fields["action_id"] or tool)
            fields["amounts"] = counted(amounts, currency)
            if retry_of:
                fields["retry_of"] = earlier.attempt_id if earlier else retry_of
            if call:
                fields["model_call"] = model_call(call, currency)
            if shares:
                fields["shares"] = {getattr(sharer, "id", sharer): weight for sharer, weight in shares.items()}
            if contingent is not None:
                fields["contingent"] = counted(contingent, currency)
            if labels:
                fields["labels"] = dict(labels)
            return fields

        timeout_ms = None if timeout_seconds is None else millis("timeout_seconds", timeout_seconds)
        return self._attempt(self, describe, wait_seconds, timeout_ms)

    def reserve(
        self,
        *,
        soft: bool = False,
        action_class: str | None = None,
        ttl_seconds: float | None = None,
        **amounts: Amount,
    ) -> Reservation:
        """Hold capacity for the attempts in a block, or only those of one class. A soft hold yields to any other."""
        return self._reservation(self, amounts, soft, action_class, ttl_seconds)

    def wrapping_up(self) -> _scope.Spending:
        """A block that may spend what `keep` protected."""
        return _scope.Spending(self, reason=WRAPPING_UP)

    def spending_on(self, purpose: str) -> _scope.Spending:
        """A block that may spend what is protected for "validation", "integration" or "contingency"."""
        return _scope.Spending(self, reason=purpose_named(purpose))

    def action(self, name: str) -> _scope.Spending:
        """A block whose attempts and guarded calls are all tries at one action, as the branches of a race are."""
        return _scope.Spending(self, action=name)

    def _circumstances(self, action_class: str | None = None, reservation_id: str | None = None) -> dict[str, Any]:
        """What an attempt takes from the blocks around it."""
        _, reason, held, action, _ = _scope.scope_for(self)
        if reservation_id is None and held is not None and held.action_class in (None, action_class):
            reservation_id = held.id
        return {"reason": reason, "reservation_id": reservation_id, "action_class": action_class, "action_id": action}

    def _entered(self) -> Self:
        if self._pid is None:
            raise EarmarkError(f"The task {self.path!r} is not open. Enter it first: `with budgets.task(...) as task`.")
        return self

    def _node(self) -> Flow[str]:
        self._entered()
        return super()._node()

    def _enter(self) -> Flow[None]:
        if self._pid is not None:
            raise EarmarkError(f"A handle is entered once. To join or rerun {self.path!r}, ask for it again.")
        self._pid, keeper = os.getpid(), self._session.keeper
        with keeper.lock:
            keeper.inside.setdefault(self._shared_as, Inside()).handles += 1
        try:
            yield from self._open()
        except BaseException:
            self._pid = None
            self._let_go()
            raise
        _scope.push(self)

    def _leave(self, error: BaseException | None) -> Flow[None]:
        _scope.pop(self)
        if self._pid == os.getpid():
            yield from self._close()

    def _fields(self, currency: str) -> dict[str, Any]:
        return fields_of(self._terms, currency) | {"ttl_ms": self._ttl_ms}

    def _open(self) -> Flow[None]:
        return self._ask_to_open()

    def _ask_to_open(self) -> Flow[None]:
        session = self._session
        parent_id = None if self._parent is None else (yield from self._parent._node())
        fields = self._fields((yield from session.currency(self.root)))
        # If an earlier try went unanswered, the ledger knows its id, and so lets this one own what that one made.
        place = parent_id, self._name
        earlier = session.unclaimed.pop(place, None)
        command = OpenTask(id=earlier or new_id(), root_id=self.root, path=self._name, parent_id=parent_id, **fields)
        answer = session.submit(checked(command))
        try:
            decision = yield answer
        except BaseException:
            if len(session.unclaimed) < _MOST_UNCLAIMED:
                session.unclaimed[place] = command.id
                answer.add_done_callback(partial(self._close_unclaimed, place))
            raise
        check(decision, self.path)
        if earlier and decision.state in ("CLOSED", "DEADLINE_PASSED"):
            return (yield from self._ask_to_open())
        self.id, self.created = decision.node_id, decision.created

    def _close_unclaimed(self, place: tuple[str | None, str], answer: Future[Decision]) -> None:
        made, unclaimed = None if answer.exception() else answer.result(), self._session.unclaimed
        if made is None or unclaimed.get(place) != made.id or unclaimed.pop(place, None) != made.id:
            return
        if isinstance(made, BudgetDecision) and made.created:
            self._session.report(CloseBudget(id=new_id(), root_id=self.root, node_id=made.node_id), ATTEMPTS)

    def _close(self) -> Flow[None]:
        """A short wait for the close keeps the next run, wherever it is, from joining this one."""
        if closing := self._let_go():
            yield closing

    def _let_go(self) -> Future[None] | None:
        keeper = self._session.keeper
        with keeper.lock:  # So that a handle either counts as inside, or asks after the close.
            inside = keeper.inside[self._shared_as]
            inside.handles -= 1
            inside.made = self.id if self.created else inside.made
            if inside.handles:
                return None
            del keeper.inside[self._shared_as]
            return keeper.in_background(self._ask_to_close(inside.made)) if inside.made else None

    def _ask_to_close(self, node_id: str) -> Flow[None]:
        """It follows our finishes on their topic, and so never overtakes one."""
        command = CloseBudget(id=new_id(), root_id=self.root, node_id=node_id)
        try:
            decision = yield self._session.link.submit(command, ATTEMPTS, _CLOSE_SECONDS)
        except EarmarkError:
            self._session.report(command, ATTEMPTS)
        else:
            if decision.code != "OK":
                log.warning("The task %r was not closed: %s", node_id, decision.message)
